#include "engine/scheduler.h"

#include "engine/resume.h"

// While replies are under way, prompts get this share of a step, though no fewer tokens than the second.
enum { PROMPT_SHARE = 4, MIN_PROMPT_TOKENS = 64 };

static uint32_t pages_for(size_t tokens) { return (uint32_t)DN_CEIL_DIV(tokens, DN_PAGE_TOKENS); }

static size_t length_of(const dn_job *job) { return job->tokens.count + job->pending; }

static bool past_switch(const dn_scheduler *s, size_t length) {
  return s->limits.long_after && length > s->limits.long_after;
}

bool dn_scheduler_create(dn_scheduler *s, dn_scheduler_limits limits, dunlin_error *err) {
  *s = (dn_scheduler){limits};
  uint32_t pages = pages_for(limits.context);
  s->slots = dn_arena_alloc(&s->arena, limits.slots, sizeof *s->slots);
  if (!s->slots || !dn_pages_create(&s->pages, &s->arena, pages) ||
      !dn_annex_create(&s->windows, &s->arena, limits.pools.window_pages, pages) ||
      !dn_annex_create(&s->checkpoints, &s->arena, limits.pools.states ? limits.pools.states - limits.slots : 0, pages))
    return dn_out_of_memory(err);
  for (dn_slot *slot = s->slots; slot < s->slots + limits.slots; slot++) {
    if (!(slot->pages = dn_arena_alloc(&s->arena, 2 * (size_t)pages, sizeof *slot->pages)))
      return dn_out_of_memory(err);
    slot->window_pages = slot->pages + pages;
  }
  return true;
}

void dn_scheduler_free(dn_scheduler *s) { dn_arena_free(&s->arena); }

// ---- A slot's pages ----

static dn_page *page_at(const dn_scheduler *s, const dn_slot *slot, uint32_t i) {
  return s->pages.all + slot->pages[i];
}

static void strip(dn_scheduler *s, uint32_t page) {
  dn_annex_detach(&s->windows, page);
  dn_annex_detach(&s->checkpoints, page);
}

// Takes an idle leaf to go on writing in it, or with NULL the stalest page to write anew.
static void append(dn_scheduler *s, dn_slot *slot, dn_page *leaf) {
  uint32_t page = slot->pages[slot->page_count++] = dn_page_number(&s->pages, dn_page_take(&s->pages, leaf));
  if (!leaf) strip(s, page);
}

static void drop(dn_scheduler *s, uint32_t page) {
  dn_page_drop(&s->pages, s->pages.all + page);
  if (!s->pages.all[page].count) strip(s, page);
}

// Where the slot's first unpublished page belongs in the tree, and its ids.
static dn_page *parent_of(const dn_scheduler *s, const dn_slot *slot) {
  return slot->published ? page_at(s, slot, slot->published - 1) : &s->pages.roots[slot->past_switch];
}

static const uint32_t *ids_of(const dn_slot *slot) { return slot->job->tokens.ids + slot->published * DN_PAGE_TOKENS; }

// Puts a published page after the slot's others, in place of any of its own.
static void adopt(dn_scheduler *s, dn_slot *slot, dn_page *page) {
  dn_page_hold(&s->pages, page);
  if (slot->published < slot->page_count)
    drop(s, slot->pages[slot->published]);
  else
    slot->page_count++;
  slot->pages[slot->published++] = dn_page_number(&s->pages, page);
}

// Publishes the pages that the slot has filled, or trades them for those that the tree has.
static void publish(dn_scheduler *s, dn_slot *slot) {
  while ((slot->published + 1) * DN_PAGE_TOKENS <= DN_MIN(slot->computed, slot->job->tokens.count)) {
    uint32_t own = slot->pages[slot->published];
    dn_page *twin = dn_page_find(parent_of(s, slot), ids_of(slot), DN_PAGE_TOKENS);
    if (twin) {
      dn_annex_hand_over(&s->windows, own, dn_page_number(&s->pages, twin));
      dn_annex_hand_over(&s->checkpoints, own, dn_page_number(&s->pages, twin));
      adopt(s, slot, twin);
    } else {
      dn_page_publish(s->pages.all + own, parent_of(s, slot), ids_of(slot), DN_PAGE_TOKENS);
      slot->published++;
    }
  }
}

