// Answers chat requests with any template and any reply.
//   reply_probe TOKENIZER_JSON CONFIG < a JSON list of {"template", "body", "reply", "finish", "now"}
// With a "seed", a case's constraint is applied, and its reply goes on at random, favouring the tokens of "favoured".
// Each case gives a line: {"ids", "forms", "after", "outputs"}, or {"error"}.
#include <stdio.h>
#include <stdlib.h>

#include "../input.h"
#include "openai/put.h"
#include "play.h"

static void write_order(const dn_order *order, dn_buf *out) {
  const dunlin_constraint *constraint = &order->options.constraint;
  dn_put(out, "{\"ids\":[");
  for (size_t i = 0; i < order->prompts->count; i++) dn_buf_printf(out, "%u,", order->prompts->ids[i]);
  dn_put_end(out, "],\"forms\":[");
  for (size_t i = 0; i < constraint->form_count; i++) {
    dn_put(out, "[");
    for (size_t k = 0; k < constraint->forms[i].count; k++) {
      const dunlin_part *part = &constraint->forms[i].parts[k];
      if (part->text)
        dn_put_string(out, k ? "," : "", dn_str_of(part->text));
      else
        dn_buf_printf(out, "%s%s", k ? "," : "", part->schema);
    }
    dn_put(out, "],");
  }
  dn_put_end(out, "]");
  dn_put_string(out, ",\"after\":", dn_str_of(constraint->after ? constraint->after : ""));
}

static bool answer(yyjson_val *input, dn_tokenizer *tokenizer, const dn_lexicon *lexicon) {
  dunlin_model model = {{.vocabulary = dn_tokenizer_size(tokenizer)}, tokenizer, string_of(input, "template")};
  dn_choice choice = {0};
  dn_reply reply = {
      {&model, UINT32_MAX, DUNLIN_CHAT_COMPLETIONS, yyjson_get_sint(yyjson_obj_get(input, "now"))}, "m", 1, &choice, 1};
  choice.parser.syntax = &reply.order.syntax;
  yyjson_val *seed = yyjson_obj_get(input, "seed");
  player p = {seed ? lexicon : NULL, .random = (uint32_t)yyjson_get_uint(seed), .max_tokens = 1000,
              .finish = dn_str_is(string_of(input, "finish"), "length") ? DUNLIN_FINISH_LENGTH : DUNLIN_FINISH_STOP};
  dn_encode_options control = {.control = true};
  dn_fault fault = {0};
  dn_buf out = {0};
  if (dn_encode(tokenizer, string_of(input, "reply"), &control, &p.said, &fault.err) &&
      dn_encode(tokenizer, string_of(input, "favoured"), &control, &p.favoured, &fault.err) &&
      dn_order_read(&reply.order, string_of(input, "body"), &fault) && play(&p, &reply, &fault.err)) {
    write_order(&reply.order, &out);
    dn_buf_printf(&out, ",\"outputs\":[%s", p.outputs.data);
    dn_put_end(&out, "]}");
  } else {
    dn_write_error(400, fault.param, NULL, fault.err.message, &out);
  }
  bool ok = !out.failed && puts(out.data) >= 0;
  dn_buf_free(&out);
  dn_buf_free(&p.outputs);
  dunlin_tokens_free(&p.said);
  dunlin_tokens_free(&p.favoured);
  dn_choice_free(&choice);
  dn_order_free(&reply.order);
  return ok;
}

int main(int argc, char **argv) {
  if (argc != 3) return EXIT_FAILURE;
  dn_buf json = {0}, config = {0}, input = {0};
  dn_tokenizer *tokenizer =
      dn_tokenizer_from_json(read_all(fopen(argv[1], "rb"), &json), read_all(fopen(argv[2], "rb"), &config), NULL);
  dn_str text = read_all(stdin, &input);
  yyjson_doc *cases = yyjson_read(text.data, text.size, 0);
  dn_lexicon *lexicon = tokenizer ? dn_lexicon_of(tokenizer, dn_tokenizer_size(tokenizer), NULL, 0, NULL) : NULL;
  bool ok = cases && lexicon;
  size_t i, count;
  yyjson_val *item;
  yyjson_arr_foreach(yyjson_doc_get_root(cases), i, count, item) ok = ok && answer(item, tokenizer, lexicon);
  yyjson_doc_free(cases);
  dn_lexicon_free(lexicon);
  dn_tokenizer_free(tokenizer);
  dn_buf_free(&json);
  dn_buf_free(&config);
  dn_buf_free(&input);
  return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
