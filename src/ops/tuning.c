#include "ops/tuning.h"

#include <string.h>

enum { LARGE = DN_CLASS_LARGE, SMALL = DN_CLASS_SMALL, SOFTWARE = DN_CLASS_SOFTWARE, ANY = DN_CLASS_ANY };
#define GIGA 1000000000ULL

// The first row counts whose every text is part of what the adapter reports.
static const struct {
  const char *vendor, *architecture, *name, *kind;
  dn_tuning tuning;
} gpus[] = {
    {"", "", "", "software", {DN_CLASS_SOFTWARE, 4, true, 256, 2, 10 * GIGA}},
    {"nvidia", "", " H100", "", {DN_CLASS_LARGE, 132, true, 2048, 4, 5000 * GIGA}}, // Dawn has no name for Hopper
    {"nvidia", "", " H200", "", {DN_CLASS_LARGE, 132, true, 2048, 4, 5000 * GIGA}},
    {"nvidia", "", "", "", {DN_CLASS_LARGE, 48, true, 1024, 4, 500 * GIGA}},
    {"apple", "", "", "", {DN_CLASS_SMALL, 16, false, 512, 4, 100 * GIGA}}, // its packed dot product is emulated
    {"", "", "", "discrete", {DN_CLASS_SMALL, 40, true, 512, 4, 200 * GIGA}},
    {"", "", "", "", {DN_CLASS_SMALL, 8, true, 256, 4, 20 * GIGA}},
};

dn_tuning dn_tuning_for(const dn_caps *caps) {
  const dunlin_adapter_info *adapter = &caps->adapter;
  size_t i = 0;
  while (!strstr(adapter->vendor, gpus[i].vendor) || !strstr(adapter->architecture, gpus[i].architecture) ||
         !strstr(adapter->name, gpus[i].name) || !strstr(adapter->kind, gpus[i].kind))
    i++;
  dn_tuning tuning = gpus[i].tuning;
  tuning.packed_dot &= caps->packed_dot;
  return tuning;
}

uint32_t dn_next_range(const dn_tuning *tuning, uint32_t last, uint32_t most) {
  static const uint32_t fine[] = {1, 2, 4, 16, 32, 64, 96, 128, 192, 256, 384, 512, 1024, 2048, 0};
  static const uint32_t coarse[] = {1, 4, 16, 64, 256, 0};
  const uint32_t *next = tuning->class == DN_CLASS_LARGE ? fine : coarse;
  while (*next && *next <= last) next++;
  return *next ? *next : most;
}

// ---- Matmul ----

const dn_matmul_variant dn_matmul_variants[] = {
    // kernel, tile, across, depth, ahead, classes, speed, panels
    {DN_MATMUL_VECTOR, 1, 16, 32, 16, 1, 8, 0, LARGE, 0, 2, 16},
    {DN_MATMUL_VECTOR, 1, 16, 16, 16, 1, 16, 0, LARGE},
    {DN_MATMUL_VECTOR, 2, 16, 16, 16, 1, 8, 0, LARGE},
    {DN_MATMUL_VECTOR, 4, 16, 16, 16, 1, 4, 0, LARGE},
    {DN_MATMUL_VECTOR, 1, 16, 8, 16, 1, 4, 0, SMALL},
    {DN_MATMUL_VECTOR, 1, 16, 3, 16, 1, 1, 0, SOFTWARE},
    {DN_MATMUL_VECTOR, 4, 16, 4, 16, 1, 2, 0, ANY},

    {DN_MATMUL_MATRIX, 256, 64, 4, 1, 1, 2, 1, LARGE, 100},
    {DN_MATMUL_MATRIX, 192, 64, 4, 1, 1, 2, 2, LARGE, 92},
    {DN_MATMUL_MATRIX, 128, 64, 2, 1, 2, 2, 2, LARGE, 80},
    {DN_MATMUL_MATRIX, 96, 64, 2, 1, 2, 2, 4, LARGE, 70},
    {DN_MATMUL_MATRIX, 64, 64, 2, 1, 2, 2, 4, LARGE, 56},
    {DN_MATMUL_MATRIX, 32, 64, 1, 2, 2, 2, 4, LARGE, 39},
    {DN_MATMUL_MATRIX, 16, 64, 1, 2, 2, 2, 4, LARGE, 26},
    {DN_MATMUL_MATRIX, 64, 64, 2, 2, 1, 1, 1, SMALL, 100},
    {DN_MATMUL_MATRIX, 16, 32, 1, 2, 2, 1, 2, SMALL, 40},
    {DN_MATMUL_MATRIX, 32, 32, 2, 2, 1, 1, 1, SOFTWARE, 50},

    {DN_MATMUL_THREADS, 64, 128, 8, 16, 1, 2, 0, LARGE, 100},
    {DN_MATMUL_THREADS, 64, 64, 8, 16, 1, 1, 0, LARGE | SMALL, 90},
    {DN_MATMUL_THREADS, 16, 64, 4, 16, 1, 1, 0, ANY, 40},
};
const size_t dn_matmul_variant_count = DN_COUNT(dn_matmul_variants);

