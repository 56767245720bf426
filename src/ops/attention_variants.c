// The variants of the attention kernels, and choosing them.
#include "ops/tuning.h"

// The first row counts that names a GPU's class and fits. Only those of DN_CLASS_LARGE are measured, on an H100.
const dn_decode_variant dn_decode_variants[] = {
    // threads, keys, queries, split, classes, least head. Models with large heads have few, so those do not share keys.
    {512, 64, 1, false, DN_CLASS_LARGE, 256}, {256, 64, 1, true, DN_CLASS_LARGE, 256},
    {512, 128, 1, false, DN_CLASS_LARGE},     {256, 128, 1, false, DN_CLASS_LARGE},
    {256, 64, 4, false, DN_CLASS_SMALL},      {128, 64, 4, true, DN_CLASS_LARGE | DN_CLASS_SMALL},
    {64, 16, 4, false, DN_CLASS_ANY},         {64, 16, 4, true, DN_CLASS_ANY},
};
const size_t dn_decode_variant_count = DN_COUNT(dn_decode_variants);

const dn_tiled_variant dn_tiled_variants[] = {
    // kernel, rows, keys, workers, lanes, hold, late values, largest head, classes, fused
    {DN_TILED_MATRIX, 16, 64, 4, 4, true, true, 128, DN_CLASS_LARGE, true, .coded = true},
    {DN_TILED_MATRIX, 16, 32, 2, 2, true, false, 128, DN_CLASS_LARGE, true},
    {DN_TILED_MATRIX, 8, 16, 2, 2, true, true, 128, DN_CLASS_SOFTWARE, true},
    {DN_TILED_MATRIX, 64, 32, 4, 2, true, true, 128, DN_CLASS_LARGE},
    {DN_TILED_MATRIX, 64, 32, 8, 2, true, true, 256, DN_CLASS_LARGE},
    {DN_TILED_MATRIX, 64, 32, 4, 2, false, true, 256, DN_CLASS_SMALL},
    {DN_TILED_MATRIX, 64, 32, 8, 2, false, true, 512, DN_CLASS_LARGE},
    {DN_TILED_MATRIX, 16, 16, 2, 1, false, false, 256, DN_CLASS_SOFTWARE},

    // Not measured: these follow ONNX Runtime's findings. The last is also for where the tiles before it do not fit.
    {DN_TILED_ROWS, 64, 16, 64, 1, false, false, 256, DN_CLASS_NVIDIA_D3D12, .max_unrolled = 128},
    {DN_TILED_ROWS, 256, 32, 256, 1, false, true, 256, DN_CLASS_XE2, .wide = true, true, 128},
    {DN_TILED_ROWS, 128, 64, 128, 1, false, true, 256, DN_CLASS_XE2 | DN_CLASS_XE3, .shuffles = true, 128},
    {DN_TILED_ROWS, 64, 16, 64, 1, false, true, 256, DN_CLASS_INTEL, .shuffles = true, 128},

    {DN_TILED_THREADS, 64, 32, 128, 8, false, true, 128, DN_CLASS_LARGE},
    {DN_TILED_THREADS, 32, 32, 128, 8, false, true, 128, DN_CLASS_LARGE | DN_CLASS_SMALL},
    {DN_TILED_THREADS, 32, 16, 64, 8, false, true, 256, DN_CLASS_ANY},
    {DN_TILED_THREADS, 32, 16, 128, 32, false, true, 512, DN_CLASS_LARGE | DN_CLASS_SMALL},
    {DN_TILED_ROWS, 32, 4, 32, 1, false, true, 512, DN_CLASS_ANY}, // the largest heads in 16 KiB
};
const size_t dn_tiled_variant_count = DN_COUNT(dn_tiled_variants);

bool dn_fit_decode(const dn_caps *caps, dn_decode_variant *v, dn_heads heads) {
  uint32_t head_size = heads.size, group = heads.group;
  while (v->keys * head_size > 64 * v->threads) v->keys /= 2; // at most eight octets of each in a thread's registers
  for (v->slices = DN_MIN(v->keys, 32); v->slices * head_size > 8 * v->threads;) v->slices /= 2;
  if (!v->slices || v->threads > caps->max_threads) return false;
  for (; v->queries; v->queries--) {
    uint32_t fixed = (v->queries + 3 + heads.exact) * head_size * 4 + 448, sums = v->slices * (head_size + 4) * 4;
    if (group % v->queries || fixed + DN_MAX(2 * v->queries * v->threads * 4, sums) > caps->workgroup_memory) continue;
    v->merged = DN_MIN(v->queries, DN_MIN(caps->workgroup_memory - fixed, DN_MAX(sums, 9000)) / sums);
    return true;
  }
  return false;
}

