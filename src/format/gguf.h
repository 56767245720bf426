// The header of a GGUF file: its metadata and its table of tensors.
#pragma once

#include "format/tensor.h"

typedef struct dn_gguf dn_gguf;

// Look-ups return false when the key is absent or holds another kind of value. Results point into the header.
bool dn_gguf_string(const dn_gguf *gguf, const char *key, dn_str *value);
// Any integer type, or a boolean.
bool dn_gguf_integer(const dn_gguf *gguf, const char *key, int64_t *value);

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
