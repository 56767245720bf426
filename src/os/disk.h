// Whole operations on files, the same on every system. A failure's message names the path.
#pragma once

#include "os/os.h"

// ---- Open files ----

typedef struct dn_disk_file dn_disk_file;

// As dn_os_open. A file that is created gets its folders too.
dn_disk_file *dn_disk_open(const char *path, dn_os_mode mode, uint64_t *size, dunlin_error *err);
void dn_disk_close(dn_disk_file *file);
// Reads all `size` bytes. Several threads may call it at once.
bool dn_disk_read(const dn_disk_file *file, uint64_t offset, void *to, size_t size, dunlin_error *err);
bool dn_disk_append(dn_disk_file *file, const void *data, size_t size, dunlin_error *err);
bool dn_disk_empty(dn_disk_file *file, dunlin_error *err);
// Puts what was written on the disk, then gives the file the name `path` in one step.
bool dn_disk_publish(dn_disk_file *file, const char *path, dunlin_error *err);

// ---- Paths ----

// Appends the whole file.
bool dn_disk_read_file(const char *path, dn_buf *contents, dunlin_error *err);
// Appends a name beside `path` that no other writer has.
bool dn_disk_scratch_name(const char *path, dn_buf *name, dunlin_error *err);
// Creates its folders. Readers see the old contents or the new, never a part.
bool dn_disk_write_file(const char *path, const void *data, size_t size, dunlin_error *err);
// As dn_os_make_link, but in one step over what has the name, and it creates the folders.
bool dn_disk_link(const char *target, const char *path, dunlin_error *err);
// Appends the relative path and a NUL for each file under `folder`, a few levels deep.
void dn_disk_list(const char *folder, dn_buf *names);

// ---- Places that the environment names ----

// Appends the variable's value as a path, with a leading ~ as the home folder. False if it is unset.
bool dn_disk_path_variable(const char *name, dn_buf *path);
// Appends $XDG_CACHE_HOME, or ~/.cache. False if neither is known.
bool dn_disk_user_cache(dn_buf *path);
// Appends dunlin's own folder within that, and creates it.
bool dn_disk_cache_dir(dn_buf *path);
