// A decoder, described the same way whichever files it came from. Every shape has been checked against the sizes
// here, and every byte range against its file.
#pragma once

#include "format/tensor.h"

enum { DN_MAX_HEAD_SIZE = 512 };

// Channel pair i of a head turns by position * frequencies[regime][i], and is then multiplied by `gain`.
typedef struct {
  uint32_t channels; // the first so many of a head; even
  bool interleaved;  // pair i is channels 2i and 2i + 1, not i and i + channels / 2
  float gain;
  uint32_t long_after; // LongRoPE: a sequence of more tokens than this is in regime 1 at every position. 0: never
  float frequencies[2][DN_MAX_HEAD_SIZE / 2];
} dn_rotary;

typedef enum {
  DN_ATTN_NORM, // [width]
  DN_Q,         // [heads * head_size, width]; a file's fused QKV or gate-up tensor appears as its row ranges
  DN_K,         // [kv_heads * head_size, width]
  DN_V,         // [kv_heads * head_size, width]
  DN_Q_BIAS,    // optional, as are all biases
  DN_K_BIAS,
  DN_V_BIAS,
  DN_Q_NORM, // [head_size], optional together with the next: an RMS norm of each head before rotary
  DN_K_NORM,
  DN_OUT, // [width, heads * head_size]
  DN_OUT_BIAS,
  DN_FFN_NORM, // [width]
  DN_GATE,     // [ffn_width, width]; the layer adds down(silu(gate(x)) * up(x))
  DN_UP,       // [ffn_width, width]
  DN_DOWN,     // [width, ffn_width]
  DN_ROLE_COUNT
} dn_role;

typedef struct {
  dn_tensor tensors[DN_ROLE_COUNT]; // vectors are F32, F16 or BF16
} dn_layer_description;

typedef struct {
  const char *architecture; // NULL: the checkpoint holds only a vocabulary
  uint32_t layer_count, width, ffn_width, heads, kv_heads, head_size, vocabulary, max_context;
  float norm_epsilon;
  dn_rotary rotary;
  dn_tensor embedding;   // [vocabulary, width]
  dn_tensor output_norm; // [width]
  dn_tensor head;        // [vocabulary, width]; absent when it is tied to the embedding
  dn_layer_description *layers;
} dn_description;

// Bytes that the core asks its host for.
typedef struct {
  uint32_t file;
  uint64_t offset;
  size_t size;
} dn_range;
