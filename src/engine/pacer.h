// Decides how many steps may be in flight. A few keep the GPU busy where results come back at once. Where they come
// late (Firefox looks every 100 ms) it takes many, at the price of more steps wasted after a stop.
//
// It watches a window of as many results as may be in flight. A busy GPU spaces them evenly; one that has run out of
// work leaves one long gap.
#pragma once

#include "base/base.h"

enum { DN_MAX_FLIGHTS = 64 };

// Start it as {depth, depth}.
typedef struct {
  uint32_t least, depth;
  double step_seconds; // between results in the last window; zero before the first
  uint32_t results;    // in this window, counting the one that opened it
  double first, last, longest_gap;
  uint32_t late, even; // windows in a row
} dn_pacer;

// A plain decode step's result has come. `awaited`: the host was waiting for it, and not busy with other things.
void dn_pacer_note(dn_pacer *pacer, double now, bool awaited);
// The stream of such steps was broken.
static inline void dn_pacer_restart(dn_pacer *pacer) { pacer->results = 0; }
