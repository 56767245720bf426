#include "openai/parser.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#include "text/unicode.h"

// The least of a template that selects each format.
#define HERMES "<tool_call>"
#define LLAMA "<|start_header_id|>ipython"
#define PHI "<|/tool|>"
#define MISTRAL "[TOOL_CALLS]"
#define MISTRAL_11 "[TOOL_CALLS][ARGS]"

static const dn_str tools[] = {{"f", 1}, {"get", 3}};

static dn_reply_syntax syntax_of(const char *template) {
  return (dn_reply_syntax){NULL, template ? dn_tool_format_of(dn_str_of(template)) : NULL, tools, DN_COUNT(tools)};
}

// "reasoning|content|name(arguments)name(arguments)"
static void describe(const dn_parser *p, dn_buf *out) {
  const dn_tool_call *calls = (const dn_tool_call *)p->calls.data;
  dn_buf_add(out, p->reasoning.data, p->reasoning.size);
  dn_put(out, "|");
  dn_buf_add(out, p->content.data, p->content.size);
  dn_put(out, "|");
  for (size_t i = 0; i < dn_call_count(p); i++)
    dn_buf_printf(out, "%s(%.*s)", calls[i].name.data, (int)(calls[i].arguments.end - calls[i].arguments.start),
                  p->arguments.data + calls[i].arguments.start);
}

static void expect(dn_reply_syntax syntax, const char *text, bool end, const char *want) {
  dn_parser parser = {&syntax};
  dn_buf got = {0};
  dn_parser_add(&parser, dn_str_of(text));
  if (end) dn_parser_end(&parser);
  describe(&parser, &got);
  assert_string_equal(got.data, want);
  dn_buf_free(&got);
  dn_parser_free(&parser);
}

static void sorts_replies(void **state) {
  (void)state;
  static const char *const cases[][3] = {
      {NULL, " plain <tool_call>{\"name\":\"f\"} \n", "| plain <tool_call>{\"name\":\"f\"} \n|"},
      {NULL, "\n<think>\na </t b\n</think>\n\nc <think>d", "a </t b|c <think>d|"},
      {NULL, "[THINK]a</think>[/THINK]b", "a</think>|b|"},
      {NULL, "<think>\n\n</think>\n\nb", "|b|"},
      {NULL, "<think>cut </thi", "cut </thi||"},
      {NULL, "<thin", "|<thin|"},
      {NULL, "[1]", "|[1]|"},
      {HERMES, "<<tool_call>{\"name\":\"f\"}</tool_call>", "|<|f({})"},
      {HERMES,
       "a\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"s\": \"}\\\"{</tool_call>\", \"t\": "
       "[{}]}}\n</tool_call>\nb",
       "|ab|f({\"s\": \"}\\\"{</tool_call>\", \"t\": [{}]})"},
      {HERMES, "<think><tool_call>{\"name\":\"f\"}</think>b", "<tool_call>{\"name\":\"f\"}|b|"},
      {HERMES, "<tool_call>{\"arguments\": {\"a\": 1}, \"name\": \"get\"}</tool_call>", "||get({\"a\":1})"},
      {HERMES, "<tool_call>{\"name\": \"f\", \"arguments\": \"{\\\"a\\\": 1}\"}", "||f({\"a\": 1})"},
      {HERMES, "<tool_call>[{\"name\":\"f\"}, {\"name\":\"get\"}]</tool_call>\n", "||f({})get({})"},
      {HERMES, "a <tool_call>{\"name\":\"g\",\"arguments\":{}}</tool_call>",
       "|a <tool_call>{\"name\":\"g\",\"arguments\":{}}</tool_call>|"},
      {HERMES, "use <tool_call> tags", "|use <tool_call> tags|"},
      {HERMES, "<tool_call>{name: f}", "|<tool_call>{name: f}|"},
      {HERMES, "<tool_call>{\"name\": \"f", "|<tool_call>{\"name\": \"f|"},
      {HERMES, "{\"name\":\"f\"}", "|{\"name\":\"f\"}|"},
      {LLAMA, " {\"name\": \"f\", \"parameters\": {}}; {\"name\": \"get\", \"parameters\": {\"a\": 1}}",
       "||f({})get({\"a\": 1})"},
      {LLAMA, "<|python_tag|>{\"type\": \"function\", \"name\": \"f\", \"parameters\": {}}", "||f({})"},
      {LLAMA, "{\"name\": \"f\", \"age\": 3}", "|{\"name\": \"f\", \"age\": 3}|"},
      {LLAMA, "say {\"name\": \"f\"}", "|say {\"name\": \"f\"}|"},
      {PHI, "<|tool_call|>[{\"name\":\"f\",\"arguments\":{}},{\"name\":\"get\",\"arguments\":{}}]", "||f({})get({})"},
      {MISTRAL,
       "[TOOL_CALLS] [{\"name\": \"f\", \"arguments\": {}, \"id\": \"123456789\"}][TOOL_CALLS][{\"name\":\"get\"}]",
       "||f({})get({})"},
      {MISTRAL_11, "a[TOOL_CALLS]f[ARGS]{\"a\": {}}[TOOL_CALLS]get[CALL_ID]123456789[ARGS]{}",
       "|a|f({\"a\": {}})get({})"},
      {MISTRAL_11, "[TOOL_CALLS]g[ARGS]{}", "|[TOOL_CALLS]g[ARGS]{}|"},
  };
  for (size_t i = 0; i < DN_COUNT(cases); i++) expect(syntax_of(cases[i][0]), cases[i][1], true, cases[i][2]);
}

