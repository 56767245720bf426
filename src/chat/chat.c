// Hands a conversation to its template in the shape that `transformers` does.
#include "chat/chat.h"

#include "chat/jinja/operators.h"
#include "chat/tools.h"
#include "text/unicode.h"

static void set_default(jj *j, jj_value *dict, const char *name, jj_value value) {
  if (jj_field(j, *dict, name).kind == JJ_UNDEFINED) jj_set(j, dict, jj_text(name), value);
}

// Some templates build a control token from the role, as in '<|' + role + '|>', so the known roles count as the
// template's own text. Any other stays marked: the role "end" makes no <|end|>.
static void trust_role(jj *j, jj_value *message) {
  static const char *const roles[] = {"system", "developer", "user", "assistant", "tool"};
  jj_value role = jj_field(j, *message, "role");
  for (size_t i = 0; i < DN_COUNT(roles); i++)
    if (jj_equal(j, role, jj_text(roles[i]))) jj_set(j, message, jj_text("role"), jj_text(roles[i]));
}

// Most templates take content only as a string.
static void join_text_parts(jj *j, jj_value *message) {
  jj_value parts = jj_field(j, *message, "content"), text = JJ_EMPTY(JJ_STRING);
  if (parts.kind != JJ_LIST) return;
  for (size_t i = 0; i < parts.size; i++) {
    jj_value more = jj_field(j, parts.items[i], "text");
    if (more.kind != JJ_STRING || !jj_equal(j, jj_field(j, parts.items[i], "type"), jj_text("text"))) return;
    jj_append(j, &text, more);
  }
  jj_set(j, message, jj_text("content"), text);
}

// OpenAI's clients send a tool call's arguments as JSON text, and templates take them as an object.
static void parse_tool_arguments(jj *j, jj_value message) {
  jj_value calls = jj_field(j, message, "tool_calls");
  for (size_t i = 0; calls.kind == JJ_LIST && i < calls.size; i++) {
    jj_value function = jj_field(j, calls.items[i], "function"), text = jj_field(j, function, "arguments");
    if (text.kind != JJ_STRING) continue;
    yyjson_read_err error;
    yyjson_doc *doc = yyjson_read_opts((char *)text.text, text.size, 0, NULL, &error);
    if (!doc && error.code == YYJSON_READ_ERROR_MEMORY_ALLOCATION)
      jj_fail(j, DUNLIN_ERROR_MEMORY, "out of host memory");
    if (yyjson_is_obj(yyjson_doc_get_root(doc)))
      jj_set(j, &function, jj_text("arguments"), jj_from_json(j, yyjson_doc_get_root(doc)));
    yyjson_doc_free(doc);
  }
}

// Templates know a message's reasoning by two names, and clients by three.
static void alias_reasoning(jj *j, jj_value *message) {
  static const char *const names[] = {"reasoning_content", "thinking", "reasoning"};
  jj_value reasoning = JJ_EMPTY(JJ_UNDEFINED);
  for (size_t i = 0; i < DN_COUNT(names) && !jj_given(reasoning); i++) reasoning = jj_field(j, *message, names[i]);
  if (!jj_given(reasoning)) return;
  set_default(j, message, "thinking", reasoning);
  jj_set(j, message, jj_text("reasoning_content"), reasoning);
}

static jj_value prepare_message(jj *j, jj_value given) {
  if (given.kind != JJ_DICT) return jj_raise(j, "a message is not an object");
  jj_value message = JJ_EMPTY(JJ_DICT);
  for (size_t i = 0; i < given.size; i++) { // a null field counts as absent, and so does an empty list of calls
    jj_value key = given.items[2 * i], value = given.items[2 * i + 1];
    if (dn_str_is(jj_bytes(key), "tool_calls") ? jj_truth(value) : jj_given(value))
      jj_push_pair(j, &message, key, value);
  }
  trust_role(j, &message);
  join_text_parts(j, &message);
  parse_tool_arguments(j, message);
  alias_reasoning(j, &message);
  return message;
}

static void set_token(jj *j, jj_value *variables, const char *name, dn_str text) {
  if (dn_utf8_valid_size(text) < text.size) jj_fail(j, DUNLIN_ERROR_FORMAT, "the model's %s is not UTF-8 text", name);
  if (text.size) jj_set(j, variables, jj_text(name), jj_borrow(text));
}

static void export_text(jj_value string, dn_chat_text *out) {
  size_t base = out->text.size;
  dn_buf_add(&out->text, string.text, string.size);
  for (size_t at = 0; at < string.size; at++) {
    size_t start = at;
    while (at < string.size && jj_marked(string, at)) at++;
    if (at > start) dn_buf_add(&out->plain, &(dn_span){base + start, base + at}, sizeof(dn_span));
  }
}

