// NOLINTBEGIN(bugprone-reserved-identifier): these names select the C library's features
#define _DEFAULT_SOURCE
#define _FILE_OFFSET_BITS 64
#define _CRT_RAND_S
// NOLINTEND(bugprone-reserved-identifier)

#include "os.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static atomic_int caught;

int os_caught(void) { return caught; }

#ifdef _WIN32 // ======== Windows ========

#include <winsock2.h>
#include <ws2tcpip.h>

#include <direct.h>
#include <fcntl.h>
#include <io.h>
#include <shellapi.h>

#define SEPARATORS "/\\"
#define OWN_THE_PORT SO_EXCLUSIVEADDRUSE // Windows's SO_REUSEADDR would let another program take it
#define close_socket closesocket

static UINT console_page;

static void restore_console(void) { SetConsoleOutputCP(console_page); }

static bool add_utf8(bytes *to, const wchar_t *text, int count) {
  int size = WideCharToMultiByte(CP_UTF8, 0, text, count, NULL, 0, NULL, NULL);
  char *room = bytes_extend(to, (size_t)size);
  return room && WideCharToMultiByte(CP_UTF8, 0, text, count, room, size, NULL, NULL) == size;
}

char **os_start(char **argv) {
  (void)WSAStartup(MAKEWORD(2, 2), &(WSADATA){0});
  if ((console_page = GetConsoleOutputCP()) && SetConsoleOutputCP(CP_UTF8)) (void)atexit(restore_console);
  for (int fd = 0; fd < 3; fd++) {
    DWORD mode;
    HANDLE stream = (HANDLE)_get_osfhandle(fd);
    if (fd && GetConsoleMode(stream, &mode)) SetConsoleMode(stream, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    (void)_setmode(fd, _O_BINARY);
  }
  int count;
  wchar_t **wide = CommandLineToArgvW(GetCommandLineW(), &count);
  argv = wide ? calloc((size_t)count + 1, sizeof *argv) : NULL;
  for (int i = 0; argv && i < count; i++) {
    bytes word = {0};
    if (!add_utf8(&word, wide[i], -1)) return NULL;
    argv[i] = word.data;
  }
  LocalFree(wide);
  return argv;
}

double os_seconds(void) {
  LARGE_INTEGER now, rate;
  QueryPerformanceCounter(&now);
  QueryPerformanceFrequency(&rate);
  return (double)now.QuadPart / (double)rate.QuadPart;
}

void os_sleep(unsigned milliseconds) { Sleep(milliseconds); }

bool os_random(uint64_t *value) {
  unsigned low, high;
  if (rand_s(&low) || rand_s(&high)) return false;
  *value = (uint64_t)high << 32 | low;
  return true;
}

static _Atomic os_catching catching;

// Ctrl-Break stands for SIGTERM.
static BOOL WINAPI on_console_event(DWORD event) {
  bool wanted = event == CTRL_C_EVENT || (event == CTRL_BREAK_EVENT && catching == OS_CATCH_TERMINATION_TOO);
  caught += wanted;
  return wanted;
}

void os_catch(os_catching what) {
  caught = 0;
  bool was_on = atomic_exchange(&catching, what) != OS_CATCH_NOTHING, on = what != OS_CATCH_NOTHING;
  if (on != was_on) SetConsoleCtrlHandler(on_console_event, on);
}

// _isatty holds for NUL too.
bool os_is_terminal(FILE *stream) { return GetConsoleMode((HANDLE)_get_osfhandle(_fileno(stream)), &(DWORD){0}); }

bool os_read_console(bytes *line) {
  enum { CTRL_Z = 26 };
  wchar_t text[4096];
  for (DWORD count, kept = 0;;) { // `kept` is 1 while the first half of a surrogate pair waits for its second
    SetLastError(0);
    BOOL read = ReadConsoleW(GetStdHandle(STD_INPUT_HANDLE), text + kept, ARRAYSIZE(text) - kept, &count, NULL);
    if (!read || !count) return GetLastError() == ERROR_OPERATION_ABORTED;
    if (!line->size && *text == CTRL_Z) return false;
    wchar_t last = text[(count += kept) - 1];
    kept = IS_HIGH_SURROGATE(last);
    if (!add_utf8(line, text, (int)(count - kept)) || last == '\n') return true;
    *text = last;
  }
}

typedef struct {
  wchar_t text[4096];
} wide_text;

// Empty, so that any call fails, if it is too long.
static wide_text widen(const char *text) {
  wide_text wide;
  if (!MultiByteToWideChar(CP_UTF8, 0, text, -1, wide.text, ARRAYSIZE(wide.text))) *wide.text = 0;
  return wide;
}

FILE *os_open(const char *path, const char *mode) { return _wfopen(widen(path).text, widen(mode).text); }

void os_remove(const char *path) { (void)_wremove(widen(path).text); }

bool os_make_folder(const char *path) { return _wmkdir(widen(path).text) == 0 || errno == EEXIST; }

bool os_is_special(const char *path) {
  struct _stat64 status;
  return _wstat64(widen(path).text, &status) == 0 && !S_ISREG(status.st_mode);
}

char *os_real_path(const char *path) {
  HANDLE file = CreateFileW(widen(path).text, 0, 0, NULL, OPEN_EXISTING, 0, NULL);
  if (file == INVALID_HANDLE_VALUE) return NULL;
  wide_text real;
  bytes narrow = {0};
  DWORD count = GetFinalPathNameByHandleW(file, real.text, ARRAYSIZE(real.text), 0);
  if (count && count < ARRAYSIZE(real.text)) add_utf8(&narrow, real.text, (int)count);
  CloseHandle(file);
  return narrow.data;
}

bool os_replace(const char *from, const char *to) {
  errno = EACCES;
  return MoveFileExW(widen(from).text, widen(to).text, MOVEFILE_REPLACE_EXISTING);
}

// gai_strerror is FormatMessage there, and knows every socket error.
static const char *socket_failure(void) { return gai_strerror(WSAGetLastError()); }

bool os_hung_up(intptr_t connection) {
  WSAPOLLFD ready = {(SOCKET)connection, POLLRDNORM};
  return WSAPoll(&ready, 1, 0) > 0 && recv(ready.fd, &(char){0}, 1, MSG_PEEK) <= 0;
}

#else // ======== Linux and macOS ========

#include <arpa/inet.h>
#include <langinfo.h>
#include <locale.h>
#include <netdb.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define SEPARATORS "/"
#define OWN_THE_PORT SO_REUSEADDR // at once after a restart
#define close_socket close
typedef int SOCKET;

char **os_start(char **argv) { return argv; }

double os_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void os_sleep(unsigned milliseconds) {
  nanosleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000L}, NULL);
}

