// The sampler against the distribution that its options define.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "check/rig.h"
#include "ops/sampler.h"
#include "support.h"

enum { ROWS = 64, ROUNDS = 24, DRAWS = ROWS * ROUNDS };

typedef struct {
  dn_ops ops;
  dn_step step;
  dn_sampler sampler;
  uint32_t size;
  float *logits;
  double *chances;
  uint32_t *order, *seen;
  dn_row_extras extras[ROWS];
} bench;

static int open_bench(void **state) {
  static bench b;
  if (open_suite(state)) return -1;
  const dn_suite *suite = *state;
  dn_ops_start(&b.ops, suite->gpu, dn_gpu_caps(suite->gpu));
  b.size = suite->depth == DN_SUITE_FULL ? 200003 : 1601;
  b.ops.tuning.cores = 132; // as many workgroups to a row as a large GPU takes
  dn_step_create(&b.step, &b.ops, (dn_step_limits){ROWS, ROWS, ROWS, 64, 1});
  dn_sampler_create(&b.sampler, &b.step, b.size, ROWS);
  b.logits = dn_ops_alloc(&b.ops, b.sampler.stride, sizeof *b.logits);
  b.chances = dn_ops_alloc(&b.ops, b.size, sizeof *b.chances);
  b.order = dn_ops_alloc(&b.ops, b.size, sizeof *b.order);
  b.seen = dn_ops_alloc(&b.ops, b.size, sizeof *b.seen);
  while (dn_ops_check(&b.ops, NULL) && !dn_ops_compiled(&b.ops)) dn_gpu_wait(b.ops.gpu);
  dunlin_error err;
  assert_ok(dn_ops_check(&b.ops, &err), err);
  *state = &b;
  return 0;
}

static int close_bench(void **state) {
  bench *b = *state;
  dn_gpu *gpu = b->ops.gpu;
  dn_sampler_free(&b->sampler);
  dn_ops_end(&b->ops);
  dn_gpu_close(gpu);
  return 0;
}

// The padding past the vocabulary is NaN.
static bench *fresh(void **state, double spread) {
  bench *b = *state;
  for (uint32_t i = 0; i < b->sampler.stride; i++) b->logits[i] = i < b->size ? (float)(spread * dn_normal(7, i)) : NAN;
  memset(b->extras, 0, sizeof b->extras);
  return b;
}

static void fill(bench *b, float value) {
  for (uint32_t i = 0; i < b->size; i++) b->logits[i] = value;
}

// Row i samples the bench's logits in slot i with options[i % kinds], at position `first` + i.
static const uint32_t *draw(bench *b, uint32_t rows, const dunlin_sampling *options, size_t kinds, uint32_t first) {
  size_t size = b->sampler.stride * sizeof *b->logits;
  dn_step_clear(&b->step);
  for (uint32_t i = 0; i < rows; i++) {
    dn_gpu_write(b->ops.gpu, (dn_slice){b->sampler.logits.buffer, i * size}, b->logits, size);
    dn_step_add_run(&b->step, &(uint32_t){0}, 0, 1, 0)->position = first + i;
    dn_step_add_row(&b->step, i, i, &options[i % kinds]);
  }
  dn_step_send(&b->step);
  dn_sampler_run(&b->sampler, &b->step.shape, b->extras);
  const uint32_t *ids = dn_rig_read(&b->ops, b->sampler.latest);
  assert_non_null(ids);
  return ids;
}

static uint32_t draw_one(bench *b, dunlin_sampling options) { return *draw(b, 1, &options, 1, 0); }

static const float *ranked_logits;

static int by_rank(const void *first, const void *second) {
  uint32_t a = *(const uint32_t *)first, b = *(const uint32_t *)second;
  return ranked_logits[a] != ranked_logits[b] ? (ranked_logits[a] < ranked_logits[b]) * 2 - 1 : (a > b) - (a < b);
}

static void rank(bench *b) {
  for (uint32_t i = 0; i < b->size; i++) b->order[i] = i;
  ranked_logits = b->logits;
  qsort(b->order, b->size, sizeof *b->order, by_rank);
}

// The chance of each rank. Returns how many have any.
static uint32_t reference(bench *b, const dunlin_sampling *s) {
  rank(b);
  double *p = b->chances, total = 0, sum = 0;
  uint32_t most = s->top_k ? DN_MIN(s->top_k, b->size) : b->size, kept = 0;
  for (uint32_t i = 0; i < most; i++)
    total += p[i] = exp(((double)b->logits[b->order[i]] - b->logits[*b->order]) / s->temperature);
  while (kept < most && p[kept] > 0 && p[kept] >= s->min_p && (!s->top_p || sum < s->top_p * total)) sum += p[kept++];
  for (uint32_t i = 0; i < kept; i++) p[i] /= sum;
  return kept;
}

