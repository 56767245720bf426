#include "model/recorder.h"

typedef struct dn_known_operand {
  struct dn_known_operand *next;
  uint32_t tokens, width;
  bool normed;
  dn_operand operand;
} known_operand;

const dn_operand *dn_operand_for(dn_recorder *r, const dn_matrix *matrix, dn_purpose purpose) {
  static const dn_operand none = {0}; // after a failure, when nothing is recorded
  dn_ops *ops = &r->decoder->ops;
  uint32_t most = r->axis == DN_ROWS ? r->decoder->step.limits.rows : r->decoder->options.chunk;
  uint32_t tokens = r->max_tokens <= DN_VECTOR_TOKENS ? DN_VECTOR_TOKENS : most, width = matrix->cols;
  bool quantized = dn_quantized(matrix->type), normed = purpose == DN_NORMED;
  dn_form form = purpose == DN_GATED ? dn_choose_gated_form(&ops->caps, tokens, quantized, width)
                                     : dn_choose_form(&ops->caps, tokens, quantized);
  known_operand *known = r->operands;
  while (known &&
         !(known->tokens == tokens && known->width == width && known->normed == normed && known->operand.form == form))
    known = known->next;
  if (known) return &known->operand;
  if (!(known = dn_ops_alloc(ops, 1, sizeof *known))) return &none;
  *known = (known_operand){r->operands, tokens, width, normed, dn_operand_create(ops, form, tokens, width, normed)};
  r->operands = known;
  return &known->operand;
}

dn_matmul_call dn_matmul_for(const dn_recorder *r, const char *label, const dn_matrix *matrix, const dn_operand *input,
                             uint32_t room) {
  dn_matmul_shape shape = {r->max_tokens, matrix->rows, matrix->cols, matrix->type, input->form, room};
  const dn_decoder_options *options = &r->decoder->options;
  if (options->matmul_shapes) dn_buf_add(options->matmul_shapes, &shape, sizeof shape);
  return (dn_matmul_call){label,
                          r->axis,
                          matrix,
                          input,
                          input->deferred ? r->d->norm_epsilon : 0,
                          dn_tuned_matmul(&r->decoder->ops.caps, options->winners, shape)};
}

dn_norm_call dn_norm_for(const dn_recorder *r, dn_slice gains, const dn_operand *output) {
  return (dn_norm_call){r->axis, r->residual, gains, r->d->width, r->d->norm_epsilon, r->parts, .output = output};
}

// The matmul does as much of it as it can see: a workgroup has only some columns of a row, and maybe a part of them.
void dn_end_block(const dn_recorder *r, dn_matmul_call call, dn_block_end end) {
  bool adds = call.choice.parts == 1 && !end.own_gains.size && !end.scale.size, emits = adds && end.next->deferred;
  call.epilogue = adds ? DN_EPILOGUE_ADD : DN_EPILOGUE_STORE;
  call.result = adds ? r->residual : r->parts;
  call.result_width = dn_padded(r->d->width);
  call.scale = r->d->block_scale;
  if (emits) {
    call.gains = end.next_gains;
    call.output = end.next;
  }
  dn_matmul(r->plan, &call);
  if (emits) return;
  dn_norm_call rest = dn_norm_for(r, end.next_gains, end.next);
  rest.part_count = adds ? 0 : call.choice.parts;
  rest.part_gains = end.own_gains;
  rest.scale = end.scale;
  dn_norm(r->plan, &rest);
}
