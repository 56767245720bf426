#include "openai/parser.h"

#include <string.h>

#include "../testing.h"
#include "text/unicode.h"

// The least of a template that selects each format.
#define HERMES "<tool_call>"
#define LLAMA "<|start_header_id|>ipython"
#define PHI "<|/tool|>"
#define MISTRAL "[TOOL_CALLS]"
#define MISTRAL_11 "[TOOL_CALLS][ARGS]"
#define GRANITE "<|tool_call|><|start_of_role|>"
#define GEMMA "<|tool_call>call:"
#define XML "<tool_call><parameter="
#define LFM "List of tools: <|im_start|>"
#define HARMONY "<|channel|>analysis<|call|>"

#define Q "<|\"|>"
#define SCHEMA "{\"properties\":{\"s\":{\"type\":\"string\",\"not\":{}},\"o\":{\"type\":[\"string\",\"null\"]}}}"
#define ELEMENT(name, value) "<parameter=" name ">\n" value "\n</parameter>\n"
#define XML_CALL(elements) "<tool_call>\n<function=f>\n" elements "</function>\n</tool_call>"

static const dn_tool tools[] = {{{"f", 1}, {SCHEMA, sizeof SCHEMA - 1}}, {{"get", 3}, {"{}", 2}}};

static dn_reply_syntax syntax_of(const char *template) {
  const dn_tool_format *format = template ? dn_tool_format_of(dn_str_of(template)) : NULL;
  return (dn_reply_syntax){NULL, format, tools, DN_COUNT(tools), format && format->channels};
}

// A control token stands between two \a, and the rest comes a run at a time.
static void add(dn_parser *parser, const char *text) {
  for (bool control = false; *text; control = !control) {
    dn_str run = {text, strcspn(text, "\a")};
    dn_parser_add(parser, control ? dn_str_of("") : run, control ? run : dn_str_of(""));
    text += run.size + !!text[run.size];
  }
}

#define T(token) "\a" token "\a"
#define NEXT T("<|end|>") T("<|start|>") "assistant"
#define ON(channel) T("<|channel|>") channel T("<|message|>")

// "reasoning|content|name(arguments)name(arguments)"
static void describe(const dn_parser *p, dn_buf *out) {
  const dn_tool_call *calls = (const dn_tool_call *)p->calls.data;
  dn_buf_add(out, p->reasoning.data, p->reasoning.size);
  dn_put(out, "|");
  dn_buf_add(out, p->content.data, p->content.size);
  dn_put(out, "|");
  for (size_t i = 0; i < dn_call_count(p); i++)
    dn_buf_printf(out, "%s(%.*s)", calls[i].tool->name.data, (int)(calls[i].arguments.end - calls[i].arguments.start),
                  p->arguments.data + calls[i].arguments.start);
}

static void expect(dn_reply_syntax syntax, const char *text, bool end, const char *want) {
  dn_parser parser = {&syntax};
  dn_buf got = {0};
  add(&parser, text);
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
      {GRANITE, T("<|tool_call|>") "[{\"name\": \"f\", \"arguments\": {}}, {\"name\": \"get\"}]", "||f({})get({})"},
      {XML, "a\n\n" XML_CALL(ELEMENT("s", "12") ELEMENT("n", "12") ELEMENT("o", "None")) "\n" XML_CALL(""),
       "|a|f({\"s\":\"12\",\"n\":12,\"o\":null})f({})"},
      {XML,
       XML_CALL(ELEMENT("s", "\n<a>\"\\</tool_call>\n") ELEMENT("o", "null!") ELEMENT("x", "{a") ELEMENT("y", "True")),
       "||f({\"s\":\"\\n<a>\\\"\\\\</tool_call>\\n\",\"o\":\"null!\",\"x\":\"{a\",\"y\":true})"},
      {XML, "<tool_call><function=f><parameter=s>a</parameter><parameter=o>\n</parameter></tool_call>",
       "||f({\"s\":\"a\",\"o\":\"\"})"},
      {XML, "<tool_call>\n{\"name\": \"get\", \"arguments\": {\"a\": 1}}\n</tool_call>", "||get({\"a\": 1})"},
      {XML, "<tool_call>\n<function=g>\n</function>", "|<tool_call>\n<function=g>\n</function>|"},
      {GEMMA,
       T("<|tool_call>") "call:f{a b:" T(Q) "},\"<|" T(Q) ",c:[1,-2.5,{" Q "d" Q ":None}],e:no}" T("<tool_call|>"),
       "||f({\"a b\":\"},\\\"<|\",\"c\":[1,-2.5,{\"d\":null}],\"e\":\"no\"})"},
      {GEMMA, "<|tool_call>call:f{a,}<tool_call|><|tool_call>call:get{[1]}", "||f({\"a\":null})get({\"\":[1]})"},
      {NULL,
       T("<|channel>") "thought\na\n" T("<channel|>") "b" T("<|channel>") "thought\n" T("<channel|>") T("<channel|>"),
       "a|b|"},
      {GEMMA, T("<|channel>") "thought\na" T("<|tool_call>") "call:f{}", "a||f({})"},
      {LFM,
       T("<|tool_call_start|>") "[f(a='it's', b=(True, None,), c={\"d\": 1e3}), get()]" T("<|tool_call_end|>") "Done.",
       "|Done.|f({\"a\":\"it's\",\"b\":[true,null],\"c\":{\"d\":1e3}})get({})"},
      {LFM, "<|tool_call_start|>[f(a=\"\\u00e9\\'\\x41\\d\\u1\\\",\n\")]",
       "||f({\"a\":\"\\u00e9'\\u0041\\\\d\\\\u1\\\",\\n\"})"},
      {HARMONY, ON("analysis") "a <|end|>" NEXT ON("analysis") "b" NEXT ON("final") " c", "a <|end|>\n\nb| c|"},
      {HARMONY, ON("commentary") "a" NEXT ON("commentary to=functions.f " T("<|constrain|>") "json") "{ }",
       "|a|f({ })"},
      {HARMONY, " to=functions.get" ON("commentary json") "{}", "||get({})"},
      {HARMONY, ON("analysis to=python") "1" NEXT T("<|channel|>") "fin", "1||"},
      {HARMONY, "no header", "|no header|"},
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
  expect(syntax_of(XML), "<tool_call><function=f><parameter=s>\na\n</par", false, "||f({\"s\":\"a)");
  expect(syntax_of(XML), "<tool_call><function=f><parameter=o>\nNone of", false, "||f({\"o\":\"None of)");
  expect(syntax_of(GEMMA), "<|tool_call>call:f{a:" Q "b<|", false, "||f({\"a\":\"b)");
}

