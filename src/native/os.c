// NOLINTBEGIN(bugprone-reserved-identifier): these names select the C library's features
#define _GNU_SOURCE
#define _FILE_OFFSET_BITS 64
// NOLINTEND(bugprone-reserved-identifier)

#include "native/os.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TRANSFER = 1 << 30 };

struct dn_os_file {
  intptr_t handle; // -1 until it is open
  char path[];
};

static bool not_regular(const dn_os_file *file, dunlin_error *err) {
  return dn_fail(err, DUNLIN_ERROR_IO, "%s is not a regular file", file->path);
}

#ifdef _WIN32 // ======== Windows ========

#include <windows.h>

#include <bcrypt.h>

#define SEPARATORS "/\\"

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

static void add_utf8(dn_buf *to, const wchar_t *text, size_t count) {
  int size = WideCharToMultiByte(CP_UTF8, 0, text, (int)count, NULL, 0, NULL, NULL);
  char *room = dn_buf_extend(to, (size_t)size);
  if (room) WideCharToMultiByte(CP_UTF8, 0, text, (int)count, room, size, NULL, NULL);
}

static bool fail(dunlin_error *err, const char *verb, const char *path) {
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

static bool open_regular(dn_os_file *file, dn_os_mode mode, uint64_t *size, dunlin_error *err) {
  HANDLE handle = mode == DN_OS_READ ? open_handle(file->path, GENERIC_READ, OPEN_EXISTING)
                                     : open_handle(file->path, GENERIC_READ | GENERIC_WRITE, OPEN_ALWAYS);
  if ((file->handle = (intptr_t)handle) == -1) return fail(err, "open", file->path);
  if (GetFileType(handle) != FILE_TYPE_DISK || describe(handle, size) != DN_OS_FILE) return not_regular(file, err);
  return mode != DN_OS_LOCK || LockFileEx(handle, LOCKFILE_EXCLUSIVE_LOCK, 0, 1, 0, &(OVERLAPPED){0}) ||
         fail(err, "lock", file->path);
}

static void close_handle(intptr_t handle) { CloseHandle((HANDLE)handle); }

static int64_t read_some(intptr_t handle, uint64_t offset, void *to, size_t size) {
  OVERLAPPED at = {.Offset = (DWORD)offset, .OffsetHigh = (DWORD)(offset >> 32)};
  DWORD got = 0;
  return ReadFile((HANDLE)handle, to, (DWORD)size, &got, &at) || GetLastError() == ERROR_HANDLE_EOF ? (int64_t)got : -1;
}

static int64_t append_some(intptr_t handle, const void *data, size_t size) {
  OVERLAPPED end = {.Offset = MAXDWORD, .OffsetHigh = MAXDWORD};
  DWORD put;
  return WriteFile((HANDLE)handle, data, (DWORD)size, &put, &end) ? (int64_t)put : -1;
}

static bool cut_to_nothing(intptr_t handle) {
  return SetFileInformationByHandle((HANDLE)handle, FileEndOfFileInfo, &(FILE_END_OF_FILE_INFO){0},
                                    sizeof(FILE_END_OF_FILE_INFO));
}

static bool flush(intptr_t handle) { return FlushFileBuffers((HANDLE)handle); }

static bool replace(const char *from, const char *to) {
  return MoveFileExW(widen(from).text, widen(to).text, MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH);
}

// A hard link, since a symbolic one needs a privilege.
static bool make_link(const char *target, const char *path) {
  char beside[LONGEST_PATH];
  SetLastError(ERROR_FILENAME_EXCED_RANGE);
  return snprintf(beside, sizeof beside, "%s/../%s", path, target) < LONGEST_PATH &&
         CreateHardLinkW(widen(path).text, widen(beside).text, NULL);
}

static void make_folder(const char *path) { CreateDirectoryW(widen(path).text, NULL); }

dn_os_kind dn_os_look(const char *path, uint64_t *size) {
  HANDLE handle = open_handle(path, 0, OPEN_EXISTING);
  DWORD problem = handle == INVALID_HANDLE_VALUE ? GetLastError() : 0;
  if (size) *size = 0;
  if (problem) return problem == ERROR_FILE_NOT_FOUND || problem == ERROR_PATH_NOT_FOUND ? DN_OS_ABSENT : DN_OS_FILE;
  dn_os_kind kind = describe(handle, size);
  CloseHandle(handle);
  return kind;
}

void dn_os_remove(const char *path) { DeleteFileW(widen(path).text); }

void dn_os_entries(const char *folder, dn_buf *names) {
  wide_path pattern = widen(folder);
  WIN32_FIND_DATAW entry;
  HANDLE search = *pattern.text ? FindFirstFileW(wcscat(pattern.text, L"*"), &entry) : INVALID_HANDLE_VALUE;
  if (search == INVALID_HANDLE_VALUE) return;
  do add_utf8(names, entry.cFileName, wcslen(entry.cFileName) + 1);
  while (FindNextFileW(search, &entry));
  FindClose(search);
}

bool dn_os_default_variable(const char *name, const char *value) { return !getenv(name) && !_putenv_s(name, value); }

bool dn_os_unicode_variable(const char *name, dn_buf *value) {
  wchar_t wide_name[64];
  const wchar_t *text =
      MultiByteToWideChar(CP_UTF8, 0, name, -1, wide_name, ARRAYSIZE(wide_name)) ? _wgetenv(wide_name) : NULL;
  if (text && *text) add_utf8(value, text, wcslen(text));
  return text && *text;
}

uint64_t dn_os_random(void) {
  uint64_t value = (uint64_t)GetCurrentProcessId() << 44 ^ GetTickCount64(); // should the next call fail
  BCryptGenRandom(NULL, (PUCHAR)&value, sizeof value, BCRYPT_USE_SYSTEM_PREFERRED_RNG);
  return value;
}

#else // ======== Linux and macOS ========

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define SEPARATORS "/"

// glibc's strerror_r returns its text, and the others' fills the buffer.
static bool fail(dunlin_error *err, const char *verb, const char *path) {
  char text[128] = "";
#ifdef __GLIBC__
  const char *reason = strerror_r(errno, text, sizeof text);
#else
  const char *reason = (strerror_r(errno, text, sizeof text), text);
#endif
  return dn_fail(err, DUNLIN_ERROR_IO, "cannot %s %s: %s", verb, path, reason);
}

static bool open_regular(dn_os_file *file, dn_os_mode mode, uint64_t *size, dunlin_error *err) {
  int flags = mode == DN_OS_READ ? O_RDONLY : O_RDWR | O_CREAT | O_APPEND;
  int fd = open(file->path, flags | O_CLOEXEC | O_NONBLOCK, 0666); // a named pipe must not hold it up
  struct stat status;
  if ((file->handle = fd) < 0 || fstat(fd, &status)) return fail(err, "open", file->path);
  if (!S_ISREG(status.st_mode)) return not_regular(file, err);
  if (size) *size = (uint64_t)status.st_size;
  while (mode == DN_OS_LOCK && flock(fd, LOCK_EX))
    if (errno != EINTR) return fail(err, "lock", file->path);
  return true;
}

static void close_handle(intptr_t handle) { (void)close((int)handle); }

static int64_t read_some(intptr_t handle, uint64_t offset, void *to, size_t size) {
  ssize_t got;
  while ((got = pread((int)handle, to, size, (off_t)offset)) < 0 && errno == EINTR) {
  }
  return got;
}

static int64_t append_some(intptr_t handle, const void *data, size_t size) {
  ssize_t put = write((int)handle, data, size);
  return put < 0 && errno == EINTR ? 0 : put;
}

static bool cut_to_nothing(intptr_t handle) { return !ftruncate((int)handle, 0); }
static bool flush(intptr_t handle) { return !fsync((int)handle); }
static bool replace(const char *from, const char *to) { return !rename(from, to); }
static bool make_link(const char *target, const char *path) { return !symlink(target, path); }
static void make_folder(const char *path) { (void)mkdir(path, 0777); }

dn_os_kind dn_os_look(const char *path, uint64_t *size) {
  struct stat status = {0};
  bool absent = stat(path, &status) && (errno == ENOENT || errno == ENOTDIR);
  if (size) *size = (uint64_t)status.st_size;
  if (absent) return DN_OS_ABSENT;
  return S_ISDIR(status.st_mode) ? DN_OS_FOLDER : DN_OS_FILE;
}

void dn_os_remove(const char *path) { (void)unlink(path); }

void dn_os_entries(const char *folder, dn_buf *names) {
  DIR *search = opendir(folder);
  if (!search) return;
  for (struct dirent *entry; (entry = readdir(search));) dn_buf_add(names, entry->d_name, strlen(entry->d_name) + 1);
  (void)closedir(search);
}

bool dn_os_default_variable(const char *name, const char *value) {
  return !getenv(name) && setenv(name, value, 0) == 0;
}

bool dn_os_unicode_variable(const char *name, dn_buf *value) {
  const char *text = dn_os_variable(name);
  if (text) dn_buf_printf(value, "%s", text);
  return text;
}

uint64_t dn_os_random(void) {
  uint64_t value;
  if (!getentropy(&value, sizeof value)) return value;
  struct timespec now = {0}; // a sandbox may forbid that call
  (void)timespec_get(&now, TIME_UTC);
  return (uint64_t)getpid() << 44 ^ (uint64_t)now.tv_sec << 30 ^ (uint64_t)now.tv_nsec;
}

#endif // ======== All three ========

dn_os_file *dn_os_open(const char *path, dn_os_mode mode, uint64_t *size, dunlin_error *err) {
  dn_os_file *file = malloc(sizeof *file + strlen(path) + 1);
  if (file) memcpy(file->path, path, strlen(path) + 1);
  if (mode != DN_OS_READ) dn_os_make_folders(path);
  if (file ? open_regular(file, mode, size, err) : dn_out_of_memory(err)) return file;
  dn_os_close(file);
  return NULL;
}

void dn_os_close(dn_os_file *file) {
  if (file && file->handle != -1) close_handle(file->handle);
  free(file);
}

bool dn_os_read(const dn_os_file *file, uint64_t offset, void *to, size_t size, dunlin_error *err) {
  for (size_t done = 0; done < size;) {
    int64_t got = read_some(file->handle, offset + done, (char *)to + done, DN_MIN(size - done, (size_t)MAX_TRANSFER));
    if (got == 0) return dn_fail(err, DUNLIN_ERROR_IO, "%s has been cut short since it was opened", file->path);
    if (got < 0) return fail(err, "read", file->path);
    done += (size_t)got;
  }
  return true;
}

bool dn_os_append(dn_os_file *file, const void *data, size_t size, dunlin_error *err) {
  for (size_t done = 0; done < size;) {
    int64_t put = append_some(file->handle, (const char *)data + done, DN_MIN(size - done, (size_t)MAX_TRANSFER));
    if (put < 0) return fail(err, "write", file->path);
    done += (size_t)put;
  }
  return true;
}

bool dn_os_empty(dn_os_file *file, dunlin_error *err) {
  return cut_to_nothing(file->handle) || fail(err, "write", file->path);
}

bool dn_os_publish(dn_os_file *file, const char *path, dunlin_error *err) {
  return (flush(file->handle) && replace(file->path, path)) || fail(err, "write", path);
}

bool dn_os_link_through(const char *target, const char *scratch, const char *path, dunlin_error *err) {
  return (make_link(target, scratch) && replace(scratch, path)) || fail(err, "link", path);
}

const char *dn_os_file_name(const char *path) {
  for (const char *separator; (separator = strpbrk(path, SEPARATORS));) path = separator + 1;
  return path;
}

void dn_os_make_folders(const char *path) {
  char *copy = strdup(path);
  for (char *end = copy && *copy ? strpbrk(copy + 1, SEPARATORS) : NULL; end; end = strpbrk(end + 1, SEPARATORS)) {
    *end = 0;
    make_folder(copy);
    *end = path[end - copy];
  }
  free(copy);
}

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
