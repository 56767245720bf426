// The feed-forward block: one gated network, or a mixture of experts that may have such a network beside it.
#include "model/recorder.h"

const dn_operand *dn_feed_forward_input(dn_recorder *r, uint32_t layer) {
  const dn_layer_weights *weights = &r->weights->layers[layer];
  return dn_operand_for(r, weights->experts.up.rows ? &weights->experts.up : &weights->feed_forward.up, DN_NORMED);
}

// Records the network as far as its gated values, and returns its last matmul, which has so much `room` for parts.
static dn_matmul_call start_network(dn_recorder *r, uint32_t layer, uint32_t room) {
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
  return dn_matmul_for(r, "down", &block->down, gated, room);
}

static dn_experts create_experts(const dn_recorder *r) {
  dn_ops *ops = &r->decoder->ops;
  const dn_description *d = r->d;
  dn_experts_shape shape = {d->routing,
                            d->width,
                            d->norm_epsilon,
                            d->block_scale,
                            d->activation,
                            r->decoder->options.chunk,
                            dn_direct_tokens(&ops->caps, &d->routing)};
  bool quantized = true;
  for (const dn_layer_weights *layer = r->weights->layers; layer < r->weights->layers + d->layer_count; layer++) {
    quantized &= !layer->experts.down.rows || dn_quantized(layer->experts.down.type);
    shape.apart |= layer->experts.gate.rows != 0;
  }
  shape.direct_form = dn_choose_form(&ops->caps, 1, quantized);
  shape.grouped_form = dn_choose_form(&ops->caps, shape.tokens, quantized);
  return dn_experts_create(ops, &shape);
}

static void record_mixture(dn_recorder *r, uint32_t layer, dn_block_end end) {
  const dn_layer_weights *weights = &r->weights->layers[layer];
  if (end.own_gains.size || end.scale.size)
    dn_error_set(dn_ops_failure(r->plan->ops), DUNLIN_ERROR_UNSUPPORTED,
                 "a norm or a layer's scale after a mixture of experts is not supported");
  if (!r->experts.shape.tokens) r->experts = create_experts(r);
  dn_experts_call call = {&weights->experts,
                          r->axis,
                          DN_MIN(r->max_tokens, r->experts.shape.tokens),
                          .residual = r->residual,
                          .gains = weights->feed_forward_gains.before,
                          .input = dn_feed_forward_input(r, layer)};
  if (!dn_ops_check(r->plan->ops, NULL)) return;
  call.choice = dn_choose_experts(&r->decoder->ops.caps, &r->experts.shape, &call);
  if (end.next->deferred) {
    call.next_gains = end.next_gains;
    call.output = end.next;
  }
  dn_route_tokens(r->plan, &r->experts, &call);

  if (weights->feed_forward.up.rows) {
    dn_matmul_call shared = start_network(r, layer, 0);
    shared.epilogue = DN_EPILOGUE_ADD;
    shared.result = r->residual;
    shared.result_width = dn_padded(r->d->width);
    shared.scale = r->d->block_scale;
    if (weights->experts.shares) shared.factors = r->experts.factors;
    dn_matmul(r->plan, &shared);
  }

  dn_norm_call rest = dn_norm_for(r, end.next_gains, end.next);
  rest.parts = r->experts.rows;
  rest.part_count = dn_apply_experts(r->plan, &r->experts, &call);
  if (!call.output) dn_norm(r->plan, &rest);
}

void dn_record_feed_forward(dn_recorder *r, uint32_t layer, dn_block_end end) {
  if (r->weights->layers[layer].experts.up.rows)
    record_mixture(r, layer, end);
  else
    dn_end_block(r, start_network(r, layer, r->parts_room), end);
}
