// Selection on described adapters: no GPU is opened.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../testing.h"
#include "gpu/caps.h"
#include "model/decoder.h"

#define assert_within(value, least, most) assert_true((int64_t)(value) >= (least) && (value) <= (most))

enum { H100, GEFORCE, RADEON, XE, ARC, XE2, XE2_MATRIX, XE3, APPLE, ADRENO, MALI, ANY_SIZE, BARE, GPU_COUNT };

static const struct {
  const char *vendor, *architecture, *backend, *kind;
  uint32_t subgroup_min, subgroup_max, threads, memory, matrix[3];
  uint64_t binding;
} gpus[GPU_COUNT] = {
    [H100] = {"nvidia", "", "Vulkan", "discrete", 32, 32, 1024, 49152, {16, 16, 16}, 2147483644},
    [GEFORCE] = {"nvidia", "lovelace", "D3D12", "discrete", 32, 128, 1024, 32768, {0}, 2147483644},
    [RADEON] = {"amd", "rdna-3", "Vulkan", "discrete", 32, 64, 1024, 65536, {16, 16, 16}, 4294967292},
    [XE] = {"intel", "gen-12lp", "D3D12", "integrated", 8, 32, 1024, 32768, {0}, 1073741820},
    [ARC] = {"intel", "gen-12hp", "Vulkan", "discrete", 4, 32, 1024, 65536, {0}, 1 << 30},
    [XE2] = {"intel", "xe-2lpg", "D3D12", "integrated", 16, 32, 1024, 32768, {0}, 2147483644},
    [XE2_MATRIX] = {"intel", "xe-2hpg", "Vulkan", "discrete", 16, 32, 1024, 49152, {8, 16, 16}, 1 << 30},
    [XE3] = {"intel", "xe-3lpg", "D3D12", "integrated", 16, 32, 1024, 32768, {0}, 2147483644},
    [APPLE] = {"apple", "metal-3", "Metal", "integrated", 4, 64, 1024, 32768, {8, 8, 8}, 4294967292},
    [ADRENO] = {"qualcomm", "adreno-7xx", "Vulkan", "integrated", 64, 128, 1024, 32768, {0}, 134217732},
    [MALI] = {"arm", "valhall", "Vulkan", "integrated", 16, 16, 512, 32768, {0}, 1 << 28},
    [ANY_SIZE] = {"intel", "xe-lpg", "WebGPU", "unknown", 4, 128, 256, 16384, {0}, 128 << 20},
    [BARE] = {"", "", "WebGPU", "unknown", 0, 0, 256, 16384, {0}, 128 << 20},
};

static dn_caps describe(int gpu, dunlin_tier tier) {
  dn_caps caps = {{.backend = gpus[gpu].backend, gpus[gpu].kind, .f16 = gpu != BARE},
                  .packed_dot = gpu != BARE,
                  .max_threads = gpus[gpu].threads,
                  gpus[gpu].memory,
                  gpus[gpu].binding};
  (void)snprintf(caps.adapter.vendor, sizeof caps.adapter.vendor, "%s", gpus[gpu].vendor);
  (void)snprintf(caps.adapter.architecture, sizeof caps.adapter.architecture, "%s", gpus[gpu].architecture);
  dn_caps_offer_subgroups(&caps, gpus[gpu].subgroup_min, gpus[gpu].subgroup_max);
  dn_caps_offer_matrix(&caps, gpus[gpu].matrix[0], gpus[gpu].matrix[1], gpus[gpu].matrix[2]);
  assert_true(dn_caps_hold_to_tier(&caps, DN_MIN(tier, caps.tier), NULL));
  return caps;
}

