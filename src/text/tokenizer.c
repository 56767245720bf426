// Assembles a tokenizer, and answers questions about its tokens.
#include <stdlib.h>

#include "base/strings.h"
#include "text/pipeline.h"

// Many files name only the end of the sequence, though the model ends its turn with one of these.
static const struct {
  const char *text;
  const char *without, *with; // it counts only in a vocabulary that lacks the one token, or has the other
} turn_ends[] = {
    {"<|endoftext|>"},
    {"<|end_of_text|>"},
    {"<|im_end|>"},
    {"<|eot_id|>"},
    {"<|eom_id|>"},
    {"<|eot|>"},
    {"<｜end▁of▁sentence｜>"},
    // Gemma, whose "</s>" is HTML. Gemma 4 ends its calls by opening their results.
    {"<eos>"},
    {"<end_of_turn>"},
    {"<turn|>"},
    {"<|tool_response>"},
    {"</s>", .without = "<eos>"},
    // gpt-oss, whose "<|end|>" ends one message of a reply.
    {"<|return|>"},
    {"<|call|>", .with = "<|return|>"},
    {"<|end|>", .without = "<|return|>"},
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

static bool has(const dn_vocab *vocab, const char *token) {
  return token && dn_vocab_find(vocab, dn_str_of(token)) != DN_NO_TOKEN;
}

static bool ends_turn(const dn_vocab *vocab, dn_str text) {
  for (size_t i = 0; i < DN_COUNT(turn_ends); i++)
    if (dn_str_is(text, turn_ends[i].text))
      return turn_ends[i].with ? has(vocab, turn_ends[i].with) : !has(vocab, turn_ends[i].without);
  return false;
}

bool dn_tokenizer_add_token(dn_tokenizer *tokenizer, dn_added token, bool normalized, dunlin_error *err) {
  dn_token *entry = &tokenizer->vocab.tokens[token.id];
  token.text = dn_vocab_spelling(&tokenizer->vocab, token.id);
  // What the model declares outranks its list.
  token.control |= entry->kind == DN_TOKEN_CONTROL || token.id == tokenizer->bos || entry->ends_reply;
  entry->ends_reply |= ends_turn(&tokenizer->vocab, token.text);
  // DeepSeek's "<｜User｜>" is a user token, yet a message must not be able to open a turn with it.
  token.guarded =
      token.control || entry->ends_reply || dn_has_prefix(token.text, "<|") || dn_has_prefix(token.text, "<｜");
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

// SentencePiece merges a text as one word. Cutting it where no merge can cross gives the same ids, and keeps the work
// inside the processor's cache. That is before a space, unless some token has one after the same character.
static bool cut_before_spaces(dn_tokenizer *t, dunlin_error *err) {
  bool joins[128] = {0};
  for (uint32_t id = 0; id < t->vocab.count; id++) {
    dn_str bytes = dn_vocab_bytes(&t->vocab, id);
    for (size_t i = 1; i < bytes.size && t->vocab.tokens[id].kind == DN_TOKEN_NORMAL; i++) {
      uint8_t before = (uint8_t)bytes.data[i - 1];
      if (bytes.data[i] != ' ') continue;
      if (before >= DN_COUNT(joins)) return true;
      joins[before] = true;
    }
  }
  dn_buf pattern = {0};
  dn_buf_printf(&pattern, "(?<![" DN_SPACE_MARK);
  for (unsigned c = 0; c < DN_COUNT(joins); c++)
    if (joins[c]) dn_buf_printf(&pattern, "\\x%02x", c);
  dn_buf_printf(&pattern, "])(?=" DN_SPACE_MARK ")");
  bool ok = pattern.failed ? dn_out_of_memory(err) : dn_splitter_add(&t->splitter, pattern.data, err);
  dn_buf_free(&pattern);
  return ok;
}

bool dn_tokenizer_finish(dn_tokenizer *tokenizer, dunlin_error *err) {
  // Some files list their "<s>" or "<|im_end|>" as a normal token.
  for (uint32_t id = 0; id < tokenizer->vocab.count; id++) {
    const dn_token *token = &tokenizer->vocab.tokens[id];
    tokenizer->longest = DN_MAX(tokenizer->longest, dn_vocab_bytes(&tokenizer->vocab, id).size);
    if ((id == tokenizer->bos || token->ends_reply) && token->kind == DN_TOKEN_NORMAL && token->size > 1 &&
        dn_has_prefix(dn_vocab_bytes(&tokenizer->vocab, id), "<") &&
        !dn_tokenizer_add_token(tokenizer, (dn_added){.id = id}, false, err))
      return false;
  }
  dn_added_sort(&tokenizer->added);
  dn_added_sort(&tokenizer->normalized_added);
  if (tokenizer->bpe.merges && !dn_bpe_index_merges(&tokenizer->bpe, &tokenizer->vocab, err)) return false;
  return tokenizer->vocab.byte_level || tokenizer->splitter.count || tokenizer->bpe.whole_words ||
         cut_before_spaces(tokenizer, err);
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
