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
  DN_Q2_K,
  DN_Q3_K,
  DN_IQ4_NL,
  DN_IQ4_XS,
  DN_MXFP4,
  DN_TYPE_COUNT
} dn_type;

typedef struct {
  const char *name; // "Q4_K"
  uint32_t block;   // values in a block: 1 for floats
  uint32_t bytes;   // of a block
} dn_type_info;

extern const dn_type_info dn_types[DN_TYPE_COUNT];

// Codes that fill each byte from its low bits up, while the scale of each `block` of them lies elsewhere, and its zero
// point too. That is ONNX's MatMulNBits, with scales of F16 or F32, and safetensors' MXFP4, with scales of one byte.
typedef struct {
  uint32_t bits, block, scale_bytes;
  bool zero_points; // packed like the codes, each row to whole bytes
} dn_nbits;

typedef struct {
  uint32_t file;
  uint64_t offset;
} dn_address;

// A row-major matrix in one of a checkpoint's files. A vector is one row; an absent tensor has none.
typedef struct {
  dn_type type;        // for MatMulNBits only the nearest in size
  uint32_t rows, cols; // outputs and inputs; cols is a multiple of the type's block, unless it has `nbits`
  uint32_t file;
  uint64_t offset;
  // If not zero, it is a view: `group` consecutive rows of every `period`, from `offset` on. So too a vector's values.
  uint32_t group, period;
  bool plus_one;        // a vector's values are one more than those stored
  uint32_t column_step; // if not zero, floats are stored transposed, and a row's values lie this many apart
  dn_nbits nbits;       // if it has bits, `offset` is where the codes start
  dn_address scales, zeros;
  bool signed_codes; // they and their zero points are in two's complement
} dn_tensor;

// The places over which a tensor can be spread. Only one with `nbits` has more than the first.
typedef enum { DN_CODES, DN_SCALES, DN_ZEROS, DN_PART_COUNT } dn_part;

dn_address dn_part_address(const dn_tensor *tensor, dn_part part);
// The bytes that a row has in one part, and in all.
uint64_t dn_part_bytes(const dn_tensor *tensor, dn_part part);
uint64_t dn_row_bytes(const dn_tensor *tensor);

// Views of a tensor that is stored whole: `count` rows from `first`; or, from `first` on, `group` rows of every
// `period`.
dn_tensor dn_rows_of(dn_tensor whole, uint32_t first, uint32_t count);
dn_tensor dn_rows_every(dn_tensor whole, uint32_t first, uint32_t group, uint32_t period);
// The same of a vector's values.
dn_tensor dn_values_of(dn_tensor whole, uint32_t first, uint32_t count);
dn_tensor dn_values_every(dn_tensor whole, uint32_t first, uint32_t group, uint32_t period);

// The bytes of a tensor. Those that a file's table lists have been checked against overflow.
static inline uint64_t dn_tensor_bytes(const dn_tensor *tensor) { return dn_row_bytes(tensor) * tensor->rows; }

// The unsigned little-endian number in `size` bytes, at most eight, at any alignment.
uint64_t dn_little_endian(const void *bytes, size_t size);
// Widens `count` values of type F32, F16 or BF16.
void dn_widen(dn_type type, const void *bytes, size_t count, float *to);