static void every_head_gets_variants_that_fit(void **state) {
  (void)state;
  static const uint32_t groups[] = {1, 2, 3, 4, 7, 8, 32};
  for (int gpu = 0; gpu < GPU_COUNT; gpu++)
    for (dunlin_tier tier = DUNLIN_TIER_BASELINE; tier <= DUNLIN_TIER_MATRIX; tier++)
      for (uint32_t size = 16; size <= DN_MAX_HEAD_SIZE; size += 16)
        for (size_t i = 0; i < DN_COUNT(groups); i++) {
          dn_caps caps = describe(gpu, tier);
          dn_attention_choice c;
          if (!dn_choose_attention(&caps, (dn_heads){size, groups[i]}, &c))
            fail_msg("GPU %d, tier %d has nothing for %u heads of %u", gpu, tier, groups[i], size);
          for (int split = 0; split < 2; split++) {
            assert_within(c.decode[split].threads, 1, caps.max_threads);
            assert_int_equal(groups[i] % c.decode[split].queries, 0);
          }
          for (uint32_t tokens = 128; tokens <= 129; tokens++) {
            const dn_tiled_variant *v = dn_tiled_for(&c, tokens);
            assert_within(dn_tiled_threads(&caps, v), 1, caps.max_threads);
            assert_within(dn_tiled_shuffle(&caps, v), 0, tier == DUNLIN_TIER_BASELINE ? 0 : caps.adapter.subgroup_min);
            assert_true(v->keys * size * 2 <= caps.workgroup_memory);
          }
        }
}

static void every_token_count_gets_a_matmul_that_fits(void **state) {
  (void)state;
  static const uint32_t sizes[][2] = {{16, 32}, {576, 1536}, {5120, 3072}, {262144, 2560}};
  for (int gpu = 0; gpu < GPU_COUNT; gpu++)
    for (dunlin_tier tier = DUNLIN_TIER_BASELINE; tier <= DUNLIN_TIER_MATRIX; tier++)
      for (uint32_t tokens = 1; tokens <= 8192; tokens += tokens < 260 ? 1 : 127)
        for (size_t i = 0; i < 2 * DN_COUNT(sizes); i++) {
          dn_caps caps = describe(gpu, tier);
          dn_matmul_shape shape = {tokens,
                                   sizes[i / 2][0],
                                   sizes[i / 2][1],
                                   i % 2 ? DN_Q4_0 : DN_F16,
                                   dn_choose_form(&caps, tokens, i % 2),
                                   dn_token_room(tokens)};
          dn_matmul_choice c = dn_choose_matmul(&caps, shape);
          assert_non_null(c.variant);
          assert_within(dn_matmul_threads(&caps, c.variant), 1, caps.max_threads);
          assert_within(c.parts * DN_ROUND_UP(tokens, c.variant->tile_tokens), tokens, shape.room);
        }
}

static void vendors_get_their_rows(void **state) {
  (void)state;
  static const struct {
    int gpu;
    uint32_t head_size, tokens, threads, keys, shuffle;
  } cases[] = {
      {XE, 128, 512, 64, 16, 8},    {ARC, 128, 512, 64, 16, 0},  {XE2, 128, 128, 128, 64, 16},
      {XE2, 128, 129, 256, 32, 16}, {XE2, 256, 128, 64, 16, 16}, {XE3, 128, 2, 128, 64, 16},
      {XE3, 128, 512, 128, 64, 16}, {XE3, 256, 512, 64, 16, 16}, {GEFORCE, 128, 512, 64, 16, 0},
  };
  dn_attention_choice c;
  for (size_t i = 0; i < DN_COUNT(cases); i++) {
    dn_caps caps = describe(cases[i].gpu, DUNLIN_TIER_AUTO);
    assert_true(dn_choose_attention(&caps, (dn_heads){cases[i].head_size, 3}, &c));
    const dn_tiled_variant *v = dn_tiled_for(&c, cases[i].tokens);
    assert_int_equal(v->kernel, DN_TILED_ROWS);
    assert_int_equal(dn_tiled_threads(&caps, v), cases[i].threads);
    assert_int_equal(v->keys, cases[i].keys);
    assert_int_equal(dn_tiled_shuffle(&caps, v), cases[i].shuffle);
    assert_int_equal(v->max_unrolled, 128);
  }
  dn_caps matrices = describe(XE2_MATRIX, DUNLIN_TIER_AUTO), vulkan = describe(H100, DUNLIN_TIER_SUBGROUP);
  assert_true(dn_choose_attention(&matrices, (dn_heads){128, 3}, &c));
  assert_int_equal(dn_tiled_for(&c, 512)->kernel, DN_TILED_MATRIX);
  assert_true(dn_choose_attention(&vulkan, (dn_heads){128, 3}, &c));
  assert_false(c.tiled.classes & (DN_CLASS_NVIDIA_D3D12 | DN_CLASS_INTEL));

  dn_caps intel = describe(XE, DUNLIN_TIER_AUTO), apple = describe(APPLE, DUNLIN_TIER_AUTO);
  dn_matmul_shape decode = {1, 3072, 3072, DN_Q4_0, DN_FORM_Q16};
  assert_int_equal(dn_choose_matmul(&intel, decode).variant->across_tokens, 16);
  assert_int_equal(dn_choose_form(&apple, 1, true), DN_FORM_F32);
}

