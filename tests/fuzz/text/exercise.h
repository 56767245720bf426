// What the two kinds of tokenizer data are put through once they are read.
#pragma once

#include "../harness.h"
#include "base/strings.h"
#include "format/json.h"
#include "text/pipeline.h"
#include "text/unicode.h"

#define SAMPLE "'ab  abab<s> a\\u0301\\n12 <|e|> \\u2581\\u00e9\\ud83d\\udc26'"

// Encodes the text in each way, decodes that and every token, and frees the tokenizer.
static inline void exercise(dn_tokenizer *tokenizer, dn_str text, dunlin_error *err) {
  if (!tokenizer) {
    FUZZ_REFUSED(*err);
    return;
  }
  dunlin_tokens tokens = {0};
  const dn_encode_options ways[] = {{0}, {.control = true, .plain = &(dn_span){0, text.size}, 1}, {true, true}};
  for (size_t way = 0; way < DN_COUNT(ways); way++) {
    if (!dn_encode(tokenizer, text, &ways[way], &tokens, err)) FUZZ_REFUSED(*err);
    for (const uint32_t *id = tokens.ids; tokens.count && id < tokens.ids + tokens.count; id++) {
      FUZZ_REQUIRE(*id < dn_tokenizer_size(tokenizer));
      bool control = tokenizer->vocab.tokens[*id].kind == DN_TOKEN_CONTROL;
      for (size_t byte = 0; control && byte < 256; byte++) control = tokenizer->vocab.byte_ids[byte] != *id;
      FUZZ_REQUIRE(ways[way].bos || !control || *id == tokenizer->bpe.unknown); // text stays text, if it can
    }
  }
  dn_text_stream stream = {0};
  dn_buf decoded = {0};
  for (size_t i = 0; i < tokens.count; i++) dn_text_stream_add(&stream, tokenizer, tokens.ids[i], &decoded);
  for (uint32_t id = 0; id <= dn_tokenizer_size(tokenizer); id++) dn_text_stream_add(&stream, tokenizer, id, &decoded);
  dn_text_stream_end(&stream, &decoded);
  FUZZ_REQUIRE(dn_utf8_valid_size(dn_buf_text(&decoded)) == decoded.size);
  dn_buf_free(&decoded);
  dunlin_tokens_free(&tokens);
  dn_tokenizer_free(tokenizer);
}
