// The step loop. It never blocks: the host calls dn_engine_advance whenever the GPU has finished something.
//
// A sampled token feeds the next step on the GPU, so several steps are in flight and the host learns the ids late.
// That hides both the time to encode a step and the time to read one back. Steps past a stop are thrown away.
// A token mask needs the token before it on the host. A step that has one is *held*: its forward pass runs while that
// token comes back and the mask is made, and its sampling is submitted then.
#pragma once

#include "engine/pacer.h"
#include "engine/speculator.h"
#include "grammar/guide.h"
#include "ops/pooler.h"

// The caller sets `guide`, or `embeds` and `pooling`, and zeroes the rest.
typedef struct {
  dn_job job;
  dn_guide *guide; // NULL: the reply is free
  bool embeds;
  dunlin_pooling pooling;
  dunlin_request_options options; // whose biases are its own, sorted by token
  dn_buf reports;                 // with logprobs: the start of a dn_report for each token of the reply
  dn_buf embedding;
  dunlin_finish finish;
  dunlin_error failure; // if it has failed, alone
} dn_generation;

// A result that a step owes.
typedef struct {
  dn_generation *generation; // NULL once that has ended
  uint32_t slot, row;
} dn_ticket;

// A step on its way.
typedef struct {
  dn_slice readback; // the sampler's `latest`, then its reports
  dn_slice vectors;  // readback of the pooler's, once a step has needed it
  dn_ticket *tickets;
  uint32_t ticket_count, guesses;
  bool plain;  // only single tokens and no mask
  bool pools;  // it reads `vectors`
  double left; // when, if it has guesses
} dn_flight;

typedef struct {
  bool (*stops_at)(const void *model, uint32_t id);
  const void *model;
} dn_stop_rule;

// It may not be moved.
typedef struct {
  dn_decoder decoder;
  dn_pooler pooler;
  dn_scheduler scheduler;
  dn_speculator speculator;
  dn_stop_rule stop_rule;
  dn_run *runs;
  dn_row_extras *extras; // of the newest step's rows
  dn_flight *flights;    // [DN_MAX_FLIGHTS], oldest first
  uint32_t flight_count;
  bool held; // the newest
  dn_pacer pacer;
  double (*clock)(void); // the host's, in seconds. With NULL the engine goes by typical times
  bool awaited;          // the host's last poll found nothing
  bool news;             // a result has come since the host last cleared this
  dunlin_statistics totals;
  dn_slice logits; // readback for evaluations...
  dn_past sole;    // ...and their cache, which is all of it
} dn_engine;

// Creates everything but the weights' contents, which the host then feeds to `decoder.uploader`.
// A model that does not fit is refused before anything is allocated. Free it whether or not this succeeds.
bool dn_engine_create(dn_engine *engine, dn_gpu *gpu, const dn_description *description,
                      const dn_decoder_options *options, dn_stop_rule stop_rule, dunlin_error *err);
// The same for a draft model, which becomes `speculator.draft`.
bool dn_engine_add_draft(dn_engine *engine, const dn_description *description, const dn_decoder_options *options,
                         dunlin_error *err);
void dn_engine_free(dn_engine *engine);
// Whether a decoder's weights are in and its kernels compiled; and the same for the engine's own.
// Damaged weights become a failure of its `ops`.
bool dn_decoder_loaded(dn_decoder *decoder);
static inline bool dn_engine_loaded(dn_engine *engine) { return dn_decoder_loaded(&engine->decoder); }

// Checks that the ids exist and fit the context.
bool dn_engine_accepts(const dn_engine *engine, const uint32_t *ids, size_t count, dunlin_error *err);
// The generation must stay where it is until dn_engine_end, which follows whether or not this succeeds.
bool dn_engine_begin(dn_engine *engine, dn_generation *generation, const uint32_t *prompt, size_t count,
                     const dunlin_request_options *options, dunlin_error *err);
void dn_engine_end(dn_engine *engine, dn_generation *generation);
// Gives no more results to a generation, and frees its pages.
void dn_engine_stop(dn_engine *engine, dn_generation *generation);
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
