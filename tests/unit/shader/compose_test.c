// The shader composer, on sources small enough to expand by eye.
#include <stdio.h>

#include "../testing.h"
#include "shader/compose.h"

static bool compose(const char *source, const char *constants, dn_shader *shader, dunlin_error *err) {
  const dn_source_file files[] = {{"main.wgsl", source},
                                  {"parts/q4.wgsl", "four\n#let FROM_PART = 9"},
                                  {"broken.wgsl", "fine\n\n#let X = missing"},
                                  {"self.wgsl", "#include self.wgsl"},
                                  {0}};
  return dn_compose(files, "main.wgsl", constants, shader, err);
}

static void assert_gives(const char *source, const char *constants, const char *expected) {
  dn_shader shader;
  dunlin_error err;
  if (!compose(source, constants, &shader, &err)) fail_msg("%s", err.message);
  assert_string_equal(shader.text.size ? shader.text.data : "", expected);
  dn_shader_free(&shader);
}

static void assert_refuses(const char *source, const char *message) {
  dn_shader shader;
  dunlin_error err;
  assert_false(compose(source, "WORD=text", &shader, &err));
  assert_string_equal(err.message, message);
  dn_shader_free(&shader);
}

static void constants_replace_whole_names(void **state) {
  (void)state;
  assert_gives("  N + N2 + a.N + T(N) // N\n\n// only a comment", "N=3 T=vec4f", "3 + N2 + a.N + vec4f(3)\n");
  assert_gives("T##_load(x##N)", "N=3 T=k", "k_load(x3)\n");
  assert_gives("1 - N", "N=-2", "1 - (-2)\n");
  assert_gives("#let A = N + 1\n#default A = 7\n#default B = 8\nA B", "N=3", "4 8\n");
  assert_gives("#include parts/FORMAT.wgsl\nFROM_PART", "FORMAT=q4", "four\n9\n");
  assert_gives("#require N == 3", "N=3", "");
}

static void expressions_follow_c(void **state) {
  (void)state;
  static const struct {
    const char *text;
    int value;
  } cases[] = {
      {"2 + 3 * 4", 14},
      {"(2 + 3) * 4", 20},
      {"20 - 5 - 3", 12},
      {"40 / 4 / 3", 3},
      {"17 % 5", 2},
      {"-3 + 5", 2},
      {"!0 + !7", 1},
      {"1 < 2 == 2 <= 2", 1},
      {"2 > 2 || 1 >= 2", 0},
      {"1 || 0 && 0", 1},
      {"3 != 3", 0},
      {"0 ? 1 : 0 ? 2 : 3", 3},
      {"min(4, max(2, 3))", 3},
      {"ceil_div(9, 4)", 3},
      {"gcd(12, 18)", 6},
      {"0x10", 16},
      {"0 && unset / 0", 0},
      {"1 ? 5 : unset", 5},
      {"WORD == \"text\"", 1},
      {"WORD != \"tex\"", 1},
  };
  for (size_t i = 0; i < DN_COUNT(cases); i++) {
    char source[64], expected[16];
    (void)snprintf(source, sizeof source, "#let X = %s\nX", cases[i].text);
    (void)snprintf(expected, sizeof expected, "%d\n", cases[i].value);
    assert_gives(source, "WORD=text", expected);
  }
}

static void one_branch_is_taken(void **state) {
  (void)state;
  const char *source = "#if N == 1\none\n#elif N < 4\n#if N == 2\ntwo\n#else\nthree\n#end\n#else\nmany\n#end\nafter";
  assert_gives(source, "N=1", "one\nafter\n");
  assert_gives(source, "N=2", "two\nafter\n");
  assert_gives(source, "N=3", "three\nafter\n");
  assert_gives(source, "N=4", "many\nafter\n");
  assert_gives("#if 0\n#require 0\n#include nothing\n#end", "", "");
}

static void loops_unroll_or_stay_rolled(void **state) {
  (void)state;
  assert_gives("#unroll i 2\n#let TWICE = 2 * i\n#unroll j i\nj\n#end\nTWICE\n#end\ni TWICE", "",
               "{\n0\n}\n{\n{\n0\n}\n2\n}\ni TWICE\n");
  assert_gives("#unroll i 0\nnever\n#end", "", "");
  const char *source = "#unroll i N - 1 if UNROLL\nx[i]\n#end\ni";
  assert_gives(source, "N=3 UNROLL=1 i=7", "{\nx[0]\n}\n{\nx[1]\n}\n7\n");
  assert_gives(source, "N=3 UNROLL=0 i=7", "for (var i = 0u; i < 2; i++) {\nx[i]\n}\n7\n");
}

