#include "openai/reply.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "openai/put.h"

static const char base64[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

static bool is_chat(const dn_reply *reply) { return reply->order.endpoint == DUNLIN_CHAT_COMPLETIONS; }

// What a buffer holds from `*sent` up to `end`, which then counts as sent.
static dn_str take(const dn_buf *buf, size_t *sent, size_t end) {
  dn_str text = end > *sent ? (dn_str){buf->data + *sent, end - *sent} : (dn_str){"", 0};
  *sent = end;
  return text;
}

// ---- Log-probabilities ----

static dn_str spelling(const dn_reply *reply, uint32_t token) {
  const dn_tokenizer *tokenizer = reply->order.model->tokenizer;
  return tokenizer ? dn_token_bytes(tokenizer, token) : dn_str_of("");
}

// Leaves the object open.
static void write_token(const dn_reply *reply, dunlin_logprob token, dn_buf *out) {
  dn_str bytes = spelling(reply, token.token);
  dn_put_string(out, "{\"token\":", bytes);
  dn_put_float(out, ",\"logprob\":", token.logprob);
  dn_put(out, ",\"bytes\":[");
  for (size_t i = 0; i < bytes.size; i++) dn_buf_printf(out, "%u,", (unsigned char)bytes.data[i]);
  dn_put_end(out, "]");
}

static void write_chat_scores(const dn_reply *reply, const dn_scored_token *first, size_t count, dn_buf *out) {
  dn_put(out, "{\"content\":[");
  for (size_t i = 0; i < count; i++) {
    write_token(reply, first[i].chosen, out);
    dn_put(out, ",\"top_logprobs\":[");
    for (size_t k = 0; k < first[i].top_count; k++) {
      write_token(reply, first[i].top[k], out);
      dn_put(out, "},");
    }
    dn_put_end(out, "]},");
  }
  dn_put_end(out, "],\"refusal\":null}");
}

static void write_text_scores(const dn_reply *reply, dn_choice *choice, const dn_scored_token *first, size_t count,
                              dn_buf *out) {
  dn_put(out, "{\"tokens\":[");
  for (size_t i = 0; i < count; i++) dn_put_string(out, i ? "," : "", spelling(reply, first[i].chosen.token));
  dn_put(out, "],\"token_logprobs\":[");
  for (size_t i = 0; i < count; i++) dn_put_float(out, i ? "," : "", first[i].chosen.logprob);
  dn_put(out, "],\"top_logprobs\":[");
  for (size_t i = 0; i < count; i++) {
    dn_put(out, "{");
    for (size_t k = 0; k < first[i].top_count; k++) {
      dn_put_string(out, k ? "," : "", spelling(reply, first[i].top[k].token));
      dn_put_float(out, ":", first[i].top[k].logprob);
    }
    dn_put(out, "},");
  }
  dn_put_end(out, "],\"text_offset\":[");
  for (size_t i = 0; i < count; i++) {
    dn_str text = take(&choice->parser.content, &choice->sent.counted, first[i].content.start);
    for (size_t k = 0; k < text.size; k++) choice->sent.text_offset += (text.data[k] & 0xc0) != 0x80;
    dn_buf_printf(out, "%zu,", choice->sent.text_offset);
  }
  dn_put_end(out, "]}");
}

static void write_scores(const dn_reply *reply, dn_choice *choice, dn_buf *out) {
  size_t count = dn_choice_settled_scores(choice) - choice->sent.scores;
  const dn_scored_token *first = count ? (const dn_scored_token *)choice->scores.data + choice->sent.scores : NULL;
  choice->sent.scores += count;
  if (!reply->order.options.logprobs || (reply->order.stream && !count))
    dn_put(out, "null");
  else if (is_chat(reply))
    write_chat_scores(reply, first, count, out);
  else
    write_text_scores(reply, choice, first, count, out);
}

// ---- Messages ----

// Nine letters and digits, because Mistral's templates take no other id.
static void write_call_id(uint64_t nonce, size_t choice, size_t call, dn_buf *out) {
  uint64_t bits = nonce + (((uint64_t)choice << 32) + call) * 0x9e3779b97f4a7c15;
  char id[9];
  for (size_t i = 0; i < sizeof id; i++, bits /= 62) id[i] = base64[bits % 62];
  dn_put_string(out, "\"id\":", (dn_str){id, sizeof id});
}

static void write_calls(const dn_reply *reply, dn_choice *choice, dn_buf *out) {
  const dn_parser *parser = &choice->parser;
  const dn_tool_call *calls = (const dn_tool_call *)parser->calls.data;
  dn_put(out, "\"tool_calls\":[");
  for (size_t i = choice->sent.calls ? choice->sent.calls - 1 : 0; i < dn_call_count(parser); i++) {
    dn_str arguments = take(&parser->arguments, &choice->sent.arguments, calls[i].arguments.end);
    if (i < choice->sent.calls && !arguments.size) continue;
    dn_put(out, "{");
    if (reply->order.stream) dn_buf_printf(out, "\"index\":%zu,", i);
    if (i < choice->sent.calls) {
      dn_put_string(out, "\"function\":{\"arguments\":", arguments);
    } else {
      write_call_id(reply->nonce, (size_t)(choice - reply->choices), i, out);
      dn_put_string(out, ",\"type\":\"function\",\"function\":{\"name\":", calls[i].tool->name);
      dn_put_string(out, ",\"arguments\":", arguments);
    }
    dn_put(out, "}},");
  }
  choice->sent.calls = dn_call_count(parser);
  dn_put_end(out, "],");
}

static bool has_news_of_calls(const dn_choice *choice) {
  return choice->sent.calls < dn_call_count(&choice->parser) || choice->sent.arguments < choice->parser.arguments.size;
}

// A whole message is the first and only delta.
static void write_message(const dn_reply *reply, dn_choice *choice, dn_buf *out) {
  const dn_parser *parser = &choice->parser;
  bool first = !choice->sent.role, calls = has_news_of_calls(choice);
  dn_str content = take(&parser->content, &choice->sent.content, choice->settled);
  dn_str reasoning = take(&parser->reasoning, &choice->sent.reasoning, parser->reasoning.size);
  dn_put(out, reply->order.stream ? "\"delta\":{" : "\"message\":{");
  if (first) dn_put(out, "\"role\":\"assistant\",");
  if (reasoning.size) dn_put_string(out, "\"reasoning_content\":", reasoning), dn_put(out, ",");
  if (content.size || (first && !calls))
    dn_put_string(out, "\"content\":", content), dn_put(out, ",");
  else if (first)
    dn_put(out, "\"content\":null,");
  if (calls) write_calls(reply, choice, out);
  dn_put_end(out, "}");
  choice->sent.role = true;
}

static void write_choice(const dn_reply *reply, size_t index, bool finish, dn_buf *out) {
  dn_choice *choice = &reply->choices[index];
  dn_buf_printf(out, "{\"index\":%zu,", index);
  if (is_chat(reply))
    write_message(reply, choice, out);
  else
    dn_put_string(out, "\"text\":", take(&choice->parser.content, &choice->sent.content, choice->settled));
  dn_put(out, ",\"logprobs\":");
  write_scores(reply, choice, out);
  if (finish)
    dn_buf_printf(out, ",\"finish_reason\":\"%s\"},", choice->finish);
  else
    dn_put(out, ",\"finish_reason\":null},");
  choice->sent.finish = finish;
}

// ---- Envelopes ----

static void write_head(const dn_reply *reply, dn_buf *out) {
  const char *object = !is_chat(reply)       ? "text_completion"
                       : reply->order.stream ? "chat.completion.chunk"
                                             : "chat.completion";
  dn_buf_printf(out, "{\"id\":\"%s-%016" PRIx64 "\",\"object\":\"%s\",\"created\":%" PRId64,
                is_chat(reply) ? "chatcmpl" : "cmpl", reply->nonce, object, reply->order.now);
  dn_put_string(out, ",\"model\":", dn_str_of(reply->model));
  dn_put(out, ",\"choices\":[");
}

// Ends the list and the object. A prompt counts once, however many replies it has.
static void write_usage(const dn_reply *reply, dn_buf *out) {
  size_t prompt = 0, cached = 0, generated = 0;
  for (size_t i = 0; i < reply->order.prompt_count; i++) {
    prompt += reply->order.prompts[i].count;
    cached += reply->choices[i * reply->order.n].cached;
  }
  for (size_t i = 0; i < reply->count; i++) generated += reply->choices[i].tokens;
  dn_put_end(out, "],");
  dn_buf_printf(out, "\"usage\":{\"prompt_tokens\":%zu,\"total_tokens\":%zu", prompt, prompt + generated);
  if (reply->order.endpoint != DUNLIN_EMBEDDINGS)
    dn_buf_printf(out, ",\"completion_tokens\":%zu,\"prompt_tokens_details\":{\"cached_tokens\":%zu}", generated,
                  cached);
  dn_put(out, "}}");
}

bool dn_write_chunk(dn_reply *reply, size_t index, dn_buf *out) {
  const dn_choice *c = &reply->choices[index];
  bool news = (is_chat(reply) && c->tokens && !c->sent.role) || c->sent.content < c->settled ||
              c->sent.reasoning < c->parser.reasoning.size || has_news_of_calls(c) ||
              c->sent.scores < dn_choice_settled_scores(c);
  if (!news && (!c->finish || c->sent.finish)) return false;
  // OpenAI's Python client wants each choice's first chunk in order, so an earlier one that is silent opens empty.
  while (is_chat(reply) && index && !reply->choices[index - 1].sent.role) index--;
  write_head(reply, out);
  write_choice(reply, index, !news, out);
  dn_put_end(out, reply->order.stream_usage ? "],\"usage\":null}" : "]}");
  return true;
}

void dn_write_usage_chunk(const dn_reply *reply, dn_buf *out) {
  write_head(reply, out);
  write_usage(reply, out);
}

void dn_write_whole(dn_reply *reply, dn_buf *out) {
  if (reply->order.endpoint == DUNLIN_EMBEDDINGS) {
    dn_put_string(out, "{\"object\":\"list\",\"model\":", dn_str_of(reply->model));
    dn_put(out, ",\"data\":[");
    for (size_t i = 0; i < reply->count; i++)
      dn_buf_printf(out, "{\"object\":\"embedding\",\"index\":%zu,\"embedding\":%s},", i,
                    reply->choices[i].embedding.data);
  } else {
    write_head(reply, out);
    for (size_t i = 0; i < reply->count; i++) write_choice(reply, i, true, out);
  }
  write_usage(reply, out);
}

// ---- Embeddings and errors ----

static void write_base64(const dn_buf *bytes, dn_buf *out) {
  dn_put(out, "\"");
  for (size_t at = 0; at < bytes->size; at += 3) {
    size_t size = DN_MIN(bytes->size - at, 3);
    uint32_t bits = 0;
    for (size_t i = 0; i < size; i++) bits |= (uint32_t)(uint8_t)bytes->data[at + i] << (16 - 8 * i);
    for (size_t i = 0; i < 4; i++) dn_buf_add(out, i <= size ? &base64[bits >> (18 - 6 * i) & 63] : "=", 1);
  }
  dn_put(out, "\"");
  out->failed |= bytes->failed;
}

void dn_write_embedding(const dn_order *order, const float *values, dn_buf *out) {
  double squares = 0;
  for (size_t i = 0; i < order->dimensions; i++) squares += (double)values[i] * values[i];
  double scale = squares > 0 ? 1 / sqrt(squares) : 0;
  dn_buf bytes = {0}; // little-endian, as is every host with WebGPU
  for (size_t i = 0; i < order->dimensions; i++) {
    float value = (float)(values[i] * scale);
    if (order->base64)
      dn_buf_add(&bytes, &value, sizeof value);
    else
      dn_put_float(out, i ? "," : "[", value);
  }
  if (order->base64)
    write_base64(&bytes, out);
  else
    dn_put(out, "]");
  dn_buf_free(&bytes);
}

static void write_optional(const char *before, const char *text, dn_buf *out) {
  if (text && *text)
    dn_put_string(out, before, dn_str_of(text));
  else
    dn_buf_printf(out, "%snull", before);
}

void dn_write_error(int http_status, const char *param, const char *code, const char *message, dn_buf *out) {
  const char *type = http_status >= 500   ? "server_error"
                     : http_status == 429 ? "rate_limit_error"
                     : http_status == 403 ? "permission_error"
                     : http_status == 401 ? "authentication_error"
                                          : "invalid_request_error";
  dn_put_string(out, "{\"error\":{\"message\":", dn_str_of(message));
  dn_put_string(out, ",\"type\":", dn_str_of(type));
  write_optional(",\"param\":", param, out);
  write_optional(",\"code\":", code, out);
  dn_put(out, "}}");
}
