// Text to token ids and back: byte-level BPE and SentencePiece. A tokenizer is read-only once made.
#pragma once

#include "format/gguf.h"

#define DN_NO_TOKEN UINT32_MAX

typedef struct dn_tokenizer dn_tokenizer;

// Each copies what it needs.
dn_tokenizer *dn_tokenizer_from_gguf(const dn_gguf *gguf, dunlin_error *err);
// `json` is tokenizer.json; `config` is tokenizer_config.json, and empty if there is none.
dn_tokenizer *dn_tokenizer_from_json(dn_str json, dn_str config, dunlin_error *err);
void dn_tokenizer_free(dn_tokenizer *tokenizer);

// A run of bytes in a text.
typedef struct {
  size_t start, end;
} dn_span;

// Added tokens that are not control tokens are matched in any text, except that a plain span also hides those that
// look like turn markers, such as "<|tool|>".
typedef struct {
  bool bos;             // start with the beginning-of-sequence token, if the model uses one
  bool control;         // read the text of a control token as that token...
  const dn_span *plain; // ...unless it overlaps one of these spans, which are sorted and apart
  size_t plain_count;
} dn_encode_options;

// Appends the text's ids to `out`, or nothing on failure. Text that is not UTF-8 is an error. `options` may be NULL.
bool dn_encode(const dn_tokenizer *tokenizer, dn_str text, const dn_encode_options *options, dunlin_tokens *out,
               dunlin_error *err);

uint32_t dn_tokenizer_size(const dn_tokenizer *tokenizer);
uint32_t dn_tokenizer_bos(const dn_tokenizer *tokenizer); // or DN_NO_TOKEN
uint32_t dn_tokenizer_eos(const dn_tokenizer *tokenizer); // or DN_NO_TOKEN
// The bytes of its longest token.
size_t dn_tokenizer_longest(const dn_tokenizer *tokenizer);
// What the model wants after a text that is whole, as for embedding it; or DN_NO_TOKEN.
uint32_t dn_tokenizer_closing(const dn_tokenizer *tokenizer);
// Whether the token ends a reply: the end of the sequence or of a turn.
bool dn_token_ends_reply(const dn_tokenizer *tokenizer, uint32_t id);
// The bytes that a token stands for, a control token's text included. Empty for an id past the vocabulary.
dn_str dn_token_bytes(const dn_tokenizer *tokenizer, uint32_t id);

// Turns generated tokens into whole UTF-8 characters. Start it as {0}.
typedef struct {
  char held[4]; // the start of a character
  uint8_t held_size;
} dn_text_stream;

// Appends what `id` completes. Control tokens give nothing; bytes that can form no character give U+FFFD.
void dn_text_stream_add(dn_text_stream *stream, const dn_tokenizer *tokenizer, uint32_t id, dn_buf *out);
void dn_text_stream_add_bytes(dn_text_stream *stream, dn_str bytes, dn_buf *out);
void dn_text_stream_end(dn_text_stream *stream, dn_buf *out);
