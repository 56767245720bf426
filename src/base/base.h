// What every layer uses: errors, growable buffers, arenas and a little arithmetic.
#pragma once

#include <stdarg.h>

#include "dunlin.h"

#define DN_COUNT(array) (sizeof(array) / sizeof *(array))
#define DN_MIN(a, b) ((a) < (b) ? (a) : (b))
#define DN_MAX(a, b) ((a) > (b) ? (a) : (b))
#define DN_CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define DN_ROUND_UP(a, b) (DN_CEIL_DIV(a, b) * (b))
#define DN_PRINTF(string, first) __attribute__((format(printf, string, first)))

// Fills `err`, which may be NULL. Control characters become spaces, so the message stays one line whatever it quotes.
void dn_error_set(dunlin_error *err, dunlin_status status, const char *format, ...) DN_PRINTF(3, 4);

// `return dn_fail(err, status, format, ...)`. A macro, so that compilers and analysers see the false.
#define dn_fail(...) (dn_error_set(__VA_ARGS__), false)
#define dn_out_of_memory(err) dn_fail(err, DUNLIN_ERROR_MEMORY, "out of host memory")

// Passes on a failure that has been described already.
static inline bool dn_fail_as(dunlin_error *err, const dunlin_error *cause) {
  if (err) *err = *cause;
  return false;
}

// Borrowed bytes, with no NUL at the end.
typedef struct {
  const char *data;
  size_t size;
} dn_str;

dn_str dn_str_of(const char *text);
bool dn_str_is(dn_str a, const char *b);
bool dn_str_equal(dn_str a, dn_str b);
// The arguments of a "%.*s" that quotes its start in a message.
#define DN_QUOTE(str) (int)DN_MIN((str).size, (size_t)120), (str).data

// Growable bytes, ended by a NUL once anything has been added. Start it as {0}.
// Failure is sticky: add freely, then look at `failed` once.
typedef struct {
  char *data;
  size_t size, capacity;
  bool failed;
} dn_buf;

// Adds `size` bytes for the caller to fill, or returns NULL.
void *dn_buf_extend(dn_buf *buf, size_t size);
void dn_buf_add(dn_buf *buf, const void *data, size_t size);
void dn_put(dn_buf *buf, const char *text);
void dn_buf_printf(dn_buf *buf, const char *format, ...) DN_PRINTF(2, 3);
void dn_buf_vprintf(dn_buf *buf, const char *format, va_list args) DN_PRINTF(2, 0);
void dn_buf_truncate(dn_buf *buf, size_t size);
void dn_buf_free(dn_buf *buf);
// Drops a byte order mark and turns CRLF into LF.
void dn_buf_clean_text(dn_buf *text);

static inline dn_str dn_buf_text(const dn_buf *buf) {
  return buf->data ? (dn_str){buf->data, buf->size} : (dn_str){"", 0};
}

// Zeroed allocations that are freed together. Start it as {0}.
typedef struct {
  struct dn_arena_block *last;
  size_t total; // bytes handed out
} dn_arena;

void *dn_arena_alloc(dn_arena *arena, size_t count, size_t size);
// A copy with a NUL after it.
char *dn_arena_copy(dn_arena *arena, const void *data, size_t size);
void dn_arena_free(dn_arena *arena);

bool dn_tokens_add(dunlin_tokens *tokens, uint32_t id);
