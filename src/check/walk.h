// What the parts of the suite share: drawing their cases, and reporting on them.
#pragma once

#include "check/suite.h"

typedef struct {
  const dn_suite *suite;
  const dn_caps *caps;
  uint64_t draws; // of noise
  uint32_t cases;
  dunlin_error *err;
} walk;

static inline uint32_t draw(walk *w, size_t count) { return (uint32_t)(dn_noise(w->suite->seed, w->draws++) % count); }

static inline bool wanted(const walk *w, unsigned classes) {
  return !w->suite->own_class || classes & dn_tuning_for(w->caps).classes;
}

// Lavapipe's fragments are small, so a subgroup's unrolled multiply-adds of a tile meant for a real GPU are hundreds of
// products, and take minutes to compile.
static inline bool too_slow(const walk *w, uint32_t multiply_adds) {
  const dn_caps *caps = w->caps;
  return w->suite->depth != DN_SUITE_FULL && caps->adapter.software &&
         multiply_adds > 128 * caps->matrix.m * caps->matrix.n * caps->matrix.k;
}

static inline bool matmul_too_slow(const walk *w, const dn_matmul_variant *v) {
  uint32_t subgroups = v->across_tokens * v->across_rows * v->across_depth;
  return v->kernel == DN_MATMUL_MATRIX &&
         too_slow(w, v->tile_tokens * v->tile_rows * 32 * v->depth * v->turn / subgroups);
}

static inline bool is_mine(walk *w) { return w->cases++ % DN_MAX(w->suite->shares, 1) == w->suite->share; }

static inline bool report(const walk *w, bool ran, dn_buf *name, dn_verdict verdict) {
  ran = ran && (!name->failed || dn_out_of_memory(w->err));
  if (ran) w->suite->receive(w->suite->user, name->data, verdict.error);
  dn_buf_free(name);
  return ran;
}
