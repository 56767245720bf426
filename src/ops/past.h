// Where a sequence keeps what a run of its tokens needs from the tokens before.
#pragma once

#include <stdint.h>

// As a state to start from, the empty one; as one to write, none.
#define DN_NO_STATE UINT32_MAX

typedef struct {
  const uint32_t *pages; // up to the run's end, for the layers that see every key
  // The same for those that slide, from a pool of their own. Entries before the run's first window name any page.
  const uint32_t *window_pages;
  // Recurrent layers start from one state of their pool and leave another, or the same.
  uint32_t from_state, to_state;
  // They can also leave the state that they pass after so many of the run's tokens: more than none, fewer than all.
  uint32_t checkpoint_after, checkpoint_state;
} dn_past;
