// Runs one kernel variant on seeded data, compares it with a plain C reference, and then times it, or sees that a
// replay gives the same bits.
#pragma once

#include "check/rig.h"
#include "ops/experts.h"

// A norm, and the matmul that reads its operand.
typedef struct {
  dn_matmul_variant variant;
  uint32_t parts;
  dn_type type;
  dn_type quant; // what floats are quantized to, or DN_F32
  dn_form form;
  uint32_t tokens, rows, cols;
  dn_epilogue epilogue;
  bool paired, bias;
  bool deferred;    // for the vector kernel: its input is; and so is its output, if it adds
  double magnitude; // of the residual's outliers and of the weights; zero means 1
  dn_activation activation;
  bool factors;
} dn_matmul_case;

// A norm, the mixture of experts that reads its operand, and the next norm.
typedef struct {
  dn_experts_choice choice;
  dn_routing routing;
  uint32_t tokens, width;
  dn_type router, gate, up, down;
  dn_type quant; // what floats are quantized to, or DN_F32
  dn_form form, gated_form;
  dn_activation activation;
  bool biases, shares;
  dn_type shared_gate;
  float scale;
  bool rigged; // of every three tokens, one has its logits replaced by equal ones, and one by some that are not finite
} dn_experts_case;

// Steps of attention, after the tokens before them have been written into a cache full of NaN bits.
typedef struct {
  dn_attention_choice choice;
  uint32_t heads, kv_heads, head_size;
  const dn_kv_type *k_type, *v_type;
  struct {
    uint32_t position, count;
  } runs[3];       // one for each sequence; those with no tokens are left out
  uint32_t splits; // zero: as the engine would choose
  uint32_t parts, rotary_quads;
  uint32_t window; // zero: none
  bool head_norm, value_norm, gated;
  dn_form form;
  double magnitude; // of queries and keys; zero means 1
} dn_attention_case;

typedef struct {
  dn_gpu *gpu;
  uint64_t seed;
  uint32_t shard_rows; // if not zero, tensors are cut into shards of so many rows or KV heads
  double warm_up;      // seconds to run before timing; zero: do not time
} dn_trial;

bool dn_check_matmul(const dn_trial *trial, const dn_matmul_case *c, dn_verdict *verdict, dunlin_error *err);
bool dn_check_mixture(const dn_trial *trial, const dn_experts_case *c, dn_verdict *verdict, dunlin_error *err);
bool dn_check_attention(const dn_trial *trial, const dn_attention_case *c, dn_verdict *verdict, dunlin_error *err);

// Starts `ops` for a trial.
void dn_trial_start(const dn_trial *trial, dn_ops *ops);
