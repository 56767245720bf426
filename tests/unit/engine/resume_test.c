// How much is computed again where layers slide or recur.
#include "world.h"

static const struct {
  uint32_t window;
  uint64_t state_bytes;
} models[] = {{512}, {128}, {0, LARGE_STATE}, {0, SMALL_STATE}, {512, LARGE_STATE}};

static world *create_model(size_t model, uint32_t slots) {
  dn_scheduler_limits limits = {MAX_PAGES * DN_PAGE_TOKENS, 256, slots};
  return create(with_pools(limits, models[model].window, models[model].state_bytes), 1);
}

// Stops a reply after so many tokens, with as many steps in flight as can be.
static void reply_for(world *w, client *c, size_t tokens) {
  c->endless = true;
  while (c->job.tokens.count < c->job.prompt + tokens) assert_true(take_off(w, 0) || land(w));
  while (take_off(w, 0)) continue;
  end_job(w, c);
  drain(w);
}

// Says what a turn computed of the prompt that it shares with the turn before.
static size_t computed_again(world *w, client *c, size_t shared, size_t reply) {
  begin(w, c, c, shared, shared + 50, 4000);
  reply_for(w, c, reply);
  assert_int_equal(c->computed, c->job.tokens.count - 1 + FLIGHTS - c->job.cached);
  return shared - c->job.cached;
}

static void a_second_turn_computes_at_most_a_page_again(void **state) {
  (void)state;
  for (size_t model = 0; model < DN_COUNT(models); model++) {
    world *w = create_model(model, 1);
    client *c = w->clients;
    computed_again(w, c, 1500, 100);
    for (size_t turn = 0; turn < DN_PAGE_TOKENS; turn++) { // replies end at every place in a page
      size_t again = computed_again(w, c, c->job.tokens.count, 15);
      assert_true(again <= (models[model].state_bytes ? DN_PAGE_TOKENS : 0));
    }
    destroy(w);
  }
}

static void a_turn_that_drops_a_long_reply_resumes_near_the_end_of_the_prompt(void **state) {
  (void)state;
  for (size_t model = 0; model < DN_COUNT(models); model++) {
    world *w = create_model(model, 1);
    client *c = w->clients;
    computed_again(w, c, 2000, 2500);
    for (size_t dropped = 2; dropped <= 32; dropped += 10)
      assert_true(computed_again(w, c, c->job.prompt - dropped, 1500) + dropped < 32 + DN_PAGE_TOKENS);
    destroy(w);
  }
}

static void another_question_about_a_document_resumes_within_a_chunk(void **state) {
  (void)state;
  for (size_t model = 0; model < DN_COUNT(models); model++) {
    world *w = create_model(model, 1);
    computed_again(w, w->clients, 4000, 300);
    assert_true(computed_again(w, w->clients, 3850, 1) < 256 + DN_PAGE_TOKENS);
    destroy(w);
  }
}

static void a_system_prompt_is_computed_once_together_and_twice_in_turn(void **state) {
  (void)state;
  for (size_t model = 0; model < DN_COUNT(models); model++) {
    world *w = create_model(model, 4);
    for (size_t i = 0; i < 6; i++) begin(w, &w->clients[i], w->clients, i ? 910 : 0, 1500, 2);
    drain(w);
    for (size_t i = 1; i < 6; i++) assert_true(w->clients[i].job.cached == 896 && w->clients[i].computed == 1501 - 896);
    for (size_t i = 0; i < 12; i++) {
      begin(w, w->clients, w->clients, i ? 910 : 0, 2500, 100);
      drain(w);
      assert_true(i < 2 || w->clients->job.cached == 896);
    }
    destroy(w);
  }
}

// The pools are full of what earlier prompts left, so a newcomer takes first what nobody has asked to keep.
static void a_newcomer_takes_nothing_that_a_stop_or_a_guess_may_need(void **state) {
  (void)state;
  for (size_t model = 0; model < DN_COUNT(models); model++) {
    world *w = create_model(model, 2);
    client *c = w->clients, *newcomer = c + 1;
    for (uint32_t round = 0; round < 16; round++) {
      begin(w, c, c, 0, 700, 4000);
      c->endless = true;
      while (c->job.tokens.count < 15 * DN_PAGE_TOKENS - 1) assert_true(land(w) || take_off(w, 0));
      bool guesses = round % 2;
      for (int step = 0; step < 3; step++) take_off(w, guesses ? GUESSES : 0); // into the next page
      begin(w, newcomer, newcomer, 0, 700, 1);
      while (take_off(w, 0)) continue;
      reply_for(w, c, c->job.tokens.count - c->job.prompt + (guesses ? 10 : 0));
      assert_true(computed_again(w, c, c->job.tokens.count, 1) <= DN_PAGE_TOKENS);
    }
    destroy(w);
  }
}

static void pools_do_not_grow_with_the_context(void **state) {
  (void)state;
  dn_pools pools = dn_size_pools(1 << 17, 512, 1, 1024, LARGE_STATE);
  assert_true(pools.window_pages * DN_PAGE_TOKENS < 3 * 1024 && pools.states == 6);
  assert_true(dn_size_pools(1 << 17, 512, 128, 0, LARGE_STATE).states < 128 + 24);
  assert_int_equal(dn_size_pools(1100, 512, 4, 1024, 0).window_pages, 18);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_second_turn_computes_at_most_a_page_again),
      cmocka_unit_test(a_turn_that_drops_a_long_reply_resumes_near_the_end_of_the_prompt),
      cmocka_unit_test(another_question_about_a_document_resumes_within_a_chunk),
      cmocka_unit_test(a_system_prompt_is_computed_once_together_and_twice_in_turn),
      cmocka_unit_test(a_newcomer_takes_nothing_that_a_stop_or_a_guess_may_need),
      cmocka_unit_test(pools_do_not_grow_with_the_context),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