// Goes as far ahead in a prompt as the tree allows, though never over the last token, whose logits are needed.
static void skip_ahead(dn_scheduler *s, dn_slot *slot) {
  const dn_job *job = slot->job;
  const dn_page *page = parent_of(s, slot), *next;
  uint32_t end = slot->published * DN_PAGE_TOKENS;
  for (; !job->whole && end + DN_PAGE_TOKENS < job->tokens.count; end += DN_PAGE_TOKENS, page = next)
    if (!(next = dn_page_find(page, job->tokens.ids + end, DN_PAGE_TOKENS))) break;
  slot->matched = end;
  for (; end > slot->computed && !dn_resumes_after(s, page, end); page = page->parent) end -= DN_PAGE_TOKENS;
  if (end <= slot->computed) return;
  while (slot->published < end / DN_PAGE_TOKENS)
    adopt(s, slot, dn_page_find(parent_of(s, slot), ids_of(slot), DN_PAGE_TOKENS));
  slot->found += end - slot->computed;
  slot->computed = end;
}

// After the whole pages, a slot goes on writing in an idle one that starts like the rest of its prompt.
static void take_over(dn_scheduler *s, dn_slot *slot) {
  if (slot->job->whole || s->limits.pools.states) return; // no checkpoint is inside a page
  uint32_t rest = (uint32_t)slot->job->tokens.count - 1 - slot->computed, common;
  dn_page *page = dn_page_find_leaf(parent_of(s, slot), ids_of(slot), rest, &common);
  if (!page || (s->limits.window && !dn_annex_has(&s->windows, dn_page_number(&s->pages, page)))) return;
  append(s, slot, page);
  slot->computed += common;
  slot->found += common;
}

// Leaves the slot's pages to the cache. Positions that were computed from pending tokens are forgotten.
static void empty(dn_scheduler *s, dn_slot *slot) {
  slot->computed = (uint32_t)DN_MIN(slot->computed, slot->job->tokens.count);
  publish(s, slot);
  dn_keep_position(s, slot, slot->computed);
  uint32_t rest = slot->computed - slot->published * DN_PAGE_TOKENS;
  if (rest && !dn_page_find(parent_of(s, slot), ids_of(slot), rest))
    dn_page_publish(page_at(s, slot, slot->published), parent_of(s, slot), ids_of(slot), rest);
  while (slot->page_count) drop(s, slot->pages[--slot->page_count]);
  slot->computed = slot->found = slot->published = slot->fork = 0;
}

// ---- Jobs ----

