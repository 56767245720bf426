// NOLINTBEGIN(bugprone-reserved-identifier): these names select the C library's features
#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
// NOLINTEND(bugprone-reserved-identifier)

#include "os/os.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static atomic_int caught; // only programs catch signals

static bool not_regular(const char *path, dunlin_error *err) {
  return dn_fail(err, DUNLIN_ERROR_IO, "%s is not a regular file", path);
}

#ifdef _WIN32 // ======== Windows ========

#include <winsock2.h>
#include <ws2tcpip.h>

#include <bcrypt.h>
#include <fcntl.h>
#include <io.h>
#include <shellapi.h>

#define OWN_THE_PORT SO_EXCLUSIVEADDRUSE // Windows's SO_REUSEADDR would let another program take it
#define close_socket closesocket

enum { LONGEST_PATH = 2048 };

typedef struct {
  wchar_t text[LONGEST_PATH];
} wide_path;

// The absolute form that may pass 260 characters. Empty, so that any call fails, if it is too long even so.
static wide_path widen(const char *path) {
  wide_path given, full = {0};
  wchar_t absolute[LONGEST_PATH - 8];
  DWORD size = MultiByteToWideChar(CP_UTF8, 0, path, -1, given.text, LONGEST_PATH)
                   ? GetFullPathNameW(given.text, ARRAYSIZE(absolute), absolute, NULL)
                   : 0;
  if (!size || size >= ARRAYSIZE(absolute)) return full;
  bool drive = absolute[1] == ':', share = !drive && absolute[2] != '?' && absolute[2] != '.';
  wcscat(wcscpy(full.text, drive ? L"\\\\?\\" : share ? L"\\\\?\\UNC" : L""), absolute + share);
  return full;
}

static bool add_utf8(dn_buf *to, const wchar_t *text, size_t count) {
  int size = WideCharToMultiByte(CP_UTF8, 0, text, (int)count, NULL, 0, NULL, NULL);
  char *room = dn_buf_extend(to, (size_t)size);
  return room && WideCharToMultiByte(CP_UTF8, 0, text, (int)count, room, size, NULL, NULL) == size;
}

static UINT console_page;

static void restore_console(void) { SetConsoleOutputCP(console_page); }

char **dn_os_start(char **argv) {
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
    dn_buf word = {0};
    if (!add_utf8(&word, wide[i], wcslen(wide[i]) + 1)) return NULL;
    argv[i] = word.data;
  }
  LocalFree(wide);
  return argv;
}

double dn_os_seconds(void) {
  LARGE_INTEGER now, rate;
  QueryPerformanceCounter(&now);
  QueryPerformanceFrequency(&rate);
  return (double)now.QuadPart / (double)rate.QuadPart;
}

void dn_os_sleep(unsigned milliseconds) { Sleep(milliseconds); }

uint64_t dn_os_random(void) {
  uint64_t value = (uint64_t)GetCurrentProcessId() << 44 ^ GetTickCount64(); // should the next call fail
  BCryptGenRandom(NULL, (PUCHAR)&value, sizeof value, BCRYPT_USE_SYSTEM_PREFERRED_RNG);
  return value;
}

static _Atomic dn_os_catching catching;

// Ctrl-Break stands for SIGTERM.
static BOOL WINAPI on_console_event(DWORD event) {
  bool wanted = event == CTRL_C_EVENT || (event == CTRL_BREAK_EVENT && catching == DN_CATCH_TERMINATION_TOO);
  caught += wanted;
  return wanted;
}

void dn_os_catch(dn_os_catching what) {
  caught = 0;
  bool was_on = atomic_exchange(&catching, what) != DN_CATCH_NOTHING, on = what != DN_CATCH_NOTHING;
  if (on != was_on) SetConsoleCtrlHandler(on_console_event, on);
}

