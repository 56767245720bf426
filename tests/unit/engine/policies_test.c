// The pacer against a GPU that exists only as times, and the speculator's look-up and account.
#include <math.h>

#include "../testing.h"
#include "engine/pacer.h"
#include "engine/speculator.h"

typedef struct {
  double step;   // seconds on the GPU
  double delay;  // until a result can be seen
  double period; // if not zero, the host looks only so often
  bool awaited;
} gpu;

// Returns the share of the time that the GPU was busy, once the pacer has had time to settle.
static double simulate(dn_pacer *pacer, gpu g) {
  enum { STEPS = 2000 };
  double done[STEPS + DN_MAX_FLIGHTS], now = pacer->last, start = 0;
  dn_pacer_restart(pacer);
  for (size_t sent = 0, landed = 0; landed < STEPS; landed++) {
    for (; sent - landed < pacer->depth; sent++) done[sent] = fmax(now, sent ? done[sent - 1] : 0) + g.step;
    now = done[landed] + g.delay;
    if (g.period) now = ceil(now / g.period) * g.period;
    dn_pacer_note(pacer, now, g.awaited);
    if (landed == STEPS / 2) start = now;
  }
  return g.step * STEPS / 2 / (now - start);
}

static void prompt_results_keep_the_ring_shallow(void **state) {
  (void)state;
  static const double steps[] = {0.0013, 0.03, 2};
  for (size_t i = 0; i < DN_COUNT(steps); i++) {
    dn_pacer pacer = {4, 4};
    assert_true(simulate(&pacer, (gpu){steps[i], 0.0001, 0, true}) > 0.99);
    assert_int_equal(pacer.depth, 4);
    assert_true(fabs(pacer.step_seconds / steps[i] - 1) < 0.01);
  }
}

static void late_results_deepen_the_ring_until_they_come_promptly_again(void **state) {
  (void)state;
  for (uint32_t least = 2; least <= 4; least += 2) {
    dn_pacer pacer = {least, least};
    assert_true(simulate(&pacer, (gpu){0.004, 0, 0.1, true}) > 0.95);
    assert_true(simulate(&pacer, (gpu){0.004, 0.1, 0, true}) > 0.7);
    assert_true(simulate(&pacer, (gpu){0.004, 0, 0, true}) > 0.99);
    assert_int_equal(pacer.depth, least);
  }
}

static void a_slow_reader_does_not_deepen_the_ring(void **state) {
  (void)state;
  dn_pacer pacer = {4, 4};
  simulate(&pacer, (gpu){0.004, 0, 0.1, false});
  assert_int_equal(pacer.depth, 4);
}

static void look_up_follows_the_longest_then_latest_match(void **state) {
  (void)state;
  static const struct {
    uint32_t ids[20], count, guesses[DN_MAX_GUESSES];
  } cases[] = {
      {{1}, 1},
      {{1, 2, 7, 1, 2}, 5},
      {{1, 2, 3, 7, 8, 9, 1, 2, 3}, 9, {7, 8, 9}},
      {{1, 2, 3, 7, 1, 2, 3, 8, 9, 1, 2, 3}, 12, {8, 9, 1}},
      {{4, 1, 2, 3, 7, 1, 2, 3, 8, 4, 1, 2, 3}, 13, {7, 1, 2}},
      {{5, 6, 5, 6, 5}, 5, {6, 5, 6}},
  };
  for (size_t i = 0; i < DN_COUNT(cases); i++) {
    uint32_t guesses[DN_MAX_GUESSES] = {0};
    assert_int_equal(dn_look_up(cases[i].ids, cases[i].count, guesses), cases[i].guesses[0] != 0);
    assert_memory_equal(guesses, cases[i].guesses, sizeof guesses);
  }
}

// What 10,000 tokens cost, in plain steps, if so many of each round's guesses are right.
static double cost_of(uint32_t right, double round_cost) {
  dn_speculator s = {0};
  double total = 0;
  for (uint32_t tokens = 0; tokens < 10000;) {
    total += s.rest ? 1 : round_cost;
    tokens += s.rest ? 1 : 1 + right;
    if (s.rest)
      s.rest--;
    else
      dn_speculator_settle(&s, NULL, DN_MAX_GUESSES, right, round_cost);
  }
  return total;
}

static void speculation_goes_on_only_while_it_pays(void **state) {
  (void)state;
  assert_true(cost_of(1, 1.5) == 7500);
  assert_true(cost_of(0, 1.5) < 10100);
  assert_true(cost_of(3, 10) < 10200);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(prompt_results_keep_the_ring_shallow),
      cmocka_unit_test(late_results_deepen_the_ring_until_they_come_promptly_again),
      cmocka_unit_test(a_slow_reader_does_not_deepen_the_ring),
      cmocka_unit_test(look_up_follows_the_longest_then_latest_match),
      cmocka_unit_test(speculation_goes_on_only_while_it_pays),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
