// From a checkpoint's settings and table of tensors to its description.
#pragma once

#include "format/checkpoint.h"
#include "format/settings.h"

typedef enum {
  DN_WINDOW_NONE,     // config.json's sliding_window means nothing
  DN_WINDOW_IF_GIVEN, // it applies to every layer
  DN_WINDOW_DEFAULT,  // the same, and is 4,096 when left out
  DN_WINDOW_SWITCHED, // the same, but only with use_sliding_window, and on the layers that the settings choose
} dn_window_rule;

typedef struct {
  dn_name name; // general.architecture and model_type
  dn_window_rule window;
  bool permuted;   // GGUF stores the rows of Q and K so that rotary pairs are neighbours
  bool qkv_bias;   // Q, K and V have biases, whatever attention_bias says
  bool qk_norm;    // each head of Q and K has an RMS norm
  bool phi_rotary; // config.json may have partial rotary, and older names for LongRoPE
} dn_architecture;

// The first step, which needs no tensors: finds the architecture, fills in the sizes and rotary, and refuses what a
// description cannot express. It sets `settings->prefix`.
const dn_architecture *dn_describe_sizes(dn_settings *settings, dn_description *description);

// The second step: gives each tensor of the sorted table its role. `description->layers` comes from `arena`.
// Those of `divisors` that are present must then be read and passed to dn_rotary_divide.
bool dn_describe_tensors(const dn_settings *settings, const dn_architecture *architecture, const dn_table *table,
                         dn_arena *arena, dn_description *description, dn_census *census, dn_tensor divisors[2]);

// ---- Rotary ----

// Needs the description's head size, and the max_context that the settings state.
void dn_describe_rotary(const dn_settings *settings, const dn_architecture *architecture, dn_description *description);
// The length of context that the model was first trained for.
uint32_t dn_rotary_original_context(const dn_settings *settings, double fallback);
// Divides the frequency of each channel pair in one regime.
bool dn_rotary_divide(dn_rotary *rotary, size_t regime, const float *divisors, dunlin_error *err);
