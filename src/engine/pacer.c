#include "engine/pacer.h"

enum { LATE_WINDOWS = 2, EVEN_WINDOWS = 4 }; // before the depth changes
#define LONG_GAP 0.02                        // seconds; shorter ones are the noise of an operating system

static void judge(dn_pacer *p) {
  double span = p->last - p->first, other_gaps = (span - p->longest_gap) / DN_MAX(p->depth - 1, 1);
  bool uneven = p->longest_gap > LONG_GAP && p->longest_gap > 4 * other_gaps;
  p->late = uneven && p->longest_gap > span / 3 ? p->late + 1 : 0;
  p->even = uneven ? 0 : p->even % EVEN_WINDOWS + 1;
  p->step_seconds = span / p->depth;
  if (p->late >= LATE_WINDOWS) p->depth = DN_MIN(2 * p->depth, DN_MAX_FLIGHTS);
  if (p->even == EVEN_WINDOWS) p->depth = DN_MAX(p->depth * 3 / 4, p->least);
}

void dn_pacer_note(dn_pacer *p, double now, bool awaited) {
  double gap = now - p->last;
  if (gap > LONG_GAP && !awaited) dn_pacer_restart(p);
  p->last = now;
  p->longest_gap = DN_MAX(p->longest_gap, gap);
  p->results++;
  if (p->results > p->depth)
    judge(p);
  else if (p->results > 1)
    return;
  p->results = 1;
  p->first = now;
  p->longest_gap = 0;
}
