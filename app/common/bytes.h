// Growable bytes for the programs, which see only the library's public headers.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Start it as {0}, and free `data`. A NUL follows whatever has been added.
typedef struct {
  char *data;
  size_t size, capacity;
  bool failed; // memory ran out for some addition
} bytes;

// Adds `size` bytes for the caller to fill, or returns NULL.
char *bytes_extend(bytes *to, size_t size);
bool bytes_add(bytes *to, const char *data, size_t size);
void bytes_printf(bytes *to, const char *format, ...) __attribute__((format(printf, 2, 3)));
