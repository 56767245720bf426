// Token masks, with no GPU. tests/oracle/test_schemas.py checks the replies that they lead to against a validator.
#include <stdio.h>
#include <string.h>

#include "check/rig.h"
#include "tiny.h"

static dunlin_model *model;
static dn_lexicon *lexicon;

static int open_lexicon(void **state) {
  (void)state;
  model = open_tiny((tiny_options){0});
  lexicon = dn_lexicon_of(model->tokenizer, VOCABULARY, model->stops, model->stop_count, &last_error);
  assert_ok(lexicon);
  return 0;
}

static int close_lexicon(void **state) {
  (void)state;
  dn_lexicon_free(lexicon);
  dunlin_model_close(model);
  return 0;
}

static dn_guide *guide_for(const char *schema) {
  return dn_guide_create(lexicon, &(dunlin_constraint){schema}, &last_error);
}

// Spells the text a byte at a time; \1 stands for CALL, and \2 for THOUGHT.
static bool allows(dunlin_constraint constraint, const char *text) {
  dn_guide *guide = dn_guide_create(lexicon, &constraint, &last_error);
  assert_ok(guide);
  while (*text && dn_guide_accept(guide, *text == 1 ? CALL : *text == 2 ? THOUGHT : (uint8_t)*text, NULL)) text++;
  bool whole = !*text && dn_guide_accept(guide, STOP, NULL);
  dn_guide_free(guide);
  return whole;
}

// With ' for ", which keeps the tables readable.
static const char *json(dn_arena *arena, const char *text) {
  char *copy = dn_arena_copy(arena, text, strlen(text));
  for (char *c = copy; (c = strchr(c, '\''));) *c = '"';
  return copy;
}

static const struct {
  const char *schema, *good[5], *bad[7];
} cases[] = {
    {"true",
     {"null", "[1.5e3, {'a':'\\u00e9é'}]", "{\n  'a': [\n    -0\n  ]\n}"},
     {"", "01", "[1,]", "'\n'", "'\\ud800'", "'\xc3'", "'\xed\xa0\x80'"}},
    {"{'type':'string','minLength':2,'maxLength':3}", {"'ab'", "'é€\\n'"}, {"'é'", "'abcd'"}},
    {"{'anyOf':[{'maxLength':2},{'const':'abcdefgh'}]}", {"'ab'", "'abcdefgh'"}, {"'abc'"}},
    {"{'pattern':'^[^a-c0-9]b{2,3}(é|\\\\n)?$|x'}",
     {"'€bb'", "'\\'bbb\\n'", "'axa'"},
     {"'abb'", "'1bb'", "'db'", "'dbbbb'"}},
    {"{'type':'number','minimum':-2.5,'exclusiveMaximum':10}",
     {"-2.5", "0", "9.999", "-0.01"},
     {"-2.51", "10", "10.0", "1e3", "-3"}},
    {"{'format':'date'}", {"'2024-02-29'", "'1999-12-31'"}, {"'2023-02-29'", "'1900-02-29'", "'2024-04-31'"}},
    {"{'properties':{'a':{'type':'null'},'b':{},'c':{'enum':[1,'x']}},'required':['b']}",
     {"{'b':1}", "{'a':null,'b':[],'c':'x'}"},
     {"{}", "{'a':null}", "{'b':1,}", "{'b':1,'c':2}", "{'b':1,'b':1}"}},
    {"{'prefixItems':[{'const':1},{'const':2}],'items':{'const':3},'minItems':1,'maxItems':3}",
     {"[1]", "[1, 2,3]"},
     {"[]", "[1,3]", "[1,2,3,3]"}},
    {"{'type':'array','items':{'$ref':'#'},'maxItems':2}", {"[]", "[[[],[[]]]]"}, {"[[]", "[[],[],[]]"}},
    {"{'type':'object','properties':{'a':{'$ref':'#/$defs/no%20end'}},'$defs':{'no "
     "end':{'type':'array','minItems':1,'items':{'$ref':'#/$defs/no%20end'}}}}",
     {"{}"},
     {"{'a':[]}"}},
};

static void schemas_allow_what_they_should(void **state) {
  (void)state;
  dn_arena arena = {0};
  for (size_t i = 0; i < DN_COUNT(cases); i++) {
    dunlin_constraint constraint = {json(&arena, cases[i].schema)};
    for (size_t j = 0; j < DN_COUNT(cases->good) && cases[i].good[j]; j++)
      if (!allows(constraint, json(&arena, cases[i].good[j])))
        fail_msg("%s lacks %s", cases[i].schema, cases[i].good[j]);
    for (size_t j = 0; j < DN_COUNT(cases->bad) && cases[i].bad[j]; j++)
      if (allows(constraint, json(&arena, cases[i].bad[j]))) fail_msg("%s allows %s", cases[i].schema, cases[i].bad[j]);
  }
  dn_arena_free(&arena);
}

