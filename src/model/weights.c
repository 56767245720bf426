#include "model/weights.h"

typedef struct {
  dn_ops *ops;
  dn_uploader *uploader;
  const dn_description *description;
  dn_type quant;
} builder;

static dn_type stored_type(const dn_tensor *tensor, dn_type quant) {
  return dn_quantized(tensor->type) || quant == DN_F32 ? tensor->type : quant;
}

static dn_matrix plain_matrix(const builder *b, const dn_tensor *tensor, dn_type quant, dn_upload upload) {
  dn_matrix matrix = dn_matrix_create(b->ops, stored_type(tensor, quant), tensor->rows, tensor->cols, 32);
  upload.source = *tensor;
  upload.matrix = &matrix;
  dn_upload_add(b->uploader, &upload);
  return matrix;
}

static dn_slice plain_vector(const builder *b, const dn_tensor *tensor) {
  if (!tensor->rows) return (dn_slice){0};
  dn_slice vector = dn_ops_buffer(b->ops, dn_padded(tensor->cols) * sizeof(float));
  dn_upload_add(b->uploader, &(dn_upload){*tensor, .vector = vector});
  return vector;
}

// An upload of something that has a row for each channel of some heads. Queries and keys get their rotary pairs joined.
static dn_upload of_heads(const builder *b, const dn_tensor *tensor, uint32_t first_row, bool turned) {
  const dn_rotary *rotary = &b->description->rotary;
  return (dn_upload){*tensor, .first_row = first_row, .head_size = b->description->head_size,
                     .half_rotary = turned && !rotary->interleaved ? rotary->channels / 2 : 0};
}

static void create_qkv(const builder *b, const dn_weights *weights, const dn_tensor *tensors, dn_layer_weights *layer) {
  const dn_tensor *qkv = &tensors[DN_Q], *biases = &tensors[DN_Q_BIAS];
  uint32_t head_size = b->description->head_size, columns[] = {0, weights->k_at, weights->v_at};
  for (uint32_t first = 0, end = 0; first < 3; first = end) {
    dn_type type = stored_type(&qkv[first], b->quant);
    while (end < 3 && stored_type(&qkv[end], b->quant) == type) end++;
    dn_matrix *matrix = &layer->qkv[layer->qkv_count].matrix;
    layer->qkv[layer->qkv_count++].column = columns[first];
    *matrix =
        dn_matrix_create(b->ops, type, columns[end - 1] + qkv[end - 1].rows - columns[first], qkv->cols, 2 * head_size);
    for (uint32_t i = first; i < end; i++) {
      dn_upload upload = of_heads(b, &qkv[i], columns[i] - columns[first], i < 2);
      upload.matrix = matrix;
      dn_upload_add(b->uploader, &upload);
    }
  }
  for (uint32_t i = 0; i < 3; i++) {
    if (!biases[i].rows) continue;
    if (!layer->qkv_bias.size) layer->qkv_bias = dn_ops_buffer(b->ops, weights->qkv_width * sizeof(float));
    dn_upload upload = of_heads(b, &biases[i], columns[i], i < 2);
    upload.vector = layer->qkv_bias;
    dn_upload_add(b->uploader, &upload);
  }
  for (uint32_t i = 0; i < 2 && tensors[DN_Q_NORM].rows; i++) {
    if (!i) layer->head_gains = dn_ops_buffer(b->ops, 2 * sizeof(float) * head_size);
    dn_upload upload = of_heads(b, &tensors[DN_Q_NORM + i], i * head_size, true);
    upload.vector = layer->head_gains;
    dn_upload_add(b->uploader, &upload);
  }
}

static void create_gate_and_up(const builder *b, const dn_tensor *gate, const dn_tensor *up, dn_layer_weights *layer) {
  layer->row_lengths = dn_ops_buffer(b->ops, 2 * sizeof(float));
  dn_upload uploads[] = {{*gate, .row_lengths = layer->row_lengths},
                         {*up, .row_lengths = layer->row_lengths, .length_slot = 1}};
  dn_type type = stored_type(up, b->quant);
  if (stored_type(gate, b->quant) != type) {
    layer->gate = plain_matrix(b, gate, b->quant, uploads[0]);
    layer->up = plain_matrix(b, up, b->quant, uploads[1]);
    return;
  }
  layer->up = dn_matrix_create(b->ops, type, 2 * dn_padded(up->rows), up->cols, 32);
  for (uint32_t i = 0; i < 2; i++) {
    uploads[i].matrix = &layer->up;
    uploads[i].first_row = 16 * i;
    uploads[i].alternate = true;
    dn_upload_add(b->uploader, &uploads[i]);
  }
}

void dn_weights_create(dn_weights *weights, dn_uploader *uploader, const dn_description *d, dn_type quant) {
  builder b = {uploader->plan.ops, uploader, d, quant};
  // Each part starts at an even number of heads, where a matrix or a shard can start too.
  uint32_t k_at = DN_ROUND_UP(d->heads, 2) * d->head_size, kv_width = DN_ROUND_UP(d->kv_heads, 2) * d->head_size;
  *weights = (dn_weights){k_at + 2 * kv_width, k_at, k_at + kv_width};

  // Four bits cost more accuracy in the vocabulary's matrices than anywhere else.
  dn_type vocabulary_quant = quant == DN_F32 ? DN_F32 : DN_Q8_0;
  weights->embedding = plain_matrix(&b, &d->embedding, vocabulary_quant, (dn_upload){0});
  weights->head = d->head.rows ? plain_matrix(&b, &d->head, vocabulary_quant, (dn_upload){0}) : weights->embedding;
  weights->output_gains = plain_vector(&b, &d->output_norm);

  weights->layers = dn_ops_alloc(b.ops, d->layer_count, sizeof *weights->layers);
  for (uint32_t i = 0; weights->layers && i < d->layer_count; i++) {
    const dn_tensor *tensors = d->layers[i].tensors;
    dn_layer_weights *layer = &weights->layers[i];
    layer->attention_gains = plain_vector(&b, &tensors[DN_ATTN_NORM]);
    create_qkv(&b, weights, tensors, layer);
    layer->out = plain_matrix(&b, &tensors[DN_OUT], quant, (dn_upload){0});
    layer->out_bias = plain_vector(&b, &tensors[DN_OUT_BIAS]);
    layer->ffn_gains = plain_vector(&b, &tensors[DN_FFN_NORM]);
    create_gate_and_up(&b, &tensors[DN_GATE], &tensors[DN_UP], layer);
    layer->down = plain_matrix(&b, &tensors[DN_DOWN], quant, (dn_upload){0});
  }
}
