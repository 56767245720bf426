#include "chat/tools.h"

#include <string.h>

#include "chat/jinja/operators.h"

#define HERMES                                                                                                         \
  "<tool_call>", "</tool_call>", "<tool_call>\n{\"name\": \"", "\", \"arguments\": ", "}\n</tool_call>", "\n"

// The first row whose sign is in the template.
static const dn_tool_format formats[] = {
    // Mistral, from its version 11 tokenizer on, and before it.
    {"[ARGS]", DN_TOOLS_IN_VARIABLE, "[TOOL_CALLS]", NULL, "[TOOL_CALLS]", "[ARGS]", "", "", .bare_name = true},
    {"[TOOL_CALLS]", DN_TOOLS_IN_VARIABLE, "[TOOL_CALLS]", NULL, "[TOOL_CALLS][{\"name\": \"",
     "\", \"arguments\": ", "}]"},
    // Phi-4-mini.
    {"<|/tool|>", DN_TOOLS_IN_SYSTEM, "<|tool_call|>", "<|/tool_call|>", "<|tool_call|>[{\"name\": \"",
     "\", \"arguments\": ", "}]<|/tool_call|>"},
    // Llama 3.1 and later.
    {"<|start_header_id|>ipython", DN_TOOLS_IN_VARIABLE, "<|python_tag|>", NULL, "{\"name\": \"",
     "\", \"parameters\": ", "}", .unmarked = true},
    // A template that would ask for XML inside <tool_call>.
    {"<function=", DN_TOOLS_IN_TEXT, HERMES},
    // Qwen and Hermes.
    {"<tool_call>", DN_TOOLS_IN_VARIABLE, HERMES},
    {"", DN_TOOLS_IN_TEXT, HERMES},
};

static bool mentions(dn_str template, const char *text) {
  size_t size = strlen(text);
  for (size_t at = 0; at + size <= template.size; at++)
    if (!size || (template.data[at] == *text && memcmp(template.data + at, text, size) == 0)) return true;
  return false;
}

const dn_tool_format *dn_tool_format_of(dn_str template) {
  const dn_tool_format *format = formats;
  while (!mentions(template, format->sign)) format++;
  return format;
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

static jj_value with_calls_as_text(jj *j, const dn_tool_format *format, jj_value message) {
  jj_value calls = jj_field(j, message, "tool_calls");
  if (calls.kind != JJ_LIST) return message;
  jj_value text = content_of(j, message);
  for (size_t i = 0; i < calls.size; i++) {
    jj_value function = jj_field(j, calls.items[i], "function");
    if (text.size && format->separator) say(j, &text, format->separator);
    say(j, &text, format->before_name);
    jj_append(j, &text, jj_need_string(j, jj_field(j, function, "name")));
    say(j, &text, format->before_arguments);
    say_json(j, &text, jj_field(j, function, "arguments"));
    say(j, &text, format->after_arguments);
  }
  return new_message(j, "assistant", text);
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
  bool in_text = format->listing == DN_TOOLS_IN_TEXT, knows_developer = mentions(template, "developer");
  bool renders_calls = !in_text && mentions(template, "tool_calls");
  jj_value messages = jj_field(j, *variables, "messages"), tools = jj_field(j, *variables, "tools");
  for (jj_value *m = messages.items; m < messages.items + messages.size; m++) {
    if (!knows_developer && has_role(j, *m, "developer")) jj_set(j, m, jj_text("role"), jj_text("system"));
    if (!jj_given(jj_field(j, *m, "content"))) jj_set(j, m, jj_text("content"), jj_text(""));
    if (!renders_calls) *m = with_calls_as_text(j, format, *m);
  }
  if (in_text) messages = with_results_as_text(j, messages);
  if (tools.kind == JJ_LIST && format->listing != DN_TOOLS_IN_VARIABLE && !j->failed) {
    if (in_text)
      list_in_text(j, tools, messages.items);
    else
      messages = listed_in_system(j, tools, messages);
    jj_set(j, variables, jj_text("tools"), JJ_EMPTY(JJ_NONE));
  }
  jj_set(j, variables, jj_text("messages"), messages);
}
