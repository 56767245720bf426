// NOLINTBEGIN(bugprone-reserved-identifier): these names select the C library's features
#define _DEFAULT_SOURCE
#define _FILE_OFFSET_BITS 64
// NOLINTEND(bugprone-reserved-identifier)

#include "native/os.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { MAX_TRANSFER = 1 << 30, MAX_LIST_DEPTH = 4 };

struct dn_os_file {
  int fd;
  char path[];
};

static bool fail(dunlin_error *err, const char *verb, const char *path) {
  char reason[128] = "";
  (void)strerror_r(errno, reason, sizeof reason);
  return dn_fail(err, DUNLIN_ERROR_IO, "cannot %s %s: %s", verb, path, reason);
}

// Creates the folders that lead up to the last slash. A failure shows when the path is used.
static void make_folders(const char *path) {
  char *copy = strdup(path);
  for (char *slash = copy && *copy ? strchr(copy + 1, '/') : NULL; slash; slash = strchr(slash + 1, '/')) {
    *slash = 0;
    (void)mkdir(copy, 0777);
    *slash = '/';
  }
  free(copy);
}

// ---- Open files ----

static bool open_regular(dn_os_file *file, dn_os_mode mode, uint64_t *size, dunlin_error *err) {
  if (mode != DN_OS_READ) make_folders(file->path);
  int flags = mode == DN_OS_READ ? O_RDONLY : O_RDWR | O_CREAT | O_APPEND;
  struct stat status;
  file->fd = open(file->path, flags | O_CLOEXEC | O_NONBLOCK, 0666); // a named pipe must not hold it up
  if (file->fd < 0 || fstat(file->fd, &status)) return fail(err, "open", file->path);
  if (!S_ISREG(status.st_mode)) return dn_fail(err, DUNLIN_ERROR_IO, "%s is not a regular file", file->path);
  if (size) *size = (uint64_t)status.st_size;
  while (mode == DN_OS_LOCK && flock(file->fd, LOCK_EX))
    if (errno != EINTR) return fail(err, "lock", file->path);
  return true;
}

dn_os_file *dn_os_open(const char *path, dn_os_mode mode, uint64_t *size, dunlin_error *err) {
  dn_os_file *file = malloc(sizeof *file + strlen(path) + 1);
  if (file) memcpy(file->path, path, strlen(path) + 1);
  if (file ? open_regular(file, mode, size, err) : dn_out_of_memory(err)) return file;
  dn_os_close(file);
  return NULL;
}

void dn_os_close(dn_os_file *file) {
  if (file && file->fd >= 0) (void)close(file->fd);
  free(file);
}

bool dn_os_read(const dn_os_file *file, uint64_t offset, void *to, size_t size, dunlin_error *err) {
  for (size_t done = 0; done < size;) {
    ssize_t got = pread(file->fd, (char *)to + done, DN_MIN(size - done, (size_t)MAX_TRANSFER), (off_t)(offset + done));
    if (got == 0) return dn_fail(err, DUNLIN_ERROR_IO, "%s has been cut short since it was opened", file->path);
    if (got < 0 && errno != EINTR) return fail(err, "read", file->path);
    if (got > 0) done += (size_t)got;
  }
  return true;
}

bool dn_os_append(dn_os_file *file, const void *data, size_t size, dunlin_error *err) {
  for (size_t done = 0; done < size;) {
    ssize_t put = write(file->fd, (const char *)data + done, DN_MIN(size - done, (size_t)MAX_TRANSFER));
    if (put < 0 && errno != EINTR) return fail(err, "write", file->path);
    if (put > 0) done += (size_t)put;
  }
  return true;
}

bool dn_os_empty(dn_os_file *file, dunlin_error *err) {
  return !ftruncate(file->fd, 0) || fail(err, "write", file->path);
}

bool dn_os_publish(dn_os_file *file, const char *path, dunlin_error *err) {
  return (!fsync(file->fd) && !rename(file->path, path)) || fail(err, "write", path);
}

// ---- Paths ----

dn_os_kind dn_os_look(const char *path, uint64_t *size) {
  struct stat status = {0};
  bool absent = stat(path, &status) && (errno == ENOENT || errno == ENOTDIR);
  if (size) *size = (uint64_t)status.st_size;
  if (absent) return DN_OS_ABSENT;
  return S_ISDIR(status.st_mode) ? DN_OS_FOLDER : DN_OS_FILE;
}

