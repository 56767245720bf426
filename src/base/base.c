#include "base/base.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/strings.h"

void dn_error_set(dunlin_error *err, dunlin_status status, const char *format, ...) {
  if (!err) return;
  char message[sizeof err->message]; // the arguments may quote err->message
  va_list args;
  va_start(args, format);
  (void)vsnprintf(message, sizeof message, format, args);
  va_end(args);
  for (char *c = message; *c; c++)
    if ((unsigned char)*c < ' ' || *c == 0x7f) *c = ' ';
  err->status = status;
  memcpy(err->message, message, strlen(message) + 1);
}

dn_str dn_str_of(const char *text) { return (dn_str){text, strlen(text)}; }
bool dn_str_is(dn_str a, const char *b) { return dn_str_equal(a, dn_str_of(b)); }
bool dn_str_equal(dn_str a, dn_str b) { return a.size == b.size && (!a.size || memcmp(a.data, b.data, a.size) == 0); }

void *dn_buf_extend(dn_buf *buf, size_t size) {
  buf->failed |= size > SIZE_MAX / 4 || buf->size > SIZE_MAX / 4;
  if (buf->failed) return NULL;
  if (buf->size + size >= buf->capacity) {
    size_t capacity = DN_MAX(buf->size + size + 64, 2 * buf->capacity);
    char *data = realloc(buf->data, capacity);
    buf->failed = !data;
    if (!data) return NULL;
    buf->data = data;
    buf->capacity = capacity;
  }
  buf->size += size;
  buf->data[buf->size] = 0;
  return buf->data + buf->size - size;
}

void dn_buf_add(dn_buf *buf, const void *data, size_t size) {
  void *to = dn_buf_extend(buf, size);
  if (to && size) memcpy(to, data, size);
}

void dn_put(dn_buf *buf, const char *text) { dn_buf_add(buf, text, strlen(text)); }

void dn_buf_vprintf(dn_buf *buf, const char *format, va_list args) {
  va_list again;
  va_copy(again, args);
  size_t size = (size_t)vsnprintf(NULL, 0, format, again);
  va_end(again);
  char *to = dn_buf_extend(buf, size);
  if (to) (void)vsnprintf(to, size + 1, format, args);
}

void dn_buf_printf(dn_buf *buf, const char *format, ...) {
  va_list args;
  va_start(args, format);
  dn_buf_vprintf(buf, format, args);
  va_end(args);
}

void dn_buf_truncate(dn_buf *buf, size_t size) {
  if (size < buf->size) buf->data[buf->size = size] = 0;
}

void dn_buf_free(dn_buf *buf) {
  free(buf->data);
  *buf = (dn_buf){0};
}

void dn_buf_clean_text(dn_buf *text) {
  size_t size = 0;
  for (size_t i = text->size - dn_unmarked(dn_buf_text(text)).size; i < text->size; i++)
    if (text->data[i] != '\r' || text->data[i + 1] != '\n') text->data[size++] = text->data[i];
  dn_buf_truncate(text, size);
}

struct dn_arena_block {
  struct dn_arena_block *previous;
  size_t used, size;
  max_align_t data[];
};

void *dn_arena_alloc(dn_arena *arena, size_t count, size_t size) {
  if (size && count > SIZE_MAX / 4 / size) return NULL;
  size = DN_ROUND_UP(count * size, alignof(max_align_t));
  struct dn_arena_block *block = arena->last;
  if (!block || block->size - block->used < size) {
    size_t room = DN_MAX(size, (size_t)16384);
    if (!(block = calloc(1, sizeof *block + room))) return NULL;
    block->previous = arena->last;
    block->size = room;
    arena->last = block;
  }
  block->used += size;
  arena->total += size;
  return (char *)block->data + block->used - size;
}

char *dn_arena_copy(dn_arena *arena, const void *data, size_t size) {
  char *copy = dn_arena_alloc(arena, size + 1, 1);
  if (copy && size) memcpy(copy, data, size);
  return copy;
}

void dn_arena_free(dn_arena *arena) {
  while (arena->last) {
    struct dn_arena_block *block = arena->last;
    arena->last = block->previous;
    free(block);
  }
  arena->total = 0;
}