static void release(dn_scheduler *s, dn_job *job) {
  empty(s, job->slot);
  job->slot->job = NULL;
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

static bool admit(dn_scheduler *s, dn_job *job) {
  dn_slot *slot = s->slots;
  while (slot < s->slots + s->limits.slots && slot->job) slot++;
  if (slot == s->slots + s->limits.slots || job->pending) return false;
  slot->job = job;
  slot->past_switch = past_switch(s, job->tokens.count);
  job->slot = slot;
  job->sampled = false;
  skip_ahead(s, slot);
  if (slot->page_count + s->pages.idle < pages_for(job->tokens.count)) return release(s, job), false;
  take_over(s, slot);
  return true;
}

// Gives a running job pages for so many tokens. If there are none, the youngest job loses its slot: maybe this one.
static void grow(dn_scheduler *s, dn_job *job, size_t length) {
  while (job->slot && job->slot->page_count < pages_for(length)) {
    if (s->pages.idle) {
      append(s, job->slot, NULL);
      continue;
    }
    dn_job *youngest = job;
    while (youngest->next && youngest->next->slot) youngest = youngest->next;
    release(s, youngest);
    s->preemptions++;
  }
}

static void prepare(dn_scheduler *s, dn_job *job) {
  dn_slot *slot = job->slot;
  size_t length = length_of(job);
  if (slot->past_switch != past_switch(s, length) && !job->pending) { // computing it all again takes every id
    empty(s, slot);
    slot->past_switch = true;
  }
  publish(s, slot);
  skip_ahead(s, slot);
  if (length < job->limit) grow(s, job, length);
}

// How many of its tokens a running job could compute now.
static uint32_t ready(const dn_scheduler *s, const dn_job *job) {
  size_t length = length_of(job);
  if (length >= job->limit || job->guessing || job->slot->past_switch != past_switch(s, length)) return 0;
  return (uint32_t)(length - job->slot->computed);
}

uint32_t dn_spend_pairs(dn_pair_limit *limit, uint32_t position, uint32_t count) {
  uint64_t keys = DN_MIN(position + count, limit->keys);
  if (count * keys > limit->most) {
    count = (uint32_t)DN_MAX(limit->most / keys, 1);
    if (count > DN_PAGE_TOKENS) count -= count % DN_PAGE_TOKENS; // whole tiles
  }
  limit->most -= DN_MIN(count * keys, limit->most);
  return count;
}

static void commit(dn_scheduler *s, dn_run *run) {
  dn_job *job = run->job;
  run->past = dn_plan_past(s, run);
  job->slot->computed += run->count;
  if (!run->samples) return;
  if (!job->started) {
    job->cached = job->slot->found;
    s->cached_tokens += job->cached;
    s->prompt_tokens += job->prompt;
  }
  job->pending++;
  job->started = job->sampled = true;
  job->guessing = run->guesses;
}

static void add_guesses(dn_scheduler *s, dn_run *run, uint32_t guesses) {
  size_t longest = run->job->limit - 1;
  if (s->limits.long_after && !past_switch(s, run->length)) longest = DN_MIN(longest, s->limits.long_after);
  run->guesses = (uint32_t)DN_MIN(DN_MIN(guesses, s->limits.chunk - 1), longest - run->length);
  grow(s, run->job, run->length + run->guesses);
}

uint32_t dn_schedule(dn_scheduler *s, dn_run *runs, uint32_t guesses) {
  for (dn_job *job = s->jobs; job && (job->slot || admit(s, job)); job = job->next) {
    prepare(s, job);
    if (!job->slot) break;
  }
  dn_claim_pasts(s);
  // Single tokens go first, so that a long prompt does not stall the replies under way.
  uint32_t count = 0, room = s->limits.chunk;
  dn_pair_limit pairs = s->limits.pairs;
  for (int prompts = 0; prompts < 2; prompts++) {
    if (count) room = DN_MIN(room, DN_MAX(s->limits.chunk / PROMPT_SHARE, MIN_PROMPT_TOKENS + count) - count);
    for (dn_job *job = s->jobs; job && job->slot && room; job = job->next) {
      uint32_t wanted = ready(s, job), taken = DN_MIN(wanted, room), slot = (uint32_t)(job->slot - s->slots);
      if (!wanted || (wanted > 1) != prompts) continue;
      taken = dn_spend_pairs(&pairs, job->slot->computed, prompts ? dn_until_fork(s, job->slot, taken) : taken);
      bool samples = taken == wanted;
      runs[count++] =
          (dn_run){job, slot, job->slot->computed, taken, length_of(job), samples, samples && !job->sampled};
      room = samples ? room - taken : 0; // after a fork, the next prompts can skip ahead if they wait a step
    }
  }
  if (guesses && count && !s->jobs->next && !s->jobs->pending && ready(s, s->jobs) == 1) add_guesses(s, runs, guesses);
  for (dn_run *run = runs; run < runs + count; run++) commit(s, run);
  return count;
}

void dn_job_confirm(dn_job *job) {
  job->slot->computed++; // the oldest job never loses its slot
  job->pending++;
}

void dn_scheduler_clear(dn_scheduler *s) {
  if (!s->pages.cached) return;
  dn_pages_clear(&s->pages);
  for (uint32_t page = 0; page < s->pages.count; page++) strip(s, page);
}
