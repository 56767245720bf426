// Matches a grammar a byte at a time, through a deterministic automaton that is built as it is used.
//
// A *stack* says what must still be matched. Equal stacks have one number, and so have equal *states*: the sets of
// stacks that the text so far leaves open, each with a byte or token on top. So a step that was taken before is one
// look-up, however ambiguous or deeply nested the grammar is.
#pragma once

#include "grammar/grammar.h"

enum { DN_DEAD = 1 }; // the state with no stack. A failed automaton gives no other

typedef struct {
  uint32_t next[256];    // zero until it is known
  uint32_t first, count; // in `members`, where they are followed by how many bytes of the fence the text ends with
  bool accepts;
  uint32_t free_run; // if not zero, a run of a string's plain characters can follow just if it is no longer
  uint32_t mask;     // the caller's; starts as zero
} dn_state;

typedef struct {
  uint32_t *slots, size, used; // open addressing, with zero for none
} dn_index;

// Start it as {grammar}.
typedef struct {
  const dn_grammar *grammar;
  dn_buf stacks, states, members, waiting;
  dn_index stack_index, state_index;
  uint32_t round;
  size_t work; // against a limit; the caller clears it for each token
  dunlin_error failure;
} dn_automaton;

uint32_t dn_automaton_start(dn_automaton *a, dn_rule rule);
void dn_automaton_free(dn_automaton *a);

static inline size_t dn_state_count(const dn_automaton *a) { return a->states.size / sizeof(dn_state); }
// Valid until the next step.
static inline dn_state *dn_state_at(const dn_automaton *a, uint32_t state) {
  return (dn_state *)(void *)a->states.data + state;
}

// A symbol is a byte, or 256 plus a control token.
uint32_t dn_state_after(dn_automaton *a, uint32_t state, uint32_t symbol);
static inline uint32_t dn_state_next(dn_automaton *a, uint32_t state, uint8_t byte) {
  uint32_t known = dn_state_at(a, state)->next[byte];
  return known ? known : dn_state_after(a, state, byte);
}
// Sets the bits of the control tokens that can come next.
void dn_state_allow_controls(const dn_automaton *a, uint32_t state, uint32_t *mask);
// Forgets every state but this one, and returns its new number.
uint32_t dn_automaton_forget(dn_automaton *a, uint32_t state);
