// A model with no weights: a token for each byte and each marker, and a template for each format of calls.
#pragma once

#include "../../probes/openai/play.h"
#include "../harness.h"
#include "base/strings.h"
#include "openai/put.h"
#include "text/unicode.h"

#define MESSAGES                                                                                                       \
  "{% for m in messages %}<|im_start|>{{ m.role ~ m.content ~ m.tool_calls }}<|im_end|>{% endfor %}{{ tools }}"

static const char *const templates[] = {
    "{% for m in messages %}{{ m.content }}{% endfor %}",
    MESSAGES "{# <tool_call> #}<think>",
    MESSAGES "{# <tool_call><parameter= #}",
    MESSAGES "{# <|tool_call>call: #}",
    "{# List of tools: #}{% for m in messages %}<|im_start|>{{ m.content }}{% endfor %}",
    MESSAGES "{# <|channel|>analysis<|call|> #}",
    MESSAGES "{# [TOOL_CALLS][ARGS] #}",
    "{# <|/tool|> #}{% for m in messages %}{{ m.content ~ m.tools }}{% endfor %}",
    MESSAGES "{# <|start_header_id|>ipython #}",
};

// Made once, and kept.
static inline const dn_lexicon *the_lexicon(void) {
  static const char *const markers[] = {
      "<|im_end|>",       "<|im_start|>", "<think>",    "</think>",     "<|tool_call>", "<tool_call|>",
      "<|\\\"|>",         "<|channel>",   "<channel|>", "<|start|>",    "<|channel|>",  "<|constrain|>",
      "<|message|>",      "<|end|>",      "<|return|>", "[TOOL_CALLS]", "[ARGS]",       "<|tool_call_start|>",
      "<|tool_call_end|>"};
  static dn_lexicon *lexicon;
  if (lexicon) return lexicon;
  dn_buf json = {0};
  dn_put(&json,
         "{\"pre_tokenizer\":{\"type\":\"Metaspace\",\"replacement\":\"▁\",\"prepend_scheme\":\"never\"},"
         "\"model\":{\"byte_fallback\":true,\"merges\":[],\"vocab\":{\"▁\":256,\"</parameter\":257,\"\\\"},\":258,");
  for (int i = 0; i < 256; i++) dn_buf_printf(&json, "\"<0x%02X>\":%d,", i, i);
  dn_put_end(&json, "}},\"added_tokens\":[");
  for (size_t i = 0; i < DN_COUNT(markers); i++)
    dn_buf_printf(&json, "{\"id\":%zu,\"content\":\"%s\",\"special\":true},", 259 + i, markers[i]);
  dn_put_end(&json, "]}");
  dn_tokenizer *tokenizer =
      dn_tokenizer_from_json(dn_buf_text(&json), dn_str_of("{\"eos_token\":\"<|im_end|>\"}"), NULL);
  FUZZ_REQUIRE(tokenizer && (lexicon = dn_lexicon_of(tokenizer, dn_tokenizer_size(tokenizer), NULL, 0, NULL)));
  dn_buf_free(&json);
  return lexicon;
}

// Valid but for halves of surrogate pairs, which JSON's grammar allows and yyjson does not.
static inline bool is_json(dn_str text) {
  yyjson_doc *doc = yyjson_read(text.data, text.size, 0);
  yyjson_doc_free(doc);
  return doc || dn_contains(text, "\\ud") || dn_contains(text, "\\uD");
}

// Reads a request and, if it is a sound chat, answers it with `reply` and then at random under its masks.
static inline void ask(dunlin_endpoint endpoint, size_t template, dn_str body, dn_str reply_text, uint32_t seed) {
  player p = {the_lexicon(), .finish = DUNLIN_FINISH_STOP, .random = seed, .max_tokens = 120};
  dunlin_model model = {{.vocabulary = p.lexicon->count, .width = 8},
                        (dn_tokenizer *)p.lexicon->tokenizer,
                        dn_str_of(templates[template % DN_COUNT(templates)])};
  dn_choice choices[DN_MAX_CHOICES] = {0}; // only the first is played
  dn_reply reply = {{&model, 4096, endpoint}, "m", 1, choices, 1};
  choices->parser.syntax = &reply.order.syntax;
  dn_encode_options control = {.control = true};
  dn_fault fault = {0};
  if (!dn_order_read(&reply.order, body, &fault) ||
      !dn_encode(model.tokenizer, reply_text, &control, &p.said, &fault.err) ||
      !dn_encode(model.tokenizer, dn_str_of("\"]}),<|\"|><|im_end|></think><|end|>\n</"), &control, &p.favoured,
                 &fault.err)) {
    FUZZ_REFUSED(fault.err);
  } else if (endpoint != DUNLIN_EMBEDDINGS) {
    if (!play(&p, &reply, &fault.err)) FUZZ_REFUSED(fault.err);
    dn_buf outputs = {0};
    dn_buf_printf(&outputs, "[%s0]", dn_buf_text(&p.outputs).data);
    FUZZ_REQUIRE(is_json(dn_buf_text(&outputs)));
    dn_buf_free(&outputs);
  }
  // What finishes under masks from its first token is JSON.
  if (reply.order.constraint_field && !reply.order.options.constraint.after && choices->finish &&
      *choices->finish != 'l') {
    const dn_parser *parser = &choices->parser;
    FUZZ_REQUIRE(dn_call_count(parser) ? !parser->content.size : is_json(dn_buf_text(&parser->content)));
    for (size_t i = 0; i < dn_call_count(parser); i++) {
      dn_span span = ((const dn_tool_call *)parser->calls.data)[i].arguments;
      FUZZ_REQUIRE(is_json((dn_str){parser->arguments.data + span.start, span.end - span.start}));
    }
  }
  dn_buf_free(&p.outputs);
  dunlin_tokens_free(&p.said);
  dunlin_tokens_free(&p.favoured);
  dn_choice_free(choices);
  dn_order_free(&reply.order);
}
