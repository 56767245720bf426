// A step is cut into submissions that a slow GPU finishes before its driver's watchdog wakes. The linker sends the
// plan's calls to the GPU here.
#include "../testing.h"
#include "ops/plan.h"

static unsigned dispatches, pending, most_pending;

void count_dispatch(dn_gpu *gpu, const dn_pipeline *pipeline, const dn_group *group,
                    const uint32_t workgroups[3]) __asm__("__wrap_dn_gpu_dispatch");
void count_submit(dn_gpu *gpu) __asm__("__wrap_dn_gpu_submit");

void count_dispatch(dn_gpu *gpu, const dn_pipeline *pipeline, const dn_group *group, const uint32_t workgroups[3]) {
  (void)gpu, (void)pipeline, (void)group, (void)workgroups;
  dispatches++;
  pending++;
  most_pending = DN_MAX(most_pending, pending);
}

void count_submit(dn_gpu *gpu) {
  (void)gpu;
  pending = 0;
}

// The most dispatches in one submission, of 200 like this one on an integrated GPU.
static unsigned longest_submission(dn_launch launch, dn_step_shape shape) {
  dn_ops ops;
  dn_ops_start(&ops, NULL, &(dn_caps){{.vendor = "intel", .backend = "D3D12", .kind = "integrated"}});
  dn_plan plan = {&ops};
  for (int i = 0; i < 200; i++) dn_buf_add(&plan.dispatches, &(dn_dispatch){launch}, sizeof(dn_dispatch));
  dispatches = pending = most_pending = 0;
  dn_plan_encode(&plan, &shape);
  assert_int_equal(dispatches, 200);
  dn_plan_free(&plan);
  dn_ops_end(&ops);
  return most_pending;
}

// Such a GPU does at least 100 GFLOP/s, and Windows allows two seconds: a submission stays under a quarter of that.
static void submissions_are_short(void **state) {
  (void)state;
  dn_launch matmul = {"matmul", {{DN_TOKENS, 64}}, .flops = 2 * 3072 * 3072};
  dn_launch attention = {"attention", {{DN_TILES}}, .flops = 4 * 3072, .attends = true};
  dn_step_shape prompt = {{[DN_TOKENS] = 256, [DN_TILES] = 8}, DN_WHEN_TILED, 256 * 4096, 4096};
  assert_true(longest_submission(matmul, prompt) * matmul.flops * 256 <= 50000000000);
  assert_true(longest_submission(attention, prompt) * attention.flops * prompt.pairs <= 50000000000);
  assert_int_equal(longest_submission(matmul, (dn_step_shape){{[DN_TOKENS] = 1}, DN_WHEN_DECODE}), 200);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(submissions_are_short)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
