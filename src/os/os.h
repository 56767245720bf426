// Every call into Linux, macOS and Windows beyond ISO C and POSIX threads, for the native library and the programs.
// Paths are UTF-8. disk.h builds whole operations on files from these.
#pragma once

#include <stdio.h>

#include "base/base.h"

// ---- The process ----

// For a program's main: makes arguments and the terminal UTF-8, and the standard streams binary. Returns the
// arguments, which last as long as the process, or NULL without memory.
char **dn_os_start(char **argv);
// From a clock that never steps. The core takes a clock from its host instead.
double dn_os_seconds(void);
void dn_os_sleep(unsigned milliseconds);
// Differs from call to call and from process to process.
uint64_t dn_os_random(void);

typedef enum { DN_CATCH_NOTHING, DN_CATCH_INTERRUPT, DN_CATCH_TERMINATION_TOO } dn_os_catching;

// A signal that is caught does nothing but count. Each call starts the count again.
void dn_os_catch(dn_os_catching what);
int dn_os_caught(void);

// ---- The environment ----

#ifdef _WIN32
#define DN_OS_HOME "USERPROFILE"
#else
#define DN_OS_HOME "HOME"
#endif

// NULL if it is unset or empty.
const char *dn_os_variable(const char *name);
// Appends the value as UTF-8, whatever Windows's code page. False if it is unset or empty.
bool dn_os_unicode_variable(const char *name, dn_buf *value);
// Sets a variable that is unset, and says whether it did.
bool dn_os_default_variable(const char *name, const char *value);
// Appends the folder of the glibc that this process runs on. False with another C library.
bool dn_os_runtime_folder(dn_buf *path);

// ---- The terminal ----

bool dn_os_is_terminal(FILE *stream);
#ifdef _WIN32
// Appends a line that the console has edited, or nothing after Ctrl-C. False at the end of the input.
bool dn_os_read_console(dn_buf *line);
#else
// Makes the C library decode text as UTF-8.
void dn_os_use_utf8_locale(void);
#endif

// ---- Paths ----

#ifdef _WIN32
#define DN_OS_SEPARATORS "/\\"
#else
#define DN_OS_SEPARATORS "/"
#endif

typedef enum { DN_OS_ABSENT, DN_OS_FILE, DN_OS_FOLDER } dn_os_kind;

// Describes the call that has just failed, as "cannot VERB PATH: cause", and returns false.
bool dn_os_fail(dunlin_error *err, const char *verb, const char *path);

// Follows links. What cannot be looked at counts as a file, so that opening it gives the reason. `size` may be NULL.
dn_os_kind dn_os_look(const char *path, uint64_t *size);
// Whether it exists and is no regular file: a pipe or a device, say.
bool dn_os_is_special(const char *path);
// The last part of a path, which may be empty.
const char *dn_os_file_name(const char *path);
// The path with its links followed, to free; or NULL.
char *dn_os_real_path(const char *path);
// Appends each name in the folder, whose path ends with a slash, and a NUL.
void dn_os_entries(const char *folder, dn_buf *names);
// One that exists will do.
bool dn_os_make_folder(const char *path);
// Makes `path` a link to the relative `target`. On Windows it is a hard link.
bool dn_os_make_link(const char *target, const char *path);
// Renames, over any file that has the name.
bool dn_os_replace(const char *from, const char *to);
void dn_os_remove(const char *path);
// As fopen, with the cause of a failure in errno.
FILE *dn_os_stream(const char *path, const char *mode);

// ---- Open files ----

typedef enum {
  DN_OS_READ,
  DN_OS_APPEND, // for reading too; creates the file
  DN_OS_LOCK,   // the same, then waits until no other holder has it locked; closing unlocks
} dn_os_mode;

// Opens a regular file, following links. Close `*handle` unless it is -1, also after a failure. `size` may be NULL.
bool dn_os_open(const char *path, dn_os_mode mode, intptr_t *handle, uint64_t *size, dunlin_error *err);
void dn_os_close(intptr_t handle);
// These return how many bytes they moved, or -1.
int64_t dn_os_read(intptr_t handle, uint64_t offset, void *to, size_t size);
int64_t dn_os_append(intptr_t handle, const void *data, size_t size);
bool dn_os_empty(intptr_t handle);
// Puts what was written on the disk.
bool dn_os_flush(intptr_t handle);

// ---- Sockets ----

typedef struct {
  bool loopback;
  uint64_t raw[4]; // a sockaddr of either family
} dn_os_address;

// Reads an IPv4 or IPv6 address in its usual form.
bool dn_os_parse_address(const char *text, dn_os_address *address);
// These return NULL, or the cause of their failure.
const char *dn_os_find_address(const char *host, uint16_t port, dn_os_address *address);
const char *dn_os_listen(const dn_os_address *address, intptr_t *listener, uint16_t *port);
// Whether the peer has closed its sending half. It takes nothing from the socket, and does not wait.
bool dn_os_hung_up(intptr_t connection);