static void integer_ranges_are_exact(void **state) {
  (void)state;
  for (uint64_t seed = 0; seed < 12; seed++) {
    int low = (int)(dn_noise(seed, 0) % 240) - 120, high = low + (int)(dn_noise(seed, 1) % 130);
    char schema[96], text[16];
    (void)snprintf(schema, sizeof schema, "{\"type\":\"integer\",\"exclusiveMinimum\":%d,\"maximum\":%g}", low - 1,
                   high + 0.5);
    for (int n = low - 12; n <= high + 12; n++) {
      (void)snprintf(text, sizeof text, "%d", n);
      assert_int_equal(allows((dunlin_constraint){schema}, text), low <= n && n <= high);
    }
  }
}

static uint32_t after_token(dn_automaton *a, uint32_t state, uint32_t id) {
  dn_str bytes = dn_token_bytes(model->tokenizer, id);
  for (size_t i = 0; i < bytes.size; i++) state = dn_state_next(a, state, (uint8_t)bytes.data[i]);
  return state;
}

// The tries, the short cut through strings and the cache, against trying each token on an automaton of its own.
static void masks_hold_just_the_tokens_that_fit(void **state) {
  (void)state;
  dn_arena arena = {0};
  for (size_t i = 0; i < 8 * DN_COUNT(cases); i++) {
    const char *schema = json(&arena, cases[i / 8].schema);
    dn_guide *guide = guide_for(schema);
    dn_grammar g;
    dn_grammar_start(&g);
    dn_rule rule = dn_schema(&g, dn_str_of(schema), DUNLIN_NOTATION_JSON);
    assert_ok(dn_grammar_finish(&g, &last_error));
    dn_automaton a = {&g};
    uint32_t at = dn_automaton_start(&a, rule);
    for (uint32_t step = 0, id = 0; step < 40 && id != STOP; step++) {
      if (step % 7 == i % 7) at = dn_automaton_forget(&a, at);
      const uint32_t *mask = dn_guide_mask(guide, &last_error);
      uint32_t allowed[VOCABULARY], count = 0;
      for (id = 0; id < VOCABULARY; id++) {
        bool fits = id == STOP ? dn_state_at(&a, at)->accepts : id != CALL && after_token(&a, at, id) != DN_DEAD;
        assert_int_equal(dn_mask_has(mask, id), fits);
        if (fits) allowed[count++] = id;
      }
      assert_true(count > 0); // no dead end
      id = allowed[dn_noise(i, step) % DN_MAX(count, 1)];
      assert_ok(dn_guide_accept(guide, id, &last_error));
      at = after_token(&a, at, id);
    }
    dn_automaton_free(&a);
    dn_grammar_free(&g);
    dn_guide_free(guide);
  }
  dn_arena_free(&arena);
}

static void a_long_count_outlives_the_cache(void **state) {
  (void)state;
  dn_guide *guide = guide_for("{\"minLength\":6000,\"maxLength\":6000}");
  for (int i = 0; i <= 6000; i++) {
    assert_false(dn_guide_accept(guide, i ? '"' : 'a', NULL));
    assert_ok(dn_guide_accept(guide, i ? 'a' : '"', &last_error));
  }
  assert_false(dn_guide_accept(guide, 'a', NULL));
  assert_ok(dn_guide_accept(guide, '"', &last_error) && dn_guide_accept(guide, STOP, &last_error));
  dn_guide_free(guide);
}

static void forms_join_text_control_tokens_and_schemas(void **state) {
  (void)state;
  const dunlin_part first[] = {{"<|call|>f:", .control = true}, {.schema = "{\"type\":\"integer\"}"}},
                    second = {"<|call|>"};
  dunlin_constraint c = {NULL, (dunlin_form[]){{first, 2}, {&second, 1}}, 2};
  assert_true(allows(c, "\1f:12") && allows(c, "<|call|>"));
  assert_false(allows(c, "<|call|>f:12") || allows(c, "\1") || allows(c, "\1f:1;\1f:2"));
  c.separator = ";";
  assert_true(allows(c, "\1f:1;<|call|>;\1f:2"));
  assert_false(allows(c, "\1f:1;"));
  c.after = "</think>";
  assert_true(allows(c, "any \1 text\2\n\n\1f:1"));
  assert_false(allows(c, "\1f:1") || allows(c, "\2text"));
  c.after = "</thin";
  assert_refused(dn_guide_create(lexicon, &c, &last_error), DUNLIN_ERROR_ARGUMENT, "not one token");
}

