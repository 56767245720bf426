// The mixers that keep a state of fixed size, from their input matmuls' result to the operand of the output matmul.
//
// A step of few tokens takes one dispatch. Longer runs are cut into chunks: see kernels/recurrent/chunk.wgsl.
#pragma once

#include "ops/linear.h"
#include "ops/past.h"
#include "ops/upload.h"

typedef struct {
  dn_mixer mixer; // DN_DELTA_NET or DN_SHORT_CONV
  dn_recurrence sizes;
  uint32_t width; // of a short convolution
  float epsilon;  // of a delta net's last norm
} dn_recurrent_shape;

static inline dn_recurrent_shape dn_recurrent_shape_of(const dn_description *d, dn_mixer mixer) {
  return (dn_recurrent_shape){mixer, d->recurrence, d->width, d->norm_epsilon};
}

// Of the mixer's result.
uint32_t dn_recurrent_width(const dn_recurrent_shape *shape);
// Of one state of one layer. A layer's pool is one buffer of any number of them, which need no first contents.
uint64_t dn_state_bytes(const dn_recurrent_shape *shape);
// Creates one buffer for a layer's DN_CONV to DN_VALUE_NORM, and lists them in `uploader`. `tensors` is by role.
dn_slice dn_recurrent_weights(dn_uploader *uploader, const dn_recurrent_shape *shape, const dn_tensor *tensors);

// Constants of kernels/recurrent/*.wgsl.
typedef struct {
  bool matrix;              // the scan's products are on subgroup matrices
  uint32_t chunk;           // tokens; a multiple of 8, or with matrices of 16
  uint32_t columns;         // of a head's state, for one workgroup of the scan
  uint32_t workers;         // subgroups or threads of that workgroup
  uint32_t prepare_threads; // for a chunk of a key head
  uint32_t step_threads;    // the most for a head, token by token
  uint32_t short_threads;   // of the short convolution
  unsigned classes;
} dn_recurrent_variant;

extern const dn_recurrent_variant dn_recurrent_variants[];
extern const size_t dn_recurrent_variant_count;

// Cuts a variant down to a shape. False if it cannot serve.
bool dn_fit_recurrent(const dn_caps *caps, const dn_recurrent_shape *shape, dn_recurrent_variant *variant);
// Refuses by name the sizes that no variant serves.
bool dn_choose_recurrent(const dn_caps *caps, const dn_recurrent_shape *shape, dn_recurrent_variant *variant,
                         dunlin_error *err);
// Of a delta net's scan.
uint32_t dn_scan_threads(const dn_caps *caps, const dn_recurrent_variant *variant);

// What all layers share.
typedef struct {
  dn_recurrent_shape shape;
  dn_recurrent_variant variant;
  dn_step *step;
  struct dn_run *runs; // the host's copy of `on_gpu`
  dn_slice on_gpu;
  dn_slice values, probes, effects, fades; // what one dispatch leaves for the next
} dn_recurrent;

dn_recurrent dn_recurrent_create(dn_ops *ops, const dn_recurrent_shape *shape, const dn_recurrent_variant *variant,
                                 dn_step *step);
// Gives its states to the run of `count` tokens that the step got last. A state that one run of a step writes, no other
// may read or write.
void dn_recurrent_add_run(const dn_recurrent *recurrent, const dn_past *past, uint32_t count);
// Once a step has all its runs: lists their chunks, completes the step's shape, and sends the list.
void dn_recurrent_send(const dn_recurrent *recurrent);

typedef struct {
  dn_slice weights, states;
  dn_mixer_inputs inputs;
  uint32_t min_tokens, max_tokens; // of the steps that the plan is for
  const dn_operand *output;
} dn_recurrent_call;

void dn_recur(dn_plan *plan, const dn_recurrent *recurrent, const dn_recurrent_call *call);
