// What the checks of all kernels share: seeded data, running a plan to its end, comparing and timing.
// This layer waits for the GPU, so it is for native hosts only.
#pragma once

#include "check/reference.h"
#include "ops/upload.h"

typedef struct {
  double error;    // the worst difference from the reference, as a share of what is allowed; infinite for a NaN
  double micros;   // for one run, if it was timed
  uint64_t digest; // of the results' bits
} dn_verdict;

static inline bool dn_passed(dn_verdict verdict) { return verdict.error <= 1; }
void dn_compare(dn_verdict *verdict, dn_rounded got, double expected, double slack);

// Noise that depends only on its arguments: any bits, and roughly normal with unit variance.
uint64_t dn_noise(uint64_t seed, uint64_t index);
double dn_normal(uint64_t seed, uint64_t index);

// Whether to compare item `i` of `count` where `budget` must do: those at both ends, and others spread evenly.
bool dn_sampled(uint32_t i, uint32_t count, uint32_t budget);

// The ops' failure is sticky here too: results are NULL once anything has failed. Host memory lasts until dn_ops_end.

// A buffer that holds these floats.
dn_slice dn_rig_floats(dn_ops *ops, const float *values, size_t count);
// Fills a buffer with NaN bits.
void dn_rig_poison(dn_ops *ops, dn_slice buffer);
// Runs an uploader to its end. Its tensors' offsets are into `file`.
void dn_rig_upload(dn_uploader *uploader, const void *file);
// Waits for the plan's kernels to compile, and submits it.
void dn_rig_run(const dn_plan *plan, const dn_step_shape *shape);
const void *dn_rig_read(dn_ops *ops, dn_slice buffer);
// Runs the plan once more and gives the verdict a digest of `results`. Unless that is as before, the error is infinite.
void dn_rig_replay(const dn_plan *plan, const dn_step_shape *shape, dn_slice results, dn_verdict *verdict);
// What dn_gpu_read_timers gives.
const uint64_t *dn_rig_timers(dn_ops *ops, uint32_t count);

// How many copies of so many bytes outgrow a GPU's caches, as a model's layers do.
uint32_t dn_rig_copies(const dn_ops *ops, uint64_t bytes);
// The median time of a plan, in microseconds, once the GPU has been busy for `warm_up` seconds.
double dn_rig_time(const dn_plan *plan, const dn_step_shape *shape, double warm_up);
