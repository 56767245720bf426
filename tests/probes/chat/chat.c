// Answers a JSON list of cases on stdin with a line of JSON for each.
//   chat_probe                          {"template", "variables", "bos", "eos", "now"} -> {"text", "plain"}
//   chat_probe TOKENIZER_JSON CONFIG    {"template", "variables": {"messages"}, "now"} -> {"ids"}
// A case that fails gives {"status", "error"}.
#include <stdio.h>
#include <stdlib.h>

#include "../input.h"
#include "chat/chat.h"

static bool render(const dn_chat_template *chat, yyjson_val *variables, yyjson_mut_doc *doc, dunlin_error *err) {
  dn_chat_text out = {0};
  bool ok = dn_chat_render(chat, variables, &out, err);
  yyjson_mut_obj_add_strncpy(doc, doc->root, "text", out.text.data ? out.text.data : "", out.text.size);
  yyjson_mut_val *plain = yyjson_mut_obj_add_arr(doc, doc->root, "plain");
  const dn_span *spans = (const dn_span *)out.plain.data;
  for (size_t i = 0; i < out.plain.size / sizeof *spans; i++)
    yyjson_mut_arr_append(plain, yyjson_mut_arr_with_uint64(doc, (uint64_t[]){spans[i].start, spans[i].end}, 2));
  dn_chat_text_free(&out);
  return ok;
}

static bool encode(const dn_chat_template *chat, const dn_tokenizer *tokenizer, yyjson_val *variables,
                   yyjson_mut_doc *doc, dunlin_error *err) {
  dn_buf messages = {0};
  size_t i, count;
  yyjson_val *list = yyjson_obj_get(variables, "messages"), *m;
  yyjson_arr_foreach(list, i, count, m) {
    dunlin_message message = {yyjson_get_str(yyjson_obj_get(m, "role")), yyjson_get_str(yyjson_obj_get(m, "content"))};
    dn_buf_add(&messages, &message, sizeof message);
  }
  dunlin_tokens tokens = {0};
  bool ok = dn_chat_prompt(chat->source, tokenizer, (dunlin_message *)messages.data, count, chat->now, &tokens, err);
  yyjson_mut_obj_add_val(doc, doc->root, "ids", yyjson_mut_arr_with_uint32(doc, tokens.ids, tokens.count));
  dunlin_tokens_free(&tokens);
  dn_buf_free(&messages);
  return ok;
}

static bool answer(yyjson_val *input, const dn_tokenizer *tokenizer) {
  dn_chat_template chat = {string_of(input, "template"), string_of(input, "bos"), string_of(input, "eos"),
                           yyjson_get_sint(yyjson_obj_get(input, "now"))};
  yyjson_val *variables = yyjson_obj_get(input, "variables");
  yyjson_mut_doc *doc = yyjson_mut_doc_new(NULL);
  if (!doc) return false;
  yyjson_mut_doc_set_root(doc, yyjson_mut_obj(doc));
  dunlin_error err = {0};
  if (!(tokenizer ? encode(&chat, tokenizer, variables, doc, &err) : render(&chat, variables, doc, &err))) {
    yyjson_mut_obj_clear(doc->root);
    yyjson_mut_obj_add_int(doc, doc->root, "status", err.status);
    yyjson_mut_obj_add_str(doc, doc->root, "error", err.message);
  }
  bool ok = yyjson_mut_write_fp(stdout, doc, YYJSON_WRITE_NEWLINE_AT_END, NULL, NULL);
  yyjson_mut_doc_free(doc);
  return ok;
}

int main(int argc, char **argv) {
  dn_buf json = {0}, config = {0}, input = {0};
  dn_tokenizer *tokenizer = NULL;
  if (argc == 3)
    tokenizer =
        dn_tokenizer_from_json(read_all(fopen(argv[1], "rb"), &json), read_all(fopen(argv[2], "rb"), &config), NULL);
  dn_str text = read_all(stdin, &input);
  yyjson_doc *cases = yyjson_read(text.data, text.size, 0);
  bool ok = cases && (tokenizer || argc == 1);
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
