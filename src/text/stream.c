// Generated tokens to whole UTF-8 characters. Each maximal start of a character that goes no further becomes one
// U+FFFD, as the Unicode standard recommends (section 3.9).
#include "text/pipeline.h"
#include "text/unicode.h"

#define REPLACEMENT "\xef\xbf\xbd"

// Whether the byte can follow those held. The second byte rules out overlong forms, surrogates and codes past U+10FFFF.
static bool continues(const dn_text_stream *stream, uint8_t byte) {
  uint8_t lead = stream->held_size == 1 ? (uint8_t)stream->held[0] : 0;
  uint8_t low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  return byte >= low && byte <= high;
}

void dn_text_stream_end(dn_text_stream *stream, dn_buf *out) {
  if (stream->held_size) dn_buf_add(out, REPLACEMENT, sizeof REPLACEMENT - 1);
  stream->held_size = 0;
}

static void add_byte(dn_text_stream *stream, uint8_t byte, dn_buf *out) {
  if (!continues(stream, byte)) dn_text_stream_end(stream, out);
  stream->held[stream->held_size++] = (char)byte;
  uint8_t lead = (uint8_t)stream->held[0];
  if (lead >= 0x80 && (lead < 0xc2 || lead > 0xf4)) {
    dn_text_stream_end(stream, out);
  } else if (stream->held_size == dn_utf8_size(lead)) {
    dn_buf_add(out, stream->held, stream->held_size);
    stream->held_size = 0;
  }
}

void dn_text_stream_add_bytes(dn_text_stream *stream, dn_str bytes, dn_buf *out) {
  for (size_t i = 0; i < bytes.size; i++) add_byte(stream, (uint8_t)bytes.data[i], out);
}

void dn_text_stream_add(dn_text_stream *stream, const dn_tokenizer *tokenizer, uint32_t id, dn_buf *out) {
  if (id >= tokenizer->vocab.count || tokenizer->vocab.tokens[id].kind == DN_TOKEN_CONTROL) return;
  dn_text_stream_add_bytes(stream, dn_vocab_bytes(&tokenizer->vocab, id), out);
}