static void finds_no_call_in_constrained_json(void **state) {
  (void)state;
  dn_reply_syntax syntax = syntax_of(GEMMA);
  syntax.constrained = true;
  expect(syntax, "[\"<|tool_call>call:f{}\"]", true, "|[\"<|tool_call>call:f{}\"]|");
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
  add(&parser, before);
  assert_true(dn_parser_at_rest(&parser));
  for (const char *c = opening; *c; c++) {
    add(&parser, (char[]){*c, 0});
    assert_false(dn_parser_at_rest(&parser));
    assert_int_equal(dn_parser_take_back_call(&parser), !c[1]);
  }
  add(&parser, syntax.format->before_name);
  add(&parser, "get");
  add(&parser, syntax.format->before_arguments);
  add(&parser, "{}");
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

// A reply is taken up again where a message's header starts.
static void takes_back_a_call_on_a_channel(void **state) {
  (void)state;
  dn_reply_syntax syntax = syntax_of(HARMONY);
  dn_parser parser = {&syntax};
  static const char *const steps[] = {ON("analysis") "a", T("<|end|>"),      T("<|start|>"),
                                      "assistant",        " to=functions.f", T("<|channel|>")};
  for (size_t i = 0; i < DN_COUNT(steps); i++) {
    add(&parser, steps[i]);
    assert_false(dn_parser_take_back_call(&parser));
    assert_int_equal(dn_parser_at_rest(&parser), i == 0 || i == 3);
  }
  add(&parser, "commentary" T("<|message|>"));
  assert_true(dn_parser_take_back_call(&parser));
  dn_parser_free(&parser);
}

static bool is_whole(const dn_buf *text) { return dn_utf8_valid_size((dn_str){text->data, text->size}) == text->size; }

// Whatever comes, output is whole characters at every moment, and a reply with no thought and no call loses nothing.
static void keeps_any_text(void **state) {
  (void)state;
  static const char *const templates[] = {NULL, HERMES, LLAMA, PHI, MISTRAL, MISTRAL_11, GEMMA, XML, LFM};
  static const char *const pieces[] = {"<tool_call>",
                                       "</tool_call>",
                                       "<|tool_call|>",
                                       "<|python_tag|>",
                                       "[TOOL_CALLS]",
                                       "f[ARGS]",
                                       "<|tool_call>call:f{",
                                       "<function=f><parameter=s>",
                                       "<|tool_call_start|>[f(",
                                       Q,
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
      add(&p, piece);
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
      cmocka_unit_test(sorts_replies),
      cmocka_unit_test(holds_back_only_what_may_be_a_marker),
      cmocka_unit_test(starts_inside_a_thought),
      cmocka_unit_test(takes_back_the_opening_of_a_call),
      cmocka_unit_test(takes_back_a_call_on_a_channel),
      cmocka_unit_test(keeps_any_text),
      cmocka_unit_test(finds_no_call_in_constrained_json),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