dn_form dn_choose_form(const dn_caps *caps, uint32_t tokens, bool quantized) {
  if (tokens > DN_VECTOR_TOKENS && caps->tier == DUNLIN_TIER_MATRIX) return DN_FORM_F16;
  return quantized && dn_tuning_for(caps).packed_dot ? DN_FORM_Q8 : DN_FORM_F32;
}

uint32_t dn_matmul_threads(const dn_caps *caps, const dn_matmul_variant *v) {
  return v->across_tokens * v->across_rows * v->across_depth *
         (v->kernel == DN_MATMUL_MATRIX ? caps->adapter.subgroup_max : 1);
}

// In bytes, as the kernels declare it.
static uint32_t matmul_memory(const dn_caps *caps, const dn_matmul_variant *v, dn_form form) {
  uint32_t sums = v->across_tokens * v->across_depth * (v->tile_rows / 4 + 1);
  switch (v->kernel) {
  case DN_MATMUL_VECTOR: return v->tile_tokens * (v->across_tokens + 1) * (3 * 16 * 4 + DN_MAX(48 * v->depth, 128));
  case DN_MATMUL_MATRIX: return 16 * DN_MAX(v->tile_rows * (v->depth * 8 + 1), sums * caps->matrix.m);
  default: return 16 * DN_MAX((v->tile_rows + v->tile_tokens) * v->depth * (form == DN_FORM_Q8 ? 3 : 8), sums);
  }
}

bool dn_matmul_runs(const dn_caps *caps, const dn_matmul_variant *v, dn_form form) {
  bool matrix = v->kernel == DN_MATMUL_MATRIX;
  return matrix == (form == DN_FORM_F16) && (!matrix || caps->tier == DUNLIN_TIER_MATRIX) &&
         (form != DN_FORM_Q8 || caps->packed_dot) && dn_matmul_threads(caps, v) <= caps->max_threads &&
         matmul_memory(caps, v, form) <= caps->workgroup_memory;
}

// The busiest core's time, in multiply-adds of the best variant. A core runs two workgroups at once, and one alone
// cannot hide its own waits. Starting and finishing a tile costs as much as some columns, and each part's sums make a
// trip through memory. The figures fit an H100.
static double tiled_cost(const dn_matmul_variant *v, dn_matmul_shape shape, uint32_t parts, uint32_t cores) {
  uint32_t groups = DN_CEIL_DIV(shape.tokens, v->tile_tokens) * DN_CEIL_DIV(shape.rows, v->tile_rows) * parts;
  uint32_t turns = DN_CEIL_DIV(groups, cores);
  double tile = 100.0 / v->speed * v->tile_tokens * v->tile_rows * ((double)shape.cols / parts + 128);
  return (turns + 0.45 * (turns % 2)) * tile + 500.0 * parts * shape.tokens * shape.rows / cores;
}

dn_matmul_choice dn_choose_matmul(const dn_caps *caps, dn_matmul_shape shape) {
  dn_tuning tuning = dn_tuning_for(caps);
  dn_matmul_choice best = {0};
  double least = 0;
  for (const dn_matmul_variant *v = dn_matmul_variants; v < dn_matmul_variants + dn_matmul_variant_count; v++) {
    bool vector = v->kernel == DN_MATMUL_VECTOR;
    if (!(v->classes & tuning.class) || !dn_matmul_runs(caps, v, shape.form) ||
        vector != (shape.tokens <= DN_VECTOR_TOKENS))
      continue;
    uint32_t panels = shape.rows / 16 / tuning.cores;
    if (v->most_panels && (panels < v->least_panels || panels > v->most_panels)) continue;
    if (vector && v->tile_tokens >= shape.tokens) return (dn_matmul_choice){v, 1};
    uint32_t most_parts = DN_MIN(shape.room / DN_ROUND_UP(shape.tokens, v->tile_tokens), shape.cols / 256);
    for (uint32_t parts = 1; !vector && parts <= DN_MAX(most_parts, 1); parts++) {
      double cost = tiled_cost(v, shape, parts, tuning.cores);
      if (best.variant && cost >= least) continue;
      best = (dn_matmul_choice){v, parts};
      least = cost;
    }
  }
  return best;
}

// ---- Attention ----

const dn_decode_variant dn_decode_variants[] = {
    // threads, keys, queries, split
    {256, 128, 1, false, LARGE}, {256, 64, 4, false, SMALL}, {128, 64, 4, true, LARGE | SMALL},
    {64, 16, 4, false, ANY},     {64, 16, 4, true, ANY},
};
const size_t dn_decode_variant_count = DN_COUNT(dn_decode_variants);

