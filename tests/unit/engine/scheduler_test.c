// The scheduler over a model in miniature. A position's "key" is a hash of its token and of every key before it, read
// through the page table, so a page that is stale, misplaced or overwritten changes the tokens that follow.
// A window page holds the same keys, and a state the hash of all keys so far: each run checks those that it is given.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

#include "engine/scheduler.h"

enum { MAX_PAGES = 128, MAX_SLOTS = 6, MAX_STATES = MAX_SLOTS + MAX_PAGES, CLIENTS = 10, FLIGHTS = 5, GUESSES = 3 };

#define LARGE_STATE 50000000 // bytes
#define SMALL_STATE 100000

typedef struct {
  dn_job job;
  uint64_t seed;
  bool active;
  bool endless; // it has no stop token
  uint64_t computed;
} client;

typedef struct {
  client *to[MAX_SLOTS];
  uint32_t ids[MAX_SLOTS][1 + GUESSES], guessed[GUESSES], guesses;
} flight;

typedef struct {
  dn_scheduler s;
  uint64_t keys[MAX_PAGES][DN_PAGE_TOKENS], window_keys[MAX_PAGES][DN_PAGE_TOKENS], states[MAX_STATES];
  uint32_t latest[MAX_SLOTS];
  client clients[CLIENTS];
  flight flights[FLIGHTS];
  uint32_t first, count;
  uint64_t random, finished, confirmed;
} world;

static uint64_t mix(uint64_t a, uint64_t b) {
  uint64_t x = (a ^ a >> 31) * 0x9e3779b97f4a7c15 + b + 1;
  return (x ^ x >> 29) * 0xbf58476d1ce4e5b9;
}

static uint32_t below(world *w, uint32_t limit) { return (uint32_t)((w->random = mix(w->random, 0)) >> 33) % limit; }

static bool regime(const world *w, size_t length) { return w->s.limits.long_after && length > w->s.limits.long_after; }

static uint32_t sample(uint64_t key, uint64_t seed) { return (uint32_t)(mix(key, seed) >> 40) % 1000; }

// What a client gets alone, after the first `count` of these tokens.
static uint32_t expected(const world *w, const client *c, const uint32_t *ids, size_t count) {
  uint64_t sum = 0, key = 0;
  for (size_t i = 0; i < count; i++) sum = mix(sum, key = mix(sum, 2 * ids[i] + regime(w, count)));
  return sample(key, c->seed);
}

static uint64_t *window_key(world *w, const dn_run *run, uint32_t position) {
  uint32_t page = run->past.window_pages[position / DN_PAGE_TOKENS];
  assert_true(page < w->s.limits.pools.window_pages);
  return &w->window_keys[page][position % DN_PAGE_TOKENS];
}

static uint64_t *state_at(world *w, uint32_t state) {
  assert_true(state < w->s.limits.pools.states);
  return &w->states[state];
}

// `before` and `after` hash the keys without and with the one at position `i` of the run's sequence.
static void recur(world *w, const dn_run *run, uint32_t i, uint64_t before, uint64_t after) {
  const dn_past *past = &run->past;
  assert_true(past->checkpoint_after < run->count &&
              !past->checkpoint_after == (past->checkpoint_state == DN_NO_STATE));
  if (i == run->position)
    assert_int_equal(past->from_state == DN_NO_STATE ? 0 : *state_at(w, past->from_state), before);
  if (i + 1 == run->position + past->checkpoint_after) *state_at(w, past->checkpoint_state) = after;
  if (i + 1 == run->position + run->count) *state_at(w, past->to_state) = after;
}

// A step's runs go at once, so none may write what another needs.
static void check_overlaps(world *w, const dn_run *runs, uint32_t count) {
  uint32_t window = w->s.limits.window;
  for (const dn_run *a = runs; a < runs + count; a++) {
    uint32_t first = a->position + 1 - DN_MIN(window, a->position + 1);
    for (uint32_t i = first; window && i < a->position + a->count + a->guesses; i++)
      assert_true(*window_key(w, a, i) == w->keys[a->past.pages[i / DN_PAGE_TOKENS]][i % DN_PAGE_TOKENS]);
    for (const dn_run *b = runs; w->s.limits.pools.states && b < runs + count; b++) {
      uint32_t end = a->past.to_state, inside = a->past.checkpoint_state;
      assert_true(a == b || (end != b->past.from_state && end != b->past.to_state));
      if (inside == DN_NO_STATE) continue;
      assert_true(inside != b->past.from_state && inside != b->past.to_state);
      assert_true(a == b || inside != b->past.checkpoint_state);
    }
  }
}