static void holds_back_only_what_may_be_a_marker(void **state) {
  (void)state;
  expect(syntax_of(NULL), "a <tool_", false, "|a <tool_|");
  expect(syntax_of(HERMES), "a <tool_", false, "|a|");
  expect(syntax_of(HERMES), "<think>a\n</th", false, "a||");
  expect(syntax_of(HERMES), "<tool_call>{\"name\": \"f\", \"arguments\": {\"a\": \"b", false, "||f({\"a\": \"b)");
  expect(syntax_of(MISTRAL_11), "[TOOL_CALLS]f[ARGS]{\"a", false, "||f({\"a)");
}

static void starts_inside_a_thought(void **state) {
  (void)state;
  assert_null(dn_thought_opened_by(dn_str_of("<think>\n\n</think>\n\n")));
  expect((dn_reply_syntax){dn_thought_opened_by(dn_str_of("assistant\n<think>\n"))}, "a\n</think>\nb", true, "a|b|");
}

// `opening` is the least of the text that shows a call to be coming.
static void expect_take_back(const char *template, const char *before, const char *opening, const char *want) {
  dn_reply_syntax syntax = syntax_of(template);
  dn_parser parser = {&syntax};
  dn_parser_add(&parser, dn_str_of(before));
  assert_true(dn_parser_at_rest(&parser));
  for (const char *c = opening; *c; c++) {
    dn_parser_add(&parser, (dn_str){c, 1});
    assert_false(dn_parser_at_rest(&parser));
    assert_int_equal(dn_parser_take_back_call(&parser), !c[1]);
  }
  dn_parser_add(&parser, dn_str_of(syntax.format->before_name));
  dn_parser_add(&parser, dn_str_of("get"));
  dn_parser_add(&parser, dn_str_of(syntax.format->before_arguments));
  dn_parser_add(&parser, dn_str_of("{}"));
  dn_buf got = {0};
  describe(&parser, &got);
  assert_string_equal(got.data, want);
  dn_buf_free(&got);
  dn_parser_free(&parser);
}

static void takes_back_the_opening_of_a_call(void **state) {
  (void)state;
  expect_take_back(HERMES, "<think><tool_call></think>a\n", "<tool_call>", "<tool_call>|a|get({})");
  expect_take_back(MISTRAL_11, "", "[TOOL_CALLS]", "||get({})");
  expect_take_back(LLAMA, "", "{\"name\": \"f\", \"parameters\": {", "||get({})");
}

static bool is_whole(const dn_buf *text) { return dn_utf8_valid_size((dn_str){text->data, text->size}) == text->size; }

// Whatever comes, output is whole characters at every moment, and a reply with no thought and no call loses nothing.
static void keeps_any_text(void **state) {
  (void)state;
  static const char *const templates[] = {NULL, HERMES, LLAMA, PHI, MISTRAL, MISTRAL_11};
  static const char *const pieces[] = {"<tool_call>",
                                       "</tool_call>",
                                       "<|tool_call|>",
                                       "<|python_tag|>",
                                       "[TOOL_CALLS]",
                                       "f[ARGS]",
                                       "<think>",
                                       "</think>",
                                       "{\"name\":",
                                       "\"f\"",
                                       ",\"arguments\":",
                                       "{",
                                       "}",
                                       "[",
                                       "]",
                                       "\"",
                                       "\\",
                                       "<",
                                       " ",
                                       "\n",
                                       ",",
                                       "é",
                                       "🐦"};
  uint32_t random = 1, calls = 0;
  for (size_t round = 0; round < 60000; round++) {
    dn_reply_syntax syntax = syntax_of(templates[round % DN_COUNT(templates)]);
    dn_parser p = {&syntax};
    dn_buf text = {0};
    for (size_t i = 0; i <= round % 23; i++) {
      random = random * 1664525 + 1013904223;
      const char *piece = pieces[(random >> 16) % DN_COUNT(pieces)];
      dn_put(&text, piece);
      dn_parser_add(&p, dn_str_of(piece));
      assert_true(is_whole(&p.reasoning) && is_whole(&p.content) && is_whole(&p.arguments));
    }
    dn_parser_end(&p);
    calls += dn_call_count(&p);
    if (!dn_call_count(&p) && !strstr(text.data, "<think>")) assert_string_equal(p.content.data, text.data);
    dn_buf_free(&text);
    dn_parser_free(&p);
  }
  assert_true(calls > 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(sorts_replies),           cmocka_unit_test(holds_back_only_what_may_be_a_marker),
      cmocka_unit_test(starts_inside_a_thought), cmocka_unit_test(takes_back_the_opening_of_a_call),
      cmocka_unit_test(keeps_any_text),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
