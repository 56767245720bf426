// The variants of the matmul kernels, and choosing one.
#include "ops/tuning.h"

const dn_matmul_variant dn_matmul_variants[] = {
    // kernel, tile, across, depth, ahead, turn, classes, speed, panels
    {DN_MATMUL_VECTOR, 1, 16, 8, 16, 1, 8, 0, 0, DN_CLASS_LARGE, 0, 12, 16},
    {DN_MATMUL_VECTOR, 1, 16, 32, 16, 1, 8, 0, 0, DN_CLASS_LARGE, 0, 2, 16},
    {DN_MATMUL_VECTOR, 1, 16, 16, 16, 1, 16, 0, 0, DN_CLASS_LARGE},
    {DN_MATMUL_VECTOR, 1, 16, 16, 16, 1, 8, 0, 0, DN_CLASS_LARGE},
    {DN_MATMUL_VECTOR, 2, 16, 16, 16, 1, 8, 0, 0, DN_CLASS_LARGE},
    {DN_MATMUL_VECTOR, 4, 16, 16, 16, 1, 4, 0, 0, DN_CLASS_LARGE},
    {DN_MATMUL_VECTOR, 1, 16, 16, 8, 1, 4, 0, 0, DN_CLASS_INTEL}, // not measured: ONNX Runtime's 16 by 8 threads
    {DN_MATMUL_VECTOR, 1, 16, 8, 16, 1, 4, 0, 0, DN_CLASS_SMALL},
    {DN_MATMUL_VECTOR, 1, 16, 3, 16, 1, 1, 0, 0, DN_CLASS_SOFTWARE},
    {DN_MATMUL_VECTOR, 4, 16, 4, 16, 1, 2, 0, 0, DN_CLASS_ANY},

    {DN_MATMUL_MATRIX, 256, 64, 4, 1, 1, 2, 1, 8, DN_CLASS_LARGE, 100},
    {DN_MATMUL_MATRIX, 256, 64, 4, 1, 1, 2, 1, 2, DN_CLASS_LARGE, 92},
    {DN_MATMUL_MATRIX, 192, 64, 4, 1, 1, 2, 1, 4, DN_CLASS_LARGE, 90},
    {DN_MATMUL_MATRIX, 128, 64, 2, 1, 2, 2, 2, 4, DN_CLASS_LARGE, 80},
    {DN_MATMUL_MATRIX, 96, 64, 2, 1, 2, 2, 2, 4, DN_CLASS_LARGE, 70},
    {DN_MATMUL_MATRIX, 64, 64, 2, 1, 2, 2, 4, 4, DN_CLASS_LARGE, 53},
    {DN_MATMUL_MATRIX, 32, 64, 1, 2, 2, 2, 4, 4, DN_CLASS_LARGE, 37},
    {DN_MATMUL_MATRIX, 16, 32, 1, 1, 2, 2, 4, 4, DN_CLASS_LARGE, 26, .resident = 5},
    {DN_MATMUL_MATRIX, 64, 64, 2, 2, 1, 1, 1, 2, DN_CLASS_SMALL, 100},
    {DN_MATMUL_MATRIX, 16, 32, 1, 2, 2, 1, 2, 2, DN_CLASS_SMALL, 40},
    {DN_MATMUL_MATRIX, 16, 32, 2, 2, 1, 1, 1, 2, DN_CLASS_SOFTWARE, 50},

    {DN_MATMUL_THREADS, 64, 128, 8, 16, 1, 2, 0, 0, DN_CLASS_LARGE, 100},
    {DN_MATMUL_THREADS, 64, 64, 8, 8, 1, 1, 0, 0, DN_CLASS_LARGE, 95},
    {DN_MATMUL_THREADS, 64, 64, 8, 16, 1, 1, 0, 0, DN_CLASS_LARGE | DN_CLASS_SMALL, 90},
    {DN_MATMUL_THREADS, 16, 64, 4, 16, 1, 1, 0, 0, DN_CLASS_ANY, 40},
};
const size_t dn_matmul_variant_count = DN_COUNT(dn_matmul_variants);

dn_form dn_choose_form(const dn_caps *caps, uint32_t tokens, bool quantized) {
  dn_tuning tuning = dn_tuning_for(caps);
  if (tokens > DN_VECTOR_TOKENS && (caps->tier == DUNLIN_TIER_MATRIX || (quantized && tuning.halves)))
    return DN_FORM_F16;
  if (!quantized || !tuning.packed_dot) return DN_FORM_F32;
  return tokens > DN_VECTOR_TOKENS ? DN_FORM_Q8 : DN_FORM_Q16;
}

// Outlier channels come through the norms, where 16 bits cost little. A wide row of gated values has none that last,
// and there the second dot product takes 3% of a reply's time on an H100.
dn_form dn_choose_gated_form(const dn_caps *caps, uint32_t tokens, bool quantized, uint32_t width) {
  dn_form form = dn_choose_form(caps, tokens, quantized);
  return form == DN_FORM_Q16 && width > 4096 ? DN_FORM_Q8 : form;
}

dn_form dn_staged_form(dn_form form, dn_type type) {
  return form == DN_FORM_Q8 && !dn_quantized(type) ? DN_FORM_F32 : form;
}

uint32_t dn_matmul_threads(const dn_caps *caps, const dn_matmul_variant *v) {
  return v->across_tokens * v->across_rows * v->across_depth *
         (v->kernel == DN_MATMUL_MATRIX ? caps->adapter.subgroup_max : 1);
}

