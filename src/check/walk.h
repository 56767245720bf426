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

static inline bool is_mine(walk *w) { return w->cases++ % DN_MAX(w->suite->shares, 1) == w->suite->share; }

static inline bool report(const walk *w, bool ran, dn_buf *name, dn_verdict verdict) {
  ran = ran && (!name->failed || dn_out_of_memory(w->err));
  if (ran) w->suite->receive(w->suite->user, name->data, verdict.error);
  dn_buf_free(name);
  return ran;
}
