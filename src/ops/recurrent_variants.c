// The variants of the recurrent mixers' kernels, and choosing one.
#include "ops/recurrent.h"

// The first row counts that names a GPU's class and fits. Only the first is measured, on an H100.
const dn_recurrent_variant dn_recurrent_variants[] = {
    // matrix, chunk, columns, workers; threads to prepare, for a step, of the short convolution
    {true, 16, 32, 8, 256, 256, 64, DN_CLASS_LARGE},
    {true, 16, 16, 4, 128, 256, 64, DN_CLASS_ANY},
    {false, 8, 16, 64, 128, 256, 64, DN_CLASS_ANY},
};
const size_t dn_recurrent_variant_count = DN_COUNT(dn_recurrent_variants);

enum { MAX_SIZE = 256 };

uint32_t dn_scan_threads(const dn_caps *caps, const dn_recurrent_variant *v) {
  return v->workers * (v->matrix ? caps->adapter.subgroup_max : 1);
}

// The most that any kernel of a delta net declares, in bytes.
static uint32_t delta_memory(const dn_caps *caps, const dn_recurrence *d, const dn_recurrent_variant *v) {
  uint32_t chunk = v->chunk, rows = d->key_size + chunk, threads = dn_scan_threads(caps, v);
  uint32_t step = 32 * v->step_threads + 12 * d->key_size + 13 * d->value_size;
  uint32_t prepare = 8 * chunk * (d->key_size + 4 + (chunk + 1) * (d->value_heads / d->key_heads + 1)) +
                     v->matrix * 4 * (v->prepare_threads + 16);
  uint32_t sums = 4 * v->columns + 16; // a row of them
  uint32_t scan = v->matrix ? rows * (2 * v->columns + 16) + 4 * (threads + 16) +
                                  DN_MAX(DN_MAX(v->workers * caps->matrix.m, 2 * chunk), rows) * sums
                            : rows * 4 * v->columns + 16 * threads / v->columns * sums;
  return DN_MAX(DN_MAX(step, prepare), DN_MAX(scan, d->value_heads * d->value_size / 4));
}

bool dn_fit_recurrent(const dn_caps *caps, const dn_recurrent_shape *shape, dn_recurrent_variant *v) {
  const dn_recurrence *d = &shape->sizes;
  if (v->matrix && caps->tier != DUNLIN_TIER_MATRIX) return false;
  if (shape->mixer == DN_SHORT_CONV) return v->short_threads <= caps->max_threads;
  while (d->value_size % v->columns) v->columns /= 2;
  uint32_t key_quads = d->key_size / 4, value_quads = d->value_size / 4, threads = dn_scan_threads(caps, v);
  uint32_t slices = DN_MAX(DN_MIN(v->step_threads, caps->max_threads) / value_quads, 1);
  while (key_quads % slices) slices--;
  v->step_threads = slices * value_quads;
  return v->step_threads >= value_quads + 2 * key_quads && threads >= v->chunk * v->columns / 8 &&
         v->prepare_threads >= v->chunk * (d->value_heads / d->key_heads) &&
         DN_MAX(threads, v->prepare_threads) <= caps->max_threads && delta_memory(caps, d, v) <= caps->workgroup_memory;
}

bool dn_choose_recurrent(const dn_caps *caps, const dn_recurrent_shape *shape, dn_recurrent_variant *variant,
                         dunlin_error *err) {
  const dn_recurrence *d = &shape->sizes;
  if (d->taps < 2 || d->taps > DN_MAX_TAPS)
    return dn_fail(err, DUNLIN_ERROR_UNSUPPORTED, "a convolution of %u taps is not supported: it must have 2 to %d",
                   d->taps, DN_MAX_TAPS);
  if (shape->mixer == DN_DELTA_NET &&
      (d->key_size % 16 || d->value_size % 16 || d->key_size - 1 >= MAX_SIZE || d->value_size - 1 >= MAX_SIZE))
    return dn_fail(err, DUNLIN_ERROR_UNSUPPORTED,
                   "a delta net with keys of %u and values of %u is not supported: each must be a multiple of 16, up "
                   "to %d",
                   d->key_size, d->value_size, MAX_SIZE);
  unsigned classes = dn_tuning_for(caps).classes;
  for (size_t i = 0; i < dn_recurrent_variant_count; i++) {
    *variant = dn_recurrent_variants[i];
    if (variant->classes & classes && dn_fit_recurrent(caps, shape, variant)) return true;
  }
  return dn_fail(err, DUNLIN_ERROR_UNSUPPORTED,
                 "a delta net with %u key heads of %u and %u value heads of %u does not fit this GPU's workgroups",
                 d->key_heads, d->key_size, d->value_heads, d->value_size);
}
