// The feed-forward block.
#include "model/recorder.h"

const dn_operand *dn_feed_forward_input(dn_recorder *r, uint32_t layer) {
  return dn_operand_for(r, &r->weights->layers[layer].feed_forward.up, DN_NORMED);
}

void dn_record_feed_forward(dn_recorder *r, uint32_t layer, dn_block_end end) {
  const dn_feed_forward_weights *block = &r->weights->layers[layer].feed_forward;
  const dn_operand *input = dn_feed_forward_input(r, layer), *gated = dn_operand_for(r, &block->down, DN_GATED);
  uint32_t width = dn_padded(r->d->ffn_width);
  if (block->gate.rows) {
    if (!r->gate.size) r->gate = dn_ops_buffer(r->plan->ops, sizeof(float) * r->room * width);
    dn_matmul_call gate = dn_matmul_for(r, "gate", &block->gate, input, 0);
    gate.result = r->gate;
    gate.result_width = width;
    dn_matmul(r->plan, &gate);
  }
  dn_matmul_call up = dn_matmul_for(r, block->gate.rows ? "up" : "gate and up", &block->up, input, 0);
  up.epilogue = DN_EPILOGUE_GATE;
  up.activation = r->d->activation;
  up.paired = !block->gate.rows;
  up.result = r->gate;
  up.result_width = width;
  up.row_lengths = block->row_lengths;
  up.output = gated;
  dn_matmul(r->plan, &up);
  dn_end_block(r, dn_matmul_for(r, "down", &block->down, gated, r->parts_room), end);
}
