#include "engine/scheduler.h"

#include <string.h>

static uint32_t pages_for(size_t tokens) { return (uint32_t)DN_CEIL_DIV(tokens, DN_PAGE_TOKENS); }

static size_t length_of(const dn_job *job) { return job->tokens.count + job->pending; }

static bool past_switch(const dn_scheduler *s, size_t length) {
  return s->limits.long_after && length > s->limits.long_after;
}

bool dn_scheduler_create(dn_scheduler *s, dn_scheduler_limits limits, dunlin_error *err) {
  *s = (dn_scheduler){limits};
  uint32_t pages = pages_for(limits.context);
  s->slots = dn_arena_alloc(&s->arena, limits.slots, sizeof *s->slots);
  s->free_pages = dn_arena_alloc(&s->arena, pages, sizeof *s->free_pages);
  if (!s->slots || !s->free_pages) return dn_out_of_memory(err);
  for (dn_slot *slot = s->slots; slot < s->slots + limits.slots; slot++) {
    slot->ids = dn_arena_alloc(&s->arena, limits.context, sizeof *slot->ids);
    slot->pages = dn_arena_alloc(&s->arena, pages, sizeof *slot->pages);
    if (!slot->ids || !slot->pages) return dn_out_of_memory(err);
  }
  while (s->free_count < pages) {
    s->free_pages[s->free_count] = pages - 1 - s->free_count;
    s->free_count++;
  }
  return true;
}

void dn_scheduler_free(dn_scheduler *s) { dn_arena_free(&s->arena); }

static void keep_pages(dn_scheduler *s, dn_slot *slot, uint32_t count) {
  while (slot->page_count > count) s->free_pages[s->free_count++] = slot->pages[--slot->page_count];
  slot->computed = DN_MIN(slot->computed, count * DN_PAGE_TOKENS);
}

// Positions that were computed from pending tokens are forgotten.
static void release(dn_scheduler *s, dn_job *job) {
  dn_slot *slot = job->slot;
  slot->computed = (uint32_t)DN_MIN(slot->computed, job->tokens.count);
  memcpy(slot->ids, job->tokens.ids, slot->computed * sizeof *slot->ids);
  keep_pages(s, slot, pages_for(slot->computed));
  slot->released = ++s->releases;
  slot->job = NULL;
  job->slot = NULL;
}

void dn_scheduler_add(dn_scheduler *s, dn_job *job) {
  dn_job **link = &s->jobs;
  while (*link) link = &(*link)->next;
  *link = job;
}

void dn_scheduler_remove(dn_scheduler *s, dn_job *job) {
  if (job->slot) release(s, job);
  dn_job **link = &s->jobs;
  while (*link && *link != job) link = &(*link)->next;
  if (*link) *link = job->next;
}

// Frees a page: the last of the slot that has been idle longest, or else by making the youngest job wait again.
static void reclaim(dn_scheduler *s) {
  dn_slot *stalest = NULL;
  for (dn_slot *slot = s->slots; slot < s->slots + s->limits.slots; slot++)
    if (!slot->job && slot->page_count && (!stalest || slot->released < stalest->released)) stalest = slot;
  dn_job *youngest = NULL;
  for (dn_job *job = s->jobs; job; job = job->next)
    if (job->slot) youngest = job;
  if (stalest)
    keep_pages(s, stalest, stalest->page_count - 1);
  else if (youngest)
    release(s, youngest);
}

// Gives a running job pages for all its tokens. If it is the youngest and there are none, it loses its slot.
static void grow(dn_scheduler *s, dn_job *job) {
  while (job->slot && job->slot->page_count < pages_for(length_of(job)))
    if (s->free_count)
      job->slot->pages[job->slot->page_count++] = s->free_pages[--s->free_count];
    else
      reclaim(s);
}

// The last token is always computed again, for its logits.
static uint32_t reusable(const dn_scheduler *s, const dn_slot *slot, const dn_job *job) {
  if (slot->past_switch != past_switch(s, job->tokens.count)) return 0;
  uint32_t count = 0;
  while (count < slot->computed && count + 1 < job->tokens.count && slot->ids[count] == job->tokens.ids[count]) count++;
  return count;
}

static bool admit(dn_scheduler *s, dn_job *job) {
  dn_slot *best = NULL;
  uint32_t most = 0, available = s->free_count;
  for (dn_slot *slot = s->slots; slot < s->slots + s->limits.slots; slot++) {
    if (slot->job) continue;
    available += slot->page_count;
    uint32_t count = reusable(s, slot, job);
    if (best && (count < most || (count == most && slot->released >= best->released))) continue;
    best = slot;
    most = count;
  }
  if (!best || job->pending || available < pages_for(job->tokens.count)) return false;
  best->job = job;
  best->computed = most;
  best->past_switch = past_switch(s, job->tokens.count);
  keep_pages(s, best, pages_for(most));
  job->slot = best;
  if (!job->started) job->cached = most;
  job->started = true;
  job->sampled = false;
  return true;
}

// How many of its tokens a job could compute now.
static uint32_t ready(const dn_scheduler *s, dn_job *job) {
  size_t length = length_of(job);
  if (!job->slot || length >= job->limit) return 0;
  if (job->slot->past_switch != past_switch(s, length)) {
    if (job->pending) return 0; // computing it all again takes every id
    job->slot->past_switch = true;
    job->slot->computed = 0;
  }
  return (uint32_t)(length - job->slot->computed);
}

uint32_t dn_schedule(dn_scheduler *s, dn_run *runs) {
  for (dn_job *job = s->jobs; job && (job->slot || admit(s, job)); job = job->next)
    if (length_of(job) < job->limit) grow(s, job);

  // Single tokens go first, so that a long prompt does not stall the replies under way.
  uint32_t count = 0, room = s->limits.chunk;
  for (int prompts = 0; prompts < 2; prompts++)
    for (dn_job *job = s->jobs; job && room; job = job->next) {
      uint32_t wanted = ready(s, job), taken = DN_MIN(wanted, room);
      if (!wanted || (wanted > 1) != prompts) continue;
      runs[count++] = (dn_run){job,
                               (uint32_t)(job->slot - s->slots),
                               job->slot->computed,
                               taken,
                               length_of(job),
                               taken == wanted,
                               taken == wanted && !job->sampled};
      room -= taken;
    }
  for (const dn_run *run = runs; run < runs + count; run++) {
    run->job->slot->computed += run->count;
    run->job->pending += run->samples;
    run->job->sampled |= run->samples;
  }
  return count;
}

const uint32_t *dn_scheduler_lend_pages(dn_scheduler *s) {
  for (dn_slot *slot = s->slots; slot < s->slots + s->limits.slots; slot++) keep_pages(s, slot, 0);
  return s->free_pages;
}