// Whatever a winner says, the choice can run; and a sound one is taken, for its own shape alone.
static void winners_count_only_where_they_can_run(void **state) {
  (void)state;
  dn_caps caps = describe(XE, DUNLIN_TIER_BASELINE);
  dn_matmul_shape shape = {64, 3072, 3072, DN_Q4_0, DN_FORM_F32, 128}, other = {64, 3072, 1024, DN_Q4_0, DN_FORM_F32};
  dn_heads heads = {128, 3};
  dn_attention_choice usual, c;
  assert_true(dn_choose_attention(&caps, heads, &usual));
  unsigned matmuls = 0, attentions = 0;
  for (uint32_t row = 0; row < 100; row++) {
    dn_winner list[] = {{dn_matmul_key(shape), row, 1000}, {dn_attention_key(heads, 512, DN_DUTY_NARROW), row}};
    dn_winners winners = {list, 2};
    dn_matmul_choice choice = dn_tuned_matmul(&caps, winners, shape);
    assert_int_equal(choice.variant->kernel, DN_MATMUL_THREADS);
    assert_true(dn_matmul_runs(&caps, choice.variant, shape.form) && choice.parts <= 2);
    assert_ptr_equal(dn_tuned_matmul(&caps, winners, other).variant, dn_choose_matmul(&caps, other).variant);
    matmuls += choice.variant != dn_choose_matmul(&caps, shape).variant;
    assert_true(dn_tuned_attention(&caps, winners, heads, 512, &c));
    assert_true(dn_tiled_runs(&caps, &c.tiled, heads) && !c.tiled.fused);
    assert_int_equal(dn_tiled_for(&c, 512)->rows, usual.tiled.rows);
    attentions += c.tiled.rows != usual.tiled.rows;
  }
  assert_true(matmuls > 0 && attentions > 0);
}

typedef struct {
  dn_caps caps;
  unsigned shaders, row_kernels;
} census;

static void inspect(void *user, const char *file, const char *constants, const char *wgsl) {
  census *c = user;
  const char *size = strstr(wgsl, "@workgroup_size(");
  if (!size) fail_msg("%s has no entry point: %s", file, constants);
  assert_within(size ? strtoul(strchr(size, '(') + 1, NULL, 10) : 0, 1, c->caps.max_threads);
  if (c->caps.tier == DUNLIN_TIER_BASELINE) assert_null(strstr(wgsl, "subgroup"));
  if (c->caps.tier != DUNLIN_TIER_MATRIX) assert_null(strstr(wgsl, "chromium"));
  c->shaders++;
  c->row_kernels += strcmp(file, "attention/rows.wgsl") == 0;
}

// Composing also tests each kernel's requirements.
static void every_delta_net_up_to_128_composes(void **state) {
  (void)state;
  for (int gpu = 0; gpu < GPU_COUNT; gpu++)
    for (uint32_t i = 0; i < 8 * 8; i++) {
      census c = {describe(gpu, DUNLIN_TIER_AUTO)};
      dn_recurrent_shape shape = {DN_DELTA_NET, {4, 3, 3 * (1 + (i + i / 8) % 4), 16 + i % 8 * 16, 16 + i / 8 * 16}};
      dn_recurrent_variant variant;
      dunlin_error err;
      if (!dn_choose_recurrent(&c.caps, &shape, &variant, &err)) fail_msg("GPU %d: %s", gpu, err.message);
      assert_int_equal(variant.matrix, c.caps.tier == DUNLIN_TIER_MATRIX);
      if (i % 21) continue;
      dn_ops ops;
      dn_ops_start(&ops, NULL, &c.caps);
      ops.shaders = (dunlin_shader_sink){inspect, &c};
      dn_step step = {&ops, {64, 2}};
      dn_recurrent recurrent = dn_recurrent_create(&ops, &shape, &variant, &step);
      dn_operand output = dn_operand_create(&ops, DN_FORM_F32, 64, dn_recurrent_width(&shape), false);
      dn_plan plan = {&ops};
      dn_recur(&plan, &recurrent, &(dn_recurrent_call){.inputs = {.parts = 1}, 1, 64, &output});
      if (!dn_ops_check(&ops, &err)) fail_msg("GPU %d: %s", gpu, err.message);
      assert_int_equal(c.shaders, 4);
      dn_plan_free(&plan);
      dn_ops_end(&ops);
    }
}

