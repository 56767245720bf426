// Decides which tokens of which generations go into each step, and which KV pages they use. It knows no GPU.
//
// Steps are planned ahead of their results: a job's sampled tokens are *pending* until they reach the host.
// A job runs in a slot. When it ends, the slot keeps its pages, so a later prompt that starts the same way reuses them.
#pragma once

#include "ops/step.h"

typedef struct dn_slot dn_slot;

// The caller fills in the first four and zeroes the rest.
typedef struct dn_job {
  dunlin_tokens tokens; // the prompt, then the reply so far
  size_t prompt;
  size_t limit; // most tokens in all; at most one more than the context
  dunlin_request_options options;
  uint32_t pending;
  size_t cached;         // tokens that it found in its first slot
  bool started, sampled; // ever; and since it got its slot
  dn_slot *slot;         // NULL while it waits
  struct dn_job *next;
} dn_job;

struct dn_slot {
  dn_job *job;
  uint32_t computed; // positions whose keys and values are in the pages, or will be
  bool past_switch;  // they are of LongRoPE's second regime
  uint32_t *ids;     // of those positions, while there is no job
  uint32_t *pages, page_count;
  uint64_t released; // when, by the scheduler's count
};

typedef struct {
  uint32_t context, chunk, slots;
  uint32_t long_after; // LongRoPE's switch, or zero
} dn_scheduler_limits;

typedef struct {
  dn_scheduler_limits limits;
  dn_arena arena;
  dn_slot *slots;
  uint32_t *free_pages, free_count;
  dn_job *jobs; // oldest first
  uint64_t releases;
} dn_scheduler;

// A job's share of a step. Past the tokens that the job has, it is the one last sampled.
typedef struct {
  dn_job *job;
  uint32_t slot, position, count;
  size_t length; // of the whole sequence
  bool samples;
  bool first_sample; // since it got this slot
} dn_run;

bool dn_scheduler_create(dn_scheduler *scheduler, dn_scheduler_limits limits, dunlin_error *err);
void dn_scheduler_free(dn_scheduler *scheduler);

void dn_scheduler_add(dn_scheduler *scheduler, dn_job *job);
// Ends a job, if it has not ended. Steps in flight may still write its pages, but they do so before any later step.
void dn_scheduler_remove(dn_scheduler *scheduler, dn_job *job);
// Plans the next step, with at most one run for each slot, and returns how many. Zero: results must come first.
uint32_t dn_schedule(dn_scheduler *scheduler, dn_run *runs);
// Empties the cache, which must have no jobs, and lends all its pages until the next one.
const uint32_t *dn_scheduler_lend_pages(dn_scheduler *scheduler);