bool dn_os_unicode_variable(const char *name, dn_buf *value) {
  wchar_t wide_name[64];
  const wchar_t *text =
      MultiByteToWideChar(CP_UTF8, 0, name, -1, wide_name, ARRAYSIZE(wide_name)) ? _wgetenv(wide_name) : NULL;
  if (text && *text) add_utf8(value, text, wcslen(text));
  return text && *text;
}

bool dn_os_default_variable(const char *name, const char *value) { return !getenv(name) && !_putenv_s(name, value); }

// _isatty holds for NUL too.
bool dn_os_is_terminal(FILE *stream) { return GetConsoleMode((HANDLE)_get_osfhandle(_fileno(stream)), &(DWORD){0}); }

bool dn_os_read_console(dn_buf *line) {
  enum { CTRL_Z = 26 };
  wchar_t text[4096];
  for (DWORD count, kept = 0;;) { // `kept` is 1 while the first half of a surrogate pair waits for its second
    SetLastError(0);
    BOOL read = ReadConsoleW(GetStdHandle(STD_INPUT_HANDLE), text + kept, ARRAYSIZE(text) - kept, &count, NULL);
    if (!read || !count) return GetLastError() == ERROR_OPERATION_ABORTED;
    if (!line->size && *text == CTRL_Z) return false;
    wchar_t last = text[(count += kept) - 1];
    kept = IS_HIGH_SURROGATE(last);
    if (!add_utf8(line, text, count - kept) || last == '\n') return true;
    *text = last;
  }
}

bool dn_os_fail(dunlin_error *err, const char *verb, const char *path) {
  wchar_t text[256];
  DWORD flags = FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
  dn_buf reason = {0};
  add_utf8(&reason, text, FormatMessageW(flags, NULL, GetLastError(), 0, text, ARRAYSIZE(text), NULL));
  dn_error_set(err, DUNLIN_ERROR_IO, "cannot %s %s: %s", verb, path, reason.data ? reason.data : "");
  dn_buf_free(&reason);
  return false;
}

// With all sharing, so that an open file can be renamed or removed.
static HANDLE open_handle(const char *path, DWORD access, DWORD creation) {
  DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  return CreateFileW(widen(path).text, access, sharing, NULL, creation, FILE_FLAG_BACKUP_SEMANTICS, NULL);
}

static dn_os_kind describe(HANDLE handle, uint64_t *size) {
  BY_HANDLE_FILE_INFORMATION status = {0};
  GetFileInformationByHandle(handle, &status);
  if (size) *size = (uint64_t)status.nFileSizeHigh << 32 | status.nFileSizeLow;
  return status.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? DN_OS_FOLDER : DN_OS_FILE;
}

static bool is_regular(HANDLE handle, uint64_t *size) {
  return GetFileType(handle) == FILE_TYPE_DISK && describe(handle, size) == DN_OS_FILE;
}

dn_os_kind dn_os_look(const char *path, uint64_t *size) {
  HANDLE handle = open_handle(path, 0, OPEN_EXISTING);
  DWORD problem = handle == INVALID_HANDLE_VALUE ? GetLastError() : 0;
  if (size) *size = 0;
  if (problem) return problem == ERROR_FILE_NOT_FOUND || problem == ERROR_PATH_NOT_FOUND ? DN_OS_ABSENT : DN_OS_FILE;
  dn_os_kind kind = describe(handle, size);
  CloseHandle(handle);
  return kind;
}

bool dn_os_is_special(const char *path) {
  HANDLE handle = open_handle(path, 0, OPEN_EXISTING);
  if (handle == INVALID_HANDLE_VALUE) return false;
  bool special = !is_regular(handle, NULL);
  CloseHandle(handle);
  return special;
}

char *dn_os_real_path(const char *path) {
  HANDLE handle = open_handle(path, 0, OPEN_EXISTING);
  if (handle == INVALID_HANDLE_VALUE) return NULL;
  wide_path real;
  dn_buf narrow = {0};
  DWORD count = GetFinalPathNameByHandleW(handle, real.text, LONGEST_PATH, 0);
  if (count && count < LONGEST_PATH) add_utf8(&narrow, real.text, count);
  CloseHandle(handle);
  return narrow.data;
}

