// The pre-tokenizer: a chain of regular expressions that cuts text into words. No merge crosses a cut.
#pragma once

#include "base/base.h"

#define DN_MAX_SPLITS 8

// What the ByteLevel step of tokenizer.json means by "use_regex".
#define DN_GPT2_PATTERN "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

typedef enum {
  DN_SPLIT_ISOLATE, // matches and the text between them are words
  DN_SPLIT_MATCHES, // only matches are
} dn_split_mode;

// Start it as {0}, which leaves a text whole.
typedef struct {
  size_t count;
  struct {
    struct pcre2_real_code_8 *code;
    dn_split_mode mode;
  } steps[DN_MAX_SPLITS];
} dn_splitter;

// Appends a step, which cuts the words of the step before. The pattern is one of ours, known to take linear time.
bool dn_splitter_add(dn_splitter *splitter, const char *pattern, dunlin_error *err);
// The same for a file's pattern, in Oniguruma's syntax. Its matching is metered, and so slower.
bool dn_splitter_add_foreign(dn_splitter *splitter, dn_str pattern, dn_split_mode mode, dunlin_error *err);
void dn_splitter_free(dn_splitter *splitter);

// Returns false, having filled in the error, to stop.
typedef bool (*dn_word_fn)(void *user, dn_str word);

// Reports the words of valid UTF-8 in order. None is empty.
bool dn_split(const dn_splitter *splitter, dn_str text, dn_word_fn receive, void *user, dunlin_error *err);
