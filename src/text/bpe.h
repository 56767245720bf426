// Turns one word into tokens by merging neighbours: the lowest rank first, and the leftmost among equals.
#pragma once

#include "text/vocab.h"

typedef struct {
  uint32_t left, right, id;
} dn_merge;

// A list of merges names the pairs that may join. SentencePiece has none: any two neighbours that spell a token may
// join, at the rank of that token's score.
typedef struct {
  dn_merge *merges; // [listed + 1], by rank from 1; NULL for SentencePiece
  uint32_t listed;
  uint32_t *slots; // [1 << (64 - slot_shift)], open addressing: 0, or 8 bits of the pair's hash above its rank
  unsigned slot_shift;
  uint32_t *ranks;   // [vocab.count]; NULL with a list
  bool whole_words;  // a word that is a token is not merged ("ignore_merges")
  uint32_t unknown;  // stands for what has no token; with DN_NO_TOKEN that is dropped
  bool fuse_unknown; // one such token for a run
} dn_bpe;

// Makes room for `count` calls of dn_bpe_add_merge, which come in order of rank.
bool dn_bpe_init_merges(dn_bpe *bpe, size_t count, dunlin_error *err);
bool dn_bpe_add_merge(dn_bpe *bpe, const dn_vocab *vocab, dn_str left, dn_str right, dunlin_error *err);
// A merge written as "left right".
bool dn_bpe_add_merge_line(dn_bpe *bpe, const dn_vocab *vocab, dn_str line, dunlin_error *err);
// Comes last, once the kinds of the tokens are settled: a merge that makes no normal token is left out.
bool dn_bpe_index_merges(dn_bpe *bpe, const dn_vocab *vocab, dunlin_error *err);

// Gives every token of the vocabulary the same score.
bool dn_bpe_init_scores(dn_bpe *bpe, const dn_vocab *vocab, dunlin_error *err);
// Higher scores merge first. It must not be NaN.
void dn_bpe_set_score(dn_bpe *bpe, uint32_t id, float score);

void dn_bpe_free(dn_bpe *bpe);

// Appends the ids of a word of valid UTF-8, in O(n log n). `scratch` is reused from word to word.
bool dn_bpe_encode(const dn_bpe *bpe, const dn_vocab *vocab, dn_str word, dn_buf *scratch, dunlin_tokens *out,
                   dunlin_error *err);