void dn_os_entries(const char *folder, dn_buf *names) {
  wide_path pattern = widen(folder);
  WIN32_FIND_DATAW entry;
  HANDLE search = *pattern.text ? FindFirstFileW(wcscat(pattern.text, L"*"), &entry) : INVALID_HANDLE_VALUE;
  if (search == INVALID_HANDLE_VALUE) return;
  do add_utf8(names, entry.cFileName, wcslen(entry.cFileName) + 1);
  while (FindNextFileW(search, &entry));
  FindClose(search);
}

bool dn_os_make_folder(const char *path) {
  return CreateDirectoryW(widen(path).text, NULL) || GetLastError() == ERROR_ALREADY_EXISTS;
}

// A hard link, since a symbolic one needs a privilege.
bool dn_os_make_link(const char *target, const char *path) {
  char beside[LONGEST_PATH];
  SetLastError(ERROR_FILENAME_EXCED_RANGE);
  return snprintf(beside, sizeof beside, "%s/../%s", path, target) < LONGEST_PATH &&
         CreateHardLinkW(widen(path).text, widen(beside).text, NULL);
}

bool dn_os_replace(const char *from, const char *to) {
  return MoveFileExW(widen(from).text, widen(to).text, MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH);
}

void dn_os_remove(const char *path) { DeleteFileW(widen(path).text); }

FILE *dn_os_stream(const char *path, const char *mode) {
  wchar_t wide_mode[8] = {0};
  MultiByteToWideChar(CP_UTF8, 0, mode, -1, wide_mode, ARRAYSIZE(wide_mode) - 1);
  return _wfopen(widen(path).text, wide_mode);
}

bool dn_os_open(const char *path, dn_os_mode mode, intptr_t *opened, uint64_t *size, dunlin_error *err) {
  HANDLE handle = mode == DN_OS_READ ? open_handle(path, GENERIC_READ, OPEN_EXISTING)
                                     : open_handle(path, GENERIC_READ | GENERIC_WRITE, OPEN_ALWAYS);
  if ((*opened = (intptr_t)handle) == -1) return dn_os_fail(err, "open", path);
  if (!is_regular(handle, size)) return not_regular(path, err);
  return mode != DN_OS_LOCK || LockFileEx(handle, LOCKFILE_EXCLUSIVE_LOCK, 0, 1, 0, &(OVERLAPPED){0}) ||
         dn_os_fail(err, "lock", path);
}

void dn_os_close(intptr_t handle) { CloseHandle((HANDLE)handle); }

int64_t dn_os_read(intptr_t handle, uint64_t offset, void *to, size_t size) {
  OVERLAPPED at = {.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
  DWORD got = 0;
  return ReadFile((HANDLE)handle, to, (DWORD)size, &got, &at) || GetLastError() == ERROR_HANDLE_EOF ? (int64_t)got : -1;
}

int64_t dn_os_append(intptr_t handle, const void *data, size_t size) {
  OVERLAPPED end = {.Offset = MAXDWORD, .OffsetHigh = MAXDWORD};
  DWORD put;
  return WriteFile((HANDLE)handle, data, (DWORD)size, &put, &end) ? (int64_t)put : -1;
}

bool dn_os_empty(intptr_t handle) {
  return SetFileInformationByHandle((HANDLE)handle, FileEndOfFileInfo, &(FILE_END_OF_FILE_INFO){0},
                                    sizeof(FILE_END_OF_FILE_INFO));
}

bool dn_os_flush(intptr_t handle) { return FlushFileBuffers((HANDLE)handle); }

// gai_strerror is FormatMessage there, and knows every socket error.
static const char *socket_failure(void) { return gai_strerror(WSAGetLastError()); }

bool dn_os_hung_up(intptr_t connection) {
  WSAPOLLFD ready = {(SOCKET)connection, POLLRDNORM};
  return WSAPoll(&ready, 1, 0) > 0 && recv(ready.fd, &(char){0}, 1, MSG_PEEK) <= 0;
}

#else // ======== Linux and macOS ========

#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <langinfo.h>
#include <locale.h>
#include <netdb.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define OWN_THE_PORT SO_REUSEADDR // at once after a restart
#define close_socket close
typedef int SOCKET;

char **dn_os_start(char **argv) { return argv; }

double dn_os_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void dn_os_sleep(unsigned milliseconds) {
  nanosleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000L}, NULL);
}

