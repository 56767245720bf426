// What the blocks of a forward pass share while they record themselves in a plan.
#pragma once

#include "model/decoder.h"

// What an operand holds: a normed residual, or gated values, or anything else.
typedef enum { DN_NORMED, DN_GATED, DN_PLAIN } dn_purpose;

// It lasts as long as the decoder, since plans can be recorded late.
typedef struct dn_recorder {
  dn_decoder *decoder;
  const dn_description *d;
  const dn_weights *weights;
  uint32_t room;                      // tokens that a buffer of activations must hold
  uint32_t mixer_room, parts_room;    // tokens times parts that `mixer_inputs` and `parts` hold
  dn_slice mixer_inputs, gate, parts; // f32
  dn_slice tail_residual;
  struct {
    dn_slice embedded, projected, directions, lengths; // see kernels/extra.wgsl
  } extra;
  struct dn_known_operand *operands;
  dn_experts experts;
  // Of the plan being recorded:
  dn_plan *plan;
  dn_axis axis;
  uint32_t min_tokens, max_tokens;
  dn_slice residual;
} dn_recorder;

// The operand through which the plan's tokens reach a matrix. All blocks share it that need its form and width, so its
// padding stays zero.
const dn_operand *dn_operand_for(dn_recorder *r, const dn_matrix *matrix, dn_purpose purpose);
// A matmul of the plan's tokens. With `room`, it may leave its result in parts.
dn_matmul_call dn_matmul_for(const dn_recorder *r, const char *label, const dn_matrix *matrix, const dn_operand *input,
                             uint32_t room);
dn_norm_call dn_norm_for(const dn_recorder *r, dn_slice gains, const dn_operand *output);

// residual = (residual + norm(result) * own_gains) * scale; next = norm(residual) * next_gains
// Each norm and the scale are left out where their vector is absent.
typedef struct {
  dn_slice own_gains, scale, next_gains;
  const dn_operand *next;
} dn_block_end;

// Records a block's last matmul, whose product is its result.
void dn_end_block(const dn_recorder *r, dn_matmul_call call, dn_block_end end);

// ---- The blocks. Each reads the operand that its first function gives. ----

const dn_operand *dn_mixer_input(dn_recorder *r, uint32_t layer);
void dn_record_mixer(dn_recorder *r, uint32_t layer, dn_block_end end);

const dn_operand *dn_feed_forward_input(dn_recorder *r, uint32_t layer);
void dn_record_feed_forward(dn_recorder *r, uint32_t layer, dn_block_end end);

const dn_operand *dn_extra_input(dn_recorder *r, uint32_t layer);
void dn_record_extra(dn_recorder *r, uint32_t layer, dn_block_end end);
// What all layers' extra blocks need of the embedded tokens.
void dn_record_extra_embedding(dn_recorder *r);
// The last part of that, which the tail repeats for its row.
void dn_record_extra_shares(const dn_recorder *r);