static void what_cannot_be_enforced_is_refused_by_name(void **state) {
  (void)state;
  static const char *const refusals[][2] = {
      {"{", "not JSON"},
      {"7", "must be an object"},
      {"false", "accepts no value"},
      {"{'type':'integer','minimum':0.1,'maximum':0.9}", "accepts no value"},
      {"{'type':'object','required':['a'],'properties':{'a':{'$ref':'#'}}}", "accepts no value"},
      {"{'type':'text'}", "'type' names no JSON type: text"},
      {"{'items':{'multipleOf':2}}", "'multipleOf' cannot"},
      {"{'uniqueItems':true}", "'uniqueItems' cannot"},
      {"{'items':[{}]}", "'items' has the wrong"},
      {"{'minLength':-1}", "'minLength' has the wrong"},
      {"{'required':[1]}", "'required' must"},
      {"{'maximum':1,'maximum':2}", "'maximum' twice"},
      {"{'format':'colour'}", "'format' cannot be enforced: colour"},
      {"{'pattern':'a','maxLength':3}", "'pattern' cannot be enforced beside 'maxLength'"},
      {"{'pattern':'a','enum':['b']}", "'pattern' cannot be enforced beside 'enum'"},
      {"{'pattern':'(?=a)'}", "look-around"},
      {"{'pattern':'(a)\\\\1'}", "back reference"},
      {"{'pattern':'[a'}", "early end"},
      {"{'pattern':'a)'}", "stray"},
      {"{'pattern':'a{99999999999}'}", "too large a count"},
      {"{'oneOf':[{'type':'integer'},{'type':'number'}]}", "'oneOf' cannot"},
      {"{'$ref':'other.json'}", "'$ref' points to nothing"},
      {"{'$ref':'#'}", "circle"},
  };
  dn_arena arena = {0};
  for (size_t i = 0; i < DN_COUNT(refusals); i++)
    assert_refused(guide_for(json(&arena, refusals[i][0])), DUNLIN_ERROR_ARGUMENT, json(&arena, refusals[i][1]));
  dn_arena_free(&arena);
}

static void refuse_repeated(const char *start, const char *open, const char *middle, const char *close, const char *end,
                            int times, const char *words) {
  dn_buf schema = {0};
  dn_arena arena = {0};
  dn_put(&schema, start);
  for (int i = 0; i < times; i++) dn_put(&schema, open);
  dn_put(&schema, middle);
  for (int i = 0; i < times; i++) dn_put(&schema, close);
  dn_put(&schema, end);
  assert_refused(guide_for(json(&arena, schema.data)), DUNLIN_ERROR_ARGUMENT, words);
  dn_buf_free(&schema);
  dn_arena_free(&arena);
}

static void size_and_ambiguity_are_bounded(void **state) {
  (void)state;
  refuse_repeated("{'const':", "[", "", "]", "}", 200000, "nested more than");
  refuse_repeated("", " ", "{}", "", "", 1 << 20, "past the limit");
  refuse_repeated("{'pattern':'", "(", "", ")", "'}", 100000, "nested too deeply");
  refuse_repeated("{'anyOf':[", "{'minimum':1},", "{}", "", "]}", 10000, "too large");
  refuse_repeated("{'allOf':[", "{'anyOf':[{},{},{},{},{},{},{},{}]},", "{}", "", "]}", 15, "too large");

  // Each bracket doubles the ways to read the text.
  dn_guide *guide = guide_for("{\"anyOf\":[{\"items\":{\"$ref\":\"#\"}},{\"items\":{\"$ref\":\"#\"},\"maxItems\":3}]}");
  int depth = 0;
  while (depth < 100 && dn_guide_accept(guide, '[', &last_error)) depth++;
  assert_error(DUNLIN_ERROR_ARGUMENT, "too many ways");
  assert_true(depth > 5);
  dn_guide_free(guide);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(schemas_allow_what_they_should),
      cmocka_unit_test(integer_ranges_are_exact),
      cmocka_unit_test(masks_hold_just_the_tokens_that_fit),
      cmocka_unit_test(a_long_count_outlives_the_cache),
      cmocka_unit_test(forms_join_text_control_tokens_and_schemas),
      cmocka_unit_test(what_cannot_be_enforced_is_refused_by_name),
      cmocka_unit_test(size_and_ambiguity_are_bounded),
  };
  return cmocka_run_group_tests(tests, open_lexicon, close_lexicon);
}