static void other_recurrences_are_refused_by_name(void **state) {
  (void)state;
  static const struct {
    dn_recurrence sizes;
    const char *words;
  } cases[] = {{{1, 1, 1, 16, 16}, "1 taps"},
               {{9, 1, 1, 16, 16}, "9 taps"},
               {{4, 1, 1, 24, 16}, "keys of 24"},
               {{4, 1, 1, 16, 272}, "values of 272"},
               {{4, 1, 1, 256, 256}, "heads of 256 does not fit"},
               {{4, 1, 64, 16, 16}, "64 value heads"}};
  dn_caps caps = describe(BARE, DUNLIN_TIER_AUTO);
  for (size_t i = 0; i < DN_COUNT(cases); i++) {
    dunlin_error err;
    assert_false(dn_choose_recurrent(&caps, &(dn_recurrent_shape){DN_DELTA_NET, cases[i].sizes},
                                     &(dn_recurrent_variant){0}, &err));
    assert_int_equal(err.status, DUNLIN_ERROR_UNSUPPORTED);
    assert_non_null(strstr(err.message, cases[i].words));
  }
}

// One layer of Phi-4-mini's sizes, under a head of 262,144 rows that outgrows most bindings.
static void whole_decoders_compose(void **state) {
  (void)state;
  static const uint32_t head_sizes[] = {128, 64, 80, 96, 256};
  for (int gpu = 0; gpu < GPU_COUNT; gpu++) {
    uint32_t size = gpu == XE2 ? 128 : head_sizes[(size_t)gpu % DN_COUNT(head_sizes)], width = 3072;
    // The down matrix has an odd number of blocks, which leaves a tile the shortest steps.
    dn_tensor gains = {DN_F32, 1, width}, kv = {DN_Q4_0, 8 * size, width}, up = {DN_Q4_K, 8224, width};
    dn_layer_description layer = {.tensors = {[DN_ATTN_NORM] = gains,
                                              [DN_Q] = {DN_Q4_0, 24 * size, width},
                                              [DN_K] = kv,
                                              [DN_V] = kv,
                                              [DN_OUT] = {DN_Q8_0, width, 24 * size},
                                              [DN_FFN_NORM] = gains,
                                              [DN_GATE] = up,
                                              [DN_UP] = up,
                                              [DN_DOWN] = {DN_F16, width, 8224}}};
    dn_description d = {"llama",
                        1,
                        width,
                        262144,
                        4096,
                        8224,
                        .norm_epsilon = 1e-5F,
                        .kind_count = 1,
                        .kinds = {{24, 8, size, .scale = 0.1F, .rotary = {size, .gain = 2}}},
                        .embedding = {DN_Q6_K, 262144, width},
                        gains,
                        .layers = &layer};
    census c = {describe(gpu, DUNLIN_TIER_AUTO)};
    dn_decoder_options options = {DN_F32, &dn_kv_types[gpu % 5], &dn_kv_types[gpu / 3], 4096, 0, 2, {inspect, &c}};
    dn_decoder decoder;
    dunlin_error err;
    if (!dn_decoder_create(&decoder, NULL, &c.caps, &d, &options, &err)) fail_msg("GPU %d: %s", gpu, err.message);
    dn_decoder_free(&decoder);
    assert_true(c.shaders > 20);
    if (gpu == XE2) assert_true(c.row_kernels >= 2); // narrow and wide
  }
}

typedef struct {
  dn_routing routing;
  uint32_t width, shared_width;
  dn_type gate, up, down;
  bool biased;
} mixture;

