#include "grammar/lexicon.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "text/pipeline.h"

enum { MAX_TOKEN_BYTES = 255 }; // longer tokens are never allowed, and shorter ones spell the same text

typedef struct {
  dn_str bytes;
  uint32_t id;
} entry;

static void allow(uint32_t *mask, uint32_t id) { mask[id / 32] |= 1U << id % 32; }

static int by_bytes(const void *first, const void *second) {
  dn_str a = ((const entry *)first)->bytes, b = ((const entry *)second)->bytes;
  int order = memcmp(a.data, b.data, DN_MIN(a.size, b.size));
  return order ? order : (int)a.size - (int)b.size;
}

static uint8_t plain_length(dn_str bytes) {
  uint8_t length = 0;
  for (size_t at = 0; at < bytes.size; length++) {
    int32_t code;
    utf8proc_ssize_t size =
        utf8proc_iterate((const uint8_t *)bytes.data + at, (utf8proc_ssize_t)(bytes.size - at), &code);
    if (size <= 0 || code < ' ' || code == '"' || code == '\\' || code == '>') return 0;
    at += (size_t)size;
  }
  return length;
}

// Two tokens with the same bytes become siblings.
static bool build_trie(dn_buf *trie, entry *entries, size_t count) {
  qsort(entries, count, sizeof *entries, by_bytes);
  uint32_t path[MAX_TOKEN_BYTES], nodes = 0;
  dn_str last = {""};
  for (size_t i = 0; i <= count && !trie->failed; i++) {
    dn_str bytes = i < count ? entries[i].bytes : (dn_str){""};
    size_t depth = 0;
    while (depth < last.size && depth + 1 < bytes.size && last.data[depth] == bytes.data[depth]) depth++;
    for (size_t d = depth; d < last.size; d++) ((dn_trie_node *)(void *)trie->data)[path[d]].after = nodes;
    for (; depth < bytes.size; depth++) {
      dn_trie_node node = {depth + 1 == bytes.size ? entries[i].id : DN_NO_TOKEN, 0, (uint16_t)depth,
                           (uint8_t)bytes.data[depth]};
      dn_buf_add(trie, &node, sizeof node);
      path[depth] = nodes++;
    }
    last = bytes;
  }
  return !trie->failed;
}

bool dn_lexicon_is_control(const dn_lexicon *lexicon, uint32_t id) {
  const dn_vocab *vocab = &lexicon->tokenizer->vocab;
  return id < vocab->count && vocab->tokens[id].kind == DN_TOKEN_CONTROL;
}

static bool fill(dn_lexicon *lexicon, const uint32_t *stops, size_t stop_count, entry *entries, dunlin_error *err) {
  lexicon->lengths = dn_arena_alloc(&lexicon->arena, lexicon->words, 32);
  lexicon->plain = dn_arena_alloc(&lexicon->arena, lexicon->words, sizeof(uint32_t));
  lexicon->stops = dn_arena_alloc(&lexicon->arena, lexicon->words, sizeof(uint32_t));
  if (!entries || !lexicon->lengths || !lexicon->plain || !lexicon->stops) return dn_out_of_memory(err);
  for (size_t i = 0; i < stop_count; i++)
    if (stops[i] < lexicon->count) allow(lexicon->stops, stops[i]);
  bool can_stop = false;
  size_t others = 0, plain = lexicon->count; // the first fill `entries` from its start, the second from its end
  for (uint32_t id = 0; id < lexicon->count; id++) {
    if (dn_token_ends_reply(lexicon->tokenizer, id)) allow(lexicon->stops, id);
    can_stop |= dn_mask_has(lexicon->stops, id);
    dn_str bytes = dn_token_bytes(lexicon->tokenizer, id);
    if (!bytes.size || bytes.size > MAX_TOKEN_BYTES || dn_mask_has(lexicon->stops, id) ||
        dn_lexicon_is_control(lexicon, id))
      continue;
    if ((lexicon->lengths[id] = plain_length(bytes))) allow(lexicon->plain, id);
    entries[lexicon->lengths[id] ? --plain : others++] = (entry){bytes, id};
  }
  if (!can_stop)
    return dn_fail(err, DUNLIN_ERROR_UNSUPPORTED, "the model has no stop token to end a constrained reply");
  return (build_trie(&lexicon->tries[0], entries, others) &&
          build_trie(&lexicon->tries[1], entries + plain, lexicon->count - plain)) ||
         dn_out_of_memory(err);
}

dn_lexicon *dn_lexicon_of(const dn_tokenizer *tokenizer, uint32_t count, const uint32_t *stops, size_t stop_count,
                          dunlin_error *err) {
  dn_lexicon *lexicon = malloc(sizeof *lexicon);
  if (!lexicon) return (void)dn_out_of_memory(err), NULL;
  *lexicon = (dn_lexicon){tokenizer, count, DN_CEIL_DIV(count, 32)};
  entry *entries = calloc(count, sizeof *entries);
  bool ok = fill(lexicon, stops, stop_count, entries, err);
  free(entries);
  if (ok) return lexicon;
  dn_lexicon_free(lexicon);
  return NULL;
}

void dn_lexicon_free(dn_lexicon *lexicon) {
  if (!lexicon) return;
  dn_buf_free(&lexicon->tries[0]);
  dn_buf_free(&lexicon->tries[1]);
  dn_arena_free(&lexicon->arena);
  free(lexicon);
}

static void walk(const dn_buf *trie, dn_automaton *automaton, uint32_t state, uint32_t *mask) {
  const dn_trie_node *nodes = (const void *)trie->data;
  uint32_t states[MAX_TOKEN_BYTES + 1] = {state}; // at each depth of the path
  for (size_t i = 0, count = trie->size / sizeof *nodes; i < count;) {
    const dn_trie_node *node = &nodes[i];
    uint32_t next = states[node->depth + 1] = dn_state_next(automaton, states[node->depth], node->byte);
    if (next != DN_DEAD && node->token != DN_NO_TOKEN) allow(mask, node->token);
    i = next == DN_DEAD ? node->after : i + 1;
  }
}

// The plain tokens of at most so many characters.
static uint32_t plain_word(const dn_lexicon *lexicon, uint32_t word, uint32_t most) {
  if (most >= MAX_TOKEN_BYTES || !most) return most ? lexicon->plain[word] : 0;
  uint32_t too_long = 0;
  for (uint32_t bit = 0; bit < 32; bit++) too_long |= (uint32_t)(lexicon->lengths[32 * word + bit] > most) << bit;
  return lexicon->plain[word] & ~too_long;
}

void dn_lexicon_mask(const dn_lexicon *lexicon, dn_automaton *automaton, uint32_t state, uint32_t *mask) {
  uint32_t free_run = dn_state_at(automaton, state)->free_run;
  bool accepts = dn_state_at(automaton, state)->accepts;
  for (uint32_t i = 0; i < lexicon->words; i++)
    mask[i] = plain_word(lexicon, i, free_run) | (accepts ? lexicon->stops[i] : 0);
  dn_state_allow_controls(automaton, state, mask);
  walk(&lexicon->tries[0], automaton, state, mask);
  if (!free_run) walk(&lexicon->tries[1], automaton, state, mask);
}
