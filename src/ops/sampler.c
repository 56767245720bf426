#include "ops/sampler.h"

#include <stdlib.h>

#include "ops/matrix.h"

enum { THREADS = 256, BINS = 2048, BEST_BYTES = 12, STATE_BYTES = 24 };

typedef struct {
  dn_sampler *sampler;
  const dn_step *step;
  uint32_t groups;
  dn_slice found, states, histograms;
} builder;

static void add(const builder *b, const char *kernel, uint32_t groups, unsigned when, const char *constants) {
  dn_sampler *sampler = b->sampler;
  dn_plan *plan = &sampler->plan;
  dn_plan_set(plan, "VOCABULARY=%u STRIDE=%u GROUPS=%u %s", sampler->vocabulary, sampler->stride, b->groups, constants);
  dn_plan_bind(plan, "rows", b->step->on_gpu.rows);
  dn_plan_bind(plan, "logits", sampler->logits);
  dn_plan_bind(plan, "latest", sampler->latest);
  dn_plan_bind(plan, "counts", sampler->counts);
  dn_plan_bind(plan, "found", b->found);
  dn_plan_bind(plan, "states", b->states);
  dn_plan_bind(plan, "histograms", b->histograms);
  dn_plan_add(plan, kernel, (dn_launch){"sample", {{DN_FIXED, groups}, {DN_ROWS}}, when});
}

void dn_sampler_create(dn_sampler *sampler, const dn_step *step, uint32_t vocabulary, uint32_t room) {
  dn_ops *ops = step->ops;
  uint64_t slots = step->limits.sequences, stride = dn_padded(vocabulary);
  *sampler = (dn_sampler){{ops}, vocabulary, (uint32_t)stride};
  sampler->logits = dn_ops_buffer(ops, room * stride * 4);
  sampler->latest = dn_ops_buffer(ops, slots * 4);
  sampler->counts = dn_ops_buffer(ops, slots * stride * 4);
  builder b = {sampler, step, DN_MIN(DN_CEIL_DIV(vocabulary, 3 * THREADS), DN_MIN(THREADS, 2 * ops->tuning.cores))};
  b.found = dn_ops_buffer(ops, slots * b.groups * BEST_BYTES);
  b.states = dn_ops_buffer(ops, slots * STATE_BYTES);
  b.histograms = dn_ops_buffer(ops, slots * BINS * 4);

  static const struct {
    bool cut;
    unsigned when;
    const char *constants;
  } rounds[] = {
      {false, 0, "DRAW=0"},
      {true, DN_WHEN_TOP_K, "BY_MASS=0 FINE=0"},
      {true, DN_WHEN_TOP_K, "BY_MASS=0 FINE=1"},
      {true, DN_WHEN_TOP_P, "BY_MASS=1 FINE=0"},
      {true, DN_WHEN_TOP_P, "BY_MASS=1 FINE=1"},
      {false, DN_WHEN_DRAW, "DRAW=1"},
  };
  for (size_t i = 0; i < DN_COUNT(rounds); i++) {
    add(&b, rounds[i].cut ? "sample/histogram.wgsl" : "sample/scan.wgsl", b.groups, rounds[i].when,
        rounds[i].constants);
    add(&b, rounds[i].cut ? "sample/narrow.wgsl" : "sample/choose.wgsl", 1, rounds[i].when, rounds[i].constants);
  }
}

void dn_sampler_remember(const dn_sampler *sampler, uint32_t slot, const uint32_t *ids, size_t prompt, size_t count) {
  uint32_t *counts = calloc(sampler->stride, sizeof *counts);
  if (!counts) {
    (void)dn_out_of_memory(dn_ops_failure(sampler->plan.ops));
    return;
  }
  for (size_t i = 0; i < count; i++) counts[ids[i]] = i < prompt ? 1 : counts[ids[i]] + 2;
  size_t size = sampler->stride * sizeof *counts;
  dn_gpu_write(sampler->plan.ops->gpu, (dn_slice){sampler->counts.buffer, (uint64_t)slot * size}, counts, size);
  free(counts);
}

void dn_sampler_free(dn_sampler *sampler) { dn_plan_free(&sampler->plan); }
