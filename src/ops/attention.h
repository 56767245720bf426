// Attention over a paged KV cache, from the QKV matmul's result to the operand of the output matmul.
#pragma once

#include "ops/linear.h"

// How keys or values are stored: see kernels/attention/cache.wgsl.
typedef struct {
  const char *name, *coding;
  uint32_t bits;
  bool whole; // one scale for a head, not one for each 32 channels
  bool spin;  // heads are rotated first
} dn_kv_type;

extern const dn_kv_type dn_kv_types[]; // the first is the default
extern const size_t dn_kv_type_count;
// For results that are exact to f32. Keys and values must both have it; queries then do too, and matrices are not used.
extern const dn_kv_type dn_kv_f32;

// Bytes that one head of one token takes.
uint32_t dn_kv_bytes(const dn_kv_type *type, uint32_t head_size);

typedef struct {
  uint32_t heads, kv_heads, head_size; // a multiple of 16
  float scale;
  const dn_kv_type *k_type, *v_type;
  uint32_t rotary_quads;
  dn_slice rotary; // [row][quad]: cos and sin of two pairs of neighbouring channels
  float epsilon;   // of the heads' norms
  bool norms_values;
  float query_growth; // see dn_attention_kind
  uint32_t growth_period;
  float softcap;    // if not zero, a score s becomes softcap * tanh(s / softcap)
  bool windows;     // tokens' first keys may be above zero
  bool sinks, bias; // calls give these
  bool imported;    // the caller fills the cache and `queries` itself, so calls give no `inputs`
} dn_attention_shape;

// What the choice of variants depends on.
dn_heads dn_heads_of(uint32_t size, uint32_t group, const dn_kv_type *k_type, const dn_kv_type *v_type);

// What all layers share.
typedef struct {
  dn_attention_shape shape;
  dn_attention_choice choice;
  dn_step *step;
  uint32_t partial_room; // tokens times splits
  dn_slice queries, partials;
} dn_attention;

// How many tiles a step with these limits can have.
uint32_t dn_attention_tiles(const dn_attention_shape *shape, const dn_attention_choice *choice, dn_step_limits limits);
dn_attention dn_attention_create(dn_ops *ops, const dn_attention_shape *shape, const dn_attention_choice *choice,
                                 dn_step *step);
// Once a step has all its runs: chooses the kernel and the number of splits, and lists the tiles.
void dn_attention_prepare(const dn_attention *attention);
// The same with the number of splits given.
void dn_attention_prepare_as(const dn_attention *attention, uint32_t splits);

// One layer's cache: a list of shards of whole heads, each small enough for one binding.
typedef struct {
  uint32_t shard_heads; // of each but the last
  struct {
    dn_slice k, v;
  } *shards;
} dn_kv_cache;

dn_kv_cache dn_kv_cache_create(dn_ops *ops, const dn_attention_shape *shape, uint32_t pages);
// Gives the next dispatch what kernels/attention/cache.wgsl needs for the shard that starts at `first_head`.
void dn_plan_cache(dn_plan *plan, const dn_attention *attention, const dn_kv_cache *cache, uint32_t first_head);

typedef struct {
  const dn_kv_cache *cache;
  dn_mixer_inputs inputs;
  dn_slice head_gains;             // optional: the norms of query and key heads
  uint32_t min_tokens, max_tokens; // of the steps that the plan is for
  const dn_operand *output;
  dn_slice sinks; // f32 [head]: a score that only adds to the softmax's denominator
  dn_slice bias;  // f32, added to scores: see `bias` in kernels/step.wgsl
  bool borrows;   // the step's keys and values are in the cache already
  bool gated;     // results are multiplied by the sigmoid of the input Z
} dn_attention_call;

void dn_attend(dn_plan *plan, const dn_attention *attention, const dn_attention_call *call);
