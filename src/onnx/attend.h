// What the three attention operators come down to. They check a node and describe it; this records and runs it.
//
// The engine's tiled kernel does the work, on a copy of the keys and values in its own paged layout. Kernels in
// kernels/onnx/attention make that copy, write the caller's present, and describe the step from the GPU's lengths.
#pragma once

#include "onnx/rotary.h"
#include "ops/attention.h"

// Where queries, keys or values are: see kernels/onnx/attention/project.wgsl.
typedef struct {
  dn_value *tensor;
  uint32_t size; // of a head
  uint32_t first, head_stride, token_stride;
  bool heads_first;
  dn_value *bias, *gains; // optional, like every tensor below
  uint32_t first_bias;
  float epsilon;
  dn_value *past, *present; // of keys and values. If in place, the node says so
} dn_heads_source;

typedef struct {
  uint32_t heads, kv_heads;
  dn_heads_source q, k, v;
  float scale, softcap, mask_filter;
  bool causal, smooth;
  uint32_t window; // 0: none
  dn_turn turn;
  dn_value *position_ids, *bias, *mask, *sinks;
  dn_value *lengths, *totals; // see kernels/onnx/attention/runs.wgsl
  dn_value *block_table;      // if paged, with blocks of `block` positions
  uint32_t block;
} dn_problem;

// An attention node's state.
typedef struct {
  dn_problem problem;
  dn_step step;
  dn_attention attention;
} dn_attend_state;

// For the end of `measure`, with the problem and the node's sizes of tokens and keys set.
bool dn_attend_measure(dn_node *node, dunlin_error *err);
void dn_attend_record(dn_node *node);
void dn_attend_prepare(dn_node *node);