bool os_random(uint64_t *value) { return getentropy(value, sizeof *value) == 0; }

static void on_signal(int number) { caught += number != 0; }

void os_catch(os_catching what) {
  struct sigaction action = {.sa_handler = what == OS_CATCH_NOTHING ? SIG_DFL : on_signal, .sa_flags = SA_RESTART};
  caught = 0;
  sigaction(SIGINT, &action, NULL);
  if (what == OS_CATCH_TERMINATION_TOO) sigaction(SIGTERM, &action, NULL);
}

bool os_is_terminal(FILE *stream) { return isatty(fileno(stream)); }

void os_use_utf8_locale(void) {
  if (setlocale(LC_CTYPE, "") && strcmp(nl_langinfo(CODESET), "UTF-8") == 0) return;
  if (!setlocale(LC_CTYPE, "C.UTF-8")) (void)setlocale(LC_CTYPE, "UTF-8"); // macOS's name for it
}

FILE *os_open(const char *path, const char *mode) { return fopen(path, mode); }

void os_remove(const char *path) { (void)remove(path); }

bool os_make_folder(const char *path) { return mkdir(path, 0777) == 0 || errno == EEXIST; }

bool os_is_special(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && !S_ISREG(status.st_mode);
}

char *os_real_path(const char *path) { return realpath(path, NULL); }

bool os_replace(const char *from, const char *to) { return rename(from, to) == 0; }

static const char *socket_failure(void) { return strerror(errno); }

bool os_hung_up(intptr_t connection) {
  ssize_t size = recv((int)connection, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT);
  return size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR);
}

#endif // ======== All three ========

const char *os_file_name(const char *path) {
  for (const char *separator; (separator = strpbrk(path, SEPARATORS));) path = separator + 1;
  return path;
}

typedef union {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
} socket_address;

_Static_assert(sizeof(socket_address) <= sizeof((os_address){0}.raw), "an address fits");

static os_address wrap(socket_address at) {
  bool v4 = at.any.sa_family == AF_INET;
  os_address address = {v4 ? ntohl(at.v4.sin_addr.s_addr) >> 24 == 127 : IN6_IS_ADDR_LOOPBACK(&at.v6.sin6_addr)};
  memcpy(address.raw, &at, sizeof at);
  return address;
}

bool os_parse_address(const char *text, os_address *address) {
  socket_address at = {.v6.sin6_family = strchr(text, ':') ? AF_INET6 : AF_INET};
  void *number = at.any.sa_family == AF_INET ? (void *)&at.v4.sin_addr : (void *)&at.v6.sin6_addr;
  if (inet_pton(at.any.sa_family, text, number) != 1) return false;
  *address = wrap(at);
  return true;
}

// A name may have both kinds of address. More clients try IPv4.
const char *os_find_address(const char *host, uint16_t port, os_address *address) {
  char service[8];
  (void)snprintf(service, sizeof service, "%u", port);
  struct addrinfo *found, hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  int problem = getaddrinfo(host, service, &hints, &found);
  if (problem) return gai_strerror(problem);
  socket_address at = {.v6 = {0}};
  for (const struct addrinfo *a = found; a && at.any.sa_family != AF_INET; a = a->ai_next)
    if (a->ai_addrlen <= sizeof at) memcpy(&at, a->ai_addr, a->ai_addrlen);
  freeaddrinfo(found);
  *address = wrap(at);
  return NULL;
}

const char *os_listen(const os_address *address, intptr_t *listener, uint16_t *port) {
#ifdef SIGPIPE
  (void)signal(SIGPIPE, SIG_IGN); // a client that has gone must not end the process
#endif
  socket_address at;
  memcpy(&at, address->raw, sizeof at);
  bool v4 = at.any.sa_family == AF_INET;
  socklen_t size = v4 ? sizeof at.v4 : sizeof at.v6;
  SOCKET fd = socket(at.any.sa_family, SOCK_STREAM, 0);
  if (fd == (SOCKET)-1) return socket_failure();
  if (setsockopt(fd, SOL_SOCKET, OWN_THE_PORT, (const char *)&(int){1}, sizeof(int)) || bind(fd, &at.any, size) ||
      listen(fd, SOMAXCONN) || getsockname(fd, &at.any, &size)) {
    const char *cause = socket_failure();
    (void)close_socket(fd);
    return cause;
  }
  *listener = (intptr_t)fd;
  *port = ntohs(v4 ? at.v4.sin_port : at.v6.sin6_port);
  return NULL;
}
