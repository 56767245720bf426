#include "ops/sampler.h"

#include <stdlib.h>
#include <string.h>

#include "ops/matrix.h"

enum { THREADS = 256, BINS = 2048, BEST_BYTES = 12, STATE_BYTES = 24 };

typedef struct {
  dn_sampler *sampler;
  const dn_step *step;
  uint32_t groups;
  dn_slice found, states, histograms, raw, candidates;
} builder;

static size_t mask_bytes(const dn_sampler *sampler) { return DN_CEIL_DIV(sampler->vocabulary, 32) * sizeof(uint32_t); }

static void add(const builder *b, dn_plan *plan, const char *kernel, uint32_t groups, unsigned when,
                const char *constants) {
  const dn_sampler *sampler = b->sampler;
  dn_plan_set(plan, "MAX_BIASES=%d MAX_TOP=%d", DUNLIN_MAX_BIASES, DUNLIN_MAX_TOP_LOGPROBS);
  dn_plan_set(plan, "VOCABULARY=%u STRIDE=%u GROUPS=%u %s", sampler->vocabulary, sampler->stride, b->groups, constants);
  dn_plan_bind(plan, "rows", b->step->on_gpu.rows);
  dn_plan_bind(plan, "logits", sampler->logits);
  dn_plan_bind(plan, "latest", sampler->latest);
  dn_plan_bind(plan, "counts", sampler->counts);
  dn_plan_bind(plan, "found", b->found);
  dn_plan_bind(plan, "states", b->states);
  dn_plan_bind(plan, "histograms", b->histograms);
  dn_plan_bind(plan, "extras", sampler->extras);
  dn_plan_bind(plan, "masks", sampler->masks);
  dn_plan_bind(plan, "biases", sampler->biases);
  dn_plan_bind(plan, "raw", b->raw);
  dn_plan_bind(plan, "candidates", b->candidates);
  dn_plan_bind(plan, "reports", sampler->reports);
  dn_plan_add(plan, kernel, (dn_launch){"sample", {{DN_FIXED, groups}, {DN_ROWS}}, when});
}

void dn_sampler_create(dn_sampler *sampler, const dn_step *step, uint32_t vocabulary, uint32_t room) {
  dn_ops *ops = step->ops;
  uint64_t slots = step->limits.sequences, rows = step->limits.rows, stride = dn_padded(vocabulary);
  *sampler = (dn_sampler){{ops}, vocabulary, (uint32_t)stride, (uint32_t)slots};
  sampler->survey = sampler->adjust = sampler->report = sampler->plan;
  sampler->logits = dn_ops_buffer(ops, room * stride * 4);
  sampler->latest = dn_ops_buffer(ops, dn_check_place(sampler, DN_MAX_GUESSES + 1) * 4ULL);
  sampler->reports = dn_ops_buffer(ops, rows * sizeof(dn_report));
  sampler->counts = dn_ops_buffer(ops, slots * stride * 4);
  sampler->extras = dn_ops_buffer(ops, rows * sizeof(dn_row_extras));
  sampler->masks = dn_ops_buffer(ops, rows * mask_bytes(sampler));
  sampler->new_masks = dn_ops_alloc(ops, (size_t)rows, mask_bytes(sampler));
  sampler->biases = dn_ops_buffer(ops, slots * DUNLIN_MAX_BIASES * sizeof(dunlin_bias));
  builder b = {sampler, step, DN_MIN(DN_CEIL_DIV(vocabulary, 3 * THREADS), DN_MIN(THREADS, 2 * ops->tuning.cores))};
  b.found = dn_ops_buffer(ops, rows * b.groups * BEST_BYTES);
  b.states = dn_ops_buffer(ops, rows * STATE_BYTES);
  b.histograms = dn_ops_buffer(ops, rows * BINS * 4);
  b.raw = dn_ops_buffer(ops, rows * stride * 4);
  b.candidates = dn_ops_buffer(ops, rows * b.groups * DUNLIN_MAX_TOP_LOGPROBS * BEST_BYTES);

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
    add(&b, &sampler->plan, rounds[i].cut ? "sample/histogram.wgsl" : "sample/scan.wgsl", b.groups, rounds[i].when,
        rounds[i].constants);
    add(&b, &sampler->plan, rounds[i].cut ? "sample/narrow.wgsl" : "sample/choose.wgsl", 1, rounds[i].when,
        rounds[i].constants);
  }
  add(&b, &sampler->survey, "sample/rank.wgsl", b.groups, 0, "REPORT=0");
  add(&b, &sampler->report, "sample/rank.wgsl", 1, 0, "REPORT=1");
  add(&b, &sampler->adjust, "sample/adjust.wgsl", b.groups, 0, "");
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

void dn_sampler_set_biases(const dn_sampler *sampler, uint32_t slot, const dunlin_bias *biases, size_t count) {
  dn_slice to = {sampler->biases.buffer, sizeof *biases * DUNLIN_MAX_BIASES * slot};
  dn_gpu_write(sampler->plan.ops->gpu, to, biases, count * sizeof *biases);
}

void dn_sampler_set_mask(const dn_sampler *sampler, uint32_t row, const uint32_t *mask) {
  size_t size = mask_bytes(sampler);
  memcpy(sampler->new_masks + row * size, mask, size);
}

bool dn_sampler_run(const dn_sampler *sampler, const dn_step_shape *shape, const dn_row_extras *extras) {
  uint32_t rows = shape->counts[DN_ROWS];
  uint32_t masks = 0;
  bool adjusts = false, reports = false;
  for (uint32_t i = 0; extras && i < rows; i++) {
    adjusts |= extras[i].masked || extras[i].bias_count;
    reports |= extras[i].reported != 0;
    if (extras[i].masked) masks = i + 1;
  }
  if (masks) dn_gpu_write(sampler->plan.ops->gpu, sampler->masks, sampler->new_masks, masks * mask_bytes(sampler));
  if (adjusts || reports) dn_gpu_write(sampler->plan.ops->gpu, sampler->extras, extras, rows * sizeof *extras);
  if (reports) dn_plan_encode(&sampler->survey, shape);
  if (adjusts) dn_plan_encode(&sampler->adjust, shape);
  dn_plan_encode(&sampler->plan, shape);
  if (reports) dn_plan_encode(&sampler->report, shape);
  return reports;
}

void dn_sampler_free(dn_sampler *sampler) {
  dn_plan_free(&sampler->plan);
  dn_plan_free(&sampler->survey);
  dn_plan_free(&sampler->adjust);
  dn_plan_free(&sampler->report);
}
