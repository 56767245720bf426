#include "ops/pooler.h"

#include <math.h>

#include "ops/matrix.h"

enum { THREADS = 64 };

void dn_pooler_create(dn_pooler *pooler, const dn_step *step, dn_slice residual, dn_slice gains, uint32_t width,
                      float epsilon) {
  dn_ops *ops = step->ops;
  uint32_t slots = step->limits.sequences;
  *pooler = (dn_pooler){{ops}, width, 0, dn_ops_alloc(ops, slots, sizeof *pooler->runs)};
  pooler->runs_on_gpu = dn_ops_buffer(ops, slots * sizeof *pooler->runs);
  pooler->vectors = dn_ops_buffer(ops, sizeof(float) * slots * width);
  dn_slice factors = dn_ops_buffer(ops, sizeof(float) * step->limits.tokens);
  const dn_launch launches[] = {{"pool", {{DN_TOKENS}}},
                                {"pool", {{DN_FIXED, DN_CEIL_DIV(width, THREADS)}, {DN_ROWS}}}};
  dn_plan *plan = &pooler->plan;
  for (int mean = 0; mean < 2; mean++) {
    dn_plan_set(plan, "THREADS=%d WIDTH=%u STRIDE=%u EPSILON=%u MEAN=%d", THREADS, width, dn_padded(width),
                dn_float_bits(epsilon), mean);
    dn_plan_bind(plan, "residual", residual);
    dn_plan_bind(plan, "gains", gains);
    dn_plan_bind(plan, "factors", factors);
    dn_plan_bind(plan, "runs", pooler->runs_on_gpu);
    dn_plan_bind(plan, "vectors", pooler->vectors);
    dn_plan_add(plan, "pool.wgsl", launches[mean]);
  }
}

void dn_pooler_run(dn_pooler *pooler, uint32_t tokens) {
  if (!pooler->run_count) return;
  dn_gpu_write(pooler->plan.ops->gpu, pooler->runs_on_gpu, pooler->runs, pooler->run_count * sizeof *pooler->runs);
  dn_plan_encode(&pooler->plan, &(dn_step_shape){.counts = {[DN_TOKENS] = tokens, [DN_ROWS] = pooler->run_count}});
  pooler->run_count = 0;
}

bool dn_pooler_finite(const dn_pooler *pooler, const float *vector) {
  for (uint32_t i = 0; i < pooler->width; i++)
    if (!isfinite(vector[i])) return false;
  return true;
}

void dn_pooler_free(dn_pooler *pooler) { dn_plan_free(&pooler->plan); }
