// A decoder on the GPU: its weights, cache and scratch, and its forward pass recorded as plans.
#pragma once

#include "model/mixers.h"
#include "model/weights.h"
#include "ops/sampler.h"
#include "ops/winners.h"

typedef struct {
  dn_type quant; // DN_F32: none
  const dn_kv_type *k_type, *v_type;
  uint32_t context, chunk, sequences;
  dunlin_shader_sink shaders;
  // Most plans are recorded when a step first needs them, which spares a short run seconds of compiling. That step
  // then waits for its kernels in dn_gpu_dispatch, which only a native host may do.
  bool plans_on_demand;
  dn_winners winners;    // the decoder keeps a copy
  dn_buf *matmul_shapes; // if set, it gets the dn_matmul_shape of each matmul that is recorded
} dn_decoder_options;

// The best tiles depend on the number of tokens, so there is a plan for each of a few ranges.
typedef struct {
  size_t count;
  struct {
    uint32_t max_tokens;
    dn_plan plan;
  } ranges[20];
} dn_plans;

// It holds pointers into itself, so it may not be moved.
struct dn_decoder {
  const dn_description *description;
  dn_decoder_options options; // with the chunk that fits
  dn_ops ops;
  dn_uploader uploader; // the host drives it before the first step
  dn_weights weights;
  // From this layer's feed-forward block on, nothing is kept for later tokens, so only the step's rows need it.
  uint32_t tail;
  uint32_t window; // zero if no layer slides, or the context fits in the window
  bool recurs;     // some layer does
  dn_pools pools;
  dunlin_memory memory;
  dn_step step;
  dn_mixers mixers;
  dn_sampler sampler;
  dn_slice residual; // [token][padded width]: after the body, what the final norm takes
  dn_plans body;     // from ids to the last residual
  dn_plans head;     // from there to the logits of the step's rows
  struct dn_recorder *recorder;
};

// With no `gpu` it only counts memory. Free it whether or not this succeeds.
bool dn_decoder_create(dn_decoder *decoder, dn_gpu *gpu, const dn_caps *caps, const dn_description *description,
                       const dn_decoder_options *options, dunlin_error *err);
void dn_decoder_free(dn_decoder *decoder);

void dn_decoder_begin_step(dn_decoder *decoder);
// Adds a run to the step, for a sequence of `length` tokens in all.
void dn_decoder_add_run(dn_decoder *decoder, const dn_past *past, uint32_t position, const uint32_t *ids,
                        uint32_t count, size_t length);
const dn_plan *dn_plan_for(const dn_plans *plans, uint32_t tokens);
// Each encodes its plan for the step. The first also sends the step.
// Unless `whole`, only the step's rows need pass through the tail, and `residual` is left unfinished.
void dn_decoder_run_body(dn_decoder *decoder, bool whole);
void dn_decoder_run_head(const dn_decoder *decoder);