uint64_t dn_os_random(void) {
  uint64_t value;
  if (!getentropy(&value, sizeof value)) return value;
  struct timespec now = {0}; // a sandbox may forbid that call
  (void)timespec_get(&now, TIME_UTC);
  return (uint64_t)getpid() << 44 ^ (uint64_t)now.tv_sec << 30 ^ (uint64_t)now.tv_nsec;
}

static void on_signal(int number) { caught += number != 0; }

void dn_os_catch(dn_os_catching what) {
  struct sigaction action = {.sa_handler = what == DN_CATCH_NOTHING ? SIG_DFL : on_signal, .sa_flags = SA_RESTART};
  caught = 0;
  sigaction(SIGINT, &action, NULL);
  if (what == DN_CATCH_TERMINATION_TOO) sigaction(SIGTERM, &action, NULL);
}

bool dn_os_unicode_variable(const char *name, dn_buf *value) {
  const char *text = dn_os_variable(name);
  if (text) dn_put(value, text);
  return text;
}

bool dn_os_default_variable(const char *name, const char *value) {
  return !getenv(name) && setenv(name, value, 0) == 0;
}

bool dn_os_is_terminal(FILE *stream) { return isatty(fileno(stream)); }

void dn_os_use_utf8_locale(void) {
  if (setlocale(LC_CTYPE, "") && strcmp(nl_langinfo(CODESET), "UTF-8") == 0) return;
  if (!setlocale(LC_CTYPE, "C.UTF-8")) (void)setlocale(LC_CTYPE, "UTF-8"); // macOS's name for it
}

// glibc's strerror_r returns its text, and the others' fills the buffer.
bool dn_os_fail(dunlin_error *err, const char *verb, const char *path) {
  char text[128] = "";
#ifdef __GLIBC__
  const char *reason = strerror_r(errno, text, sizeof text);
#else
  const char *reason = (strerror_r(errno, text, sizeof text), text);
#endif
  return dn_fail(err, DUNLIN_ERROR_IO, "cannot %s %s: %s", verb, path, reason);
}

dn_os_kind dn_os_look(const char *path, uint64_t *size) {
  struct stat status = {0};
  bool absent = stat(path, &status) && (errno == ENOENT || errno == ENOTDIR);
  if (size) *size = (uint64_t)status.st_size;
  if (absent) return DN_OS_ABSENT;
  return S_ISDIR(status.st_mode) ? DN_OS_FOLDER : DN_OS_FILE;
}

bool dn_os_is_special(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && !S_ISREG(status.st_mode);
}

char *dn_os_real_path(const char *path) { return realpath(path, NULL); }

void dn_os_entries(const char *folder, dn_buf *names) {
  DIR *search = opendir(folder);
  if (!search) return;
  for (struct dirent *entry; (entry = readdir(search));) dn_buf_add(names, entry->d_name, strlen(entry->d_name) + 1);
  (void)closedir(search);
}

bool dn_os_make_folder(const char *path) { return !mkdir(path, 0777) || errno == EEXIST; }
bool dn_os_make_link(const char *target, const char *path) { return !symlink(target, path); }
bool dn_os_replace(const char *from, const char *to) { return !rename(from, to); }
void dn_os_remove(const char *path) { (void)unlink(path); }
FILE *dn_os_stream(const char *path, const char *mode) { return fopen(path, mode); }

