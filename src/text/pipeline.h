// What a tokenizer is made of. The readers of GGUF and tokenizer.json fill it in, and dn_encode runs it:
//
//   added tokens -> normalizer -> normalized added tokens -> prefix -> splitter -> merges
#pragma once

#include "text/added.h"
#include "text/bpe.h"
#include "text/split.h"

// Which stretches of text between added tokens get a space in front, unless they start with one.
typedef enum { DN_PREFIX_NEVER, DN_PREFIX_FIRST, DN_PREFIX_ALWAYS } dn_prefix;

struct dn_tokenizer {
  dn_vocab vocab;
  dn_added_set added;
  bool nfc;           // the normalizer composes,
  bool prepend_space; // then puts a space before each stretch of text, even if it starts with one,
  bool mark_spaces;   // then turns spaces into DN_SPACE_MARK. Otherwise SentencePiece does that with the prefix
  dn_added_set normalized_added;
  dn_prefix prefix;
  dn_splitter splitter;
  dn_bpe bpe;
  uint32_t bos, eos, closing;
  bool add_bos;
  size_t longest; // token, in bytes
};

// An empty tokenizer with no special ids.
dn_tokenizer *dn_tokenizer_new(dunlin_error *err);
// Has the encoder look for a token of the vocabulary: the caller gives all but `text` and `guarded`.
// The normalizer and the special ids must be set first.
bool dn_tokenizer_add_token(dn_tokenizer *tokenizer, dn_added token, bool normalized, dunlin_error *err);
// Declares that an id ends a reply. DN_NO_TOKEN is ignored.
void dn_tokenizer_end_replies_at(dn_tokenizer *tokenizer, uint32_t id);
// The last step of either reader.
bool dn_tokenizer_finish(dn_tokenizer *tokenizer, dunlin_error *err);

// The normalizer's output for valid UTF-8. It is `text` itself or lies in one of the buffers, which it overwrites.
bool dn_normalize(const dn_tokenizer *tokenizer, dn_str *text, dn_buf buffers[2], dunlin_error *err);
