// What sets a family of models apart from Llama, as a row of the table in family.c.
#pragma once

#include "format/description.h"
#include "format/settings.h"

// Products of these stay far within 32 bits.
enum { DN_MAX_LAYERS = 1 << 10, DN_MAX_HEADS = 1 << 10, DN_MAX_WIDTH = 1 << 16, DN_MAX_FFN = 1 << 18 };
enum { DN_MAX_VOCABULARY = 1 << 22, DN_MAX_CONTEXT = 1 << 24 };

typedef enum { DN_NEVER, DN_MAYBE, DN_ALWAYS } dn_wanted;

// Tensors that have names, like roles, but no place in a layer's description.
enum { DN_QKV = DN_ROLE_COUNT, DN_QKV_BIAS, DN_GATE_UP, DN_OUTPUT_NORM, DN_NAME_COUNT };

// Lists of these end with {0}. A NULL spelling leaves that form's name as it is.
typedef struct {
  int role;
  dn_name name;
} dn_rename;

typedef struct dn_outline dn_outline;

typedef struct {
  dn_name name; // general.architecture and model_type

  // ---- Settings ----
  const char *defaults; // a JSON object: what `transformers` or llama.cpp takes for a key that is left out
  const dn_alias *aliases;
  enum {
    DN_WINDOW_NONE,     // config.json's sliding_window means nothing
    DN_WINDOW_GIVEN,    // it applies to the local layers
    DN_WINDOW_SWITCHED, // the same, but only with use_sliding_window
  } window;
  // Unless the settings list the layers, each `period`-th is attention that sees everything, and the others have
  // `mixer`, where attention is local. With no period, all are attention, and local if there is a window.
  uint32_t period;
  dn_mixer mixer;
  enum {
    DN_ROPE_PLAIN,
    DN_ROPE_PHI,       // it may be partial, and config.json has older names for LongRoPE
    DN_ROPE_SECTIONS,  // it may be partial, and have sections for the axes of an image, which text turns alike
    DN_ROPE_TWO,       // local layers have a rotary of their own
    DN_ROPE_GROWING,   // queries grow with their position
    DN_ROPE_UNROUNDED, // the ends of YaRN's blend are not rounded, which GGUF has no key for
  } rope;
  dn_activation activation;
  bool routed, shared_expert;
  bool scaled_embedding;               // by the root of the width
  bool capped;                         // logits may have a softcap
  bool overrides;                      // `adjust` reads per_layer_config
  void (*adjust)(dn_outline *outline); // optional: reads what only this family has

  // ---- Tensors ----
  const dn_rename *renames;
  bool permuted;      // GGUF stores the rows of Q and K so that rotary pairs are neighbours
  bool qkv_bias;      // Q, K and V have biases, whatever attention_bias says
  bool qk_norm;       // each head of Q and K has an RMS norm
  bool gated_queries; // each head of Q's tensor is followed by that of DN_Z
  bool post_norms;    // what each block adds has an RMS norm
  bool plus_one;      // a folder stores the gains of norms less one, but for a delta net's
  bool layer_scales, sinks;
  bool biased_experts; // the router and the experts have biases; a folder alternates gate and up, and transposes floats
} dn_family;

// What the settings say of one layer.
typedef struct {
  dn_mixer mixer;
  bool local, rotates;
  bool borrows;     // it reads the cache of the last layer of its kind that has one
  dn_wanted values; // where V's tensor is absent, K's stands for it
  uint32_t kv_heads, head_size;
  bool routed;
  uint32_t ffn_width; // beside a router, of the shared expert
} dn_layer_outline;

// What the settings say that a description does not hold, or not yet.
struct dn_outline {
  const dn_family *family;
  const dn_settings *settings;
  dn_description *description;
  bool multimodal;       // the folder holds other models too
  bool may_tie;          // the head may be absent
  uint32_t spare_layers; // in GGUF, layers after the last that predict further tokens
  uint32_t heads;
  float score_scale; // zero: one over the root of the head size
  bool norms_values;
  bool needs_divisors; // GGUF must have rope_freqs
  dn_layer_outline *layers;
};

// Finds the family and makes `settings` its text model's, with defaults from `arena`.
bool dn_find_family(dn_settings *settings, dn_arena *arena, dn_outline *outline);