// Pearson's test over runs of ranks, five standard deviations wide. A token that is cut may never be drawn.
static void assert_distributed(bench *b, const dunlin_sampling *s, bool by_seed) {
  uint32_t kept = reference(b, s), inside = 0;
  memset(b->seen, 0, b->size * sizeof *b->seen);
  dunlin_sampling options[ROWS];
  for (uint32_t round = 0; round < ROUNDS; round++) {
    for (uint32_t i = 0; i < ROWS; i++) {
      options[i] = *s;
      options[i].seed = by_seed ? (uint64_t)(round * ROWS + i) << (i % 2 * 32) : 5;
    }
    const uint32_t *ids = draw(b, ROWS, options, ROWS, by_seed ? 0 : round * ROWS);
    for (uint32_t i = 0; i < ROWS; i++) {
      assert_true(ids[i] < b->size);
      b->seen[ids[i]]++;
    }
  }
  double chi = 0, bins = 0, expected = 0, got = 0, left = DRAWS;
  for (uint32_t i = 0; i < kept; i++) {
    expected += b->chances[i] * DRAWS;
    left -= b->chances[i] * DRAWS;
    got += b->seen[b->order[i]];
    inside += b->seen[b->order[i]];
    if (i + 1 < kept && (expected < 20 || left < 20)) continue;
    chi += (got - expected) * (got - expected) / expected;
    bins++;
    expected = got = 0;
  }
  assert_int_equal(inside, DRAWS);
  if (!(chi < bins + 5 * sqrt(2 * bins))) fail_msg("chi-squared is %g over %g bins", chi, bins);
}

static void greedy_takes_the_first_of_the_best(void **state) {
  bench *b = fresh(state, 2);
  const uint32_t places[] = {b->size - 1, 256, 255, 0};
  for (size_t i = 0; i < DN_COUNT(places); i++) {
    b->logits[places[i]] = 30;
    assert_int_equal(draw_one(b, (dunlin_sampling){0}), places[i]);
  }
  b->logits[77] = 30.1F;
  const dunlin_sampling as_good[] = {{0, 5, 0.5F}, {1e-5F}, {5, 1}, {1, 0, 1e-6F}, {1, .min_p = 1}};
  const uint32_t *ids = draw(b, 20, as_good, DN_COUNT(as_good), 0);
  for (size_t i = 0; i < 20; i++) assert_int_equal(ids[i], 77);
}

static void draws_follow_the_distribution(void **state) {
  static const dunlin_sampling cases[] = {
      {1}, {3, 7}, {0.7F, 0, 0.6F}, {1.5F, .min_p = 0.3F}, {2, 40, 0.7F, 0.05F}, {0.5F, 1000000},
  };
  for (size_t i = 0; i < DN_COUNT(cases); i++) assert_distributed(fresh(state, 2), &cases[i], i % 2);
}

static void minus_infinity_is_never_drawn(void **state) {
  bench *b = fresh(state, 1);
  fill(b, -INFINITY);
  assert_int_equal(draw_one(b, (dunlin_sampling){0}), DN_NOTHING_ALLOWED);
  assert_int_equal(draw_one(b, (dunlin_sampling){1000, 40, 0.9F}), DN_NOTHING_ALLOWED);
  b->logits[3] = -50;
  b->logits[1500] = -51;
  assert_distributed(b, &(dunlin_sampling){1, 40, 0.99F}, false);
}

static void logits_that_are_not_finite_are_reported(void **state) {
  static const dunlin_sampling options[] = {{0}, {1}, {1, 40, 0.9F}};
  for (int infinite = 0; infinite < 2; infinite++) {
    bench *b = fresh(state, 1);
    b->logits[1234] = infinite ? INFINITY : NAN;
    const uint32_t *ids = draw(b, 3, options, 3, 0);
    for (size_t i = 0; i < 3; i++) assert_int_equal(ids[i], DN_NOT_A_NUMBER);
  }
}

static void a_draw_depends_on_its_seed_and_position_alone(void **state) {
  bench *b = fresh(state, 0.1);
  const dunlin_sampling options[] = {{0}, {1, 0, 0.9F, .seed = 3}, {1, 500, .seed = 4}};
  const uint32_t *together = draw(b, 9, options, 3, 100);
  for (uint32_t i = 0; i < 9; i++) assert_int_equal(*draw(b, 1, &options[i % 3], 1, 100 + i), together[i]);
  assert_int_not_equal(together[1], together[4]);
}

