// Times each dispatch of whole steps, for as many as the GPU's timers last.
#pragma once

#include "gpu/gpu.h"

// It is on while an ops' `profile` points to it. Start it zeroed.
typedef struct dn_profile {
  uint32_t count, whole; // dispatches that were timed; those of them in steps that were timed to the end
  uint32_t steps;
  bool full;
  dunlin_dispatch dispatches[DN_MAX_TIMERS]; // the times are filled in by whoever reads the timers
} dn_profile;

static inline void dn_profile_end_step(dn_profile *profile) {
  if (!profile || profile->full) return;
  profile->whole = profile->count;
  profile->steps++;
}
