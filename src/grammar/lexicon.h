// A vocabulary, arranged for finding every token that an automaton can take next. It is read-only once made.
//
// Most tokens are *plain*: whole characters that any string holds as they are, and that end no fence. Inside a string
// only their length matters, so there just the few others need a walk.
#pragma once

#include "grammar/automaton.h"
#include "text/tokenizer.h"

// A trie lies in depth-first order.
typedef struct {
  uint32_t token; // that ends here, or DN_NO_TOKEN
  uint32_t after; // the first node that does not descend from this one
  uint16_t depth;
  uint8_t byte;
} dn_trie_node;

typedef struct {
  const dn_tokenizer *tokenizer;
  uint32_t count, words;   // of tokens, and in a mask
  dn_buf tries[2];         // of the other tokens that have text, and of the plain ones
  uint8_t *lengths;        // [32 * words]: characters in a plain token, or else zero
  uint32_t *plain, *stops; // masks
  dn_arena arena;
} dn_lexicon;

// For a model with `count` logits, whose replies end at the tokenizer's stop tokens and these.
dn_lexicon *dn_lexicon_of(const dn_tokenizer *tokenizer, uint32_t count, const uint32_t *stops, size_t stop_count,
                          dunlin_error *err);
void dn_lexicon_free(dn_lexicon *lexicon);

static inline bool dn_mask_has(const uint32_t *mask, uint32_t id) { return mask[id / 32] >> id % 32 & 1; }
bool dn_lexicon_is_control(const dn_lexicon *lexicon, uint32_t id);
// Fills a mask with the tokens that lead from this state to a live one, and with the stops if it accepts.
void dn_lexicon_mask(const dn_lexicon *lexicon, dn_automaton *automaton, uint32_t state, uint32_t *mask);