const dn_tiled_variant dn_tiled_variants[] = {
    // matrix, rows, keys, workers, lanes, hold, late values, largest head, classes, fused
    {true, 16, 32, 2, 2, true, true, 128, LARGE, true},
    {true, 8, 16, 2, 2, true, true, 128, SOFTWARE, true},
    {true, 64, 32, 4, 1, true, true, 128, LARGE},
    {true, 64, 32, 4, 2, false, true, 256, LARGE | SMALL},
    {true, 16, 16, 2, 1, false, false, 256, SOFTWARE},
    {false, 64, 32, 128, 8, false, true, 128, LARGE},
    {false, 32, 32, 128, 8, false, true, 128, LARGE | SMALL},
    {false, 32, 16, 64, 8, false, true, 256, ANY},
    {false, 16, 16, 32, 16, false, true, 512, ANY},
};
const size_t dn_tiled_variant_count = DN_COUNT(dn_tiled_variants);

bool dn_fit_decode(const dn_caps *caps, dn_decode_variant *v, dn_heads heads) {
  uint32_t head_size = heads.size, group = heads.group;
  while (v->keys * head_size > 64 * v->threads) v->keys /= 2; // at most eight octets of each in a thread's registers
  for (v->slices = DN_MIN(v->keys, 64); v->slices * head_size > 8 * v->threads;) v->slices /= 2;
  if (!v->slices || v->threads > caps->max_threads) return false;
  for (; v->queries; v->queries--) {
    uint32_t fixed = (v->queries + 3 + heads.exact) * head_size * 4 + 384, sums = v->slices * (head_size + 4) * 4;
    if (group % v->queries || fixed + DN_MAX(2 * v->queries * v->threads * 4, sums) > caps->workgroup_memory) continue;
    v->merged = DN_MIN(v->queries, DN_MIN(caps->workgroup_memory - fixed, DN_MAX(sums, 9000)) / sums);
    return true;
  }
  return false;
}

uint32_t dn_tiled_threads(const dn_caps *caps, const dn_tiled_variant *v) {
  return v->workers * (v->matrix ? caps->adapter.subgroup_max : 1);
}

bool dn_tiled_runs(const dn_caps *caps, const dn_tiled_variant *v, dn_heads heads) {
  if (v->matrix && (caps->tier != DUNLIN_TIER_MATRIX || heads.exact)) return false;
  if (v->fused && heads.group > v->rows) return false;
  uint32_t threads = dn_tiled_threads(caps, v), head_size = heads.size;
  uint32_t memory =
      16 * ((1 + heads.exact) * (2 - v->late_values) * v->keys * (head_size / 8 + 1) + v->rows * (v->keys / 4 + 1)) +
      4 * threads + 96;
  if (v->fused) memory += (heads.group + 2) * head_size * 4;
  if (head_size > v->max_head_size || threads > caps->max_threads || memory > caps->workgroup_memory ||
      threads % v->rows || threads % v->keys)
    return false;
  return !v->matrix ||
         (v->rows * v->lanes / v->workers % caps->matrix.m == 0 && v->keys / v->lanes % caps->matrix.n == 0);
}

bool dn_choose_attention(const dn_caps *caps, dn_heads heads, dn_attention_choice *choice) {
  dn_class class = dn_tuning_for(caps).class;
  *choice = (dn_attention_choice){0};
  for (size_t i = dn_decode_variant_count; i--;) {
    dn_decode_variant v = dn_decode_variants[i];
    if (v.classes & class && dn_fit_decode(caps, &v, heads)) choice->decode[v.split] = v;
  }
  for (const dn_tiled_variant *v = dn_tiled_variants + dn_tiled_variant_count; v-- > dn_tiled_variants;)
    if (v->classes & class && dn_tiled_runs(caps, v, heads)) *(v->fused ? &choice->fused : &choice->tiled) = *v;
  return choice->decode[0].threads && choice->decode[1].threads && choice->tiled.rows;
}

// ---- Names ----

const char *dn_form_name(dn_form form) { return form == DN_FORM_F32 ? "f32" : form == DN_FORM_F16 ? "f16" : "q8"; }

void dn_name_matmul(dn_buf *name, const dn_matmul_variant *v) {
  static const char *const kernels[] = {"vector", "matrix", "threads"};
  dn_buf_printf(name, "matmul/%s %ux%u over %ux%ux%u depth %u", kernels[v->kernel], v->tile_tokens, v->tile_rows,
                v->across_tokens, v->across_rows, v->across_depth, v->depth);
}

void dn_name_decode(dn_buf *name, const dn_decode_variant *v) {
  dn_buf_printf(name, "attention/decode %ux%u over %u%s", v->queries, v->keys, v->threads, v->split ? " split" : "");
}

void dn_name_tiled(dn_buf *name, const dn_tiled_variant *v) {
  dn_buf_printf(name, "attention/%s %ux%u over %u%s", v->matrix ? "matrix" : "threads", v->rows, v->keys, v->workers,
                v->fused  ? " fused"
                : v->hold ? " holding"
                          : "");
}