static void compute(world *w, flight *f, const dn_run *run) {
  client *c = (client *)run->job;
  const dn_job *job = run->job;
  uint64_t sum = 0;
  for (uint32_t i = 0, end = run->position + run->count; i < end + run->guesses; i++) {
    assert_true(i / DN_PAGE_TOKENS < job->slot->page_count);
    uint32_t page = run->past.pages[i / DN_PAGE_TOKENS];
    uint64_t *key = &w->keys[page][i % DN_PAGE_TOKENS];
    if (i >= run->position) {
      assert_true(w->s.pages.all[page].users == 1 && !w->s.pages.all[page].count);
      uint32_t id = i >= end ? f->guessed[i - end] : i < job->tokens.count ? job->tokens.ids[i] : w->latest[run->slot];
      *key = mix(sum, 2 * id + regime(w, run->length));
      if (w->s.limits.window) *window_key(w, run, i) = *key;
      if (w->s.limits.pools.states) recur(w, run, i, sum, mix(sum, *key));
    }
    sum = mix(sum, *key);
    if (!run->samples || i + 1 < end) continue;
    uint32_t row = i + 1 - end, id = f->ids[run->slot][row] = w->latest[run->slot] = sample(*key, c->seed);
    if (row < run->guesses) f->guessed[row] = id + !below(w, 3);
  }
  c->computed += run->count;
  if (run->samples) f->to[run->slot] = c;
}

// Returns the step's number of tokens.
static uint32_t take_off(world *w, uint32_t guesses) {
  dn_run runs[MAX_SLOTS];
  if (w->s.limits.pools.states) guesses = 0;
  uint32_t count = w->count < FLIGHTS ? dn_schedule(&w->s, runs, guesses) : 0, tokens = 0;
  if (!count) return 0;
  flight *f = &w->flights[(w->first + w->count++) % FLIGHTS];
  *f = (flight){.guesses = runs->guesses};
  for (uint32_t i = 0; i < count; i++) {
    compute(w, f, &runs[i]);
    tokens += runs[i].count + runs[i].guesses;
  }
  check_overlaps(w, runs, count);
  assert_true(tokens <= w->s.limits.chunk);
  return tokens;
}

static void end(world *w, client *c) {
  dn_scheduler_remove(&w->s, &c->job);
  c->active = false;
  for (size_t i = 0; i < FLIGHTS; i++)
    for (size_t slot = 0; slot < MAX_SLOTS; slot++)
      if (w->flights[i].to[slot] == c) w->flights[i].to[slot] = NULL;
}

static void receive(world *w, const flight *f, client *c, const uint32_t *ids) {
  dn_job *job = &c->job;
  if (f->guesses) job->guessing = false;
  for (uint32_t i = 0;; i++, w->confirmed++) {
    assert_int_equal(ids[i], expected(w, c, job->tokens.ids, job->tokens.count));
    assert_true(dn_tokens_add(&job->tokens, ids[i]));
    job->pending--;
    if (job->tokens.count == job->limit || (ids[i] < 10 && !c->endless)) { // a stop token comes with steps in flight
      end(w, c);
      w->finished++;
    }
    if (!c->active || i >= GUESSES || i == f->guesses || ids[i] != f->guessed[i]) return;
    dn_job_confirm(job);
  }
}

static bool land(world *w) {
  if (!w->count) return false;
  const flight *f = &w->flights[w->first];
  for (size_t slot = 0; slot < MAX_SLOTS; slot++)
    if (f->to[slot]) receive(w, f, f->to[slot], f->ids[slot]);
  w->first = (w->first + 1) % FLIGHTS;
  w->count--;
  return true;
}

