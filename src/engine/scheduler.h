// Decides which tokens of which generations go into each step, and which KV pages they use. It knows no GPU.
//
// Steps are planned ahead of their results: a job's sampled tokens are *pending* until they reach the host.
// The oldest jobs run, each in a slot. Jobs that start alike share whole pages, and pages outlast their jobs as a
// cache. When pages run out, the youngest job waits again, and later computes what the cache has lost by then.
// For layers that slide or recur, see resume.h.
#pragma once

#include "engine/annex.h"
#include "engine/pages.h"
#include "model/pools.h"
#include "ops/past.h"

typedef struct dn_slot dn_slot;

// The caller fills in the first four and zeroes the rest.
typedef struct dn_job {
  dunlin_tokens tokens; // the prompt, then the reply so far
  size_t prompt;
  size_t limit; // most tokens in all; at most one more than the context
  bool whole;   // it must compute every position itself
  uint32_t pending;
  bool guessing;         // the pending token is followed by guesses, so nothing can be planned after it
  size_t cached;         // prompt tokens that it did not compute
  bool started, sampled; // it has sampled: ever, and since it got its slot
  dn_slot *slot;         // NULL while it waits
  struct dn_job *next;
} dn_job;

struct dn_slot {
  dn_job *job;
  uint32_t computed; // positions whose keys and values are in the pages, or will be
  uint32_t found;    // those that came from the cache
  bool past_switch;  // they are of LongRoPE's second regime
  uint32_t *pages, page_count;
  uint32_t published; // the first so many
  uint32_t *window_pages;
  uint32_t matched; // positions for which the cache has pages, if it has any ahead
  uint32_t fork;    // the next or the last, or zero
};

// A step's prompts may make one attention dispatch see only so many pairs of a query and a key, lest a driver's
// watchdog end it. All zeros: any number.
typedef struct {
  uint64_t most;
  uint32_t keys; // the most that any layer lets a query see
} dn_pair_limit;

// How many of `count` tokens from `position` on the limit allows, and at least one. They are taken off the limit.
uint32_t dn_spend_pairs(dn_pair_limit *limit, uint32_t position, uint32_t count);

typedef struct {
  uint32_t context, chunk, slots;
  uint32_t long_after; // LongRoPE's switch, or zero
  uint32_t window;     // of the layers that slide, or zero
  dn_pools pools;
  dn_pair_limit pairs;
} dn_scheduler_limits;

typedef struct {
  dn_scheduler_limits limits;
  dn_arena arena;
  dn_slot *slots;
  dn_pages pages;
  dn_annex windows, checkpoints; // the first states are the slots' own, and the checkpoints follow
  dn_job *jobs;                  // oldest first
  uint64_t prompt_tokens, cached_tokens, preemptions;
} dn_scheduler;

// A job's share of a step. Past the tokens that the job has, it is the one last sampled.
typedef struct {
  dn_job *job;
  uint32_t slot, position, count;
  size_t length; // of the whole sequence
  bool samples;
  bool first_sample; // since it got this slot
  uint32_t guesses;  // how many tokens the caller may add
  dn_past past;      // valid until the next step is planned
} dn_run;

bool dn_scheduler_create(dn_scheduler *scheduler, dn_scheduler_limits limits, dunlin_error *err);
void dn_scheduler_free(dn_scheduler *scheduler);

void dn_scheduler_add(dn_scheduler *scheduler, dn_job *job);
// Ends a job, if it has not ended. Steps in flight may still write its pages, but they do so before any later step.
void dn_scheduler_remove(dn_scheduler *scheduler, dn_job *job);
// Plans the next step, with at most one run for each slot, and returns how many. Zero: results must come first.
// A job that is alone, and has only its last token to compute, gets room for up to so many `guesses`.
// A state cannot take a wrong guess back, so there must be none if layers recur.
uint32_t dn_schedule(dn_scheduler *scheduler, dn_run *runs, uint32_t guesses);
// The token that the job has just received was guessed right: it is computed, and the one after it is pending.
void dn_job_confirm(dn_job *job);
// Empties the cache, which must have no jobs, so that one sequence can borrow all of it until the next job.
void dn_scheduler_clear(dn_scheduler *scheduler);
