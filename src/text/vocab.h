// The table of tokens: how the files spell each one, the bytes that it stands for, and an index by spelling.
#pragma once

#include "text/tokenizer.h"

#define DN_MAX_TOKENS ((1u << 24) - 1)
#define DN_MAX_SPELLING 4096u // bytes
// Slots that a look-up tries. Only a file made to collide in the hash tables, which are at most half full, needs more.
#define DN_MAX_PROBES 512u

// U+2581, which is how SentencePiece spells a space.
#define DN_SPACE_MARK "\xe2\x96\x81"
#define DN_SPACE_MARK_SIZE 3

typedef enum {
  DN_TOKEN_UNUSED,  // stands for nothing: padding, or a gap in the ids
  DN_TOKEN_NORMAL,  // made by merging
  DN_TOKEN_BYTE,    // "<0x0A>": one byte of a character that has no token
  DN_TOKEN_USER,    // added, and matched in any text
  DN_TOKEN_CONTROL, // added, and matched only on request
} dn_token_kind;

typedef struct {
  uint32_t offset; // in dn_vocab.text, where the spelling is followed by the bytes. An added token is its own spelling
  uint16_t spelling_size, size;
  uint8_t kind;
  bool ends_reply;
} dn_token;

typedef struct {
  bool byte_level; // each byte is spelled as one printable character; otherwise spellings are SentencePiece's
  uint32_t count;
  dn_token *tokens; // [count]
  dn_buf text;
  uint32_t *slots; // [slot_mask + 1], open addressing: 0, or 8 bits of the hash above 24 bits of id + 1
  uint32_t slot_mask;
  uint32_t byte_ids[256];   // the token that is this byte alone, or DN_NO_TOKEN
  uint16_t letters[256];    // byte-level: the code point that spells each byte...
  int16_t unspelled[0x144]; // ...and the byte that each code point spells, or -1
} dn_vocab;

// Makes room for `count` tokens, all unused. Start the vocabulary as {0}.
bool dn_vocab_init(dn_vocab *vocab, bool byte_level, uint64_t count, dunlin_error *err);
// Defines an id below the count. No two ids share a spelling, and no id has two; a repeat changes nothing.
bool dn_vocab_define(dn_vocab *vocab, uint32_t id, dn_str spelling, dn_token_kind kind, dunlin_error *err);
void dn_vocab_free(dn_vocab *vocab);

// The token of any kind that is spelled so, or DN_NO_TOKEN.
uint32_t dn_vocab_find(const dn_vocab *vocab, dn_str spelling);
// The same, among normal tokens.
uint32_t dn_vocab_find_normal(const dn_vocab *vocab, dn_str spelling);
// dn_vocab_find_normal for a word as the encoder holds it: unspelled, if the vocabulary is byte-level.
uint32_t dn_vocab_find_word(const dn_vocab *vocab, dn_str word);

static inline bool dn_vocab_is_added(const dn_vocab *vocab, uint32_t id) {
  return vocab->tokens[id].kind == DN_TOKEN_USER || vocab->tokens[id].kind == DN_TOKEN_CONTROL;
}

static inline dn_str dn_vocab_spelling(const dn_vocab *vocab, uint32_t id) {
  return (dn_str){vocab->text.data + vocab->tokens[id].offset, vocab->tokens[id].spelling_size};
}

static inline dn_str dn_vocab_bytes(const dn_vocab *vocab, uint32_t id) {
  dn_str spelling = dn_vocab_spelling(vocab, id);
  return dn_vocab_is_added(vocab, id) ? spelling : (dn_str){spelling.data + spelling.size, vocab->tokens[id].size};
}

// The byte that a spelling such as "<0x0A>" names, or -1.
int dn_spelled_byte(dn_str spelling);