bool dn_os_open(const char *path, dn_os_mode mode, intptr_t *handle, uint64_t *size, dunlin_error *err) {
  int flags = mode == DN_OS_READ ? O_RDONLY : O_RDWR | O_CREAT | O_APPEND;
  int fd = open(path, flags | O_CLOEXEC | O_NONBLOCK, 0666); // a named pipe must not hold it up
  struct stat status;
  if ((*handle = fd) < 0 || fstat(fd, &status)) return dn_os_fail(err, "open", path);
  if (!S_ISREG(status.st_mode)) return not_regular(path, err);
  if (size) *size = (uint64_t)status.st_size;
  while (mode == DN_OS_LOCK && flock(fd, LOCK_EX))
    if (errno != EINTR) return dn_os_fail(err, "lock", path);
  return true;
}

void dn_os_close(intptr_t handle) { (void)close((int)handle); }

int64_t dn_os_read(intptr_t handle, uint64_t offset, void *to, size_t size) {
  ssize_t got;
  while ((got = pread((int)handle, to, size, (off_t)offset)) < 0 && errno == EINTR) {
  }
  return got;
}

int64_t dn_os_append(intptr_t handle, const void *data, size_t size) {
  ssize_t put = write((int)handle, data, size);
  return put < 0 && errno == EINTR ? 0 : put;
}

bool dn_os_empty(intptr_t handle) { return !ftruncate((int)handle, 0); }
bool dn_os_flush(intptr_t handle) { return !fsync((int)handle); }

static const char *socket_failure(void) { return strerror(errno); }

bool dn_os_hung_up(intptr_t connection) {
  ssize_t size = recv((int)connection, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT);
  return size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR);
}

#endif // ======== All three ========

int dn_os_caught(void) { return caught; }

const char *dn_os_variable(const char *name) {
  const char *value = getenv(name);
  return value && *value ? value : NULL;
}

#ifdef __GLIBC__
#include <dlfcn.h>
#include <gnu/libc-version.h>

bool dn_os_runtime_folder(dn_buf *path) {
  Dl_info library;
  if (!dladdr(gnu_get_libc_version(), &library) || !strchr(library.dli_fname, '/')) return false;
  dn_buf_add(path, library.dli_fname, (size_t)(dn_os_file_name(library.dli_fname) - library.dli_fname) - 1);
  return true;
}
#else
bool dn_os_runtime_folder(dn_buf *path) { return (void)path, false; }
#endif

const char *dn_os_file_name(const char *path) {
  for (const char *separator; (separator = strpbrk(path, DN_OS_SEPARATORS));) path = separator + 1;
  return path;
}

typedef union {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
} socket_address;

_Static_assert(sizeof(socket_address) <= sizeof((dn_os_address){0}.raw), "an address fits");

static dn_os_address wrap(socket_address at) {
  bool v4 = at.any.sa_family == AF_INET;
  dn_os_address address = {v4 ? ntohl(at.v4.sin_addr.s_addr) >> 24 == 127 : IN6_IS_ADDR_LOOPBACK(&at.v6.sin6_addr)};
  memcpy(address.raw, &at, sizeof at);
  return address;
}

bool dn_os_parse_address(const char *text, dn_os_address *address) {
  socket_address at = {.v6.sin6_family = strchr(text, ':') ? AF_INET6 : AF_INET};
  void *number = at.any.sa_family == AF_INET ? (void *)&at.v4.sin_addr : (void *)&at.v6.sin6_addr;
  if (inet_pton(at.any.sa_family, text, number) != 1) return false;
  *address = wrap(at);
  return true;
}

// A name may have both kinds of address. More clients try IPv4.
const char *dn_os_find_address(const char *host, uint16_t port, dn_os_address *address) {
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

const char *dn_os_listen(const dn_os_address *address, intptr_t *listener, uint16_t *port) {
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
