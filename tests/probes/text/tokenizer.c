// Drives a tokenizer for tests/oracle/test_tokenizer*.py.
//
//   tokenizer_probe FILE.gguf
//   tokenizer_probe tokenizer.json [tokenizer_config.json]
//
// Standard input is a JSON list of requests, and each gets a line of JSON:
//   {"text": T, "bos": B, "control": B, "plain": [[START, END]...]}  the ids
//   {"stream": [ID...]}  the text that each id completes, then what the end of the stream gives
//   {}                   the vocabulary's size and special ids
// A failure prints {"status": N, "error": MESSAGE}. Standard error gets the processor time of loading and encoding.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <yyjson.h>

#include "../input.h"
#include "text/tokenizer.h"

static void print_string(const char *text, size_t size) {
  putchar('"');
  for (size_t i = 0; i < size; i++)
    printf((unsigned char)text[i] < ' ' || text[i] == '"' || text[i] == '\\' ? "\\u%04x" : "%c", text[i]);
  putchar('"');
}

static void print_error(const dunlin_error *err) {
  printf("{\"status\":%d,\"error\":", err->status);
  print_string(err->message, strlen(err->message));
  puts("}");
}

static dn_tokenizer *load(const char *path, const char *config_path, clock_t *time, dunlin_error *err) {
  dn_buf file = {0}, config_file = {0};
  dn_str data = read_all(fopen(path, "rb"), &file);
  dn_str config = config_path ? read_all(fopen(config_path, "rb"), &config_file) : (dn_str){0};
  size_t needed;
  bool is_gguf = data.size >= 4 && memcmp(data.data, "GGUF", 4) == 0;
  dn_gguf *gguf = is_gguf ? dn_gguf_parse(data, data.size, &needed, err) : NULL;
  *time = clock();
  dn_tokenizer *tokenizer = gguf      ? dn_tokenizer_from_gguf(gguf, err)
                            : is_gguf ? NULL
                                      : dn_tokenizer_from_json(data, config, err);
  *time = clock() - *time;
  dn_gguf_free(gguf);
  dn_buf_free(&file);
  dn_buf_free(&config_file);
  return tokenizer;
}

static void encode(const dn_tokenizer *tokenizer, yyjson_val *request, clock_t *time) {
  yyjson_val *text = yyjson_obj_get(request, "text"), *spans = yyjson_obj_get(request, "plain");
  dn_span plain[16];
  dn_encode_options options = {yyjson_get_bool(yyjson_obj_get(request, "bos")),
                               yyjson_get_bool(yyjson_obj_get(request, "control")), plain, yyjson_arr_size(spans)};
  if (options.plain_count > DN_COUNT(plain)) abort();
  for (size_t i = 0; i < options.plain_count; i++) {
    yyjson_val *span = yyjson_arr_get(spans, i);
    plain[i] = (dn_span){yyjson_get_uint(yyjson_arr_get(span, 0)), yyjson_get_uint(yyjson_arr_get(span, 1))};
  }
  dunlin_tokens tokens = {0};
  dunlin_error err;
  *time -= clock();
  bool ok = dn_encode(tokenizer, dn_json_text(text), &options, &tokens, &err);
  *time += clock();
  if (ok) {
    putchar('[');
    for (size_t i = 0; i < tokens.count; i++) printf(i ? ",%u" : "%u", tokens.ids[i]);
    puts("]");
  } else {
    print_error(&err);
  }
  dunlin_tokens_free(&tokens);
}

static void decode(const dn_tokenizer *tokenizer, yyjson_val *ids) {
  dn_text_stream stream = {0};
  dn_buf text = {0};
  for (size_t i = 0, count = yyjson_arr_size(ids); i <= count; i++) {
    dn_buf_truncate(&text, 0);
    if (i < count)
      dn_text_stream_add(&stream, tokenizer, (uint32_t)yyjson_get_uint(yyjson_arr_get(ids, i)), &text);
    else
      dn_text_stream_end(&stream, &text);
    putchar(i ? ',' : '[');
    print_string(text.data, text.size);
  }
  puts("]");
  dn_buf_free(&text);
}

static void describe(const dn_tokenizer *tokenizer) {
  printf("{\"size\":%u,\"bos\":%d,\"eos\":%d,\"ends\":[", dn_tokenizer_size(tokenizer),
         (int)dn_tokenizer_bos(tokenizer), (int)dn_tokenizer_eos(tokenizer));
  for (uint32_t id = 0, count = 0; id <= dn_tokenizer_size(tokenizer); id++) {
    if (!dn_token_ends_reply(tokenizer, id)) continue;
    if (count++) putchar(',');
    print_string(dn_token_bytes(tokenizer, id).data, dn_token_bytes(tokenizer, id).size);
  }
  puts("]}");
}

int main(int argc, char **argv) {
  if (argc < 2) return 2;
  clock_t loading, encoding = 0;
  dunlin_error err;
  dn_tokenizer *tokenizer = load(argv[1], argv[2], &loading, &err);
  if (!tokenizer) {
    print_error(&err);
    return 0;
  }
  dn_buf input = {0};
  read_all(stdin, &input);
  yyjson_doc *doc = yyjson_read(input.data, input.size, YYJSON_READ_ALLOW_INVALID_UNICODE);
  yyjson_arr_iter requests = yyjson_arr_iter_with(yyjson_doc_get_root(doc));
  for (yyjson_val *request; (request = yyjson_arr_iter_next(&requests));) {
    if (yyjson_obj_get(request, "text"))
      encode(tokenizer, request, &encoding);
    else if (yyjson_obj_get(request, "stream"))
      decode(tokenizer, yyjson_obj_get(request, "stream"));
    else
      describe(tokenizer);
  }
  (void)fprintf(stderr, "load %.1f ms, encode %.1f ms\n", 1e3 * (double)loading / CLOCKS_PER_SEC,
                1e3 * (double)encoding / CLOCKS_PER_SEC);
  yyjson_doc_free(doc);
  dn_buf_free(&input);
  dn_tokenizer_free(tokenizer);
  return 0;
}
