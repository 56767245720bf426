// Samples rows of logits on the GPU: see kernels/sample/common.wgsl.
#pragma once

#include "ops/step.h"

// In place of a token: the logits were not finite, or were all minus infinity.
#define DN_NOT_A_NUMBER 0x7fffffffU
#define DN_NOTHING_ALLOWED 0x7ffffffeU

enum { DN_MAX_GUESSES = DN_VECTOR_TOKENS - 1 }; // so that checking them costs one pass of the vector kernel

// What few rows need. Mirrors `Extras` in kernels/sample/extras.wgsl.
typedef struct {
  uint32_t masked;
  uint32_t bias_slot, bias_count;
  uint32_t reported; // log-probabilities: the sample's, and then those of the likeliest tokens
} dn_row_extras;

// Mirrors `Report` there.
typedef struct {
  float logprob;
  dunlin_logprob top[DUNLIN_MAX_TOP_LOGPROBS];
} dn_report;

static inline size_t dn_report_size(uint32_t top) { return offsetof(dn_report, top) + top * sizeof(dunlin_logprob); }

typedef struct {
  dn_plan plan;
  uint32_t vocabulary, stride, slots;
  dn_slice logits;  // [row][stride]; sampling changes them
  dn_slice latest;  // [place]: the token last sampled in each slot, then the places below
  dn_slice reports; // [row]
  dn_slice counts, extras, masks, biases;
  char *new_masks;                // which a step sends together
  dn_plan survey, adjust, report; // for rows with extras
} dn_sampler;

// Where a step that checks guesses finds them, and where its rows leave their samples.
static inline uint32_t dn_guess_place(const dn_sampler *sampler, uint32_t i) { return sampler->slots + i; }
static inline uint32_t dn_check_place(const dn_sampler *sampler, uint32_t i) {
  return dn_guess_place(sampler, DN_MAX_GUESSES + i);
}
static inline dn_slice dn_sampler_place(const dn_sampler *sampler, uint32_t place) {
  return (dn_slice){sampler->latest.buffer, place * sizeof(uint32_t)};
}

// `room` is the number of rows of `logits`, at least the step's.
void dn_sampler_create(dn_sampler *sampler, const dn_step *step, uint32_t vocabulary, uint32_t room);
// Sets what a slot's penalties go by: a prompt, and the reply so far.
void dn_sampler_remember(const dn_sampler *sampler, uint32_t slot, const uint32_t *ids, size_t prompt, size_t count);
// At most DUNLIN_MAX_BIASES, sorted by token.
void dn_sampler_set_biases(const dn_sampler *sampler, uint32_t slot, const dunlin_bias *biases, size_t count);
// Bit i % 32 of word i / 32 allows token i.
void dn_sampler_set_mask(const dn_sampler *sampler, uint32_t row, const uint32_t *mask);
// Encodes the sampling of a step's rows. `extras` is NULL or has one for each. Returns whether any is reported.
bool dn_sampler_run(const dn_sampler *sampler, const dn_step_shape *shape, const dn_row_extras *extras);
void dn_sampler_free(dn_sampler *sampler);
