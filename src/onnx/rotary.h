// The rotary tables of RotaryEmbedding and of attention: see kernels/onnx/turn.wgsl.
#pragma once

#include "onnx/node.h"

typedef struct {
  dn_value *tables; // cosines, then sines: [position][pair]
  bool interleaved;
} dn_turn;

static inline uint32_t dn_turn_pairs(dn_turn turn) { return turn.tables ? turn.tables->dims[1] : 0; }

// Checks that they suit heads of `size`, and sets the node's number of positions.
bool dn_measure_turn(dn_node *node, dn_turn turn, uint32_t size, dunlin_error *err);
// With no tables, it turns no channels.
void dn_offer_turn(dn_node *node, dn_plan *plan, dn_turn turn);
