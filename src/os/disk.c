#include "os/disk.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TRANSFER = 1 << 30, MAX_LIST_DEPTH = 4 };

// Creates the folders that lead up to the last part. If the system refuses, that shows when the path is used.
static bool make_folders(const char *path, dunlin_error *err) {
  dn_buf folder = {0};
  for (size_t end = 1, size = strlen(path); end < size; end++) {
    if (!strchr(DN_OS_SEPARATORS, path[end])) continue;
    dn_buf_add(&folder, path + folder.size, end - folder.size);
    if (!folder.failed) (void)dn_os_make_folder(folder.data);
  }
  bool ok = !folder.failed || dn_out_of_memory(err);
  dn_buf_free(&folder);
  return ok;
}

// ---- Open files ----

struct dn_disk_file {
  intptr_t handle;
  char path[];
};

dn_disk_file *dn_disk_open(const char *path, dn_os_mode mode, uint64_t *size, dunlin_error *err) {
  if (mode != DN_OS_READ && !make_folders(path, err)) return NULL;
  dn_disk_file *file = malloc(sizeof *file + strlen(path) + 1);
  if (file) memcpy(file->path, path, strlen(path) + 1);
  if (file ? dn_os_open(path, mode, &file->handle, size, err) : dn_out_of_memory(err)) return file;
  dn_disk_close(file);
  return NULL;
}

void dn_disk_close(dn_disk_file *file) {
  if (file && file->handle != -1) dn_os_close(file->handle);
  free(file);
}

bool dn_disk_read(const dn_disk_file *file, uint64_t offset, void *to, size_t size, dunlin_error *err) {
  for (size_t done = 0; done < size;) {
    int64_t got = dn_os_read(file->handle, offset + done, (char *)to + done, DN_MIN(size - done, (size_t)MAX_TRANSFER));
    if (got == 0) return dn_fail(err, DUNLIN_ERROR_IO, "%s has been cut short since it was opened", file->path);
    if (got < 0) return dn_os_fail(err, "read", file->path);
    done += (size_t)got;
  }
  return true;
}

bool dn_disk_append(dn_disk_file *file, const void *data, size_t size, dunlin_error *err) {
  for (size_t done = 0; done < size;) {
    int64_t put = dn_os_append(file->handle, (const char *)data + done, DN_MIN(size - done, (size_t)MAX_TRANSFER));
    if (put < 0) return dn_os_fail(err, "write", file->path);
    done += (size_t)put;
  }
  return true;
}

bool dn_disk_empty(dn_disk_file *file, dunlin_error *err) {
  return dn_os_empty(file->handle) || dn_os_fail(err, "write", file->path);
}

bool dn_disk_publish(dn_disk_file *file, const char *path, dunlin_error *err) {
  return (dn_os_flush(file->handle) && dn_os_replace(file->path, path)) || dn_os_fail(err, "write", path);
}

// ---- Paths ----

bool dn_disk_read_file(const char *path, dn_buf *contents, dunlin_error *err) {
  uint64_t size;
  dn_disk_file *file = dn_disk_open(path, DN_OS_READ, &size, err);
  if (!file) return false;
  size_t before = contents->size;
  void *to = dn_buf_extend(contents, (size_t)DN_MIN(size, (uint64_t)SIZE_MAX));
  bool ok = to ? dn_disk_read(file, 0, to, (size_t)size, err) : dn_out_of_memory(err);
  if (!ok) dn_buf_truncate(contents, before);
  dn_disk_close(file);
  return ok;
}

bool dn_disk_scratch_name(const char *path, dn_buf *name, dunlin_error *err) {
  dn_buf_printf(name, "%s.%016" PRIx64 ".tmp", path, dn_os_random());
  return !name->failed || dn_out_of_memory(err);
}

bool dn_disk_write_file(const char *path, const void *data, size_t size, dunlin_error *err) {
  dn_buf scratch = {0};
  dn_disk_file *file =
      dn_disk_scratch_name(path, &scratch, err) ? dn_disk_open(scratch.data, DN_OS_APPEND, NULL, err) : NULL;
  bool ok = file && dn_disk_append(file, data, size, err) && dn_disk_publish(file, path, err);
  if (file && !ok) dn_os_remove(scratch.data);
  dn_disk_close(file);
  dn_buf_free(&scratch);
  return ok;
}

bool dn_disk_link(const char *target, const char *path, dunlin_error *err) {
  if (!make_folders(path, err)) return false;
  dn_buf scratch = {0};
  bool ok =
      dn_disk_scratch_name(path, &scratch, err) &&
      ((dn_os_make_link(target, scratch.data) && dn_os_replace(scratch.data, path)) || dn_os_fail(err, "link", path));
  if (!scratch.failed) dn_os_remove(scratch.data);
  dn_buf_free(&scratch);
  return ok;
}

// `path` ends with a slash; the names are what follows its first `root` bytes.
static void list_folder(dn_buf *path, size_t root, int depth, dn_buf *names) {
  dn_buf entries = {0};
  if (!path->failed) dn_os_entries(path->data, &entries);
  for (size_t size = path->size, at = 0; at < entries.size; at += strlen(entries.data + at) + 1) {
    dn_buf_truncate(path, size);
    dn_put(path, entries.data + at);
    dn_os_kind kind = entries.data[at] == '.' || path->failed ? DN_OS_ABSENT : dn_os_look(path->data, NULL);
    if (kind == DN_OS_FILE) dn_buf_add(names, path->data + root, path->size - root + 1);
    if (kind != DN_OS_FOLDER || depth == MAX_LIST_DEPTH) continue;
    dn_buf_add(path, "/", 1);
    list_folder(path, root, depth + 1, names);
  }
  names->failed |= entries.failed;
  dn_buf_free(&entries);
}

void dn_disk_list(const char *folder, dn_buf *names) {
  dn_buf path = {0};
  dn_buf_printf(&path, "%s/", folder);
  list_folder(&path, path.size, 0, names);
  names->failed |= path.failed;
  dn_buf_free(&path);
}

// ---- Places that the environment names ----

bool dn_disk_path_variable(const char *name, dn_buf *path) {
  dn_buf value = {0};
  bool set = dn_os_unicode_variable(name, &value);
  if (set && !value.failed) {
    bool at_home =
        value.data[0] == '~' && (!value.data[1] || value.data[1] == '/') && dn_os_unicode_variable(DN_OS_HOME, path);
    dn_put(path, value.data + at_home);
  }
  path->failed |= value.failed;
  dn_buf_free(&value);
  return set;
}

bool dn_disk_user_cache(dn_buf *path) {
  if (dn_disk_path_variable("XDG_CACHE_HOME", path)) return true;
  if (!dn_disk_path_variable(DN_OS_HOME, path)) return false;
  dn_buf_printf(path, "/.cache");
  return true;
}

bool dn_disk_cache_dir(dn_buf *path) {
  size_t start = path->size;
  if (!dn_disk_user_cache(path)) return false;
  dn_buf_printf(path, "/dunlin/");
  if (path->failed || !make_folders(path->data + start, NULL)) return false;
  dn_buf_truncate(path, path->size - 1);
  return dn_os_look(path->data + start, NULL) == DN_OS_FOLDER;
}
