// A decoder's weights on the GPU, grouped as its matmuls take them.
#pragma once

#include "ops/upload.h"

typedef struct {
  // Q, K and V, joined where their types allow: one matmul each. `column` is where its results go.
  struct {
    dn_matrix matrix;
    uint32_t column;
  } qkv[3];
  uint32_t qkv_count;
  dn_matrix out;
  dn_matrix gate; // absent when it has the type of `up`, which then holds the panels of both in turn
  dn_matrix up, down;
  dn_slice attention_gains, ffn_gains;
  dn_slice qkv_bias, out_bias, head_gains; // optional
  dn_slice row_lengths;                    // of gate and up
} dn_layer_weights;

typedef struct {
  uint32_t qkv_width, k_at, v_at; // columns of the QKV result
  dn_matrix embedding, head;
  dn_slice output_gains;
  dn_layer_weights *layers;
} dn_weights;

// Creates the buffers and lists their contents in `uploader`. Float matrices become `quant`, unless that is DN_F32.
void dn_weights_create(dn_weights *weights, dn_uploader *uploader, const dn_description *description, dn_type quant);
