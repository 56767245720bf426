#include "chat/tools.h"

#include "base/strings.h"
#include "chat/jinja/operators.h"

// A call that is a JSON object, and a list of them.
#define OBJECT(before, after) before "{\"name\": \"", "\", \"arguments\": ", "}" after
#define LIST(before, after) OBJECT(before "[", "]" after), .joint = "}, {\"name\": \""
#define HERMES "<tool_call>", "</tool_call>", OBJECT("<tool_call>\n", "\n</tool_call>"), "\n"

// The first row whose signs are in the template.
// clang-format off
static const dn_tool_format formats[] = {
    // Mistral, from its version 11 tokenizer on, and before it.
    {{"[ARGS]"}, DN_TOOLS_IN_VARIABLE, "[TOOL_CALLS]", NULL, "[TOOL_CALLS]", "[ARGS]", "", "", .bare_name = true},
    {{"[TOOL_CALLS]"}, DN_TOOLS_IN_VARIABLE, "[TOOL_CALLS]", NULL, LIST("[TOOL_CALLS]", "")},
    // Phi-4-mini.
    {{"<|/tool|>"}, DN_TOOLS_IN_SYSTEM, "<|tool_call|>", "<|/tool_call|>", LIST("<|tool_call|>", "<|/tool_call|>")},
    // Granite 3.
    {{"<|tool_call|>", "<|start_of_role|>"}, DN_TOOLS_IN_VARIABLE, "<|tool_call|>", NULL, LIST("<|tool_call|>", "")},
    // Llama 3.1 and later.
    {{"<|start_header_id|>ipython"}, DN_TOOLS_IN_VARIABLE, "<|python_tag|>", NULL,
     "{\"name\": \"", "\", \"parameters\": ", "}", .unmarked = true},
    // Gemma 4.
    {{"<|tool_call>call:"}, DN_TOOLS_IN_VARIABLE, "<|tool_call>", "<tool_call|>",
     "<|tool_call>call:", "", "<tool_call|>", "",
     .notation = DUNLIN_NOTATION_GEMMA, .bare_name = true, .calls_alone = true},
    // gpt-oss.
    {{"<|channel|>analysis", "<|call|>"}, DN_TOOLS_IN_VARIABLE, NULL, NULL,
     "<|channel|>commentary to=functions.", " <|constrain|>json<|message|>", "", .calls_alone = true, .channels = true},
    // Qwen3.5 and Qwen3-Coder.
    {{"<tool_call>", "<parameter="}, DN_TOOLS_IN_VARIABLE, "<tool_call>", "</tool_call>",
     "<tool_call>\n<function=", ">\n", "</function>\n</tool_call>", "\n",
     .notation = DUNLIN_NOTATION_XML, .bare_name = true},
    // Qwen 2.5 and 3, Hermes, SmolLM3 and Granite 4.
    {{"<tool_call>"}, DN_TOOLS_IN_VARIABLE, HERMES},
    // LFM2.
    {{"List of tools: ", "<|im_start|>"}, DN_TOOLS_IN_VARIABLE, "<|tool_call_start|>", "<|tool_call_end|>",
     "<|tool_call_start|>[", "", "]<|tool_call_end|>",
     .joint = ", ", .notation = DUNLIN_NOTATION_PYTHON, .bare_name = true},
    {{""}, DN_TOOLS_IN_TEXT, HERMES},
};
// clang-format on

const dn_tool_format *dn_tool_format_of(dn_str template) {
  const dn_tool_format *f = formats;
  while (!dn_contains(template, f->signs[0]) || (f->signs[1] && !dn_contains(template, f->signs[1]))) f++;
  return f;
}

// What is written here is the template's own text, so its markers become tokens. What it quotes keeps its marks.
static void say(jj *j, jj_value *text, const char *words) { jj_append(j, text, jj_text(words)); }

static void say_json(jj *j, jj_value *text, jj_value value) {
  jj_write(j, text, value, &(jj_style){.json = true, .comma = jj_text(", "), .colon = jj_text(": ")});
}

static bool has_role(jj *j, jj_value message, const char *role) {
  return jj_equal(j, jj_field(j, message, "role"), jj_text(role));
}

