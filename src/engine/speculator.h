// Guesses a reply's next tokens, so that one step can check several. The sampler's noise depends only on the seed, the
// position and the token, and a guess counts only if it equals the sample: so guessing changes no reply.
//
// A checking step cannot be planned before the last result is in, so it costs more than a plain one. The speculator
// keeps an account in plain steps, and when that runs out it rests, twice as long each time.
#pragma once

#include "engine/scheduler.h"
#include "model/decoder.h"

// Start it as {0}, then set what it guesses with.
typedef struct {
  bool lookup;
  dn_decoder *draft;  // or NULL
  dunlin_tokens seen; // what the draft's cache holds
  dn_past past;       // all of that cache
  size_t reached;     // how far it has been written since it was last empty
  dn_pair_limit pairs;
  uint32_t found[DN_MAX_GUESSES];
  bool drafted; // the guesses come from the draft, and not from `found`
  double credit;
  uint32_t rest, rests; // tokens left of this one; how many in a row
} dn_speculator;

// What followed the longest and latest earlier occurrence of the sequence's end. False if there is none.
bool dn_look_up(const uint32_t *ids, size_t count, uint32_t guesses[DN_MAX_GUESSES]);

// Whether it would guess what follows these tokens.
bool dn_speculator_wants(dn_speculator *speculator, const dunlin_tokens *tokens);
// Puts `count` guesses into the target's sampler, at dn_guess_place. A draft's never pass through the host.
void dn_speculator_guess(dn_speculator *speculator, const dn_sampler *target, const dunlin_tokens *tokens,
                         const dunlin_sampling *sampling, uint32_t count);
// Of these guesses so many were right, for a `cost` in plain steps.
void dn_speculator_settle(dn_speculator *speculator, const uint32_t *guesses, uint32_t count, uint32_t right,
                          double cost);
