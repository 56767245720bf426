#include "openai/order.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/strings.h"

void *dn_order_alloc(dn_order *order, dn_fault *fault, size_t count, size_t size) {
  void *memory = dn_arena_alloc(&order->arena, count, size);
  if (!memory) dn_lack_memory(fault);
  return memory;
}

const char *dn_order_keep(dn_order *order, dn_fault *fault, dn_buf *text) {
  const char *copy = text->failed ? NULL : dn_arena_copy(&order->arena, text->data, text->size);
  if (!copy) dn_lack_memory(fault);
  dn_buf_free(text);
  return copy;
}

// ---- Sampling ----

// Each would change the reply, so it is refused unless it asks for nothing. Other unknown fields are ignored.
static void refuse_unsupported(const dn_field *body) {
  static const char *const keys[] = {"functions", "function_call", "audio",   "web_search_options",
                                     "echo",      "suffix",        "grammar", "json_schema"};
  for (size_t i = 0; i < DN_COUNT(keys); i++) {
    dn_field field = dn_get(body, keys[i]);
    if (yyjson_is_true(field.value) || yyjson_get_len(field.value)) dn_reject(&field, "is not supported");
  }
}

static void read_seed(dn_order *order, const dn_field *body) {
  dn_field seed = dn_get(body, "seed");
  if (seed.value && !yyjson_is_int(seed.value)) dn_reject(&seed, "must be an integer of 64 bits");
  order->options.sampling.seed = yyjson_get_uint(seed.value);
  order->seeded = seed.value && order->options.sampling.seed != UINT64_MAX; // -1 asks for a random one
}

static void read_sampling(dn_order *order, const dn_field *body) {
  dunlin_sampling *s = &order->options.sampling;
  s->temperature = (float)dn_get_number(body, "temperature", 0, 100, 1);
  s->top_p = (float)dn_get_number(body, "top_p", 0, 1, 1);
  int32_t top_k = dn_get_integer(body, "top_k", -1, INT32_MAX, 0);
  s->top_k = s->top_p == 0 ? 1 : (uint32_t)DN_MAX(top_k, 0); // to the engine, a top_p of 0 is off
  s->min_p = (float)dn_get_number(body, "min_p", 0, 1, 0);
  s->repeat_penalty = (float)dn_get_number(body, "repeat_penalty", 0.01, 100, 0);
  s->presence_penalty = (float)dn_get_number(body, "presence_penalty", -2, 2, 0);
  s->frequency_penalty = (float)dn_get_number(body, "frequency_penalty", -2, 2, 0);
  read_seed(order, body);
}

static void read_length(dn_order *order, const dn_field *body) {
  static const char *const keys[] = {"max_tokens", "max_completion_tokens"};
  for (size_t i = 0; i < DN_COUNT(keys); i++)
    if (yyjson_get_num(dn_get(body, keys[i]).value) != -1) // no limit
      order->options.max_tokens = dn_get_integer(body, keys[i], 1, INT32_MAX, (int32_t)order->options.max_tokens);
  order->options.ignore_eos = dn_get_flag(body, "ignore_eos", false);
}

static void read_biases(dn_order *order, const dn_field *body) {
  dn_field field = dn_get(body, "logit_bias");
  if (!dn_has(&field, YYJSON_TYPE_OBJ)) return;
  if (yyjson_obj_size(field.value) > DUNLIN_MAX_BIASES) dn_reject(&field, "has more than %d ids", DUNLIN_MAX_BIASES);
  dunlin_bias *biases = dn_order_alloc(order, body->fault, yyjson_obj_size(field.value), sizeof *biases);
  uint32_t vocabulary = order->model->description.vocabulary;
  yyjson_obj_iter pairs = yyjson_obj_iter_with(field.value);
  while (!body->fault->err.status && biases && yyjson_obj_iter_has_next(&pairs)) {
    yyjson_val *key = yyjson_obj_iter_next(&pairs);
    const char *text = yyjson_get_str(key);
    yyjson_val *value = yyjson_obj_iter_get_val(key);
    unsigned long id = strtoul(text, NULL, 10);
    double bias = yyjson_get_num(value);
    if (!*text || strspn(text, "0123456789") != yyjson_get_len(key) || id >= vocabulary)
      dn_reject(&field, "has the key \"%.40s\", which is no token id below %u", text, vocabulary);
    if (!yyjson_is_num(value) || fabs(bias) > 100) dn_reject(&field, "must map ids to numbers from -100 to 100");
    biases[order->options.bias_count++] = (dunlin_bias){(uint32_t)id, (float)fmax(-100, fmin(bias, 100))};
  }
  order->options.biases = biases;
}

