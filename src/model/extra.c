// Per-layer embeddings, and the block that adds them: see dn_extra_embedding.
#include <math.h>

#include "model/recorder.h"

static void create_buffers(dn_recorder *r) {
  dn_ops *ops = r->plan->ops;
  uint64_t row = sizeof(float) * r->weights->extra_projection.rows;
  uint64_t lengths = DN_ROUND_UP(sizeof(float) * r->room, DN_BINDING_ALIGNMENT) * r->d->layer_count;
  r->extra.embedded = dn_ops_buffer(ops, row * r->decoder->options.chunk);
  r->extra.projected = dn_ops_buffer(ops, row * r->room);
  r->extra.directions = dn_ops_buffer(ops, lengths * dn_padded(r->d->extra.width));
  r->extra.lengths = dn_ops_buffer(ops, lengths);
}

void dn_record_extra_shares(const dn_recorder *r) {
  dn_plan *plan = r->plan;
  dn_plan_set(plan, "WIDTH=%u STRIDE=%u EPSILON=%u GATHER=%d", r->d->extra.width, r->weights->extra_projection.rows,
              dn_float_bits(r->d->norm_epsilon), r->axis == DN_ROWS);
  dn_plan_bind(plan, "embedded", r->extra.embedded);
  dn_plan_bind(plan, "projected", r->extra.projected);
  dn_plan_bind(plan, "gains", r->weights->extra_gains);
  dn_plan_bind(plan, "directions", r->extra.directions);
  dn_plan_bind(plan, "lengths", r->extra.lengths);
  dn_plan_bind(plan, "rows", r->decoder->step.on_gpu.rows);
  dn_plan_add(plan, "extra.wgsl", (dn_launch){"extra shares", {{r->axis}, {DN_FIXED, r->d->layer_count}}});
}

void dn_record_extra_embedding(dn_recorder *r) {
  const dn_decoder *decoder = r->decoder;
  const dn_matrix *projection = &r->weights->extra_projection;
  if (!r->extra.lengths.size) create_buffers(r);
  dn_embed(r->plan, &decoder->step, &r->weights->extra_table, sqrtf((float)r->d->extra.width), decoder->sampler.latest,
           r->extra.embedded);
  dn_norm_call plain = dn_norm_for(r, (dn_slice){0}, dn_operand_for(r, projection, DN_PLAIN));
  dn_norm(r->plan, &plain);
  dn_matmul_call call = dn_matmul_for(r, "extra projection", projection, plain.output, 0);
  call.result = r->extra.projected;
  call.result_width = projection->rows;
  call.scale = 1 / sqrtf((float)r->d->width);
  dn_matmul(r->plan, &call);
  dn_record_extra_shares(r);
}

const dn_operand *dn_extra_input(dn_recorder *r, uint32_t layer) {
  return dn_operand_for(r, &r->weights->layers[layer].extra_gate, DN_PLAIN);
}

static dn_slice share_of(const dn_recorder *r, dn_slice all, uint32_t layer) {
  uint64_t size = all.size / r->d->layer_count;
  return (dn_slice){all.buffer, layer * size, size};
}

void dn_record_extra(dn_recorder *r, uint32_t layer, dn_block_end end) {
  const dn_layer_weights *weights = &r->weights->layers[layer];
  dn_matmul_call gate = dn_matmul_for(r, "extra gate", &weights->extra_gate, dn_extra_input(r, layer), 0);
  gate.epilogue = DN_EPILOGUE_GATE;
  gate.gates = true;
  gate.activation = r->d->activation;
  gate.result = share_of(r, r->extra.directions, layer);
  gate.result_width = weights->extra_gate.rows;
  gate.row_lengths = weights->extra_lengths;
  gate.output = dn_operand_for(r, &weights->extra_down, DN_GATED);
  dn_matmul(r->plan, &gate);
  dn_matmul_call down = dn_matmul_for(r, "extra down", &weights->extra_down, gate.output, r->parts_room);
  down.factors = share_of(r, r->extra.lengths, layer);
  dn_end_block(r, down, end);
}