bool dn_os_read_file(const char *path, dn_buf *contents, dunlin_error *err) {
  uint64_t size;
  dn_os_file *file = dn_os_open(path, DN_OS_READ, &size, err);
  if (!file) return false;
  size_t before = contents->size;
  void *to = dn_buf_extend(contents, (size_t)DN_MIN(size, (uint64_t)SIZE_MAX));
  bool ok = to ? dn_os_read(file, 0, to, (size_t)size, err) : dn_out_of_memory(err);
  if (!ok) dn_buf_truncate(contents, before);
  dn_os_close(file);
  return ok;
}

// A name beside `path` that no other writer has.
static bool scratch_name(const char *path, dn_buf *name, dunlin_error *err) {
  dn_buf_printf(name, "%s.%016" PRIx64 ".tmp", path, dn_os_random());
  return !name->failed || dn_out_of_memory(err);
}

bool dn_os_write_file(const char *path, const void *data, size_t size, dunlin_error *err) {
  dn_buf scratch = {0};
  dn_os_file *file = scratch_name(path, &scratch, err) ? dn_os_open(scratch.data, DN_OS_APPEND, NULL, err) : NULL;
  bool ok = file && dn_os_append(file, data, size, err) && dn_os_publish(file, path, err);
  if (file && !ok) dn_os_remove(scratch.data);
  dn_os_close(file);
  dn_buf_free(&scratch);
  return ok;
}

bool dn_os_link(const char *target, const char *path, dunlin_error *err) {
  dn_buf scratch = {0};
  make_folders(path);
  bool ok = scratch_name(path, &scratch, err);
  if (ok && (symlink(target, scratch.data) || rename(scratch.data, path))) {
    ok = fail(err, "link", path);
    dn_os_remove(scratch.data);
  }
  dn_buf_free(&scratch);
  return ok;
}

void dn_os_remove(const char *path) { (void)unlink(path); }

// `path` ends with a slash; the names are what follows its first `root` bytes.
static void list_folder(dn_buf *path, size_t root, int depth, dn_buf *names) {
  DIR *folder = path->failed ? NULL : opendir(path->data);
  if (!folder) return;
  size_t size = path->size;
  for (struct dirent *entry; (entry = readdir(folder)); dn_buf_truncate(path, size)) {
    dn_buf_printf(path, "%s", entry->d_name);
    dn_os_kind kind = entry->d_name[0] == '.' || path->failed ? DN_OS_ABSENT : dn_os_look(path->data, NULL);
    if (kind == DN_OS_FILE) dn_buf_add(names, path->data + root, path->size - root + 1);
    if (kind != DN_OS_FOLDER || depth == MAX_LIST_DEPTH) continue;
    dn_buf_add(path, "/", 1);
    list_folder(path, root, depth + 1, names);
  }
  (void)closedir(folder);
}

void dn_os_list(const char *folder, dn_buf *names) {
  dn_buf path = {0};
  dn_buf_printf(&path, "%s/", folder);
  list_folder(&path, path.size, 0, names);
  names->failed |= path.failed;
  dn_buf_free(&path);
}

// ---- The environment ----

const char *dn_os_variable(const char *name) {
  const char *value = getenv(name);
  return value && *value ? value : NULL;
}

bool dn_os_default_variable(const char *name, const char *value) {
  return !getenv(name) && setenv(name, value, 0) == 0;
}

bool dn_os_path_variable(const char *name, dn_buf *path) {
  const char *value = dn_os_variable(name), *home = dn_os_variable("HOME");
  if (!value) return false;
  bool at_home = home && value[0] == '~' && (!value[1] || value[1] == '/');
  dn_buf_printf(path, "%s%s", at_home ? home : "", value + at_home);
  return true;
}

bool dn_os_user_cache(dn_buf *path) {
  if (dn_os_path_variable("XDG_CACHE_HOME", path)) return true;
  if (!dn_os_path_variable("HOME", path)) return false;
  dn_buf_printf(path, "/.cache");
  return true;
}

bool dn_os_cache_dir(dn_buf *path) {
  size_t start = path->size;
  if (!dn_os_user_cache(path)) return false;
  dn_buf_printf(path, "/dunlin/");
  if (path->failed) return false;
  make_folders(path->data + start);
  dn_buf_truncate(path, path->size - 1);
  return dn_os_look(path->data + start, NULL) == DN_OS_FOLDER;
}

uint64_t dn_os_random(void) {
  uint64_t value;
  if (!getentropy(&value, sizeof value)) return value;
  struct timespec now = {0}; // a sandbox may forbid that call
  (void)timespec_get(&now, TIME_UTC);
  return (uint64_t)getpid() << 44 ^ (uint64_t)now.tv_sec << 30 ^ (uint64_t)now.tv_nsec;
}

int64_t dn_os_now(void) { return time(NULL); }
