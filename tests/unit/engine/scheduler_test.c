#include "world.h"

static dn_scheduler_limits random_limits(uint32_t seed, bool slides, bool recurs) {
  static const uint32_t chunks[] = {1, 3, 50, 64, 300}, windows[] = {1, 2, 40, 64, 65, 66, 128, 200};
  uint32_t slots = 1 + seed % MAX_SLOTS, window = slides ? windows[mix(seed, 1) >> 61] : 0;
  uint32_t context = 100 + seed * 37 % 600 * (slides || recurs ? 1 + seed % 11 / 3 : 1);
  dn_scheduler_limits limits = {context, chunks[seed % 5], slots, seed % 7 < 3 ? 90 + seed % 400 : 0};
  limits = with_pools(limits, window, !recurs ? 0 : seed % 13 % 2 ? LARGE_STATE : SMALL_STATE);
  if (seed % 9 == 8) limits.pairs = (dn_pair_limit){5000, context};
  if (seed % 17 % 2) return limits;
  // Pools with nothing to spare.
  uint32_t least = slots * (DN_CEIL_DIV(window, DN_PAGE_TOKENS) + 2) + DN_CEIL_DIV(limits.chunk, DN_PAGE_TOKENS);
  limits.pools = (dn_pools){DN_MIN(limits.pools.window_pages, least), recurs ? slots + seed % 19 % 3 : 0};
  return limits;
}

static void random_traffic(bool slides, bool recurs) {
  uint64_t finished = 0, preemptions = 0, cached = 0, confirmed = 0;
  for (uint32_t seed = 0, seeds = is_on("DUNLIN_TEST_FULL") ? 3000 : 120; seed < seeds; seed++) {
    world *w = create(random_limits(seed, slides, recurs), seed);
    uint32_t context = w->s.limits.context, clients = seed % 4 ? CLIENTS : 2;
    for (int turn = 0; turn < 3000; turn++) {
      client *c = &w->clients[below(w, clients)];
      uint32_t event = below(w, 200), prompt = 1 + below(w, below(w, 4) ? context / 2 : context);
      if (prompt > DN_PAGE_TOKENS && !below(w, 4)) prompt -= prompt % DN_PAGE_TOKENS;
      if (event < 8 && !c->active) {
        begin(w, c, &w->clients[below(w, clients)], below(w, context), prompt, 1 + below(w, 150));
        c->job.whole = !below(w, 10);
      } else if (event == 8 && c->active) {
        end_job(w, c);
      } else if (event % 2) {
        take_off(w, below(w, GUESSES + 1));
      } else {
        land(w);
      }
      check_pages(w);
    }
    drain(w);
    finished += w->finished;
    confirmed += w->confirmed;
    preemptions += w->s.preemptions;
    cached += w->s.cached_tokens;
    destroy(w);
  }
  assert_true(finished > 1000 && preemptions > 100 && cached > 10000 &&
              (recurs || confirmed > 100)); // every path was taken
}

static void random_traffic_changes_no_token_and_leaks_no_page(void **state) {
  (void)state;
  random_traffic(false, false);
}

static void random_traffic_reads_only_its_own_windows(void **state) {
  (void)state;
  random_traffic(true, false);
}

static void random_traffic_resumes_only_from_its_own_states(void **state) {
  (void)state;
  random_traffic(false, true);
  random_traffic(true, true);
}

static void requests_share_whole_pages_while_they_run(void **state) {
  (void)state;
  world *w = create((dn_scheduler_limits){1024, 256, 4}, 1);
  for (size_t i = 0; i < 4; i++) begin(w, &w->clients[i], w->clients, i ? 520 : 0, 530, 2);
  drain(w);
  assert_int_equal(w->s.preemptions, 0);
  for (size_t i = 1; i < 4; i++) {
    assert_int_equal(w->clients[i].job.cached, 512);
    assert_int_equal(w->clients[i].computed, 530 - 512 + 1);
  }
  destroy(w);
}

static void conversations_outlast_each_other_in_the_cache(void **state) {
  (void)state;
  world *w = create((dn_scheduler_limits){1024, 256, 1}, 1);
  for (size_t turn = 0; turn < 6; turn++) {
    client *c = &w->clients[turn % 2];
    size_t before = c->job.tokens.count;
    begin(w, c, c, before, before + 100, 1);
    drain(w);
    assert_int_equal(c->job.cached, before ? before - 1 : 0);
  }
  destroy(w);
}

static void a_long_prompt_does_not_stall_a_reply(void **state) {
  (void)state;
  world *w = create((dn_scheduler_limits){1024, 512, 2}, 1);
  client *reply = w->clients, *prompt = w->clients + 1;
  begin(w, prompt, prompt, 0, 5, 1);
  begin(w, reply, reply, 0, 5, 100);
  assert_true(take_off(w, 0) && land(w));
  begin(w, prompt, prompt, 0, 800, 1);
  for (size_t step = 1; step <= 6; step++) {
    assert_int_equal(take_off(w, 0), 512 / 4);
    assert_true(land(w));
    assert_int_equal(reply->job.tokens.count, 6 + step);
  }
  drain(w);
  destroy(w);
}

static void steps_shorten_as_the_keys_grow(void **state) {
  (void)state;
  enum { MOST = 200000, PROMPT = 6000 };
  for (uint32_t keys = 512; keys <= 8192; keys *= 16) { // if every layer slides, there are never too many
    world *w = create((dn_scheduler_limits){8192, 256, 1, .pairs = {MOST, keys}}, 1);
    begin(w, w->clients, w->clients, 0, PROMPT, 1);
    for (uint32_t done = 0, count; done < PROMPT; land(w)) {
      done += count = take_off(w, 0);
      uint32_t pairs = count * DN_MIN(done, keys);
      assert_true(pairs <= MOST && (count == 256 || pairs > MOST / 3 || done == PROMPT));
    }
    drain(w);
    destroy(w);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(random_traffic_changes_no_token_and_leaks_no_page),
      cmocka_unit_test(random_traffic_reads_only_its_own_windows),
      cmocka_unit_test(random_traffic_resumes_only_from_its_own_states),
      cmocka_unit_test(requests_share_whole_pages_while_they_run),
      cmocka_unit_test(conversations_outlast_each_other_in_the_cache),
      cmocka_unit_test(a_long_prompt_does_not_stall_a_reply),
      cmocka_unit_test(steps_shorten_as_the_keys_grow),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
