// Samples rows of logits on the GPU: see kernels/sample/common.wgsl.
#pragma once

#include "ops/step.h"

// In place of a token: the logits were not finite.
#define DN_NOT_A_NUMBER 0x7fffffffU

typedef struct {
  dn_plan plan;
  uint32_t vocabulary, stride;
  dn_slice logits; // [row][stride]; sampling changes them
  dn_slice latest; // [slot]: the token last sampled
  dn_slice counts;
} dn_sampler;

// `room` is the number of rows of `logits`, at least the step's.
void dn_sampler_create(dn_sampler *sampler, const dn_step *step, uint32_t vocabulary, uint32_t room);
// Sets what a slot's penalties go by: a prompt, and the reply so far.
void dn_sampler_remember(const dn_sampler *sampler, uint32_t slot, const uint32_t *ids, size_t prompt, size_t count);
void dn_sampler_free(dn_sampler *sampler);
