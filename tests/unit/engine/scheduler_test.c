// The scheduler over a model in miniature. A position's "key" is a hash of its token and of every key before it, read
// through the page table, so a page that is stale, misplaced or overwritten changes the tokens that follow.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>

#include "engine/scheduler.h"

enum { MAX_PAGES = 16, MAX_SLOTS = 6, CLIENTS = 10, FLIGHTS = 5, GUESSES = 3 };

typedef struct {
  dn_job job;
  uint64_t seed;
  bool active;
  uint64_t computed;
} client;

typedef struct {
  client *to[MAX_SLOTS];
  uint32_t ids[MAX_SLOTS][1 + GUESSES], guessed[GUESSES], guesses;
} flight;

typedef struct {
  dn_scheduler s;
  uint64_t keys[MAX_PAGES][DN_PAGE_TOKENS];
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

static void compute(world *w, flight *f, const dn_run *run) {
  client *c = (client *)run->job;
  const dn_job *job = run->job;
  uint64_t sum = 0;
  for (uint32_t i = 0, end = run->position + run->count; i < end + run->guesses; i++) {
    assert_true(i / DN_PAGE_TOKENS < job->slot->page_count);
    uint32_t page = job->slot->pages[i / DN_PAGE_TOKENS];
    uint64_t *key = &w->keys[page][i % DN_PAGE_TOKENS];
    if (i >= run->position) {
      assert_true(w->s.pages.all[page].users == 1 && !w->s.pages.all[page].count);
      uint32_t id = i >= end ? f->guessed[i - end] : i < job->tokens.count ? job->tokens.ids[i] : w->latest[run->slot];
      *key = mix(sum, 2 * id + regime(w, run->length));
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
  uint32_t count = w->count < FLIGHTS ? dn_schedule(&w->s, runs, guesses) : 0, tokens = 0;
  if (!count) return 0;
  flight *f = &w->flights[(w->first + w->count++) % FLIGHTS];
  *f = (flight){.guesses = runs->guesses};
  for (uint32_t i = 0; i < count; i++) {
    compute(w, f, &runs[i]);
    tokens += runs[i].count + runs[i].guesses;
  }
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
    if (job->tokens.count == job->limit || ids[i] < 10) { // a stop token comes with steps in flight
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

static void check_pages(const world *w) {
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

static void random_traffic_changes_no_token_and_leaks_no_page(void **state) {
  (void)state;
  uint64_t finished = 0, preemptions = 0, cached = 0, confirmed = 0;
  for (uint32_t seed = 0; seed < 120; seed++) {
    static const uint32_t chunks[] = {1, 3, 50, 64, 300};
    uint32_t context = 100 + seed * 37 % 600, clients = seed % 4 ? CLIENTS : 2;
    world *w = create(
        (dn_scheduler_limits){context, chunks[seed % 5], 1 + seed % MAX_SLOTS, seed % 7 < 3 ? 90 + seed : 0}, seed);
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
  assert_true(finished > 1000 && preemptions > 100 && cached > 10000 && confirmed > 100); // every path was taken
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

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(random_traffic_changes_no_token_and_leaks_no_page),
      cmocka_unit_test(requests_share_whole_pages_while_they_run),
      cmocka_unit_test(conversations_outlast_each_other_in_the_cache),
      cmocka_unit_test(a_long_prompt_does_not_stall_a_reply),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
