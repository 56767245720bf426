// A plan is a list of dispatches whose pipelines and bind groups are built once, and which is encoded for each step.
//
// Whatever is fixed is a constant in the shader. Whatever changes between steps is in a buffer, or is the step's
// shape, which decides only which dispatches run and on how many workgroups.
#pragma once

#include "gpu/gpu.h"
#include "ops/profile.h"
#include "ops/tuning.h"

// What plans on one device share. Failure is sticky, as in the GPU layer: build freely, then ask dn_ops_check.
// With no `gpu`, building only counts memory.
typedef struct {
  dn_gpu *gpu;
  dn_caps caps;
  dn_tuning tuning;
  dn_arena arena;
  struct dn_kernel *kernels;
  dn_buf buffers;      // their handles
  uint64_t allocated;  // and their bytes
  uint32_t shard_rows; // if not zero, a limit on rows in a shard, for checks
  dn_profile *profile; // NULL, or from malloc
  dunlin_error failure;
  dunlin_shader_sink shaders; // works with no `gpu` too
} dn_ops;

void dn_ops_start(dn_ops *ops, dn_gpu *gpu, const dn_caps *caps);
void dn_ops_end(dn_ops *ops);
bool dn_ops_check(const dn_ops *ops, dunlin_error *err);
bool dn_ops_compiled(const dn_ops *ops);
// Where to put a failure: NULL if there has been one.
dunlin_error *dn_ops_failure(dn_ops *ops);
// Zeroed host memory that lasts until dn_ops_end, or NULL.
void *dn_ops_alloc(dn_ops *ops, size_t count, size_t size);
// A storage buffer that lasts as long.
dn_slice dn_ops_buffer(dn_ops *ops, uint64_t size);

// How many rows of `bytes` each go into one shard of a tensor: a multiple of `granule`, and at most `most`.
uint32_t dn_shard_size(const dn_ops *ops, uint64_t bytes, uint32_t granule, uint32_t most);

// A float as a shader constant, exactly: kernels bitcast it back.
uint32_t dn_float_bits(float value);

typedef enum { DN_FIXED, DN_TOKENS, DN_ROWS, DN_TILES, DN_SPLITS, DN_RUNS, DN_CHUNKS, DN_AXIS_COUNT } dn_axis;

typedef enum {
  DN_WHEN_DECODE = 1, // each sequence has one token
  DN_WHEN_TILED = 2,  // the opposite
  DN_WHEN_WHOLE = 4,  // one workgroup sees all of a query's keys
  DN_WHEN_SPLIT = 8,  // the opposite
  DN_WHEN_DRAW = 16,  // some row is not greedy
  DN_WHEN_TOP_K = 32,
  DN_WHEN_TOP_P = 64,
  DN_WHEN_ALL_TOKENS = 128, // a decoder's tail runs for every token
  DN_WHEN_ROWS_ONLY = 256,  // the opposite: only for those whose logits are wanted
  DN_WHEN_NARROW = 512,     // at most DN_NARROW_TOKENS tokens
  DN_WHEN_WIDE = 1024,      // the opposite
} dn_condition;

typedef struct {
  uint32_t counts[DN_AXIS_COUNT];
  unsigned conditions;
  uint64_t pairs, keys; // of a query token and a key that it sees; cached tokens that any of them sees
} dn_step_shape;

// Workgroups along one dimension: `n` if fixed, else one for each `n` of the axis. All zeros means one.
typedef struct {
  dn_axis axis;
  uint32_t n;
} dn_extent;

typedef struct {
  const char *label; // for profiles
  dn_extent grid[3];
  unsigned when; // conditions that must all hold
  // Its work, which sizes submissions and gives profiles their rates.
  uint64_t flops; // for each token or row of logits; if it attends, for each pair
  uint64_t bytes; // if it attends, for each key
  bool attends;
  uint32_t rows, columns; // of a matmul's matrix
  const char *type;
} dn_launch;

typedef struct {
  dn_launch launch;
  const dn_pipeline *pipeline;
  const dn_group *group;
  unsigned when; // these two are its plan's, as they stood
  const dn_step_shape *shape;
} dn_dispatch;

// Start it as {ops}.
typedef struct {
  dn_ops *ops;
  dn_buf dispatches;
  bool muted; // nothing is recorded
  // For the dispatches from here on:
  unsigned when;              // conditions beside their own
  const dn_step_shape *shape; // if set, their own conditions and grids go by this, and not by the step's
  // For the next dispatch:
  dn_buf constants;
  struct {
    const char *name;
    dn_slice slice;
  } offered[24];
  size_t offered_count;
} dn_plan;

// Adds constants, as "NAME=value NAME=value".
void dn_plan_set(dn_plan *plan, const char *format, ...) DN_PRINTF(2, 3);
// Offers a buffer. The kernel takes those that it declares.
void dn_plan_bind(dn_plan *plan, const char *name, dn_slice slice);
// Records a dispatch of a file under kernels/, and forgets the constants and buffers.
void dn_plan_add(dn_plan *plan, const char *kernel, dn_launch launch);
void dn_plan_free(dn_plan *plan);

static inline size_t dn_plan_size(const dn_plan *plan) { return plan->dispatches.size / sizeof(dn_dispatch); }
static inline const dn_dispatch *dn_plan_at(const dn_plan *plan, size_t i) {
  return (const dn_dispatch *)(const void *)plan->dispatches.data + i;
}

// Encodes one dispatch if the shape calls for it, and says whether it did.
bool dn_plan_dispatch(const dn_plan *plan, size_t index, const dn_step_shape *shape);
// Encodes a step. It submits along the way, so that no submission is long enough to wake a driver's watchdog.
void dn_plan_encode(const dn_plan *plan, const dn_step_shape *shape);
