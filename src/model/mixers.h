// What a decoder's mixers keep between steps, and what they are told of each step.
#pragma once

#include "model/pools.h"
#include "ops/attention.h"
#include "ops/recurrent.h"

typedef struct dn_decoder dn_decoder;

// Kinds of attention differ in their pages, windows and splits, so each has a step of its own. The first's is the
// decoder's.
typedef struct {
  dn_attention kinds[DN_MAX_KINDS];
  dn_attention tail_kinds[DN_MAX_KINDS]; // for the layers of the decoder's tail, where they have a step
  dn_kv_cache *caches;                   // [layer]
  dn_recurrent recurrent;                // if any layer recurs. All that do have one mixer
  dn_slice *states;                      // [layer]
} dn_mixers;

// Creates the decoder's step too, and fills in its `window`, `recurs`, `pools` and the memory of its cache.
void dn_mixers_create(dn_decoder *decoder, dn_step_limits limits);

// These serve the decoder's step too. `length` is that of the whole sequence.
void dn_mixers_begin_step(dn_decoder *decoder);
void dn_mixers_add_run(dn_decoder *decoder, const dn_past *past, uint32_t position, uint32_t count, size_t length);
void dn_mixers_send(dn_decoder *decoder);
