#include "bytes.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *bytes_extend(bytes *to, size_t size) {
  if (to->size + size >= to->capacity) {
    size_t capacity = to->size + size + to->capacity + 1;
    char *grown = realloc(to->data, capacity);
    if (!grown) return to->failed = true, NULL;
    to->data = grown;
    to->capacity = capacity;
  }
  to->data[to->size += size] = 0;
  return to->data + to->size - size;
}

bool bytes_add(bytes *to, const char *data, size_t size) {
  char *room = bytes_extend(to, size);
  if (room && size) memcpy(room, data, size);
  return room;
}

void bytes_printf(bytes *to, const char *format, ...) {
  va_list args;
  va_start(args, format);
  size_t size = (size_t)vsnprintf(NULL, 0, format, args);
  va_end(args);
  char *room = bytes_extend(to, size);
  va_start(args, format);
  if (room) (void)vsnprintf(room, size + 1, format, args);
  va_end(args);
}
