// A layer's router and experts on the GPU.
#include "ops/experts.h"

typedef struct {
  dn_ops *ops;
  dn_uploader *uploader;
  uint32_t count; // of experts
} builder;

// The router is never quantized here, since its errors change which experts a token takes.
static void create_router(const builder *b, const dn_routing *routing, const dn_tensor *tensors, dn_expert_weights *w) {
  const dn_tensor *router = &tensors[DN_ROUTER], *shared = &tensors[DN_SHARED_GATE];
  w->shares = shared->rows != 0;
  bool joined = w->shares && dn_joinable(router, shared, DN_F32);
  w->router = dn_matrix_for(b->ops, router, DN_F32, dn_padded(b->count) + joined, 32);
  dn_upload_add(b->uploader, &(dn_upload){*router, &w->router});
  if (joined) {
    dn_upload_add(b->uploader, &(dn_upload){*shared, &w->router, .first_row = dn_padded(b->count)});
  } else if (w->shares) {
    w->shared_gate = dn_matrix_for(b->ops, shared, DN_F32, 1, 32);
    dn_upload_add(b->uploader, &(dn_upload){*shared, &w->shared_gate});
  }
  if (!tensors[DN_ROUTER_BIAS].rows) return;
  w->router_bias = dn_ops_buffer(b->ops, dn_logit_width(routing) * sizeof(float));
  dn_upload_add(b->uploader, &(dn_upload){tensors[DN_ROUTER_BIAS], .vector = w->router_bias});
}

// Room for `matrices` of this one's size for each expert.
static dn_matrix create_stack(const builder *b, const dn_tensor *tensor, dn_type quant, uint32_t matrices) {
  uint32_t rows = matrices * dn_padded(tensor->rows);
  return dn_matrix_for(b->ops, tensor, quant, b->count * rows, rows);
}

// Makes a bias number `index` of those in a buffer that has `each` for every expert.
static void add_bias(const builder *b, const dn_tensor *bias, dn_slice *buffer, uint32_t each, uint32_t index) {
  if (!bias->rows) return;
  uint32_t width = dn_padded(bias->cols);
  if (!buffer->size) *buffer = dn_ops_buffer(b->ops, (uint64_t)b->count * each * width * sizeof(float));
  dn_upload_add(b->uploader, &(dn_upload){*bias, .vector = *buffer, .first_row = index * width});
}

dn_expert_weights dn_expert_weights_create(dn_uploader *uploader, const dn_routing *routing,
                                           const dn_layer_description *layer, dn_type quant) {
  builder b = {uploader->plan.ops, uploader, routing->count};
  const dn_expert *experts = layer->experts;
  dn_expert_weights w = {0};
  if (routing->count > DN_MAX_EXPERTS || routing->used > DN_MAX_USED_EXPERTS) {
    dn_error_set(dn_ops_failure(b.ops), DUNLIN_ERROR_UNSUPPORTED,
                 "using %u of %u experts is not supported: the most is %d of %d", routing->used, routing->count,
                 DN_MAX_USED_EXPERTS, DN_MAX_EXPERTS);
    return w;
  }
  create_router(&b, routing, layer->tensors, &w);

  bool paired = dn_joinable(&experts->gate, &experts->up, quant);
  if (!paired) w.gate = create_stack(&b, &experts->gate, quant, 1);
  w.up = create_stack(&b, &experts->up, quant, 1 + paired);
  w.down = create_stack(&b, &experts->down, quant, 1);
  w.row_lengths = dn_ops_buffer(b.ops, 2 * sizeof(float));
  // In the order in which files keep them, so that reading seldom has to seek.
  for (uint32_t i = 0; i < b.count; i++) {
    dn_upload upload = {experts[i].gate, paired ? &w.up : &w.gate, .first_row = i * (w.up.rows / b.count),
                        .alternate = paired, .row_lengths = w.row_lengths};
    dn_upload_add(uploader, &upload);
    upload.source = experts[i].up;
    upload.matrix = &w.up;
    upload.first_row += 16 * paired;
    upload.length_slot = 1;
    dn_upload_add(uploader, &upload);
  }
  for (uint32_t i = 0; i < b.count; i++)
    dn_upload_add(uploader, &(dn_upload){experts[i].down, &w.down, .first_row = i * (w.down.rows / b.count)});
  for (uint32_t i = 0; i < b.count; i++) {
    add_bias(&b, &experts[i].gate_bias, &w.gated_bias, 2, 2 * i);
    add_bias(&b, &experts[i].up_bias, &w.gated_bias, 2, 2 * i + 1);
  }
  for (uint32_t i = 0; i < b.count; i++) add_bias(&b, &experts[i].down_bias, &w.down_bias, 1, i);
  return w;
}
