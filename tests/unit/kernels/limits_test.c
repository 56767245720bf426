// Kernels at WebGPU's limits, and in cases that the tables' own tests do not reach.
#include "support.h"

static dn_trial trial_of(void **state) { return (dn_trial){((dn_suite *)*state)->gpu, 1}; }

static dn_matmul_case matmul_case(void **state, dn_type type, uint32_t tokens, uint32_t rows, uint32_t cols) {
  const dn_caps *caps = dn_gpu_caps(trial_of(state).gpu);
  dn_matmul_shape shape = {tokens, rows, cols, type, dn_choose_form(caps, tokens, dn_quantized(type))};
  return (dn_matmul_case){*dn_choose_matmul(caps, shape).variant, 1, type, DN_F32, shape.form, tokens, rows, cols};
}

static void assert_matmul(void **state, dn_matmul_case c) {
  dn_trial trial = trial_of(state);
  dn_verdict verdict;
  dunlin_error err;
  assert_ok(dn_check_matmul(&trial, &c, &verdict, &err), err);
  assert_true(dn_passed(verdict));
}

// In the baseline tier a binding holds 128 MiB.
static void a_tensor_of_200_mb_runs(void **state) { assert_matmul(state, matmul_case(state, DN_Q8_0, 1, 61440, 3072)); }

static void a_head_of_262144_rows_runs(void **state) {
  assert_matmul(state, matmul_case(state, DN_Q4_0, 1, 262144, 64));
}

static void more_rows_than_one_dispatch_takes_run(void **state) {
  assert_matmul(state, matmul_case(state, DN_Q8_0, 1, 16 * (DN_MAX_WORKGROUPS + 9), 32));
}

static void a_binding_limit_need_not_be_round(void **state) {
  dn_caps *caps = (dn_caps *)dn_gpu_caps(trial_of(state).gpu);
  uint64_t usual = caps->max_binding;
  caps->max_binding = (17 << 20) + 4;
  assert_matmul(state, matmul_case(state, DN_Q8_0, 1, 12000, 3072));
  caps->max_binding = usual;
}

// The gates have a spread of 15: its tanh form overflows between 10 and 21 if it is computed as it is written.
static void gelu_is_right_far_from_zero(void **state) {
  dn_matmul_case c = matmul_case(state, DN_F32, 1, 200, 64);
  c.epilogue = DN_EPILOGUE_GATE;
  c.paired = c.deferred = true;
  c.activation.kind = DN_GELU;
  c.magnitude = 15 * 15;
  assert_matmul(state, c);
}

static dn_attention_case attention_case(void **state, uint32_t head_size, uint32_t position, uint32_t count) {
  dn_attention_case c = {.heads = 4, 4, head_size, dn_kv_types, dn_kv_types, {{position, count}}, .parts = 1};
  assert_true(dn_choose_attention(dn_gpu_caps(trial_of(state).gpu), (dn_heads){head_size, 1}, &c.choice));
  return c;
}

// Returns the digest of the results.
static uint64_t assert_attention(void **state, const dn_attention_case *c) {
  dn_trial trial = trial_of(state);
  dn_verdict verdict;
  dunlin_error err;
  assert_ok(dn_check_attention(&trial, c, &verdict, &err), err);
  assert_true(dn_passed(verdict));
  return verdict.digest;
}

static void f16_keys_go_with_q4_0_values(void **state) {
  dn_attention_case c = attention_case(state, 128, 255, 1);
  c.v_type = &dn_kv_types[2];
  assert_string_equal(c.v_type->name, "q4_0");
  assert_attention(state, &c);
}

static const dn_tiled_variant rows = {DN_TILED_ROWS, 64, 16, 64, .late_values = true, .shuffles = true};

static void rolled_and_unrolled_loops_give_the_same_bits(void **state) {
  dn_attention_case c = attention_case(state, 80, 40, 65);
  c.choice = (dn_attention_choice){{c.choice.decode[0], c.choice.decode[1]}, rows};
  c.splits = 1;
  uint64_t rolled = assert_attention(state, &c);
  c.choice.tiled.max_unrolled = 128;
  assert_int_equal(assert_attention(state, &c), rolled);
  c.runs->position++;
  assert_int_not_equal(assert_attention(state, &c), rolled);
}

static void a_step_takes_the_narrow_or_the_wide_variant(void **state) {
  for (uint32_t tokens = DN_NARROW_TOKENS; tokens <= DN_NARROW_TOKENS + 1; tokens++) {
    dn_attention_case c = attention_case(state, 32, 10, tokens);
    c.choice.wide = rows;
    c.choice.wide.rows = c.choice.wide.workers = 128;
    uint64_t either = assert_attention(state, &c);
    if (tokens > DN_NARROW_TOKENS) c.choice.tiled = c.choice.wide;
    c.choice.wide.rows = 0;
    assert_int_equal(assert_attention(state, &c), either);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_tensor_of_200_mb_runs),
                                     cmocka_unit_test(a_head_of_262144_rows_runs),
                                     cmocka_unit_test(more_rows_than_one_dispatch_takes_run),
                                     cmocka_unit_test(a_binding_limit_need_not_be_round),
                                     cmocka_unit_test(gelu_is_right_far_from_zero),
                                     cmocka_unit_test(f16_keys_go_with_q4_0_values),
                                     cmocka_unit_test(rolled_and_unrolled_loops_give_the_same_bits),
                                     cmocka_unit_test(a_step_takes_the_narrow_or_the_wide_variant)};
  return cmocka_run_group_tests(tests, open_suite, close_suite);
}
