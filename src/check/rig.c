#include "check/rig.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "wait/wait.h"

void dn_compare(dn_verdict *verdict, dn_rounded got, double expected, double slack) {
  double error = fabs(got.value - expected) / (got.slack + slack + 1e-30);
  verdict->error = fmax(verdict->error, isfinite(error) ? error : INFINITY);
}

uint64_t dn_noise(uint64_t seed, uint64_t index) {
  uint64_t z = seed * 0xd1342543de82ef95 + (index + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
}

double dn_normal(uint64_t seed, uint64_t index) {
  uint64_t z = dn_noise(seed, index);
  return ((double)((z & 0xffff) + (z >> 16 & 0xffff) + (z >> 32 & 0xffff) + (z >> 48)) - 131070) / 37837;
}

bool dn_sampled(uint32_t i, uint32_t count, uint32_t budget) { return i % (count / budget | 1) == 0 || i + 1 == count; }

dn_slice dn_rig_floats(dn_ops *ops, const float *values, size_t count) {
  dn_slice buffer = dn_ops_buffer(ops, count * sizeof *values);
  if (dn_ops_check(ops, NULL)) dn_gpu_write(ops->gpu, buffer, values, count * sizeof *values);
  return buffer;
}

void dn_rig_poison(dn_ops *ops, dn_slice buffer) {
  char ones[65536];
  memset(ones, 0xff, sizeof ones);
  for (uint64_t at = 0; at < buffer.size && dn_ops_check(ops, NULL); at += sizeof ones)
    dn_gpu_write(ops->gpu, (dn_slice){buffer.buffer, at}, ones, (size_t)DN_MIN(sizeof ones, buffer.size - at));
}

void dn_rig_upload(dn_uploader *uploader, const void *file) {
  dn_wait_uploaded(uploader, (const void *[]){file});
  dn_upload_end(uploader);
}

void dn_rig_run(const dn_plan *plan, const dn_step_shape *shape) {
  if (!dn_wait_compiled(plan->ops, NULL)) return;
  dn_plan_encode(plan, shape);
  dn_gpu_submit(plan->ops->gpu);
}

static const void *take(dn_ops *ops, dn_slice readback) {
  const void *mapped = dn_wait_mapped(ops, readback.buffer);
  void *copy = mapped ? dn_ops_alloc(ops, 1, (size_t)readback.size) : NULL;
  if (copy) memcpy(copy, mapped, (size_t)readback.size);
  dn_gpu_discard(readback.buffer);
  return copy;
}

const void *dn_rig_read(dn_ops *ops, dn_slice buffer) {
  if (!dn_ops_check(ops, NULL)) return NULL;
  dn_slice readback = dn_gpu_buffer(ops->gpu, DN_BUFFER_READBACK, buffer.size);
  dn_gpu_read(ops->gpu, readback, buffer);
  return take(ops, readback);
}

static uint64_t digest(dn_ops *ops, dn_slice buffer) {
  const uint32_t *words = dn_rig_read(ops, buffer);
  uint64_t sum = 0;
  for (size_t i = 0; words && i < buffer.size / sizeof *words; i++) sum = dn_noise(sum, words[i]);
  return sum;
}

void dn_rig_replay(const dn_plan *plan, const dn_step_shape *shape, dn_slice results, dn_verdict *verdict) {
  verdict->digest = digest(plan->ops, results);
  dn_rig_run(plan, shape);
  if (digest(plan->ops, results) != verdict->digest) verdict->error = INFINITY;
}

const uint64_t *dn_rig_timers(dn_ops *ops, uint32_t count) {
  dn_slice readback = dn_gpu_buffer(ops->gpu, DN_BUFFER_READBACK, 16ULL * count);
  dn_gpu_read_timers(ops->gpu, readback, count);
  return take(ops, readback);
}

uint32_t dn_rig_copies(const dn_ops *ops, uint64_t bytes) {
  uint64_t cache = (uint64_t)ops->tuning.cores << 20; // a generous guess
  return ops->tuning.class == DN_CLASS_SOFTWARE ? 1 : (uint32_t)DN_MIN(DN_CEIL_DIV(cache, bytes), 64);
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double dn_rig_time(const dn_plan *plan, const dn_step_shape *shape, double warm_up) {
  enum { TIMERS = 5 };
  dn_ops *ops = plan->ops;
  double micros[TIMERS] = {0}, busy = 0;
  // The first round finds how many runs fill a timer for a few milliseconds.
  for (uint32_t runs = 1, round = 0; (round < 2 || busy < 1e6 * warm_up) && dn_wait_compiled(ops, NULL); round++) {
    for (uint32_t timer = 0; timer < TIMERS; timer++) {
      dn_gpu_start_timer(ops->gpu, timer);
      for (size_t i = 0; i < runs * dn_plan_size(plan); i++) dn_plan_dispatch(plan, i % dn_plan_size(plan), shape);
    }
    const uint64_t *times = dn_rig_timers(ops, TIMERS);
    if (!times) break;
    for (size_t timer = 0; timer < TIMERS; timer++)
      micros[timer] = (double)(times[2 * timer + 1] - times[2 * timer]) / 1e3 / runs;
    qsort(micros, TIMERS, sizeof *micros, ascending);
    busy += fmax(micros[TIMERS / 2] * runs * TIMERS, 1000);
    runs = (uint32_t)fmin(ceil(3000 / fmax(micros[TIMERS / 2], 1)), 200);
  }
  return micros[TIMERS / 2];
}
