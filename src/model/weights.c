#include "model/weights.h"

typedef struct {
  dn_ops *ops;
  dn_uploader *uploader;
  const dn_description *description;
  dn_type quant;
} builder;

static dn_matrix plain_matrix(const builder *b, const dn_tensor *tensor, dn_type quant, dn_upload upload) {
  if (!tensor->rows) return (dn_matrix){0};
  dn_matrix matrix = dn_matrix_for(b->ops, tensor, quant, tensor->rows, 32);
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

// An upload of something that has a row for each channel of a mixer's input with this index. Attention's queries and
// keys get their rotary pairs joined.
static dn_upload of_input(const builder *b, const dn_layer_description *layer, dn_role role, uint32_t input,
                          uint32_t first_row) {
  const dn_attention_kind *kind = &b->description->kinds[layer->kind];
  dn_upload upload = {layer->tensors[role], .first_row = first_row};
  if (layer->mixer == DN_ATTENTION) upload.head_size = kind->head_size;
  if (layer->mixer == DN_ATTENTION && input < 2 && !kind->rotary.interleaved)
    upload.half_rotary = kind->rotary.channels / 2;
  return upload;
}

static void create_inputs(const builder *b, const dn_layer_description *layer, dn_mixer_weights *mixer) {
  const dn_tensor *inputs = &layer->tensors[DN_Q];
  // Each starts where a matrix or a shard can start too: for attention, at an even number of heads.
  uint32_t granule = layer->mixer == DN_ATTENTION ? 2 * b->description->kinds[layer->kind].head_size : 32;
  uint32_t *columns = mixer->layout.columns;
  for (uint32_t i = 0; i < DN_MIXER_INPUTS; i++) {
    columns[i] = mixer->layout.width;
    mixer->layout.width += DN_ROUND_UP(inputs[i].rows, granule);
  }
  for (uint32_t first = 0, end = 0; first < DN_MIXER_INPUTS && inputs[first].rows; first = end) {
    while (end < DN_MIXER_INPUTS && inputs[end].rows && dn_joinable(&inputs[first], &inputs[end], b->quant)) end++;
    dn_matrix *matrix = &mixer->inputs[mixer->input_count].matrix;
    mixer->inputs[mixer->input_count++].column = columns[first];
    uint32_t rows = columns[end - 1] + inputs[end - 1].rows - columns[first];
    *matrix = dn_matrix_for(b->ops, &inputs[first], b->quant, rows, granule);
    for (uint32_t i = first; i < end; i++) {
      dn_upload upload = of_input(b, layer, DN_Q + i, i, columns[i] - columns[first]);
      upload.matrix = matrix;
      dn_upload_add(b->uploader, &upload);
    }
  }
}

// Uploads a vector for each of the first so many inputs into one buffer of `size` values, if the layer has any.
static dn_slice joined_vectors(const builder *b, const dn_layer_description *layer, dn_role first, uint32_t count,
                               const uint32_t *starts, uint32_t size) {
  dn_slice vector = {0};
  for (uint32_t i = 0; i < count; i++) {
    if (!layer->tensors[first + i].rows) continue;
    if (!vector.size) vector = dn_ops_buffer(b->ops, size * sizeof(float));
    dn_upload upload = of_input(b, layer, first + i, i, starts[i]);
    upload.vector = vector;
    dn_upload_add(b->uploader, &upload);
  }
  return vector;
}

static void create_mixer(const builder *b, const dn_layer_description *layer, dn_mixer_weights *mixer) {
  uint32_t head_size = b->description->kinds[layer->kind].head_size;
  create_inputs(b, layer, mixer);
  mixer->bias = joined_vectors(b, layer, DN_Q_BIAS, 3, mixer->layout.columns, mixer->layout.width);
  mixer->head_gains = joined_vectors(b, layer, DN_Q_NORM, 2, (uint32_t[]){0, head_size}, 2 * head_size);
  mixer->sinks = plain_vector(b, &layer->tensors[DN_SINKS]);
  dn_recurrent_shape shape = dn_recurrent_shape_of(b->description, layer->mixer);
  if (layer->mixer != DN_ATTENTION) mixer->recurrent = dn_recurrent_weights(b->uploader, &shape, layer->tensors);
  mixer->out = plain_matrix(b, &layer->tensors[DN_OUT], b->quant, (dn_upload){0});
  mixer->out_bias = plain_vector(b, &layer->tensors[DN_OUT_BIAS]);
}

static void create_feed_forward(const builder *b, const dn_tensor *tensors, dn_feed_forward_weights *block) {
  const dn_tensor *gate = &tensors[DN_GATE], *up = &tensors[DN_UP];
  if (!up->rows) return;
  block->row_lengths = dn_ops_buffer(b->ops, 2 * sizeof(float));
  dn_upload uploads[] = {{*gate, .row_lengths = block->row_lengths},
                         {*up, .row_lengths = block->row_lengths, .length_slot = 1}};
  if (!dn_joinable(gate, up, b->quant)) {
    block->gate = plain_matrix(b, gate, b->quant, uploads[0]);
    block->up = plain_matrix(b, up, b->quant, uploads[1]);
  } else {
    block->up = dn_matrix_for(b->ops, up, b->quant, 2 * dn_padded(up->rows), 32);
    for (uint32_t i = 0; i < 2; i++) {
      uploads[i].matrix = &block->up;
      uploads[i].first_row = 16 * i;
      uploads[i].alternate = true;
      dn_upload_add(b->uploader, &uploads[i]);
    }
  }
  block->down = plain_matrix(b, &tensors[DN_DOWN], b->quant, (dn_upload){0});
}

static void create_layer(const builder *b, const dn_layer_description *from, dn_layer_weights *layer) {
  const dn_tensor *tensors = from->tensors;
  layer->mixer_gains.before = plain_vector(b, &tensors[DN_ATTN_NORM]);
  create_mixer(b, from, &layer->mixer);
  layer->mixer_gains.after = plain_vector(b, &tensors[DN_POST_ATTN_NORM]);
  layer->feed_forward_gains.before = plain_vector(b, &tensors[DN_FFN_NORM]);
  create_feed_forward(b, tensors, &layer->feed_forward);
  if (from->experts) layer->experts = dn_expert_weights_create(b->uploader, &b->description->routing, from, b->quant);
  layer->feed_forward_gains.after = plain_vector(b, &tensors[DN_POST_FFN_NORM]);
  if (tensors[DN_EXTRA_GATE].rows) layer->extra_lengths = dn_ops_buffer(b->ops, 2 * sizeof(float));
  layer->extra_gate =
      plain_matrix(b, &tensors[DN_EXTRA_GATE], b->quant, (dn_upload){.row_lengths = layer->extra_lengths});
  layer->extra_down = plain_matrix(b, &tensors[DN_EXTRA_DOWN], b->quant, (dn_upload){0});
  layer->extra_gains.after = plain_vector(b, &tensors[DN_POST_EXTRA_NORM]);
  layer->scale = plain_vector(b, &tensors[DN_LAYER_SCALE]);
}

void dn_weights_create(dn_weights *weights, dn_uploader *uploader, const dn_description *d, dn_type quant) {
  builder b = {uploader->plan.ops, uploader, d, quant};
  // Four bits cost more accuracy in the vocabulary's matrices than anywhere else.
  dn_type vocabulary_quant = quant == DN_F32 ? DN_F32 : DN_Q8_0;
  weights->embedding = plain_matrix(&b, &d->embedding, vocabulary_quant, (dn_upload){0});
  weights->head = d->head.rows ? plain_matrix(&b, &d->head, vocabulary_quant, (dn_upload){0}) : weights->embedding;
  weights->output_gains = plain_vector(&b, &d->output_norm);
  weights->extra_table = plain_matrix(&b, &d->extra.table, vocabulary_quant, (dn_upload){0});
  weights->extra_projection = plain_matrix(&b, &d->extra.projection, quant, (dn_upload){0});
  weights->extra_gains = plain_vector(&b, &d->extra.norm);

  weights->layers = dn_ops_alloc(b.ops, d->layer_count, sizeof *weights->layers);
  for (uint32_t i = 0; weights->layers && i < d->layer_count; i++) create_layer(&b, &d->layers[i], &weights->layers[i]);
}
