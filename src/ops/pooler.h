// Embeddings: the mean of the final norm's output over some tokens of a sequence, which may span several steps.
#pragma once

#include "ops/step.h"

// Mirrors `Run` in kernels/pool.wgsl.
typedef struct {
  uint32_t first, end; // tokens of the step
  uint32_t slot;
  uint32_t before; // how many tokens the slot's mean already covers
} dn_pooled_run;

typedef struct {
  dn_plan plan;
  uint32_t width, run_count;
  dn_pooled_run *runs;
  dn_slice runs_on_gpu;
  dn_slice vectors; // [slot][width]
} dn_pooler;

void dn_pooler_create(dn_pooler *pooler, const dn_step *step, dn_slice residual, dn_slice gains, uint32_t width,
                      float epsilon);
static inline void dn_pooler_add(dn_pooler *pooler, dn_pooled_run run) { pooler->runs[pooler->run_count++] = run; }
// Encodes the runs that were added, if any, after the body of a step of so many tokens.
void dn_pooler_run(dn_pooler *pooler, uint32_t tokens);
bool dn_pooler_finite(const dn_pooler *pooler, const float *vector);
void dn_pooler_free(dn_pooler *pooler);