static jj_value content_of(jj *j, jj_value message) { return jj_need_string(j, jj_field(j, message, "content")); }

static jj_value new_message(jj *j, const char *role, jj_value content) {
  jj_value message = JJ_EMPTY(JJ_DICT);
  jj_push_pair(j, &message, jj_text("role"), jj_text(role));
  jj_push_pair(j, &message, jj_text("content"), content);
  return message;
}

// The templates of the other notations write calls themselves.
static void say_arguments(jj *j, jj_value *text, dunlin_notation notation, jj_value arguments) {
  if (notation != DUNLIN_NOTATION_PYTHON) {
    say_json(j, text, arguments);
    return;
  }
  say(j, text, "(");
  for (size_t i = 0; arguments.kind == JJ_DICT && i < arguments.size; i++) {
    jj_value value = arguments.items[2 * i + 1];
    say(j, text, i ? ", " : "");
    jj_append(j, text, arguments.items[2 * i]);
    say(j, text, "=");
    if (value.kind == JJ_STRING)
      say_json(j, text, value);
    else
      jj_append(j, text, jj_str(j, value));
  }
  say(j, text, ")");
}

static jj_value with_calls_as_text(jj *j, const dn_tool_format *format, jj_value message) {
  jj_value calls = jj_field(j, message, "tool_calls");
  if (calls.kind != JJ_LIST) return message;
  jj_value text = content_of(j, message);
  for (size_t i = 0; i < calls.size; i++) {
    jj_value function = jj_field(j, calls.items[i], "function");
    if (text.size && format->separator) say(j, &text, format->separator);
    say(j, &text, i && format->joint ? format->joint : format->before_name);
    jj_append(j, &text, jj_need_string(j, jj_field(j, function, "name")));
    say(j, &text, format->before_arguments);
    say_arguments(j, &text, format->notation, jj_field(j, function, "arguments"));
    if (i + 1 == calls.size || !format->joint) say(j, &text, format->after_arguments);
  }
  return new_message(j, "assistant", text);
}

// Given content beside calls, gpt-oss's template raises, and Gemma 4's ends the turn that is to go on.
static void move_content_to_thought(jj *j, jj_value *message) {
  jj_value content = content_of(j, *message), thought = jj_field(j, *message, "thinking");
  if (!content.size) return;
  if (thought.kind != JJ_STRING) thought = JJ_EMPTY(JJ_STRING);
  if (thought.size) say(j, &thought, "\n\n");
  jj_append(j, &thought, content);
  jj_set(j, message, jj_text("content"), jj_text(""));
  static const char *const names[] = {"thinking", "reasoning", "reasoning_content"};
  for (size_t i = 0; i < DN_COUNT(names); i++) jj_set(j, message, jj_text(names[i]), thought);
}

// The call that has a result's id, or else the one in its place.
static size_t call_of(jj *j, jj_value calls, jj_value result, size_t place) {
  jj_value id = jj_field(j, result, "tool_call_id");
  for (size_t i = 0; jj_given(id) && i < calls.size && !j->failed; i++)
    if (jj_equal(j, jj_field(j, calls.items[i], "id"), id)) return i;
  return DN_MIN(place, calls.size - 1);
}

// gpt-oss's template shows a message's first call alone, and takes every result after it for that call's.
static jj_value with_one_call_each(jj *j, jj_value messages) {
  jj_value out = JJ_EMPTY(JJ_LIST), calls = JJ_EMPTY(JJ_LIST);
  for (size_t i = 0, results = 0; i < messages.size && !j->failed; i++) {
    if (!has_role(j, messages.items[i], "tool")) {
      calls = jj_field(j, messages.items[i], "tool_calls");
      results = 0;
    } else if (calls.kind == JJ_LIST && calls.size > 1) {
      size_t at = call_of(j, calls, messages.items[i], results);
      if (results++) jj_push(j, &out, new_message(j, "assistant", jj_text("")));
      if (!j->failed) jj_set(j, &out.items[out.size - 1], jj_text("tool_calls"), jj_view(calls, at, at + 1));
    }
    jj_push(j, &out, messages.items[i]);
  }
  return out;
}

