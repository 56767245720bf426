// Text to ids: the stages of pipeline.h, from last to first.
#include <string.h>

#include "text/pipeline.h"
#include "text/unicode.h"

// Replaces `*text` with a copy in `out`: after a space if `prefix`, and with marks for its spaces if `mark`.
static bool respace(dn_str *text, bool prefix, bool mark, dn_buf *out, dunlin_error *err) {
  if (!prefix && !mark) return true;
  dn_str space = dn_str_of(mark ? DN_SPACE_MARK : " ");
  const char *at = text->data, *end = at + text->size;
  dn_buf_truncate(out, 0);
  if (prefix) dn_buf_add(out, space.data, space.size);
  for (const char *next; (next = memchr(at, ' ', (size_t)(end - at))); at = next + 1) {
    dn_buf_add(out, at, (size_t)(next - at));
    dn_buf_add(out, space.data, space.size);
  }
  dn_buf_add(out, at, (size_t)(end - at));
  *text = (dn_str){out->data, out->size};
  return !out->failed || dn_out_of_memory(err);
}

bool dn_normalize(const dn_tokenizer *tokenizer, dn_str *text, dn_buf buffers[2], dunlin_error *err) {
  if (tokenizer->nfc) {
    dn_buf_truncate(&buffers[0], 0);
    dn_nfc(*text, &buffers[0]);
    if (buffers[0].failed) return dn_out_of_memory(err);
    *text = (dn_str){buffers[0].data, buffers[0].size};
  }
  return respace(text, tokenizer->prepend_space, tokenizer->mark_spaces, &buffers[1], err);
}

typedef struct {
  const dn_tokenizer *tokenizer;
  const dn_encode_options *options;
  dn_buf normalized[2], prefixed, scratch;
  dunlin_tokens *out;
  dunlin_error *err;
} encoder;

// Encodes a stretch of text that is not empty. `first`: it starts the whole text.
typedef bool (*stage)(encoder *e, dn_str text, bool first);

// Emits the set's tokens, and hands the text between them to the next stage.
static bool encode_around(encoder *e, const dn_added_set *set, dn_str text, bool first, stage next) {
  for (size_t at = 0; at < text.size;) {
    dn_span span = {text.size, text.size};
    const dn_added *token = dn_added_next(set, text, at, e->options, &span);
    if (span.start > at && !next(e, (dn_str){text.data + at, span.start - at}, first && at == 0)) return false;
    if (token && !dn_tokens_add(e->out, token->id)) return dn_out_of_memory(e->err);
    at = span.end;
  }
  return true;
}

static bool encode_word(void *user, dn_str word) {
  encoder *e = user;
  return dn_bpe_encode(&e->tokenizer->bpe, &e->tokenizer->vocab, word, &e->scratch, e->out, e->err);
}

static bool encode_normalized(encoder *e, dn_str text, bool first) {
  const dn_tokenizer *t = e->tokenizer;
  bool pieces = !t->vocab.byte_level;
  bool spaced = text.data[0] == ' ' || (pieces && dn_char_at(text, 0).code == 0x2581);
  bool prefix = !spaced && (t->prefix == DN_PREFIX_ALWAYS || (t->prefix == DN_PREFIX_FIRST && first));
  return respace(&text, prefix, pieces && (prefix || !t->mark_spaces), &e->prefixed, e->err) &&
         dn_split(&t->splitter, text, encode_word, e, e->err);
}

static bool encode_raw(encoder *e, dn_str text, bool first) {
  return dn_normalize(e->tokenizer, &text, e->normalized, e->err) &&
         encode_around(e, &e->tokenizer->normalized_added, text, first, encode_normalized);
}

bool dn_encode(const dn_tokenizer *tokenizer, dn_str text, const dn_encode_options *options, dunlin_tokens *out,
               dunlin_error *err) {
  size_t valid = dn_utf8_valid_size(text), before = out->count;
  if (valid < text.size)
    return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "the text is not valid UTF-8: byte 0x%02X at offset %zu",
                   (uint8_t)text.data[valid], valid);
  encoder e = {tokenizer, options ? options : &(dn_encode_options){0}, .out = out, .err = err};
  if (e.options->bos && tokenizer->add_bos && !dn_tokens_add(out, tokenizer->bos)) return dn_out_of_memory(err);
  bool ok = encode_around(&e, &tokenizer->added, text, true, encode_raw);
  if (!ok) out->count = before;
  dn_buf_free(&e.normalized[0]);
  dn_buf_free(&e.normalized[1]);
  dn_buf_free(&e.prefixed);
  dn_buf_free(&e.scratch);
  return ok;
}
