// The step loop. It never blocks: the host calls dn_engine_advance whenever the GPU has finished something.
//
// A sampled token feeds the next step on the GPU, so several steps are in flight and the host learns the ids late.
// That hides both the time to encode a step and the time to read one back. Steps past a stop are thrown away.
#pragma once

#include "engine/scheduler.h"
#include "model/decoder.h"

typedef struct {
  dn_job job;
  dunlin_finish finish;
  dunlin_error failure; // if it has failed, alone
} dn_generation;

// A step on its way.
typedef struct {
  dn_slice readback;           // the slots' sampled tokens
  dn_generation **generations; // [slot]: who gets each, or NULL
} dn_flight;

typedef struct {
  bool (*stops_at)(const void *model, uint32_t id);
  const void *model;
} dn_stop_rule;

// It may not be moved.
typedef struct {
  dn_decoder decoder;
  dn_scheduler scheduler;
  dn_stop_rule stop_rule;
  dn_run *runs;
  dn_flight *flights; // a ring
  uint32_t first_flight, flight_count;
  dn_slice logits; // readback for evaluations
} dn_engine;

// Creates everything but the weights' contents, which the host then feeds to `decoder.uploader`.
// A model that does not fit is refused before anything is allocated. Free it whether or not this succeeds.
bool dn_engine_create(dn_engine *engine, dn_gpu *gpu, const dn_description *description,
                      const dn_decoder_options *options, dn_stop_rule stop_rule, dunlin_error *err);
void dn_engine_free(dn_engine *engine);
// Whether the weights are in and the kernels compiled.
bool dn_engine_loaded(dn_engine *engine);

// Checks that the ids exist and fit the context.
bool dn_engine_accepts(const dn_engine *engine, const uint32_t *ids, size_t count, dunlin_error *err);
// The generation is zeroed by the caller, and must stay where it is until dn_engine_end.
bool dn_engine_begin(dn_engine *engine, dn_generation *generation, const uint32_t *prompt, size_t count,
                     const dunlin_request_options *options, dunlin_error *err);
void dn_engine_end(dn_engine *engine, dn_generation *generation);
// Takes in the steps that have finished and submits new ones. False once the GPU has failed.
bool dn_engine_advance(dn_engine *engine, dunlin_error *err);

// The logits of every position of a sequence, a few at a time. The caller fills in the first two.
typedef struct {
  const uint32_t *ids;
  size_t count;
  size_t computed, chunk_start; // positions that have been through the layers; the first of the latest step
  size_t first, end;            // positions whose logits were last asked for
} dn_evaluation;

// Asks for the logits of the next positions. The engine must have no generations.
void dn_evaluation_request(dn_engine *engine, dn_evaluation *evaluation);
// The logits of one of those positions, or NULL while they are on their way. Valid until the next request.
const float *dn_evaluation_row(const dn_engine *engine, const dn_evaluation *evaluation, size_t position);
