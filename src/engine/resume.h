// The scheduler's part for layers that slide or recur. Their past is not in the KV pages, but hangs on them: a *window
// page* has the sliding layers' keys and values of a page's tokens, and a *checkpoint* is the state after its last one.
// A sequence can resume after a page that has a checkpoint, if the window that ends there is whole.
//
// A slot also has a state of its own, which is never reused: steps past a stop have run over it. A checkpoint that such
// a step left is on a page that is never published whole.
//
// What is worth keeping is what resumes at the end of a reply, shortly before the end of a prompt, and at a *fork*,
// where two prompts part.
#pragma once

#include "engine/scheduler.h"

// The first page of which a query at this position sees any key.
static inline uint32_t dn_first_window_page(uint32_t window, uint32_t position) {
  return (position + 1 - DN_MIN(window, position + 1)) / DN_PAGE_TOKENS;
}

// Whether a sequence can go on after this published page, which ends at `end`.
bool dn_resumes_after(const dn_scheduler *scheduler, const dn_page *page, uint32_t end);
// Keeps what resumes the slot's sequence at this position, or as near before it as can be. Nothing, if it lies ahead.
void dn_keep_position(dn_scheduler *scheduler, const dn_slot *slot, uint32_t position);
// Once the slots have their pages, and before any run is planned: claims what each needs in order to go on.
void dn_claim_pasts(dn_scheduler *scheduler);
// How many of the slot's next `count` tokens come before the next fork, which it notes.
uint32_t dn_until_fork(const dn_scheduler *scheduler, dn_slot *slot, uint32_t count);
// Gives a run its window pages and states.
dn_past dn_plan_past(dn_scheduler *scheduler, const dn_run *run);