// It also needs a description of each tool.
static void describe_tools(jj *j, jj_value tools) {
  for (size_t i = 0; tools.kind == JJ_LIST && i < tools.size && !j->failed; i++) {
    jj_value *function = jj_find(j, tools.items[i], jj_text("function"));
    if (function && !jj_given(jj_field(j, *function, "description")))
      jj_set(j, function, jj_text("description"), jj_text(""));
  }
}

// Results in a row share one user message, since many templates want the roles to alternate.
static jj_value with_results_as_text(jj *j, jj_value messages) {
  jj_value out = JJ_EMPTY(JJ_LIST);
  for (size_t i = 0; i < messages.size;) {
    jj_value text = JJ_EMPTY(JJ_STRING);
    for (; i < messages.size && has_role(j, messages.items[i], "tool"); i++) {
      say(j, &text, text.size ? "\n<tool_response>\n" : "<tool_response>\n");
      jj_append(j, &text, content_of(j, messages.items[i]));
      say(j, &text, "\n</tool_response>");
    }
    jj_push(j, &out, text.size ? new_message(j, "user", text) : messages.items[i++]);
  }
  return out;
}

// The list goes before the first message, whatever its role: some templates refuse a system message.
static void list_in_text(jj *j, jj_value tools, jj_value *first) {
  jj_value text = jj_text("You can call these functions:\n");
  for (size_t i = 0; i < tools.size; i++) {
    say_json(j, &text, jj_field(j, tools.items[i], "function"));
    say(j, &text, "\n");
  }
  say(j, &text,
      "To call one, write:\n<tool_call>\n{\"name\": \"its name\", \"arguments\": {its arguments}}\n</tool_call>\n\n");
  jj_append(j, &text, content_of(j, *first));
  jj_set(j, first, jj_text("content"), text);
}

static jj_value listed_in_system(jj *j, jj_value tools, jj_value messages) {
  jj_value out = JJ_EMPTY(JJ_LIST), functions = JJ_EMPTY(JJ_LIST), text = JJ_EMPTY(JJ_STRING);
  if (!has_role(j, messages.items[0], "system")) // the words of the model card
    jj_push(j, &out, new_message(j, "system", jj_text("You are a helpful assistant with some tools.")));
  jj_append(j, &out, messages);
  for (size_t i = 0; i < tools.size; i++) jj_push(j, &functions, jj_field(j, tools.items[i], "function"));
  say_json(j, &text, functions);
  if (!j->failed) jj_set(j, out.items, jj_text("tools"), text);
  return out;
}

void dn_adapt_to_template(jj *j, dn_str template, jj_value *variables) {
  const dn_tool_format *format = dn_tool_format_of(template);
  bool in_text = format->listing == DN_TOOLS_IN_TEXT, knows_developer = dn_contains(template, "developer");
  bool renders_calls = !in_text && dn_contains(template, "tool_calls");
  jj_value messages = jj_field(j, *variables, "messages"), tools = jj_field(j, *variables, "tools");
  for (jj_value *m = messages.items; m < messages.items + messages.size; m++) {
    if (!knows_developer && has_role(j, *m, "developer")) jj_set(j, m, jj_text("role"), jj_text("system"));
    if (!jj_given(jj_field(j, *m, "content"))) jj_set(j, m, jj_text("content"), jj_text(""));
    if (format->calls_alone && jj_field(j, *m, "tool_calls").kind == JJ_LIST) move_content_to_thought(j, m);
    if (!renders_calls) *m = with_calls_as_text(j, format, *m);
  }
  if (in_text) messages = with_results_as_text(j, messages);
  if (format->channels) messages = with_one_call_each(j, messages), describe_tools(j, tools);
  if (tools.kind == JJ_LIST && format->listing != DN_TOOLS_IN_VARIABLE && !j->failed) {
    if (in_text)
      list_in_text(j, tools, messages.items);
    else
      messages = listed_in_system(j, tools, messages);
    jj_set(j, variables, jj_text("tools"), JJ_EMPTY(JJ_NONE));
  }
  jj_set(j, variables, jj_text("messages"), messages);
}