static void read_logprobs(dn_order *order, const dn_field *body) {
  bool chat = order->endpoint == DUNLIN_CHAT_COMPLETIONS;
  const char *key = chat ? "top_logprobs" : "logprobs";
  dn_field top = dn_get(body, key);
  order->options.logprobs = chat ? dn_get_flag(body, "logprobs", false) : top.value != NULL;
  order->options.top_logprobs = dn_get_integer(body, key, 0, DUNLIN_MAX_TOP_LOGPROBS, 0);
  if (order->options.top_logprobs && !order->options.logprobs) dn_reject(&top, "needs logprobs to be true");
}

static void add_stop(dn_order *order, const dn_field *field) {
  dn_str text = dn_need_text(field);
  if (text.size > DN_MAX_STOP_BYTES) dn_reject(field, "is longer than %d bytes", DN_MAX_STOP_BYTES);
  if (!(text.data = dn_arena_copy(&order->arena, text.data, text.size))) dn_lack_memory(field->fault);
  if (text.size) order->stops[order->stop_count++] = text;
}

static void read_stops(dn_order *order, const dn_field *body) {
  dn_field stop = dn_get(body, "stop");
  if (!stop.value || !(order->stops = dn_order_alloc(order, body->fault, DN_MAX_STOP_STRINGS, sizeof(dn_str)))) return;
  if (yyjson_arr_size(stop.value) > DN_MAX_STOP_STRINGS)
    dn_reject(&stop, "has more than %d strings", DN_MAX_STOP_STRINGS);
  if (!yyjson_is_arr(stop.value)) add_stop(order, &stop);
  for (dn_items i = {&stop}; dn_next(&i);) add_stop(order, &i.item);
}

static void read_generation(dn_order *order, const dn_field *body) {
  refuse_unsupported(body);
  read_sampling(order, body);
  read_length(order, body);
  read_biases(order, body);
  read_logprobs(order, body);
  read_stops(order, body);
  order->n = dn_get_integer(body, "n", 1, DN_MAX_CHOICES, 1);
  dn_field best_of = dn_get(body, "best_of"), stream = dn_get(body, "stream_options");
  if (best_of.value && yyjson_get_num(best_of.value) > order->n) dn_reject(&best_of, "above n is not supported");
  order->stream = dn_get_flag(body, "stream", false);
  order->stream_usage = dn_has(&stream, YYJSON_TYPE_OBJ) && dn_get_flag(&stream, "include_usage", false);
}

// ---- Prompts ----

static bool fits(const dn_order *order, size_t tokens, const char *qualifier, dunlin_error *err) {
  return tokens <= order->context ||
         dn_fail(err, DUNLIN_ERROR_CONTEXT, "the prompt has %s%zu tokens, but the context holds %u", qualifier, tokens,
                 order->context);
}

bool dn_text_may_fit(const dn_order *order, size_t size, dunlin_error *err) {
  const dn_tokenizer *tokenizer = order->model->tokenizer;
  return !tokenizer || fits(order, size / dn_tokenizer_longest(tokenizer), "at least ", err);
}

static void check_prompt(const dn_order *order, const dn_field *field, const dunlin_tokens *prompt) {
  dunlin_error err;
  if (!prompt->count) dn_reject(field, "has no tokens");
  if (!fits(order, prompt->count, "", &err)) dn_blame(field, &err);
}

static void read_ids(const dn_order *order, const dn_field *field, dunlin_tokens *prompt) {
  uint32_t vocabulary = order->model->description.vocabulary;
  for (dn_items i = {field}; dn_next(&i);) {
    if (!yyjson_is_uint(i.item.value) || yyjson_get_uint(i.item.value) >= vocabulary)
      dn_reject(&i.item, "must be a token id below %u", vocabulary);
    if (!dn_tokens_add(prompt, (uint32_t)yyjson_get_uint(i.item.value))) dn_lack_memory(field->fault);
  }
}

