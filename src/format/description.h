// A decoder, described the same way whichever files it came from. Every shape has been checked against the sizes
// here, and every byte range against its file.
//
// A layer adds two blocks to the residual stream, each after an RMS norm: a *mixer*, through which tokens see their
// past, and a feed-forward block. What a layer has follows from which of its tensors are present.
#pragma once

#include "format/tensor.h"

enum { DN_MAX_HEAD_SIZE = 512, DN_MAX_KINDS = 4, DN_MAX_EXPERTS = 1024 };
enum { DN_MAX_TAPS = 8 }; // of a convolution: a chunk must hold all tokens that see a run's first window

#define DN_TURN 6.283185307179586 // in radians

// Channel pair i of a head turns by position * frequencies[regime][i], and is then multiplied by `gain`.
typedef struct {
  uint32_t channels; // the first so many of a head; even. Zero: no rotary embedding
  bool interleaved;  // pair i is channels 2i and 2i + 1, not i and i + channels / 2
  float gain;
  uint32_t long_after; // LongRoPE: a sequence of more tokens than this is in regime 1 at every position. 0: never
  float frequencies[2][DN_MAX_HEAD_SIZE / 2];
} dn_rotary;

// What some attention layers have in common. Only a model of one kind can have LongRoPE.
typedef struct {
  uint32_t heads, kv_heads, head_size;
  bool slides;            // a query sees only the description's `window`
  bool norms_values;      // each head of V has an RMS norm with no gains
  float scale;            // of scores
  float softcap;          // if not zero, a score s becomes softcap * tanh(s / softcap)
  float query_growth;     // if not zero, a query is multiplied by 1 + growth * ln(1 + floor(position / period))...
  uint32_t growth_period; // ...with this period
  dn_rotary rotary;
} dn_attention_kind;

// The sizes of all mixers that are not attention.
typedef struct {
  uint32_t taps; // of the causal convolution
  // Of a gated delta net:
  uint32_t key_heads, value_heads, key_size, value_size;
  bool tiled; // value head i has key head i % key_heads, as in GGUF, and not i / (value_heads / key_heads)
  bool rates; // DN_DECAY holds -exp(A_log), as in GGUF, and not A_log
} dn_recurrence;

// A token takes the `used` experts with the highest router logits, weighted by the softmax of all logits.
typedef struct {
  uint32_t count, used, width;
  bool renormalized; // the weights of those used sum to one
} dn_routing;

// How a gate g and an up value u combine.
typedef struct {
  enum {
    DN_SILU,    // u * g * sigmoid(g)
    DN_GELU,    // u * gelu(g), by its tanh form
    DN_CLAMPED, // (u + 1) * g * sigmoid(alpha * g), after g is capped at `limit` and u held within it
  } kind;
  float alpha, limit;
} dn_activation;

typedef enum {
  DN_ATTENTION,
  DN_DELTA_NET,  // the gated delta rule on silu(convolution(Q, K, V))
  DN_SHORT_CONV, // K * convolution(Q * V), where each is `width` wide: LFM2's B, C and x in that order
} dn_mixer;

// Vectors are F32, F16 or BF16. All biases are optional.
typedef enum {
  DN_ATTN_NORM, // [width], before any mixer
  // The mixer's inputs, [its columns, width]. A file's fused tensor appears as views of its rows.
  DN_Q,
  DN_K, // absent, with V and K's norm, where a layer reads another's cache
  DN_V,
  DN_Z,     // a gate for the mixer's result: through a sigmoid for attention, where it is optional; silu in a delta net
  DN_BETA,  // [value_heads, width]: a delta net's b...
  DN_ALPHA, // ...and a
  DN_Q_BIAS,
  DN_K_BIAS,
  DN_V_BIAS,
  DN_Q_NORM, // [head_size], optional: an RMS norm of each head before rotary
  DN_K_NORM,
  DN_SINKS,      // [heads], optional: scores that only add to the softmax's denominator
  DN_CONV,       // one vector of [channel][tap], the oldest tap first
  DN_CONV_BIAS,  // [channel]
  DN_DECAY,      // [value_heads]: the state fades by exp(-exp(A_log) * softplus(a + bias))...
  DN_DECAY_BIAS, // ...with this bias
  DN_VALUE_NORM, // [value_size]: the RMS norm of each head of a delta net's result
  DN_OUT,        // [width, the mixer's result]
  DN_OUT_BIAS,
  DN_POST_ATTN_NORM, // [width], optional like the other two of its name: an RMS norm of what the block adds

  DN_FFN_NORM, // [width]
  DN_GATE,     // [the layer's own FFN width, width]. Beside a router, these three are an optional shared expert
  DN_UP,
  DN_DOWN,
  DN_SHARED_GATE, // [1, width], optional: the shared expert's weight is the sigmoid of its product
  DN_ROUTER,      // [experts, width], optional
  DN_ROUTER_BIAS,
  DN_POST_FFN_NORM,

  // With per-layer embeddings, a third block adds norm(down(activation(gate(residual)) * the layer's embedding)).
  DN_EXTRA_GATE, // [extra_width, width]
  DN_EXTRA_DOWN, // [width, extra_width]
  DN_POST_EXTRA_NORM,
  DN_LAYER_SCALE, // [1], optional: multiplies the residual at the layer's end
  DN_ROLE_COUNT
} dn_role;

typedef struct {
  dn_tensor gate, up, down; // a layer's experts agree in the type of each
  dn_tensor gate_bias, up_bias, down_bias;
} dn_expert;

typedef struct {
  dn_mixer mixer;
  uint32_t kind;     // of attention
  uint32_t kv_layer; // whose cache attention reads: its own number, or that of an earlier layer of its kind
  dn_tensor tensors[DN_ROLE_COUNT];
  dn_expert *experts; // with a router
} dn_layer_description;

// Per-layer embeddings are (norm(projection(embedded token) / sqrt(width)) + sqrt(extra_width) * row of the table) /
// sqrt(2), where the norm takes each layer's share alone.
typedef struct {
  uint32_t width;       // of each layer's share. Zero: there are none
  dn_tensor table;      // [vocabulary, layers * extra_width]
  dn_tensor projection; // [layers * extra_width, width]
  dn_tensor norm;       // [extra_width]
} dn_extra_embedding;

typedef struct {
  const char *architecture; // NULL: the checkpoint holds only a vocabulary
  uint32_t layer_count, width, vocabulary, max_context;
  uint32_t ffn_width; // the greatest of any layer's DN_UP
  uint32_t window;    // how many tokens a query sees on the layers that slide, itself included
  float norm_epsilon;
  float embedding_scale, block_scale, logit_scale; // of embedded tokens; of what each block adds; of logits...
  float logit_softcap;                             // ...before this, if it is not zero
  dn_activation activation;
  uint32_t kind_count; // at least one
  dn_attention_kind kinds[DN_MAX_KINDS];
  dn_recurrence recurrence;
  dn_routing routing;
  dn_tensor embedding;   // [vocabulary, width]
  dn_tensor output_norm; // [width]
  dn_tensor head;        // [vocabulary, width]; absent when it is tied to the embedding
  dn_extra_embedding extra;
  dn_layer_description *layers;
} dn_description;

// Bytes that the core asks its host for.
typedef struct {
  uint32_t file;
  uint64_t offset;
  size_t size;
} dn_range;
