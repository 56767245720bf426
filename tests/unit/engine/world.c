#include "world.h"

#include <stdlib.h>

uint64_t mix(uint64_t a, uint64_t b) {
  uint64_t x = (a ^ a >> 31) * 0x9e3779b97f4a7c15 + b + 1;
  return (x ^ x >> 29) * 0xbf58476d1ce4e5b9;
}

uint32_t below(world *w, uint32_t limit) { return (uint32_t)((w->random = mix(w->random, 0)) >> 33) % limit; }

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
  return &w->states[state % MAX_STATES];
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

uint32_t take_off(world *w, uint32_t guesses) {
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

void end_job(world *w, client *c) {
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
      end_job(w, c);
      w->finished++;
    }
    if (!c->active || i >= GUESSES || i == f->guesses || ids[i] != f->guessed[i]) return;
    dn_job_confirm(job);
  }
}

bool land(world *w) {
  if (!w->count) return false;
  const flight *f = &w->flights[w->first];
  for (size_t slot = 0; slot < MAX_SLOTS; slot++)
    if (f->to[slot]) receive(w, f, f->to[slot], f->ids[slot]);
  w->first = (w->first + 1) % FLIGHTS;
  w->count--;
  return true;
}

void begin(world *w, client *c, const client *like, size_t shared, size_t prompt, size_t reply) {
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

void check_pages(const world *w) {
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

void drain(world *w) {
  while (take_off(w, 0) || land(w)) check_pages(w);
  assert_null(w->s.jobs);
  assert_int_equal(w->s.pages.idle, w->s.pages.count);
}

world *create(dn_scheduler_limits limits, uint64_t seed) {
  world *w = calloc(1, sizeof *w);
  assert_true(w && dn_scheduler_create(&w->s, limits, NULL));
  w->random = seed;
  return w;
}

void destroy(world *w) {
  for (size_t i = 0; i < CLIENTS; i++) dunlin_tokens_free(&w->clients[i].job.tokens);
  dn_scheduler_free(&w->s);
  free(w);
}

dn_scheduler_limits with_pools(dn_scheduler_limits limits, uint32_t window, uint64_t state_bytes) {
  limits.window = window;
  limits.pools = dn_size_pools(limits.context, limits.chunk, limits.slots, window, state_bytes);
  return limits;
}
