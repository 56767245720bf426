// The header of a GGUF file: its metadata and its table of tensors.
#pragma once

#include "format/table.h"

typedef struct dn_gguf dn_gguf;

// Parses the header in `head`, the start of a file of `file_size` bytes, and borrows those bytes. When the header
// goes on past them it returns NULL with no error, and *needed is how many to come back with; otherwise that is zero.
dn_gguf *dn_gguf_parse(dn_str head, uint64_t file_size, size_t *needed, dunlin_error *err);
void dn_gguf_free(dn_gguf *gguf);
// Adds its tensors to `table`, as those of file number `file`.
bool dn_gguf_list(const dn_gguf *gguf, uint32_t file, dn_table *table, dunlin_error *err);

bool dn_gguf_has(const dn_gguf *gguf, const char *key);
// Look-ups return false when the key is absent or holds another kind of value. Results point into the header.
bool dn_gguf_string(const dn_gguf *gguf, const char *key, dn_str *value);
// Any integer type, or a boolean.
bool dn_gguf_integer(const dn_gguf *gguf, const char *key, int64_t *value);
// Any numeric type.
bool dn_gguf_number(const dn_gguf *gguf, const char *key, double *value);

// A cursor over an array. Each `next` returns false at the end, or when the elements are of another kind.
typedef struct {
  size_t left;
  uint32_t kind;
  const uint8_t *at;
} dn_gguf_array;

bool dn_gguf_array_of(const dn_gguf *gguf, const char *key, dn_gguf_array *array);
bool dn_gguf_next_string(dn_gguf_array *array, dn_str *value);
// Any numeric type.
bool dn_gguf_next_number(dn_gguf_array *array, double *value);
