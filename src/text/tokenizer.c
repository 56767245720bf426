// Assembles a tokenizer, and answers questions about its tokens.
#include <stdlib.h>
#include <string.h>

#include "text/pipeline.h"

// Many files name only the end of the sequence, though the model ends its turn with one of these.
static const char *const turn_ends[] = {
    "</s>",       "<|endoftext|>", "<|end_of_text|>", "<|im_end|>",    "<|end|>",
    "<|eot_id|>", "<|eom_id|>",    "<|eot|>",         "<end_of_turn>", "<｜end▁of▁sentence｜>",
};

dn_tokenizer *dn_tokenizer_new(dunlin_error *err) {
  dn_tokenizer *t = calloc(1, sizeof *t);
  if (t)
    t->bos = t->eos = t->closing = t->bpe.unknown = DN_NO_TOKEN;
  else
    (void)dn_out_of_memory(err);
  return t;
}

void dn_tokenizer_free(dn_tokenizer *tokenizer) {
  if (!tokenizer) return;
  dn_vocab_free(&tokenizer->vocab);
  dn_added_free(&tokenizer->added);
  dn_added_free(&tokenizer->normalized_added);
  dn_splitter_free(&tokenizer->splitter);
  dn_bpe_free(&tokenizer->bpe);
  free(tokenizer);
}

static bool starts_with(dn_str text, const char *start) {
  return text.size >= strlen(start) && memcmp(text.data, start, strlen(start)) == 0;
}

bool dn_tokenizer_add_token(dn_tokenizer *tokenizer, dn_added token, bool normalized, dunlin_error *err) {
  dn_token *entry = &tokenizer->vocab.tokens[token.id];
  token.text = dn_vocab_spelling(&tokenizer->vocab, token.id);
  token.control |= token.id == tokenizer->bos || entry->ends_reply; // what the model declares outranks its list
  for (size_t i = 0; i < DN_COUNT(turn_ends); i++) entry->ends_reply |= dn_str_is(token.text, turn_ends[i]);
  // DeepSeek's "<｜User｜>" is a user token, yet a message must not be able to open a turn with it.
  token.guarded = token.control || entry->ends_reply || starts_with(token.text, "<|") || starts_with(token.text, "<｜");
  if (token.guarded) entry->kind = token.control ? DN_TOKEN_CONTROL : DN_TOKEN_USER; // so that no merge makes it

  // Plain spans are offsets in the caller's text, so guarded tokens are matched there.
  if (!normalized || token.guarded) return dn_added_insert(&tokenizer->added, token, err);
  dn_buf buffers[2] = {0};
  bool ok =
      dn_normalize(tokenizer, &token.text, buffers, err) && dn_added_insert(&tokenizer->normalized_added, token, err);
  dn_buf_free(&buffers[0]);
  dn_buf_free(&buffers[1]);
  return ok;
}

void dn_tokenizer_end_replies_at(dn_tokenizer *tokenizer, uint32_t id) {
  if (id != DN_NO_TOKEN) tokenizer->vocab.tokens[id].ends_reply = true;
}

// Whether a merge can make a token in which a space follows something else.
static bool merges_across_words(const dn_vocab *vocab) {
  for (uint32_t id = 0; id < vocab->count; id++) {
    dn_str bytes = dn_vocab_bytes(vocab, id);
    for (size_t i = 1; i < bytes.size && vocab->tokens[id].kind == DN_TOKEN_NORMAL; i++)
      if (bytes.data[i] == ' ' && bytes.data[i - 1] != ' ') return true;
  }
  return false;
}

bool dn_tokenizer_finish(dn_tokenizer *tokenizer, dunlin_error *err) {
  // Some files list their "<s>" or "<|im_end|>" as a normal token.
  for (uint32_t id = 0; id < tokenizer->vocab.count; id++) {
    const dn_token *token = &tokenizer->vocab.tokens[id];
    tokenizer->longest = DN_MAX(tokenizer->longest, dn_vocab_bytes(&tokenizer->vocab, id).size);
    if ((id == tokenizer->bos || token->ends_reply) && token->kind == DN_TOKEN_NORMAL && token->size > 1 &&
        starts_with(dn_vocab_bytes(&tokenizer->vocab, id), "<") &&
        !dn_tokenizer_add_token(tokenizer, (dn_added){.id = id}, false, err))
      return false;
  }
  dn_added_sort(&tokenizer->added);
  dn_added_sort(&tokenizer->normalized_added);
  if (tokenizer->bpe.merges && !dn_bpe_index_merges(&tokenizer->bpe, &tokenizer->vocab, err)) return false;
  // SentencePiece merges a text as one word. Cutting it where no merge can cross gives the same ids, and keeps the
  // work inside the processor's cache.
  if (tokenizer->vocab.byte_level || tokenizer->splitter.count || tokenizer->bpe.whole_words ||
      merges_across_words(&tokenizer->vocab))
    return true;
  return dn_splitter_add(&tokenizer->splitter, dn_str_of(DN_SPACE_MARK "+[^" DN_SPACE_MARK "]*"), DN_SPLIT_ISOLATE,
                         err);
}

uint32_t dn_tokenizer_size(const dn_tokenizer *tokenizer) { return tokenizer->vocab.count; }
uint32_t dn_tokenizer_bos(const dn_tokenizer *tokenizer) { return tokenizer->bos; }
uint32_t dn_tokenizer_eos(const dn_tokenizer *tokenizer) { return tokenizer->eos; }
size_t dn_tokenizer_longest(const dn_tokenizer *tokenizer) { return DN_MAX(tokenizer->longest, 1); }
uint32_t dn_tokenizer_closing(const dn_tokenizer *tokenizer) { return tokenizer->closing; }

bool dn_token_ends_reply(const dn_tokenizer *tokenizer, uint32_t id) {
  return id < tokenizer->vocab.count && tokenizer->vocab.tokens[id].ends_reply;
}

dn_str dn_token_bytes(const dn_tokenizer *tokenizer, uint32_t id) {
  return id < tokenizer->vocab.count ? dn_vocab_bytes(&tokenizer->vocab, id) : dn_str_of("");
}