// In bytes, as the kernels declare it.
static uint32_t matmul_memory(const dn_caps *caps, const dn_matmul_variant *v, dn_form form) {
  uint32_t sums = v->across_tokens * v->across_depth * (v->tile_rows / 4 + 1);
  // The threads kernel stages so many words of a block, and for f16 a scale for each token's.
  uint32_t words = form == DN_FORM_Q8 ? 3 : form == DN_FORM_F16 ? 4 : 8;
  uint32_t scales = form == DN_FORM_F16 ? v->depth * v->tile_tokens : 0;
  switch (v->kernel) {
  case DN_MATMUL_VECTOR:
    return v->tile_tokens * (v->across_tokens + 1) * (3 * 16 * 4 + DN_MAX(5 * v->depth * v->across_rows, 128));
  case DN_MATMUL_MATRIX: return 16 * DN_MAX(v->tile_rows * (v->depth * 8 + 1), sums * caps->matrix.m);
  default: return 16 * DN_MAX((v->tile_rows + v->tile_tokens) * v->depth * words, sums) + 4 * scales;
  }
}

bool dn_matmul_runs(const dn_caps *caps, const dn_matmul_variant *v, dn_form form) {
  bool matrix = v->kernel == DN_MATMUL_MATRIX;
  if (matrix && caps->matrix.m && v->tile_tokens / v->across_tokens % caps->matrix.m) return false;
  bool halves = v->kernel == DN_MATMUL_THREADS && caps->tier == DUNLIN_TIER_SUBGROUP && caps->adapter.f16;
  return (form == DN_FORM_F16 ? matrix || halves : !matrix) && (!matrix || caps->tier == DUNLIN_TIER_MATRIX) &&
         (form < DN_FORM_Q8 || (caps->packed_dot && (form == DN_FORM_Q8 || v->kernel == DN_MATMUL_VECTOR))) &&
         dn_matmul_threads(caps, v) <= caps->max_threads && matmul_memory(caps, v, form) <= caps->workgroup_memory;
}

static uint32_t groups_of(const dn_matmul_variant *v, dn_matmul_shape shape) {
  return DN_CEIL_DIV(shape.tokens, v->tile_tokens) * DN_CEIL_DIV(shape.rows, v->tile_rows);
}

// The busiest core's time, in multiply-adds of the best variant. A core runs two workgroups at once, and one alone
// cannot hide its own waits. Starting and finishing a tile costs as much as some columns, and each part's sums make a
// trip through memory. The last term is for fetching the code. The figures fit an H100.
static double tiled_cost(const dn_matmul_variant *v, dn_matmul_shape shape, uint32_t parts, uint32_t cores) {
  uint32_t groups = groups_of(v, shape) * parts;
  uint32_t turns = DN_CEIL_DIV(groups, cores);
  double tile = 100.0 / v->speed * v->tile_tokens * v->tile_rows * ((double)shape.cols / parts + 128);
  return (turns + 0.45 * (turns % 2)) * tile + 500.0 * parts * shape.tokens * shape.rows / cores +
         12000.0 * v->turn * v->tile_tokens;
}

uint32_t dn_most_parts(const dn_matmul_variant *v, dn_matmul_shape shape) {
  return DN_MIN(shape.room / DN_ROUND_UP(shape.tokens, v->tile_tokens), shape.cols / 256);
}

dn_matmul_choice dn_choose_matmul(const dn_caps *caps, dn_matmul_shape shape) {
  dn_tuning tuning = dn_tuning_for(caps);
  dn_matmul_choice best = {0};
  double least = 0;
  shape.form = dn_staged_form(shape.form, shape.type);
  for (const dn_matmul_variant *v = dn_matmul_variants; v < dn_matmul_variants + dn_matmul_variant_count; v++) {
    bool vector = v->kernel == DN_MATMUL_VECTOR;
    if (!(v->classes & tuning.classes) || !dn_matmul_runs(caps, v, shape.form) ||
        vector != (shape.tokens <= DN_VECTOR_TOKENS))
      continue;
    if (v->kernel == DN_MATMUL_THREADS && v->depth > 1 && shape.form == DN_FORM_F16) continue; // one would fill a core
    uint32_t panels = shape.rows / 16 / tuning.cores;
    if (v->most_panels && (panels < v->least_panels || panels > v->most_panels)) continue;
    if (vector && v->tile_tokens >= shape.tokens) return (dn_matmul_choice){v, 1};
    uint32_t most_parts = dn_most_parts(v, shape);
    if (v->resident) most_parts = DN_MIN(most_parts, v->resident * tuning.cores / groups_of(v, shape));
    for (uint32_t parts = v->resident ? DN_MAX(most_parts, 1) : 1; !vector && parts <= DN_MAX(most_parts, 1); parts++) {
      double cost = tiled_cost(v, shape, parts, tuning.cores);
      if (best.variant && cost >= least) continue;
      best = (dn_matmul_choice){v, parts};
      least = cost;
    }
  }
  return best;
}

const char *dn_form_name(dn_form form) {
  static const char *const names[] = {"f32", "f16", "q8", "q16"};
  return names[form];
}

void dn_name_matmul(dn_buf *name, const dn_matmul_variant *v) {
  static const char *const kernels[] = {"vector", "matrix", "threads"};
  dn_buf_printf(name, "matmul/%s %ux%u over %ux%ux%u depth %u", kernels[v->kernel], v->tile_tokens, v->tile_rows,
                v->across_tokens, v->across_rows, v->across_depth, v->depth);
  if (v->turn) dn_buf_printf(name, " turn %u", v->turn);
}
