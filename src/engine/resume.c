#include "engine/resume.h"

// A next prompt often differs in the last words, or in what the chat template put after them; less often in more.
enum { SHORT_TAIL = 32, LONG_TAIL = 256 };
// A fork that would save fewer tokens is not worth ending a step for.
enum { MIN_FORK_GAIN = 2 * DN_PAGE_TOKENS };

static uint32_t page_start(size_t position) { return (uint32_t)position / DN_PAGE_TOKENS * DN_PAGE_TOKENS; }

static uint32_t page_before(const dn_slot *slot, uint32_t end) { return slot->pages[end / DN_PAGE_TOKENS - 1]; }

static uint32_t tail_start(const dn_job *job, size_t tail) {
  return page_start(job->prompt - DN_MIN(job->prompt, tail));
}

bool dn_resumes_after(const dn_scheduler *s, const dn_page *page, uint32_t end) {
  if (s->limits.pools.states && !dn_annex_has(&s->checkpoints, dn_page_number(&s->pages, page))) return false;
  if (!s->limits.window) return true;
  for (uint32_t i = dn_first_window_page(s->limits.window, end); i < end / DN_PAGE_TOKENS; i++, page = page->parent)
    if (!dn_annex_has(&s->windows, dn_page_number(&s->pages, page))) return false;
  return true;
}

void dn_keep_position(dn_scheduler *s, const dn_slot *slot, uint32_t position) {
  if (!position || position > slot->computed) return;
  uint32_t end = page_start(position), window = s->limits.window;
  while (s->checkpoints.count && end && !dn_annex_has(&s->checkpoints, page_before(slot, end))) end -= DN_PAGE_TOKENS;
  if (end) dn_annex_keep(&s->checkpoints, page_before(slot, end));
  // The page that starts there too, so that a prompt can go on in it.
  for (uint32_t i = dn_first_window_page(window, end); window && i <= end / DN_PAGE_TOKENS && i < slot->page_count; i++)
    dn_annex_keep(&s->windows, slot->pages[i]);
}

// The claim starts at the last token that is known, since those after it may turn out to be past a stop.
static void claim(dn_scheduler *s, const dn_slot *slot) {
  uint32_t known = page_start(DN_MIN(slot->computed, slot->job->tokens.count - 1)), window = s->limits.window;
  for (uint32_t i = dn_first_window_page(window, known); window && i < slot->page_count; i++)
    dn_annex_use(&s->windows, slot->pages[i]);
  for (uint32_t end = DN_MAX(known, DN_PAGE_TOKENS); end <= slot->computed; end += DN_PAGE_TOKENS)
    dn_annex_use(&s->checkpoints, page_before(slot, end));
  dn_keep_position(s, slot, slot->fork);
  dn_keep_position(s, slot, tail_start(slot->job, SHORT_TAIL));
  dn_keep_position(s, slot, tail_start(slot->job, LONG_TAIL));
}

void dn_claim_pasts(dn_scheduler *s) {
  s->windows.step++;
  s->checkpoints.step++;
  for (const dn_job *job = s->jobs; job && job->slot; job = job->next) claim(s, job->slot);
}

// Another sequence starts with so many of the slot's tokens. The nearest fork ahead counts.
static void note_fork(dn_slot *slot, size_t common) {
  uint32_t fork = page_start(common);
  if (fork <= slot->computed || fork < slot->found + MIN_FORK_GAIN) return;
  if (slot->fork <= slot->computed || fork < slot->fork) slot->fork = fork;
}

uint32_t dn_until_fork(const dn_scheduler *s, dn_slot *slot, uint32_t count) {
  if (!s->windows.count && !s->checkpoints.count) return count;
  const dunlin_tokens *own = &slot->job->tokens;
  note_fork(slot, slot->matched);
  for (const dn_job *job = s->jobs; job; job = job->next)
    if (job != slot->job)
      note_fork(slot, dn_common_start(own->ids, job->tokens.ids, DN_MIN(own->count, job->tokens.count) - 1));
  return slot->fork > slot->computed ? DN_MIN(count, slot->fork - slot->computed) : count;
}

static uint32_t state_of(const dn_scheduler *s, uint32_t checkpoint) {
  return checkpoint == DN_NO_ITEM ? DN_NO_STATE : s->limits.slots + checkpoint;
}

// A run leaves a checkpoint at its end, if that is a page's. It leaves one inside where the prompt's tail starts, or
// else after its last whole page. With none to spare it does without.
static void plan_states(dn_scheduler *s, const dn_run *run, dn_past *past) {
  const dn_slot *slot = run->job->slot;
  dn_annex *checkpoints = &s->checkpoints;
  uint32_t start = run->position, end = start + run->count, inside = tail_start(run->job, SHORT_TAIL);
  if (start) past->from_state = run->slot;
  if (start && start == page_start(start) && dn_annex_has(checkpoints, page_before(slot, start)))
    past->from_state = state_of(s, checkpoints->item_of[page_before(slot, start)]);

  if (inside <= start || inside >= end) inside = page_start(end);
  if (inside > start && inside < end)
    past->checkpoint_state = state_of(s, dn_annex_attach(checkpoints, page_before(slot, inside)));
  if (past->checkpoint_state != DN_NO_STATE) past->checkpoint_after = inside - start;

  if (end == page_start(end)) past->to_state = state_of(s, dn_annex_attach(checkpoints, page_before(slot, end)));
  if (past->to_state == DN_NO_STATE) past->to_state = run->slot;
}

dn_past dn_plan_past(dn_scheduler *s, const dn_run *run) {
  const dn_slot *slot = run->job->slot;
  dn_past past = {slot->pages, slot->window_pages, DN_NO_STATE, DN_NO_STATE, 0, DN_NO_STATE};
  uint32_t window = s->limits.window, end = DN_CEIL_DIV(run->position + run->count + run->guesses, DN_PAGE_TOKENS);
  for (uint32_t i = dn_first_window_page(window, run->position); window && i < end; i++)
    slot->window_pages[i] = dn_annex_attach(&s->windows, slot->pages[i]); // dn_size_pools sees that there is one
  if (s->limits.pools.states) plan_states(s, run, &past);
  return past;
}
