// Per-layer embeddings, and the block that adds them: see dn_extra_embedding.
#include <math.h>

#include "model/recorder.h"

void dn_record_extra_embedding(dn_recorder *r) {
  const dn_decoder *decoder = r->decoder;
  const dn_matrix *projection = &r->weights->extra_projection;
  if (!r->extra_embedded.size) {
    r->extra_embedded = dn_ops_buffer(r->plan->ops, sizeof(float) * decoder->options.chunk * projection->rows);
    r->extra_projected = dn_ops_buffer(r->plan->ops, sizeof(float) * r->room * projection->rows);
  }
  dn_embed(r->plan, &decoder->step, &r->weights->extra_table, sqrtf((float)r->d->extra.width), decoder->sampler.latest,
           r->extra_embedded);
  dn_norm_call plain = dn_norm_for(r, (dn_slice){0}, dn_operand_for(r, projection, DN_PLAIN));
  dn_norm(r->plan, &plain);
  dn_matmul_call call = dn_matmul_for(r, "extra projection", projection, plain.output, 0);
  call.result = r->extra_projected;
  call.result_width = projection->rows;
  call.scale = 1 / sqrtf((float)r->d->width);
  dn_matmul(r->plan, &call);
}

const dn_operand *dn_extra_input(dn_recorder *r, uint32_t layer) {
  return dn_operand_for(r, &r->weights->layers[layer].extra_gate, DN_PLAIN);
}

void dn_record_extra(dn_recorder *r, uint32_t layer, dn_block_end end) {
  const dn_layer_weights *weights = &r->weights->layers[layer];
  dn_plan *plan = r->plan;
  dn_matmul_call gate = dn_matmul_for(r, "extra gate", &weights->extra_gate, dn_extra_input(r, layer), r->mixer_room);
  gate.result = r->mixer_inputs;
  gate.result_width = weights->extra_gate.rows;
  dn_matmul(plan, &gate);

  const dn_operand *gated = dn_operand_for(r, &weights->extra_down, DN_GATED);
  dn_plan_set(plan, "WIDTH=%u STRIDE=%u EPSILON=%u PARTS=%u GATHER=%d", r->d->extra.width,
              r->weights->extra_projection.rows, dn_float_bits(r->d->norm_epsilon), gate.choice.parts,
              r->axis == DN_ROWS);
  dn_plan_activation(plan, r->d->activation);
  dn_plan_bind(plan, "gates", r->mixer_inputs);
  dn_plan_bind(plan, "embedded", r->extra_embedded);
  dn_plan_bind(plan, "projected", r->extra_projected);
  dn_plan_bind(plan, "gains", r->weights->extra_gains);
  dn_plan_bind(plan, "layer", weights->number);
  dn_plan_bind(plan, "rows", r->decoder->step.on_gpu.rows);
  dn_plan_output(plan, gated);
  dn_plan_add(plan, "extra.wgsl", (dn_launch){"extra", {{r->axis}}});
  dn_end_block(r, dn_matmul_for(r, "extra down", &weights->extra_down, gated, r->parts_room), end);
}