// Frees the interpreter.
static bool render(jj *j, const dn_chat_template *chat, jj_value variables, bool adapt, dn_chat_text *out) {
  jj_value messages = jj_field(j, variables, "messages");
  if (messages.kind != JJ_LIST || !messages.size) jj_raise(j, "the conversation has no messages");
  if (!j->failed) {
    for (size_t i = 0; i < messages.size; i++) messages.items[i] = prepare_message(j, messages.items[i]);
    if (adapt && !j->failed) dn_adapt_to_template(j, chat->source, &variables);
    set_default(j, &variables, "tools", JJ_EMPTY(JJ_NONE));
    set_default(j, &variables, "documents", JJ_EMPTY(JJ_NONE));
    set_default(j, &variables, "add_generation_prompt", jj_bool(true));
    set_token(j, &variables, "bos_token", chat->bos);
    set_token(j, &variables, "eos_token", chat->eos);
    jj_value text = jj_render(j, chat->source, variables);
    if (!j->failed) export_text(text, out);
  }
  dn_arena_free(&j->arena);
  return !j->failed && (!(out->text.failed || out->plain.failed) || dn_out_of_memory(j->err));
}

bool dn_chat_render(const dn_chat_template *chat, yyjson_val *conversation, dn_chat_text *out, dunlin_error *err) {
  jj j = {.err = err, .now = chat->now};
  return render(&j, chat, jj_from_json(&j, conversation), false, out);
}

bool dn_chat_render_request(const dn_chat_template *chat, const dn_chat_request *request, dn_chat_text *out,
                            dunlin_error *err) {
  jj j = {.err = err, .now = chat->now};
  jj_value variables = request->more ? jj_from_json(&j, request->more) : JJ_EMPTY(JJ_DICT);
  jj_set(&j, &variables, jj_text("messages"), jj_from_json(&j, request->messages));
  jj_set(&j, &variables, jj_text("tools"), jj_from_json(&j, request->tools));
  if (request->effort) set_default(&j, &variables, "reasoning_effort", jj_from_json(&j, request->effort));
  return render(&j, chat, variables, true, out);
}

void dn_chat_text_free(dn_chat_text *text) {
  dn_buf_free(&text->text);
  dn_buf_free(&text->plain);
}

dn_chat_template dn_chat_template_for(dn_str source, const dn_tokenizer *tokenizer, int64_t now) {
  return (dn_chat_template){source, dn_token_bytes(tokenizer, dn_tokenizer_bos(tokenizer)),
                            dn_token_bytes(tokenizer, dn_tokenizer_eos(tokenizer)), now};
}

// No BOS is added: the template writes one if the model wants it.
bool dn_chat_encode(const dn_chat_text *text, const dn_tokenizer *tokenizer, dunlin_tokens *out, dunlin_error *err) {
  dn_encode_options options = {
      .control = true, .plain = (const dn_span *)text->plain.data, .plain_count = text->plain.size / sizeof(dn_span)};
  return dn_encode(tokenizer, (dn_str){text->text.data, text->text.size}, &options, out, err);
}

bool dn_chat_prompt(dn_str source, const dn_tokenizer *tokenizer, const dunlin_message *messages, size_t count,
                    int64_t now, dunlin_tokens *out, dunlin_error *err) {
  jj j = {.err = err, .now = now};
  jj_value list = JJ_EMPTY(JJ_LIST), variables = JJ_EMPTY(JJ_DICT);
  for (size_t i = 0; i < count && !j.failed; i++) {
    if (!messages[i].role || !messages[i].content) {
      jj_raise(&j, "message %zu has no %s", i, messages[i].role ? "content" : "role");
      break;
    }
    jj_value message = JJ_EMPTY(JJ_DICT);
    jj_push_pair(&j, &message, jj_text("role"), jj_input_text(&j, dn_str_of(messages[i].role)));
    jj_push_pair(&j, &message, jj_text("content"), jj_input_text(&j, dn_str_of(messages[i].content)));
    jj_push(&j, &list, message);
  }
  jj_push_pair(&j, &variables, jj_text("messages"), list);

  dn_chat_template chat = dn_chat_template_for(source, tokenizer, now);
  dn_chat_text rendered = {0};
  bool ok = render(&j, &chat, variables, false, &rendered) && dn_chat_encode(&rendered, tokenizer, out, err);
  dn_chat_text_free(&rendered);
  return ok;
}
