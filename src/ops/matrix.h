// Weights and activations on the GPU: see kernels/weights/layout.wgsl and kernels/operand.wgsl.
#pragma once

#include "ops/plan.h"

// Rows of matrices, vectors and results are padded with zeros to a multiple of 32.
static inline uint32_t dn_padded(uint32_t count) { return DN_ROUND_UP(count, 32); }

// A matrix is a list of shards of whole rows, each small enough for one binding and one dispatch.
typedef struct {
  dn_type type;
  uint32_t rows, cols; // the rows are padded
  uint32_t shard_rows; // of each but the last
  dn_slice *shards;
  dn_nbits
      nbits; // if it has bits, the format, from kernels/formats/nbits.wgsl; `type` is then only the nearest in size
} dn_matrix;

// `granule` is a multiple of 32 rows that no shard may cut.
dn_matrix dn_matrix_create(dn_ops *ops, dn_type type, uint32_t rows, uint32_t cols, uint32_t granule);
dn_matrix dn_matrix_create_nbits(dn_ops *ops, dn_nbits nbits, uint32_t rows, uint32_t cols);
// A matrix to which `source` can be uploaded. Floats become `quant` on the way, unless that is DN_F32.
dn_matrix dn_matrix_for(dn_ops *ops, const dn_tensor *source, dn_type quant, uint32_t rows, uint32_t granule);
// Whether one such matrix can take both.
bool dn_joinable(const dn_tensor *a, const dn_tensor *b, dn_type quant);
uint64_t dn_matrix_bytes(const dn_matrix *matrix, uint32_t rows);
// The name of a type's file in kernels/formats.
const char *dn_format_name(dn_type type);
// Gives the next dispatch the shard that starts at `first_row`, and returns its number of rows.
uint32_t dn_plan_shard(dn_plan *plan, const dn_matrix *matrix, uint32_t first_row);

typedef struct {
  dn_form form;
  bool deferred;
  uint32_t tile;
  uint32_t words, tail; // of a token's row, and where its tail starts
  dn_slice buffer;
} dn_operand;

// An operand for up to `tokens` tokens. One that a norm feeds to the vector kernel is deferred.
dn_operand dn_operand_create(dn_ops *ops, dn_form form, uint32_t tokens, uint32_t width, bool normed);
// Makes it what the next dispatch reads, or writes.
void dn_plan_input(dn_plan *plan, const dn_operand *operand);
void dn_plan_output(dn_plan *plan, const dn_operand *operand);
