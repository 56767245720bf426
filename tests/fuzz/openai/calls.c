// A byte that chooses a format, and then a reply in which each control token stands between two \a.
#include "model.h"

#define SCHEMA "{\"properties\":{\"s\":{\"type\":\"string\"},\"o\":{\"type\":[\"string\",\"null\"]}}}"

void fuzz_seeds(void) {
  static const char *const replies[] = {
      "0 <think>a\n</think>\né<tool_call>{\"arguments\": \"{}\", \"name\": \"f\"}</tool_call>",
      "1[THINK]a[/THINK]<tool_call>\n{\"name\": \"f\", \"arguments\": {\"s\": \"}\\\"\"}}\n</tool_call>",
      "2<tool_call>\n<function=f>\n<parameter=s>\né\n</parameter>\n<parameter=o>\nNone\n</parameter>\n"
      "<parameter=n>\n[1, 2]\n</parameter>\n</function>\n</tool_call>",
      "3\a<|channel>\athought\na\a<channel|>\ab\a<|tool_call>\acall:f{s:\a<|\"|>\aé\a<|\"|>\a,n:[1,{b:true}]}\a<tool_"
      "call|>\a",
      "4\a<|tool_call_start|>\a[f(s='it's \\u00e9\\x41\\n', n=(None, 1.5), d={\"a\": False}), "
      "f()]\a<|tool_call_end|>\a",
      "5\a<|channel|>\aanalysis\a<|message|>\aa\a<|end|>\a\a<|start|>\aassistant\a<|channel|>\acommentary "
      "to=functions.f "
      "\a<|constrain|>\ajson\a<|message|>\a{}\a<|end|>\a\a<|channel|>\afinal\a<|message|>\ab",
      "6a\a[TOOL_CALLS]\af\a[CALL_ID]\a1\a[ARGS]\a{\"s\": {}}",
      "7<|tool_call|>[{\"name\": \"f\", \"arguments\": {}}, {\"name\": \"f\"}]<|/tool_call|>",
      "8{\"name\": \"f\", \"parameters\": {}}; <|python_tag|>{\"name\": \"f\"}",
  };
  for (size_t i = 0; i < DN_COUNT(replies); i++) fuzz_seed(dn_str_of(replies[i]));
}

static bool is_whole(const dn_buf *text) { return dn_utf8_valid_size(dn_buf_text(text)) == text->size; }

static void parse(dn_parser *p, dn_str text, bool by_character) {
  for (bool control = false; text.size; control = !control) {
    dn_str run = {text.data, DN_MIN(dn_find(text, "\a"), text.size)};
    text = dn_str_from(text, DN_MIN(run.size + 1, text.size));
    if (control) dn_parser_add(p, dn_str_of(""), run);
    for (size_t size; !control && run.size; run = dn_str_from(run, size))
      dn_parser_add(p, (dn_str){run.data, size = by_character ? dn_char_at(run, 0).size : run.size}, dn_str_of(""));
    FUZZ_REQUIRE(is_whole(&p->reasoning) && is_whole(&p->content) && is_whole(&p->arguments));
  }
  dn_parser_end(p);
}

void fuzz_one(dn_str input) {
  if (!input.size) return;
  static const dn_tool tool = {{"f", 1}, {SCHEMA, sizeof SCHEMA - 1}};
  const dn_tool_format *format =
      dn_tool_format_of(dn_str_of(templates[(uint8_t)(*input.data - '0') % DN_COUNT(templates)]));
  dn_reply_syntax syntax = {NULL, format, &tool, 1, format->channels};
  dn_text_stream stream = {0};
  dn_buf text = {0};
  dn_text_stream_add_bytes(&stream, dn_str_from(input, 1), &text);
  dn_parser a = {&syntax}, b = {&syntax};
  parse(&a, dn_buf_text(&text), false);
  parse(&b, dn_buf_text(&text), true);
  FUZZ_REQUIRE(dn_str_equal(dn_buf_text(&a.reasoning), dn_buf_text(&b.reasoning)));
  FUZZ_REQUIRE(dn_str_equal(dn_buf_text(&a.content), dn_buf_text(&b.content)));
  FUZZ_REQUIRE(dn_str_equal(dn_buf_text(&a.arguments), dn_buf_text(&b.arguments)));
  if (format->notation && a.bare && dn_call_count(&a) && a.state != DN_IN_ARGUMENTS && !a.converter.closers.size)
    FUZZ_REQUIRE(is_json(dn_str_from(dn_buf_text(&a.arguments), dn_last_call(&a)->arguments.start)));
  dn_parser_free(&a);
  dn_parser_free(&b);
  dn_buf_free(&text);
}