uint32_t dn_tiled_threads(const dn_caps *caps, const dn_tiled_variant *v) {
  return v->workers * (v->kernel == DN_TILED_MATRIX ? caps->adapter.subgroup_max : 1);
}

// Below eight lanes, shuffles save too few reads to pay.
uint32_t dn_tiled_shuffle(const dn_caps *caps, const dn_tiled_variant *v) {
  uint32_t lanes = caps->adapter.subgroup_min;
  return v->shuffles && caps->tier >= DUNLIN_TIER_SUBGROUP && lanes >= 8 ? DN_MIN(lanes, v->keys) : 0;
}

bool dn_tiled_runs(const dn_caps *caps, const dn_tiled_variant *v, dn_heads heads) {
  if (v->kernel == DN_TILED_MATRIX && (caps->tier != DUNLIN_TIER_MATRIX || heads.exact)) return false;
  if (v->fused && heads.group > v->rows) return false;
  uint32_t threads = dn_tiled_threads(caps, v), head_size = heads.size;
  uint32_t memory =
      16 * ((1 + heads.exact) * (2 - v->late_values) * v->keys * (head_size / 8 + 1) + v->rows * (v->keys / 4 + 1)) +
      4 * threads + 320;
  if (v->fused) memory += (heads.group + 2) * head_size * 4; // at most
  if (v->kernel == DN_TILED_ROWS)
    memory = (2 + 2 * heads.exact) * v->keys * (head_size + (v->late_values ? DN_MIN(head_size, 64) : head_size));
  if (head_size > v->max_head_size || threads > caps->max_threads || memory > caps->workgroup_memory ||
      threads % v->rows || threads % v->keys)
    return false;
  return v->kernel != DN_TILED_MATRIX ||
         (v->rows * v->lanes / v->workers % caps->matrix.m == 0 && v->keys / v->lanes % caps->matrix.n == 0);
}

bool dn_choose_attention(const dn_caps *caps, dn_heads heads, dn_attention_choice *choice) {
  unsigned classes = dn_tuning_for(caps).classes;
  *choice = (dn_attention_choice){0};
  for (size_t i = dn_decode_variant_count; i--;) {
    dn_decode_variant v = dn_decode_variants[i];
    if (v.classes & classes && heads.size >= v.least_head && dn_fit_decode(caps, &v, heads))
      choice->decode[v.split] = v;
  }
  for (const dn_tiled_variant *v = dn_tiled_variants + dn_tiled_variant_count; v-- > dn_tiled_variants;) {
    if (!(v->classes & classes) || (v->coded && !heads.coded) || !dn_tiled_runs(caps, v, heads)) continue;
    *(v->fused ? &choice->fused : v->wide ? &choice->wide : &choice->tiled) = *v;
    if (!v->fused && !v->wide) choice->wide.rows = 0; // an earlier row wins at every size
  }
  return choice->decode[0].threads && choice->decode[1].threads && choice->tiled.rows;
}

const char *dn_tiled_kernel_name(dn_tiled_kernel kernel) {
  return kernel == DN_TILED_THREADS ? "threads" : kernel == DN_TILED_MATRIX ? "matrix" : "rows";
}

static void name_decode(dn_buf *name, const dn_decode_variant *v) {
  dn_buf_printf(name, "attention/decode %ux%u over %u%s", v->queries, v->keys, v->threads, v->split ? " split" : "");
}

void dn_name_tiled(dn_buf *name, const dn_tiled_variant *v) {
  dn_buf_printf(name, "attention/%s %ux%u over %u%s", dn_tiled_kernel_name(v->kernel), v->rows, v->keys, v->workers,
                v->fused      ? " fused"
                : v->hold     ? " holding"
                : v->shuffles ? " shuffling"
                              : "");
}

void dn_name_attention(dn_buf *name, const dn_attention_choice *choice, uint32_t tokens, bool split) {
  if (tokens > 1)
    dn_name_tiled(name, dn_tiled_for(choice, tokens));
  else if (split && choice->fused.rows)
    dn_name_tiled(name, &choice->fused);
  else
    name_decode(name, &choice->decode[split]);
}
