// The scheduler over a model in miniature. A position's "key" is a hash of its token and of every key before it, read
// through the page table, so a page that is stale, misplaced or overwritten changes the tokens that follow.
// A window page holds the same keys, and a state the hash of all keys so far: each run checks those that it is given.
#pragma once

#include "../testing.h"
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

uint64_t mix(uint64_t a, uint64_t b);
uint32_t below(world *w, uint32_t limit);

dn_scheduler_limits with_pools(dn_scheduler_limits limits, uint32_t window, uint64_t state_bytes);
world *create(dn_scheduler_limits limits, uint64_t seed);
void destroy(world *w);

// The prompt starts with up to `shared` tokens of `like`.
void begin(world *w, client *c, const client *like, size_t shared, size_t prompt, size_t reply);
void end_job(world *w, client *c);
// Plans and computes a step, and returns its number of tokens.
uint32_t take_off(world *w, uint32_t guesses);
// False if no step is in flight.
bool land(world *w);
void check_pages(const world *w);
// Runs until every job has ended.
void drain(world *w);