static void penalties_count_the_prompt_and_every_draw(void **state) {
  static const dunlin_sampling cases[] = {{.repeat_penalty = 1.3F},
                                          {.presence_penalty = 0.4F},
                                          {.frequency_penalty = 0.15F},
                                          {0, 0, 0, 0, 0.9F, -0.2F, 0.3F}};
  for (size_t c = 0; c < 2 * DN_COUNT(cases); c++) {
    const dunlin_sampling *s = &cases[c / 2];
    bench *b = fresh(state, 1);
    for (uint32_t i = 0; c % 2 && i < b->size; i++) b->logits[i] -= 6;
    rank(b);
    uint32_t history[16] = {b->order[0], b->order[2], b->order[0], b->order[1], b->order[0]}, prompt = 3;
    dn_sampler_remember(&b->sampler, 0, history, prompt, 5);
    for (size_t count = 5; count < DN_COUNT(history); count++) {
      double best = -INFINITY;
      for (uint32_t id = 0; id < b->size; id++) {
        double logit = b->logits[id], in_all = 0, in_reply = 0, repeat = s->repeat_penalty ? s->repeat_penalty : 1;
        for (size_t i = 0; i < count; i++) in_all += history[i] == id, in_reply += i >= prompt && history[i] == id;
        if (in_all) logit = logit > 0 ? logit / repeat : logit * repeat;
        logit -= (in_reply > 0) * (double)s->presence_penalty + in_reply * s->frequency_penalty;
        if (logit > best) best = logit, history[count] = id;
      }
      assert_int_equal(draw_one(b, *s), history[count]);
    }
  }
}

static void masks_and_biases_apply_to_their_own_rows(void **state) {
  bench *b = fresh(state, 1);
  rank(b);
  uint32_t *mask = dn_ops_alloc(&b->ops, b->sampler.stride / 32, sizeof *mask), last = b->size - 1;
  const uint32_t allowed[] = {b->order[40], b->order[900]};
  for (size_t i = 0; i < 2; i++) mask[allowed[i] / 32] |= 1U << allowed[i] % 32;
  dn_sampler_set_mask(&b->sampler, 1, mask);
  dn_sampler_set_mask(&b->sampler, 4, mask);
  dn_sampler_set_biases(&b->sampler, 7, &(dunlin_bias){b->order[0], -INFINITY}, 1);
  dn_sampler_set_biases(&b->sampler, 8, (dunlin_bias[]){{0, 20}, {9, -1}, {10, 30}, {last - 1, 1}, {last, 40}}, 5);
  dn_sampler_set_biases(&b->sampler, 9, &(dunlin_bias){allowed[1], 20}, 1);
  memcpy(b->extras, (dn_row_extras[]){{0}, {true}, {0, 7, 1}, {0, 8, 5}, {true, 9, 1}, {0, 8, 4}},
         6 * sizeof *b->extras);
  const uint32_t expected[] = {b->order[0], allowed[0], b->order[1], last, allowed[1], 10};
  assert_memory_equal(draw(b, 6, &(dunlin_sampling){0}, 1, 0), expected, sizeof expected);
}

static void logprobs_are_those_of_the_untouched_logits(void **state) {
  bench *b = fresh(state, 3);
  b->logits[5] = b->logits[1000] = b->logits[b->size - 1] = 9;
  b->logits[6] = -INFINITY;
  reference(b, &(dunlin_sampling){1});
  double offset = log(*b->chances) - b->logits[*b->order];
  dn_sampler_set_biases(&b->sampler, 0, &(dunlin_bias){b->order[0], -5}, 1);
  static const uint32_t tops[] = {DUNLIN_MAX_TOP_LOGPROBS, 0, 1, 7};
  for (size_t row = 0; row < DN_COUNT(tops); row++) b->extras[row] = (dn_row_extras){0, 0, 1, 1 + tops[row]};
  const uint32_t *ids = draw(b, 5, &(dunlin_sampling){4, 300, .seed = 1}, 1, 0);
  const dn_report *reports = dn_rig_read(&b->ops, b->sampler.reports);
  for (size_t row = 0; row < DN_COUNT(tops); row++) {
    assert_true(fabs(reports[row].logprob - (b->logits[ids[row]] + offset)) < 1e-4);
    for (uint32_t i = 0; i < tops[row]; i++) {
      assert_int_equal(reports[row].top[i].token, b->order[i]);
      assert_true(fabs(reports[row].top[i].logprob - log(b->chances[i])) < 1e-4);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(greedy_takes_the_first_of_the_best),
      cmocka_unit_test(draws_follow_the_distribution),
      cmocka_unit_test(minus_infinity_is_never_drawn),
      cmocka_unit_test(logits_that_are_not_finite_are_reported),
      cmocka_unit_test(a_draw_depends_on_its_seed_and_position_alone),
      cmocka_unit_test(penalties_count_the_prompt_and_every_draw),
      cmocka_unit_test(masks_and_biases_apply_to_their_own_rows),
      cmocka_unit_test(logprobs_are_those_of_the_untouched_logits),
  };
  return cmocka_run_group_tests(tests, open_bench, close_bench);
}
