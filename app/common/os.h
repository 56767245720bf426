// The programs' calls into the operating system, beyond ISO C and POSIX threads. The library's are in src/native/os.h.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "bytes.h"

// ---- The process ----

// Makes arguments and the terminal UTF-8, and the standard streams binary. Returns the arguments, which last as
// long as the process, or NULL without memory.
char **os_start(char **argv);
// From a clock that never steps.
double os_seconds(void);
void os_sleep(unsigned milliseconds);
bool os_random(uint64_t *value);

typedef enum { OS_CATCH_NOTHING, OS_CATCH_INTERRUPT, OS_CATCH_TERMINATION_TOO } os_catching;

// A signal that is caught does nothing but count. Each call starts the count again.
void os_catch(os_catching what);
int os_caught(void);

// ---- The terminal ----

bool os_is_terminal(FILE *stream);
#ifdef _WIN32
// Appends a line that the console has edited, or nothing after Ctrl-C. False at the end of the input.
bool os_read_console(bytes *line);
#else
// Makes the C library decode text as UTF-8.
void os_use_utf8_locale(void);
#endif

// ---- Files. Paths are UTF-8, and a failure leaves its cause in errno. ----

// As fopen.
FILE *os_open(const char *path, const char *mode);
void os_remove(const char *path);
// One that exists will do.
bool os_make_folder(const char *path);
// Whether it exists and is no regular file: a pipe or a device, say.
bool os_is_special(const char *path);
// The path with its links followed, to free; or NULL.
char *os_real_path(const char *path);
// Renames, over any file that has the name.
bool os_replace(const char *from, const char *to);
// The last part of a path, which may be empty.
const char *os_file_name(const char *path);

// ---- Sockets ----

typedef struct {
  bool loopback;
  uint64_t raw[4]; // a sockaddr of either family
} os_address;

// Reads an IPv4 or IPv6 address in its usual form.
bool os_parse_address(const char *text, os_address *address);
// These return NULL, or the cause of their failure.
const char *os_find_address(const char *host, uint16_t port, os_address *address);
const char *os_listen(const os_address *address, intptr_t *listener, uint16_t *port);
// Whether the peer has closed its sending half. It takes nothing from the socket, and does not wait.
bool os_hung_up(intptr_t connection);
