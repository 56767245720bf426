// Tensors as files store them.
#pragma once

#include "base/base.h"

typedef enum {
  DN_F32,
  DN_F16,
  DN_BF16,
  DN_Q4_0,
  DN_Q4_1,
  DN_Q5_0,
  DN_Q5_1,
  DN_Q8_0,
  DN_Q4_K,
  DN_Q5_K,
  DN_Q6_K,
  DN_TYPE_COUNT
} dn_type;

typedef struct {
  const char *name; // "Q4_K"
  uint32_t block;   // values in a block: 1 for floats
  uint32_t bytes;   // of a block
} dn_type_info;

extern const dn_type_info dn_types[DN_TYPE_COUNT];

// A row-major matrix in one of a checkpoint's files. A vector is one row; an absent tensor has none.
typedef struct {
  dn_type type;
  uint32_t rows, cols; // outputs and inputs; cols is a multiple of the type's block
  uint32_t file;
  uint64_t offset;
} dn_tensor;

static inline uint64_t dn_row_bytes(const dn_tensor *tensor) {
  return (uint64_t)tensor->cols / dn_types[tensor->type].block * dn_types[tensor->type].bytes;
}

// The bytes of a tensor. Those that a file's table lists have been checked against overflow.
static inline uint64_t dn_tensor_bytes(const dn_tensor *tensor) { return dn_row_bytes(tensor) * tensor->rows; }

// The unsigned little-endian number in `size` bytes, at most eight, at any alignment.
uint64_t dn_little_endian(const void *bytes, size_t size);
// Widens `count` values of type F32, F16 or BF16.
void dn_widen(dn_type type, const void *bytes, size_t count, float *to);
