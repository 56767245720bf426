// The library's calls into Linux, macOS and Windows. Paths are UTF-8, and a failure's message names the path.
// os.c makes the calls, and disk.c builds on them.
#pragma once

#include "base/base.h"

// ---- Open files ----

typedef struct dn_os_file dn_os_file;

typedef enum {
  DN_OS_READ,
  DN_OS_APPEND, // for reading too; creates the file and its folders
  DN_OS_LOCK,   // the same, then waits until no other holder has it locked; closing unlocks
} dn_os_mode;

// Opens a regular file, following links. `size` may be NULL.
dn_os_file *dn_os_open(const char *path, dn_os_mode mode, uint64_t *size, dunlin_error *err);
void dn_os_close(dn_os_file *file);
// Reads all `size` bytes. Several threads may call it at once.
bool dn_os_read(const dn_os_file *file, uint64_t offset, void *to, size_t size, dunlin_error *err);
bool dn_os_append(dn_os_file *file, const void *data, size_t size, dunlin_error *err);
bool dn_os_empty(dn_os_file *file, dunlin_error *err);
// Puts what was written on the disk, then gives the file the name `path` in one step.
bool dn_os_publish(dn_os_file *file, const char *path, dunlin_error *err);

// ---- Paths ----

typedef enum { DN_OS_ABSENT, DN_OS_FILE, DN_OS_FOLDER } dn_os_kind;

// Follows links. What cannot be looked at counts as a file, so that opening it gives the reason. `size` may be NULL.
dn_os_kind dn_os_look(const char *path, uint64_t *size);
// The last part of a path, which may be empty.
const char *dn_os_file_name(const char *path);
// Appends the whole file.
bool dn_os_read_file(const char *path, dn_buf *contents, dunlin_error *err);
// Creates its folders. Readers see the old contents or the new, never a part.
bool dn_os_write_file(const char *path, const void *data, size_t size, dunlin_error *err);
// Makes `path` a link to the relative `target` in one step, and creates its folders. On Windows it is a hard link.
bool dn_os_link(const char *target, const char *path, dunlin_error *err);
void dn_os_remove(const char *path);
// Appends the relative path and a NUL for each file under `folder`, a few levels deep.
void dn_os_list(const char *folder, dn_buf *names);

// ---- The environment ----

// NULL if it is unset or empty.
const char *dn_os_variable(const char *name);
// Sets a variable that is unset, and says whether it did.
bool dn_os_default_variable(const char *name, const char *value);
// Appends the variable's value as a path, with a leading ~ as the home folder. False if it is unset.
bool dn_os_path_variable(const char *name, dn_buf *path);
// Appends $XDG_CACHE_HOME, or ~/.cache. False if neither is known.
bool dn_os_user_cache(dn_buf *path);
// Appends dunlin's own folder within that, and creates it.
bool dn_os_cache_dir(dn_buf *path);
// Appends the folder of the glibc that this process runs on. False with another C library.
bool dn_os_runtime_folder(dn_buf *path);

// Differs from call to call and from process to process.
uint64_t dn_os_random(void);
// Unix time.
int64_t dn_os_now(void);

// ---- For disk.c ----

#ifdef _WIN32
#define DN_OS_HOME "USERPROFILE"
#else
#define DN_OS_HOME "HOME"
#endif

// Appends the value as UTF-8, whatever Windows's code page. False if it is unset or empty.
bool dn_os_unicode_variable(const char *name, dn_buf *value);
// Creates the folders that lead up to the last part. A failure shows when the path is used.
void dn_os_make_folders(const char *path);
// Appends each name in the folder, whose path ends with a slash, and a NUL.
void dn_os_entries(const char *folder, dn_buf *names);
// Makes the link as `scratch`, then gives it its name.
bool dn_os_link_through(const char *target, const char *scratch, const char *path, dunlin_error *err);
