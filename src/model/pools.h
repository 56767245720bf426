// The sizes of a decoder's two pools beside its pages. The scheduler relies on them: see engine/resume.h.
#pragma once

#include "ops/step.h"

typedef struct {
  uint32_t window_pages; // for the layers that slide
  uint32_t states;       // of all recurrent layers together: one for each sequence, then the checkpoints
} dn_pools;

// With no `window`, or no `state_bytes`, that pool is empty.
dn_pools dn_size_pools(uint32_t context, uint32_t chunk, uint32_t sequences, uint32_t window, uint64_t state_bytes);
