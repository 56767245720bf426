// Added tokens, which are found in the text as they stand before the rest is cut into words.
#pragma once

#include "text/tokenizer.h"

typedef struct {
  dn_str text;
  uint32_t id;
  bool control;        // matched only with dn_encode_options.control
  bool guarded;        // never matched across a plain span
  bool lstrip, rstrip; // takes the white space before or after it
  bool single_word;    // matched only where no letter, digit or underscore touches it
} dn_added;

// Start it as {0}, add to it, then sort it.
typedef struct {
  dn_buf list; // of dn_added
  dn_arena texts;
  bool starts[256]; // whether a token starts with this byte
} dn_added_set;

// It copies the text. One that is empty or is not UTF-8 could match no whole characters, and is left out.
bool dn_added_insert(dn_added_set *set, dn_added token, dunlin_error *err);
void dn_added_sort(dn_added_set *set);
void dn_added_free(dn_added_set *set);

// The leftmost token that `options` allow in valid UTF-8 from `from` on, and the longest there; or NULL.
// `span` is what it covers, stripped white space included.
const dn_added *dn_added_next(const dn_added_set *set, dn_str text, size_t from, const dn_encode_options *options,
                              dn_span *span);
