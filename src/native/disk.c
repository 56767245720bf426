// The part of os.h that is the same on every system, built on the rest.
#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "native/os.h"

enum { MAX_LIST_DEPTH = 4 };

// ---- Paths ----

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
  dn_os_make_folders(path);
  bool ok = scratch_name(path, &scratch, err) && dn_os_link_through(target, scratch.data, path, err);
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
    dn_buf_printf(path, "%s", entries.data + at);
    dn_os_kind kind = entries.data[at] == '.' || path->failed ? DN_OS_ABSENT : dn_os_look(path->data, NULL);
    if (kind == DN_OS_FILE) dn_buf_add(names, path->data + root, path->size - root + 1);
    if (kind != DN_OS_FOLDER || depth == MAX_LIST_DEPTH) continue;
    dn_buf_add(path, "/", 1);
    list_folder(path, root, depth + 1, names);
  }
  names->failed |= entries.failed;
  dn_buf_free(&entries);
}

void dn_os_list(const char *folder, dn_buf *names) {
  dn_buf path = {0};
  dn_buf_printf(&path, "%s/", folder);
  list_folder(&path, path.size, 0, names);
  names->failed |= path.failed;
  dn_buf_free(&path);
}

// ---- The environment ----

bool dn_os_path_variable(const char *name, dn_buf *path) {
  dn_buf value = {0};
  bool set = dn_os_unicode_variable(name, &value);
  if (set && !value.failed) {
    bool at_home =
        value.data[0] == '~' && (!value.data[1] || value.data[1] == '/') && dn_os_unicode_variable(DN_OS_HOME, path);
    dn_buf_printf(path, "%s", value.data + at_home);
  }
  path->failed |= value.failed;
  dn_buf_free(&value);
  return set;
}

bool dn_os_user_cache(dn_buf *path) {
  if (dn_os_path_variable("XDG_CACHE_HOME", path)) return true;
  if (!dn_os_path_variable(DN_OS_HOME, path)) return false;
  dn_buf_printf(path, "/.cache");
  return true;
}

bool dn_os_cache_dir(dn_buf *path) {
  size_t start = path->size;
  if (!dn_os_user_cache(path)) return false;
  dn_buf_printf(path, "/dunlin/");
  if (path->failed) return false;
  dn_os_make_folders(path->data + start);
  dn_buf_truncate(path, path->size - 1);
  return dn_os_look(path->data + start, NULL) == DN_OS_FOLDER;
}

int64_t dn_os_now(void) { return time(NULL); }
