// A decoder's weights on the GPU, grouped as its matmuls take them.
#pragma once

#include "ops/experts.h"
#include "ops/recurrent.h"

typedef struct {
  // Those of DN_Q to DN_ALPHA that the layer has, joined where their types allow: one matmul each.
  struct {
    dn_matrix matrix;
    uint32_t column; // where its results go
  } inputs[DN_MIXER_INPUTS];
  uint32_t input_count;
  dn_mixer_inputs layout; // the columns and width of those results
  dn_matrix out;
  dn_slice bias, out_bias, head_gains, sinks; // optional
  dn_slice recurrent;                         // the vectors of a mixer that is not attention
} dn_mixer_weights;

typedef struct {
  dn_matrix gate; // absent when it has the type of `up`, which then holds the panels of both in turn
  dn_matrix up, down;
  dn_slice row_lengths; // of gate and up
} dn_feed_forward_weights;

// The gains of the norm before a block, and of the optional one after it.
typedef struct {
  dn_slice before, after;
} dn_block_gains;

typedef struct {
  dn_mixer_weights mixer;
  dn_feed_forward_weights feed_forward; // beside experts, the optional shared one
  dn_expert_weights experts;            // optional
  dn_matrix extra_gate, extra_down;
  dn_block_gains mixer_gains, feed_forward_gains, extra_gains;
  dn_slice scale;         // optional
  dn_slice extra_lengths; // of the extra gate's rows
} dn_layer_weights;

typedef struct {
  dn_matrix embedding, head;
  dn_slice output_gains;
  dn_matrix extra_table, extra_projection;
  dn_slice extra_gains;
  dn_layer_weights *layers;
} dn_weights;

// Creates the buffers and lists their contents in `uploader`. Float matrices become `quant`, unless that is DN_F32.
void dn_weights_create(dn_weights *weights, dn_uploader *uploader, const dn_description *description, dn_type quant);
