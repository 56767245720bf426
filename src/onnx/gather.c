// GatherBlockQuantized, from a caller's table or from the prepared weights of a MatMulNBits.
#include "onnx/nbits.h"

enum { DATA, INDICES, SCALES, ZERO_POINTS };
enum { GATHER_AXIS, QUANTIZE_AXIS, BITS, BLOCK_SIZE };

typedef struct {
  dn_nbits nbits;
  dn_value codes; // the table's shape in codes, of which a uint8 holds several
  uint32_t gather_axis, quantize_axis, zero_blocks;
} gather;

static bool measure_table(dn_node *node, gather *g, dunlin_error *err) {
  const double *a = node->attributes;
  const dn_value *data = &node->in[DATA];
  if (!dn_measure_nbits(a[BITS], a[BLOCK_SIZE], &g->nbits, err) || !dn_fixed(data, 0, data->rank, err) ||
      !dn_axis_of(data, "gather_axis", a[GATHER_AXIS], &g->gather_axis, err) ||
      !dn_axis_of(data, "quantize_axis", a[QUANTIZE_AXIS], &g->quantize_axis, err))
    return false;
  bool bytes = data->type == DUNLIN_U8;
  if (!bytes && ((data->type != DUNLIN_U4 && data->type != DUNLIN_I4) || g->nbits.bits != 4))
    return dn_unsupported(err, "data must be uint8, or with bits = 4 int4 or uint4");
  if (bytes && (g->gather_axis || g->quantize_axis != data->rank - 1))
    return dn_unsupported(err, "uint8 data needs gather_axis first and quantize_axis last");
  uint32_t packed = bytes ? 8 / g->nbits.bits : 1;
  if (data->count > INT32_MAX / packed) return dn_unsupported(err, "data has 2^31 codes or more");
  g->codes = *data;
  g->codes.dims[data->rank - 1] *= packed;

  uint64_t dims[DUNLIN_MAX_RANK];
  for (uint32_t i = 0; i < data->rank; i++) dims[i] = g->codes.dims[i];
  uint32_t blocks = DN_CEIL_DIV(g->codes.dims[g->quantize_axis], g->nbits.block);
  dims[g->quantize_axis] = blocks;
  if (!dn_shaped(&node->in[SCALES], node->floats, data->rank, dims, err)) return false;
  g->zero_blocks = DN_ROUND_UP(blocks, packed);
  dims[g->quantize_axis] = g->zero_blocks / packed;
  return dn_shaped(&node->in[ZERO_POINTS], data->type, data->rank, dims, err);
}

static bool measure(dn_node *node, dunlin_error *err) {
  gather *g = node->state;
  const dn_value *indices = &node->in[INDICES], *codes = &g->codes;
  if (!measure_table(node, g, err) || !dn_indexes(indices, err)) return false;
  if (node->given.weights && (codes->type != DUNLIN_U8 || codes->rank != 2 || codes->dims[1] % 2))
    return dn_unsupported(err, "with prepared weights, data must be uint8 of rank 2 with an even number of columns");
  uint64_t dims[2 * DUNLIN_MAX_RANK];
  size_t rank = 0;
  for (uint32_t i = 0; i < codes->rank; i++) {
    if (i != g->gather_axis) dims[rank++] = codes->dims[i];
    for (uint32_t j = 0; i == g->gather_axis && j < indices->rank; j++) dims[rank++] = indices->dims[j];
  }
  node->sizes.tokens = indices->count;
  node->shape.counts[DN_ROWS] = dn_workgroups(node->sizes.count);
  return dn_shaped(node->out, node->floats, rank, dims, err);
}

static void add(dn_node *node, dn_plan *plan) {
  const gather *g = node->state;
  dn_plan_set(plan, "ENTRIES=%u INNER=%u WIDE_IDS=%d PREPARED=%d", g->codes.dims[g->gather_axis],
              dn_product(&g->codes, g->gather_axis + 1, g->codes.rank), node->in[INDICES].type == DUNLIN_I64,
              node->given.weights != NULL);
  dn_offer(node, plan, "indices", &node->in[INDICES]);
  dn_offer(node, plan, "output", node->out);
  dn_node_add(node, plan, "onnx/gather.wgsl", DN_ROWS);
}

static void record_prepared(dn_node *node, dn_plan *plan) {
  const gather *g = node->state;
  dn_nbits nbits = {g->nbits.bits, g->nbits.block, node->floats == DUNLIN_F16 ? 2 : 4,
                    node->in[ZERO_POINTS].count != 0};
  const dn_matrix *matrix = dn_node_matrix(node, nbits, g->codes.dims[0], g->codes.dims[1]);
  for (uint32_t first = 0; matrix && first < matrix->rows; first += matrix->shard_rows) {
    uint32_t rows = dn_plan_shard(plan, matrix, first);
    dn_plan_set(plan, "FIRST_ROW=%u ROWS=%u", first, rows);
    add(node, plan);
  }
}

static void record_given(dn_node *node, dn_plan *plan) {
  const gather *g = node->state;
  const dn_value *codes = &g->codes;
  dn_plan_set(plan, "BITS=%u SIGNED=%d DEFAULT_ZERO=%u", g->nbits.bits, codes->type == DUNLIN_I4,
              codes->type == DUNLIN_U8 ? 1U << (g->nbits.bits - 1) : 0);
  dn_plan_set(plan, "SPAN=%u STRIDE=%u BLOCK=%u ZERO_BLOCKS=%u", codes->dims[g->quantize_axis],
              dn_product(codes, g->quantize_axis + 1, codes->rank), g->nbits.block, g->zero_blocks);
  dn_offer(node, plan, "table", &node->in[DATA]);
  dn_offer(node, plan, "scales", &node->in[SCALES]);
  dn_offer(node, plan, "zero_points", &node->in[ZERO_POINTS]);
  add(node, plan);
}

static void record(dn_node *node) {
  dn_plan *plan = dn_node_plan(node, UINT32_MAX);
  if (plan) (node->given.weights ? record_prepared : record_given)(node, plan);
}

const dn_operator dn_gather_block_quantized = {
    "GatherBlockQuantized",
    {"data", "indices", "scales", "?zero_points"},
    {"output"},
    {[GATHER_AXIS] = {"gather_axis"},
     [QUANTIZE_AXIS] = {"quantize_axis", 1},
     [BITS] = {"bits", 4},
     [BLOCK_SIZE] = {"block_size", 128}},
    .takes_weights = true,
    .state_size = sizeof(gather),
    .measure = measure,
    .record = record,
};
