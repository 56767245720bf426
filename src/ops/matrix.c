#include "ops/matrix.h"

typedef struct {
  const char *name;
  uint32_t bits, field_bytes, common_bytes;
} layout;

// A new format is a row here and a file in kernels/formats.
static const layout layouts[DN_TYPE_COUNT] = {
    [DN_F32] = {"f32", 32},        [DN_F16] = {"f16", 16},         [DN_BF16] = {"bf16", 16},
    [DN_Q4_0] = {"q4_0", 4, 2},    [DN_Q4_1] = {"q4_1", 4, 4},     [DN_Q5_0] = {"q5_0", 5, 2},
    [DN_Q5_1] = {"q5_1", 5, 4},    [DN_Q8_0] = {"q8_0", 8, 2},     [DN_Q4_K] = {"q4_k", 4, 2, 4},
    [DN_Q5_K] = {"q5_k", 5, 2, 4}, [DN_Q6_K] = {"q6_k", 6, 2, 4},  [DN_Q2_K] = {"q2_k", 2, 2, 4},
    [DN_Q3_K] = {"q3_k", 3, 2, 2}, [DN_IQ4_NL] = {"iq4_nl", 4, 2}, [DN_IQ4_XS] = {"iq4_xs", 4, 1, 2},
    [DN_MXFP4] = {"mxfp4", 4, 1},
};

const char *dn_format_name(dn_type type) { return layouts[type].name; }

static layout layout_of(const dn_matrix *matrix) {
  dn_nbits n = matrix->nbits;
  if (!n.bits) return layouts[matrix->type];
  uint32_t field_bytes = (n.block == 16 ? 2 : 1) * (n.scale_bytes + n.zero_points);
  return (layout){"nbits", n.bits, field_bytes == 2 ? 2 : DN_ROUND_UP(field_bytes, 4)};
}

static uint32_t field_span(const dn_matrix *matrix) { return DN_MAX(matrix->nbits.block / 32, 1); }

uint64_t dn_matrix_bytes(const dn_matrix *matrix, uint32_t rows) {
  uint64_t blocks = DN_CEIL_DIV(matrix->cols, 32);
  layout l = layout_of(matrix);
  uint64_t fields = DN_CEIL_DIV(blocks, field_span(matrix)) * l.field_bytes + blocks / 8 * l.common_bytes;
  return rows * (blocks * 4 * l.bits + fields);
}

static dn_matrix with_shards(dn_ops *ops, dn_matrix matrix, uint32_t granule) {
  matrix.shard_rows = dn_shard_size(ops, dn_matrix_bytes(&matrix, 1), granule, 16 * DN_MAX_WORKGROUPS);
  uint32_t count = DN_CEIL_DIV(matrix.rows, matrix.shard_rows);
  if (!(matrix.shards = dn_ops_alloc(ops, count, sizeof *matrix.shards))) return (dn_matrix){0};
  for (uint32_t i = 0; i < count; i++)
    matrix.shards[i] =
        dn_ops_buffer(ops, dn_matrix_bytes(&matrix, DN_MIN(matrix.shard_rows, matrix.rows - i * matrix.shard_rows)));
  return matrix;
}

dn_matrix dn_matrix_create(dn_ops *ops, dn_type type, uint32_t rows, uint32_t cols, uint32_t granule) {
  return with_shards(ops, (dn_matrix){type, dn_padded(rows), cols}, granule);
}

dn_matrix dn_matrix_create_nbits(dn_ops *ops, dn_nbits nbits, uint32_t rows, uint32_t cols) {
  return with_shards(ops, (dn_matrix){nbits.bits == 8 ? DN_Q8_0 : DN_Q4_0, dn_padded(rows), cols, .nbits = nbits}, 32);
}

static dn_matrix format_for(const dn_tensor *source, dn_type quant) {
  dn_matrix matrix = {dn_quantized(source->type) || quant == DN_F32 ? source->type : quant, .cols = source->cols};
  if (source->type != DN_MXFP4) matrix.nbits = source->nbits;
  return matrix;
}

dn_matrix dn_matrix_for(dn_ops *ops, const dn_tensor *source, dn_type quant, uint32_t rows, uint32_t granule) {
  dn_matrix matrix = format_for(source, quant);
  matrix.rows = dn_padded(rows);
  return with_shards(ops, matrix, granule);
}

bool dn_joinable(const dn_tensor *a, const dn_tensor *b, dn_type quant) {
  dn_matrix x = format_for(a, quant), y = format_for(b, quant);
  return x.type == y.type && x.cols == y.cols && x.nbits.bits == y.nbits.bits && x.nbits.block == y.nbits.block &&
         x.nbits.scale_bytes == y.nbits.scale_bytes && x.nbits.zero_points == y.nbits.zero_points;
}

uint32_t dn_plan_shard(dn_plan *plan, const dn_matrix *matrix, uint32_t first_row) {
  layout l = layout_of(matrix);
  dn_nbits n = matrix->nbits;
  dn_plan_set(plan, "FORMAT=%s BITS=%u FIELD_BYTES=%u FIELD_SPAN=%u COMMON_BYTES=%u COLS=%u", l.name, l.bits,
              l.field_bytes, field_span(matrix), l.common_bytes, matrix->cols);
  if (n.bits) dn_plan_set(plan, "NBITS_BLOCK=%u SCALE_BYTES=%u OFFSETS=%d", n.block, n.scale_bytes, n.zero_points);
  dn_plan_bind(plan, "weights", matrix->shards[first_row / matrix->shard_rows]);
  return DN_MIN(matrix->shard_rows, matrix->rows - first_row);
}

static const uint32_t block_words[] = {[DN_FORM_F32] = 8, [DN_FORM_F16] = 4, [DN_FORM_Q8] = 2, [DN_FORM_Q16] = 4};

dn_operand dn_operand_create(dn_ops *ops, dn_form form, uint32_t tokens, uint32_t width, bool normed) {
  bool vector = tokens <= DN_VECTOR_TOKENS;
  uint32_t blocks = DN_CEIL_DIV(width, 32);
  dn_operand operand = {form, normed && vector, vector ? 1 : 16, .tail = blocks * block_words[form]};
  operand.words = operand.tail + (form == DN_FORM_F16 ? 2 : form >= DN_FORM_Q8 || operand.deferred ? 2 * blocks : 0);
  operand.buffer = dn_ops_buffer(ops, (uint64_t)dn_token_room(tokens) * operand.words * 16);
  return operand;
}

static void describe(dn_plan *plan, const char *side, const dn_operand *operand) {
  dn_plan_set(plan, "%s=%s %s_DEFERRED=%d", side, dn_form_name(operand->form), side, operand->deferred);
  dn_plan_set(plan, "%s_TILE=%u %s_WORDS=%u %s_TAIL=%u", side, operand->tile, side, operand->words, side,
              operand->tail);
}

void dn_plan_input(dn_plan *plan, const dn_operand *operand) {
  describe(plan, "IN", operand);
  dn_plan_bind(plan, "input", operand->buffer);
}

void dn_plan_output(dn_plan *plan, const dn_operand *operand) {
  describe(plan, "OUT", operand);
  dn_plan_bind(plan, "output", operand->buffer);
}
