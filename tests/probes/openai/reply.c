// Plays the engine's part in chat calls, so that they can be tested with any template and any reply.
//   reply_probe TOKENIZER_JSON CONFIG < a JSON list of {"template", "body", "reply", "finish", "now"}
// Each case gives a line: {"ids", "forms", "after", "outputs"}, or {"error"}.
#include "openai/reply.h"

#include <stdio.h>
#include <stdlib.h>

#include "../input.h"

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

// The reply's tokens, and then one that ends it.
static bool write_outputs(dn_reply *reply, dn_str text, dunlin_finish finish, dn_buf *out) {
  const dn_tokenizer *tokenizer = reply->order.model->tokenizer;
  dunlin_tokens tokens = {0};
  dn_text_stream stream = {0};
  dn_buf piece = {0};
  bool ok = dn_encode(tokenizer, text, &(dn_encode_options){.control = true}, &tokens, NULL) &&
            dn_tokens_add(&tokens, dn_tokenizer_eos(tokenizer));
  dn_put(out, ",\"outputs\":[");
  for (size_t i = 0; ok && !reply->choices->finish; i++) {
    dn_buf_truncate(&piece, 0);
    dn_text_stream_add(&stream, tokenizer, tokens.ids[i], &piece);
    dunlin_event event = {tokens.ids[i], piece.data, piece.size, i + 1 == tokens.count ? finish : DUNLIN_RUNNING};
    ok = dn_choice_add(reply->choices, &reply->order, &event, dn_token_bytes(tokenizer, event.token));
    while (reply->order.stream && dn_write_chunk(reply, 0, out)) dn_put(out, ",");
  }
  if (ok && !reply->order.stream) dn_write_whole(reply, out);
  dn_put_end(out, "]}");
  dn_buf_free(&piece);
  dunlin_tokens_free(&tokens);
  return ok;
}

static bool answer(yyjson_val *input, dn_tokenizer *tokenizer) {
  dunlin_model model = {{.vocabulary = dn_tokenizer_size(tokenizer)}, tokenizer, string_of(input, "template")};
  dn_choice choice = {0};
  dn_reply reply = {
      {&model, UINT32_MAX, DUNLIN_CHAT_COMPLETIONS, yyjson_get_sint(yyjson_obj_get(input, "now"))}, "m", 1, &choice, 1};
  choice.parser.syntax = &reply.order.syntax;
  dn_fault fault = {0};
  dn_buf out = {0};
  bool ok = true, cut = dn_str_is(string_of(input, "finish"), "length");
  if (dn_order_read(&reply.order, string_of(input, "body"), &fault)) {
    write_order(&reply.order, &out);
    ok = write_outputs(&reply, string_of(input, "reply"), cut ? DUNLIN_FINISH_LENGTH : DUNLIN_FINISH_STOP, &out);
  } else {
    dn_write_error(400, fault.param, NULL, fault.err.message, &out);
  }
  ok = ok && !out.failed && puts(out.data) >= 0;
  dn_buf_free(&out);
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
  bool ok = cases && tokenizer;
  size_t i, count;
  yyjson_val *item;
  yyjson_arr_foreach(yyjson_doc_get_root(cases), i, count, item) ok = ok && answer(item, tokenizer);
  yyjson_doc_free(cases);
  dn_tokenizer_free(tokenizer);
  dn_buf_free(&json);
  dn_buf_free(&config);
  dn_buf_free(&input);
  return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