// A client that completes text writes the turns itself, so it may name control tokens. Text to embed is others' text.
static void read_text(const dn_order *order, const dn_field *field, dunlin_tokens *prompt) {
  bool embeds = order->endpoint == DUNLIN_EMBEDDINGS;
  dn_str text = dn_need_text(field);
  dunlin_error err;
  if (embeds && !text.size) dn_reject(field, "is empty");
  if (!dn_text_may_fit(order, text.size, &err) ||
      !dunlin_tokenize(order->model, text.data, text.size, DUNLIN_TOKENIZE_BOS | (embeds ? 0 : DUNLIN_TOKENIZE_CONTROL),
                       prompt, &err)) {
    dn_blame(field, &err);
    return;
  }
  uint32_t last = dn_tokenizer_closing(order->model->tokenizer);
  if (embeds && last != DN_NO_TOKEN && !dn_tokens_add(prompt, last)) dn_lack_memory(field->fault);
}

static void add_prompt(dn_order *order, const dn_field *field) {
  dunlin_tokens *prompt = &order->prompts[order->prompt_count++];
  if (yyjson_is_arr(field->value))
    read_ids(order, field, prompt);
  else
    read_text(order, field, prompt);
  check_prompt(order, field, prompt);
}

// A text, a list of ids, or a list of either.
static void read_prompts(dn_order *order, const dn_field *body, const char *key, size_t most) {
  dn_field field = dn_get(body, key);
  bool many = yyjson_arr_size(field.value) && !yyjson_is_num(yyjson_arr_get_first(field.value));
  size_t count = many ? yyjson_arr_size(field.value) : 1;
  if (count > most) dn_reject(&field, "has %zu items, and the limit is %zu", count, most);
  if (body->fault->err.status || !(order->prompts = dn_order_alloc(order, body->fault, count, sizeof(dunlin_tokens))))
    return;
  if (!many) add_prompt(order, &field);
  for (dn_items i = {&field}; many && dn_next(&i);) add_prompt(order, &i.item);
}

// ---- Endpoints ----

static void read_chat(dn_order *order, const dn_field *body) {
  read_generation(order, body);
  yyjson_val *tools = dn_read_constraint(order, body);
  if (!(order->prompts = dn_order_alloc(order, body->fault, 1, sizeof(dunlin_tokens)))) return;
  order->prompt_count = 1;
  dn_read_conversation(order, body, tools, order->prompts);
  dn_field messages = dn_get(body, "messages");
  check_prompt(order, &messages, order->prompts);
}

static void read_completion(dn_order *order, const dn_field *body) {
  read_generation(order, body);
  dn_read_constraint(order, body);
  read_prompts(order, body, "prompt", DN_MAX_CHOICES / order->n);
}

static void read_embedding(dn_order *order, const dn_field *body) {
  dn_field format = dn_get(body, "encoding_format"), pooling = dn_get(body, "pooling");
  int32_t width = (int32_t)order->model->description.width;
  order->n = 1;
  order->base64 = dn_one_of(&format, (const char *[]){"float", "base64", NULL});
  order->pooling = dn_one_of(&pooling, (const char *[]){"last", "mean", NULL}) ? DUNLIN_POOL_MEAN : DUNLIN_POOL_LAST;
  order->dimensions = dn_get_integer(body, "dimensions", 1, width, width);
  read_prompts(order, body, "input", DN_MAX_INPUTS);
}

bool dn_order_read(dn_order *order, dn_str text, dn_fault *fault) {
  text = dn_unmarked(text);
  dn_field body = {fault};
  dn_json_scan scan = {0};
  for (size_t i = 0; i < text.size; i++) {
    dn_json_step(&scan, text.data[i]);
    if (scan.depth > DN_MAX_NESTING) return dn_reject(&body, "is nested more than %d deep", DN_MAX_NESTING);
    if (scan.depth < 0) break; // no JSON, as the reader will say
  }
  yyjson_read_err error;
  yyjson_doc *doc = yyjson_read_opts((char *)(text.size ? text.data : ""), text.size, 0, NULL, &error);
  if (!doc && error.code == YYJSON_READ_ERROR_MEMORY_ALLOCATION) return dn_lack_memory(fault);
  if (!doc) return dn_reject(&body, "is not JSON: %s, at byte %zu", error.msg, error.pos);
  body.value = yyjson_doc_get_root(doc);
  if (dn_need(&body, YYJSON_TYPE_OBJ)) {
    if (order->endpoint == DUNLIN_CHAT_COMPLETIONS)
      read_chat(order, &body);
    else if (order->endpoint == DUNLIN_COMPLETIONS)
      read_completion(order, &body);
    else
      read_embedding(order, &body);
  }
  yyjson_doc_free(doc);
  return !fault->err.status;
}

void dn_order_free(dn_order *order) {
  for (size_t i = 0; i < order->prompt_count; i++) dunlin_tokens_free(&order->prompts[i]);
  dn_arena_free(&order->arena);
}