// Composes a decoder with one such layer.
static bool compose_mixture(int gpu, const mixture *m, dunlin_error *err) {
  uint32_t width = m->width, own = m->routing.width;
  dn_tensor vector = {DN_F32, 1, width}, head = {DN_Q8_0, 128, width}, shared = {m->up, m->shared_width, width};
  dn_tensor bias = {DN_F32, m->biased, own};
  dn_expert *experts = test_calloc(m->routing.count, sizeof *experts);
  for (uint32_t i = 0; i < m->routing.count; i++)
    experts[i] = (dn_expert){{m->gate, own, width},     {m->up, own, width}, {m->down, width, own}, bias, bias,
                             {DN_F32, m->biased, width}};
  dn_layer_description layer = {.tensors = {[DN_ATTN_NORM] = vector,
                                            [DN_Q] = head,
                                            [DN_K] = head,
                                            [DN_V] = head,
                                            [DN_OUT] = {DN_Q8_0, width, 128},
                                            [DN_FFN_NORM] = vector,
                                            [DN_GATE] = shared,
                                            [DN_UP] = shared,
                                            [DN_DOWN] = {m->down, shared.rows ? width : 0, shared.rows},
                                            [DN_SHARED_GATE] = {DN_F32, shared.rows != 0, width},
                                            [DN_ROUTER] = {DN_F32, m->routing.count, width}},
                                .experts = experts};
  dn_description d = {"mixture",
                      1,
                      width,
                      128,
                      8192,
                      shared.rows,
                      .norm_epsilon = 1e-5F,
                      .activation = {m->biased ? DN_CLAMPED : DN_SILU, 1.702F, 7},
                      .kind_count = 1,
                      .kinds = {{1, 1, 128, .scale = 0.1F}},
                      .routing = m->routing,
                      .embedding = head,
                      vector,
                      .layers = &layer};
  census c = {describe(gpu, DUNLIN_TIER_AUTO)};
  dn_decoder_options options = {DN_F32, dn_kv_types, dn_kv_types, 8192, 8192, 2, {inspect, &c}};
  dn_decoder decoder;
  bool ok = dn_decoder_create(&decoder, NULL, &c.caps, &d, &options, err);
  dn_decoder_free(&decoder);
  test_free(experts);
  return ok;
}

// With the longest chunk, which most bindings cannot hold.
static void mixtures_compose(void **state) {
  (void)state;
  static const mixture mixtures[] = {
      {{128, 8, 768, true}, 2048, 0, DN_Q4_K, DN_Q4_K, DN_Q6_K},           // Qwen3-30B-A3B
      {{256, 8, 512, true}, 2048, 512, DN_BF16, DN_Q4_0, DN_Q8_0},         // Qwen3.5-35B-A3B
      {{128, 4, 2880, true}, 2880, 0, DN_MXFP4, DN_MXFP4, DN_MXFP4, true}, // gpt-oss-120b
      {{DN_MAX_EXPERTS, DN_MAX_USED_EXPERTS, 64}, 256, 0, DN_F16, DN_F16, DN_F16},
  };
  dunlin_error err;
  for (int gpu = 0; gpu < GPU_COUNT; gpu++)
    for (size_t i = 0; i < DN_COUNT(mixtures); i++) {
      if (gpu != H100 && gpu != BARE && (size_t)gpu % DN_COUNT(mixtures) != i) continue;
      if (!compose_mixture(gpu, &mixtures[i], &err)) fail_msg("GPU %d, mixture %zu: %s", gpu, i, err.message);
    }
  assert_false(compose_mixture(H100, &(mixture){{64, DN_MAX_USED_EXPERTS + 1, 64}, 256}, &err));
  assert_int_equal(err.status, DUNLIN_ERROR_UNSUPPORTED);
  assert_non_null(strstr(err.message, "33 of 64 experts"));
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(every_head_gets_variants_that_fit),
                                     cmocka_unit_test(every_token_count_gets_a_matmul_that_fits),
                                     cmocka_unit_test(vendors_get_their_rows),
                                     cmocka_unit_test(winners_count_only_where_they_can_run),
                                     cmocka_unit_test(every_delta_net_up_to_128_composes),
                                     cmocka_unit_test(other_recurrences_are_refused_by_name),
                                     cmocka_unit_test(whole_decoders_compose),
                                     cmocka_unit_test(mixtures_compose)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
