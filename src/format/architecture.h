// From a checkpoint's settings and table of tensors to its description.
#pragma once

#include "format/checkpoint.h"
#include "format/family.h"

// The first step, which needs no tensors: finds the family, fills in all of the description but its tensors and its
// vocabulary, and refuses what a description cannot express. `settings` become those of the text model. They and the
// description must outlive the result, which like the layers comes from `arena`.
const dn_outline *dn_describe_sizes(dn_settings *settings, dn_arena *arena, dn_description *description);

// The second step: gives each tensor of the sorted table its role. Experts come from `arena`.
// Those of `divisors` that are present must then be read and passed to dn_rotary_divide, for the first kind.
bool dn_describe_tensors(const dn_outline *outline, const dn_table *table, dn_arena *arena, dn_census *census,
                         dn_tensor divisors[2]);

// ---- Rotary ----

// Fills in the rotary and the queries' growth. Needs the kind's head size, and the max_context that the settings state.
void dn_describe_rotary(const dn_outline *outline, bool local, dn_attention_kind *kind);
// The length of context that the model was first trained for.
uint32_t dn_rotary_original_context(const dn_settings *settings, double fallback);
// Divides the frequency of each channel pair in one regime.
bool dn_rotary_divide(dn_rotary *rotary, size_t regime, const float *divisors, dunlin_error *err);
