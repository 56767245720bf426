// A chat request's messages, through the model's template, to its prompt.
#include "base/strings.h"
#include "chat/chat.h"
#include "openai/order.h"

static void check_content(const dn_field *content) {
  if (content->value && !yyjson_is_str(content->value) && !yyjson_is_arr(content->value))
    dn_reject(content, "must be a string or an array of text parts");
  for (dn_items i = {content}; dn_next(&i) && dn_need(&i.item, YYJSON_TYPE_OBJ);) {
    dn_field type = dn_get(&i.item, "type"), text = dn_get(&i.item, "text");
    if (!dn_str_is(dn_need_text(&type), "text")) dn_reject(&type, "must be \"text\": the model takes nothing else");
    dn_need_text(&text);
  }
}

static void check_calls(const dn_field *calls) {
  for (dn_items i = {calls}; dn_has(calls, YYJSON_TYPE_ARR) && dn_next(&i) && dn_need(&i.item, YYJSON_TYPE_OBJ);) {
    dn_field function = dn_get(&i.item, "function");
    dn_field name = dn_get(&function, "name"), arguments = dn_get(&function, "arguments");
    dn_need(&function, YYJSON_TYPE_OBJ);
    dn_need_text(&name);
    if (!yyjson_is_obj(arguments.value)) dn_need_text(&arguments);
  }
}

static void check_messages(const dn_field *messages) {
  static const char *const roles[] = {"system", "developer", "user", "assistant", "tool", NULL};
  if (dn_need(messages, YYJSON_TYPE_ARR) && !yyjson_arr_size(messages->value)) dn_reject(messages, "is empty");
  for (dn_items i = {messages}; dn_next(&i) && dn_need(&i.item, YYJSON_TYPE_OBJ);) {
    dn_field role = dn_get(&i.item, "role"), content = dn_get(&i.item, "content");
    dn_field calls = dn_get(&i.item, "tool_calls");
    bool assistant = dn_str_is(dn_need_text(&role), "assistant");
    dn_one_of(&role, roles);
    if (!content.value && !assistant) dn_need_text(&content);
    if (yyjson_get_len(calls.value) && !assistant) dn_reject(&calls, "belongs in an assistant's message");
    check_content(&content);
    check_calls(&calls);
  }
}

void dn_read_conversation(dn_order *order, const dn_field *body, yyjson_val *tools, dunlin_tokens *prompt) {
  const dunlin_model *model = order->model;
  dn_field messages = dn_get(body, "messages"), more = dn_get(body, "chat_template_kwargs");
  dn_field effort = dn_get(body, "reasoning_effort");
  check_messages(&messages);
  dn_has(&effort, YYJSON_TYPE_STR);
  dn_has(&more, YYJSON_TYPE_OBJ);
  if (!model->tokenizer) dn_blame(&messages, &model->no_tokenizer);
  if (!model->chat_template.size) dn_reject(&messages, "need a chat template, and the model has none: use completions");
  if (body->fault->err.status) return;

  dn_chat_template chat = dn_chat_template_for(model->chat_template, model->tokenizer, order->now);
  dn_reply_syntax *syntax = &order->syntax;
  dn_chat_text text = {0};
  dunlin_error err;
  bool ok =
      dn_chat_render_request(&chat, &(dn_chat_request){messages.value, tools, effort.value, more.value}, &text, &err);
  syntax->thought = dn_thought_opened_by(dn_buf_text(&text.text));
  if (syntax->channels && syntax->constrained) dn_put(&text.text, (syntax->thought = &dn_analysis_channel)->open);
  if (!ok || !dn_text_may_fit(order, text.text.size, &err) || !dn_chat_encode(&text, model->tokenizer, prompt, &err))
    dn_blame(&messages, &err);
  if (text.text.failed) dn_lack_memory(body->fault);
  dn_chat_text_free(&text);
  if (syntax->thought && syntax->constrained) order->options.constraint.after = syntax->thought->close;
}