static void macros_take_text_from_their_caller(void **state) {
  (void)state;
  assert_gives("#macro pair(a, b)\n#let LOCAL = 1\na; b\n#end\n#use pair(f(1, 2), N)\n#use pair(b, a)\nLOCAL", "N=3",
               "f(1, 2); 3\nb; a\nLOCAL\n");
  assert_gives("#macro times(count)\n#unroll i count\ni\n#end\n#end\n#use times(N)", "N=2", "{\n0\n}\n{\n1\n}\n");
}

static void buffers_are_numbered_and_named(void **state) {
  (void)state;
  dn_shader shader;
  assert_true(compose("#read input: array<T>\n#write SIDE##_cache: array<u32>", "T=f32 SIDE=k", &shader, NULL));
  assert_string_equal(shader.text.data, "@group(0) @binding(0) var<storage, read> input: array<f32>;\n"
                                        "@group(0) @binding(1) var<storage, read_write> k_cache: array<u32>;\n");
  assert_int_equal(shader.binding_count, 2);
  assert_string_equal(shader.bindings[0].name, "input");
  assert_string_equal(shader.bindings[1].name, "k_cache");
  assert_int_equal(shader.writable, 1 << 1);
  dn_shader_free(&shader);
}

static void variables_without_a_value_get_zero(void **state) {
  (void)state;
  assert_gives("var sums: array<f32, N>;", "N=4", "var sums = array<f32, 4>();\n");
  assert_gives("var x: u32 = 1;\nvar<workgroup> y: u32;\nvariance: f32;", "",
               "var x: u32 = 1;\nvar<workgroup> y: u32;\nvariance: f32;\n");
}

static void errors_name_their_file_and_line(void **state) {
  (void)state;
  assert_refuses("\n#include broken.wgsl", "broken.wgsl:3: unknown name 'missing'");
  assert_refuses("\n#include absent.wgsl", "main.wgsl:2: no shader file 'absent.wgsl'");
  assert_refuses("#include self.wgsl", "self.wgsl:1: includes or macros nest too deeply");
  assert_refuses("a\n#require 1 > 2", "main.wgsl:2: requires 1 > 2");
  assert_refuses("#let A = 1\n#let A = 2", "main.wgsl:2: 'A' is set already");
  assert_refuses("#let A 1", "main.wgsl:1: expected '='");
  assert_refuses("#let A = 1 / 0 + 2", "main.wgsl:1: division by zero before ' + 2'");
  assert_refuses("#let A = WORD + 1", "main.wgsl:1: no number in 'WORD'");
  assert_refuses("#let A = pow(1, 2)", "main.wgsl:1: unknown function 'pow'");
  assert_refuses("#let A = 1 2", "main.wgsl:1: unexpected '2'");
  assert_refuses("a\n#if 1\nb", "main.wgsl:2: a block lacks its #end");
  assert_refuses("#end", "main.wgsl:1: unexpected #end");
  assert_refuses("#define A", "main.wgsl:1: unexpected #define");
  assert_refuses("#use nothing()", "main.wgsl:1: unknown macro 'nothing'");
  assert_refuses("#macro m(a)\n#end\n#use m(1, 2)", "main.wgsl:3: wrong number of arguments for 'm'");
  assert_refuses("#macro m(a)\n#require a\n#end\n#use m(0)", "main.wgsl:2: requires a");
}

static void compiler_messages_point_at_the_source(void **state) {
  (void)state;
  static const char *const cases[][2] = {
      {"while parsing: :1:5 error: no", "parts/q4.wgsl:1: error: no"},
      {":6:12 error: no", "main.wgsl:4: error: no"}, // in the second turn of the loop
      {":99:1 is past the end", ":99:1 is past the end"},
      {"out of memory: 3 MB", "out of memory: 3 MB"},
  };
  dn_shader shader;
  assert_true(compose("#include parts/q4.wgsl\n// a comment\n#unroll i 2\nbody\n#end", "", &shader, NULL));
  for (size_t i = 0; i < DN_COUNT(cases); i++) {
    dunlin_error err;
    dn_error_set(&err, DUNLIN_ERROR_GPU, "%s", cases[i][0]);
    dn_shader_locate(&shader, &err);
    assert_string_equal(err.message, cases[i][1]);
  }
  dn_shader_free(&shader);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(constants_replace_whole_names),
                                     cmocka_unit_test(expressions_follow_c),
                                     cmocka_unit_test(one_branch_is_taken),
                                     cmocka_unit_test(loops_unroll_or_stay_rolled),
                                     cmocka_unit_test(macros_take_text_from_their_caller),
                                     cmocka_unit_test(buffers_are_numbered_and_named),
                                     cmocka_unit_test(variables_without_a_value_get_zero),
                                     cmocka_unit_test(errors_name_their_file_and_line),
                                     cmocka_unit_test(compiler_messages_point_at_the_source)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