// The prompt starts with up to `shared` tokens of `like`.
static void begin(world *w, client *c, const client *like, size_t shared, size_t prompt, size_t reply) {
  dunlin_tokens tokens = {0};
  for (size_t i = 0; i < prompt; i++)
    assert_true(dn_tokens_add(&tokens, i < DN_MIN(shared, like->job.tokens.count) ? like->job.tokens.ids[i]
                                                                                  : 1000 + below(w, 1 << 20)));
  dunlin_tokens_free(&c->job.tokens);
  *c = (client){{tokens, prompt, DN_MIN(prompt + reply, w->s.limits.context + 1)}, below(w, 3), true};
  dn_scheduler_add(&w->s, &c->job);
}

// Each item is free, or on one page that can still be found.
static void check_annex(const world *w, const dn_annex *annex) {
  uint32_t attached = 0;
  for (uint32_t i = 0; annex->count && i < w->s.pages.count; i++) {
    if (!dn_annex_has(annex, i)) continue;
    assert_true(annex->items[annex->item_of[i]].page == i && (w->s.pages.all[i].users || w->s.pages.all[i].count));
    attached++;
  }
  for (uint32_t i = 0; i < annex->count; i++) attached -= annex->items[i].page != DN_NO_ITEM;
  assert_int_equal(attached, 0);
}

static void check_pages(const world *w) {
  check_annex(w, &w->s.windows);
  check_annex(w, &w->s.checkpoints);
  uint32_t users[MAX_PAGES] = {0}, idle = 0, cached = 0;
  for (const dn_job *job = w->s.jobs; job; job = job->next)
    for (uint32_t i = 0; job->slot && i < job->slot->page_count; i++) users[job->slot->pages[i]]++;
  for (uint32_t i = 0; i < w->s.pages.count; i++) {
    const dn_page *page = &w->s.pages.all[i];
    assert_int_equal(page->users, users[i]);
    assert_true(!page->child || page->count == DN_PAGE_TOKENS);
    idle += !users[i];
    cached += !users[i] && page->count;
  }
  assert_int_equal(w->s.pages.idle, idle);
  assert_int_equal(w->s.pages.cached, cached);
}

static void drain(world *w) {
  while (take_off(w, 0) || land(w)) check_pages(w);
  assert_null(w->s.jobs);
  assert_int_equal(w->s.pages.idle, w->s.pages.count);
}

static world *create(dn_scheduler_limits limits, uint64_t seed) {
  world *w = calloc(1, sizeof *w);
  assert_true(w && dn_scheduler_create(&w->s, limits, NULL));
  w->random = seed;
  return w;
}

static void destroy(world *w) {
  for (size_t i = 0; i < CLIENTS; i++) dunlin_tokens_free(&w->clients[i].job.tokens);
  dn_scheduler_free(&w->s);
  free(w);
}

static dn_scheduler_limits with_pools(dn_scheduler_limits limits, uint32_t window, uint64_t state_bytes) {
  limits.window = window;
  limits.pools = dn_size_pools(limits.context, limits.chunk, limits.slots, window, state_bytes);
  return limits;
}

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
  for (uint32_t seed = 0, seeds = getenv("DUNLIN_TEST_FULL") ? 3000 : 120; seed < seeds; seed++) {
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
        end(w, c);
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

// ---- Reuse where layers slide or recur ----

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
  end(w, c);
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

static void pools_do_not_grow_with_the_context(void **state) {
  (void)state;
  dn_pools pools = dn_size_pools(1 << 17, 512, 1, 1024, LARGE_STATE);
  assert_true(pools.window_pages * DN_PAGE_TOKENS < 3 * 1024 && pools.states == 6);
  assert_true(dn_size_pools(1 << 17, 512, 128, 0, LARGE_STATE).states < 128 + 24);
  assert_int_equal(dn_size_pools(1100, 512, 4, 1024, 0).window_pages, 18);
}

// ---- Watchdogs ----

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
      cmocka_unit_test(a_second_turn_computes_at_most_a_page_again),
      cmocka_unit_test(a_turn_that_drops_a_long_reply_resumes_near_the_end_of_the_prompt),
      cmocka_unit_test(another_question_about_a_document_resumes_within_a_chunk),
      cmocka_unit_test(a_system_prompt_is_computed_once_together_and_twice_in_turn),
      cmocka_unit_test(pools_do_not_grow_with_the_context),
      cmocka_unit_test(steps_shorten_as_the_keys_grow),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
