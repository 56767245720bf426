// The table of rotary angles that attention reads: a row for each position, and with LongRoPE a second set of rows for
// sequences past its switch.
#pragma once

#include "format/description.h"
#include "ops/plan.h"

// How many of a head's first quads change.
uint32_t dn_rotary_quads(const dn_rotary *rotary);

// The row of position 0 in a sequence of `length` tokens.
static inline uint32_t dn_rotary_base(const dn_rotary *rotary, size_t length) {
  return length > rotary->long_after ? rotary->long_after : 0;
}

dn_slice dn_rotary_table(dn_ops *ops, const dn_rotary *rotary, uint32_t context);
