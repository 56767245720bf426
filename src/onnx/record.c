// What operators record their kernels with.
#include "gpu/host.h"
#include "onnx/node.h"

dn_plan *dn_node_plan(dn_node *node, uint32_t most_tokens) {
  dn_recorder *recorder = node->recorder;
  dn_stage *stage = dn_ops_alloc(&recorder->sizing, 1, sizeof *stage), **last = &node->stages;
  if (!stage) return NULL;
  while (*last) last = &(*last)->next;
  *last = stage;
  stage->most = most_tokens;
  stage->plan.ops = recorder->ops;
  recorder->taken = 0;
  return &stage->plan;
}

static bool fits(dn_ops *ops, const char *what, uint64_t bytes) {
  return bytes <= ops->caps.max_binding ||
         dn_fail(dn_ops_failure(ops), DUNLIN_ERROR_MEMORY,
                 "%s needs a binding of %llu bytes, past this GPU's limit of %llu", what, (unsigned long long)bytes,
                 (unsigned long long)ops->caps.max_binding);
}

// The n-th buffer that any plan asks for is the same one, as large as the largest request.
dn_slice dn_scratch(dn_node *node, uint64_t size) {
  dn_recorder *recorder = node->recorder;
  dn_buf *pool = &recorder->scratch;
  size = DN_ROUND_UP(DN_MAX(size, 1), 32);
  if (recorder->taken * sizeof(dn_slice) == pool->size) dn_buf_add(pool, &(dn_slice){0}, sizeof(dn_slice));
  if (pool->failed) return (void)dn_out_of_memory(dn_ops_failure(&recorder->sizing)), (dn_slice){0};
  fits(&recorder->sizing, "its scratch", size);
  dn_slice *shared = (dn_slice *)(void *)pool->data + recorder->taken++;
  shared->size = DN_MAX(shared->size, size);
  return (dn_slice){shared->buffer, 0, size};
}

dn_slice dn_borrow(dn_node *node, dn_value *value) {
  dn_ops *sizing = &node->recorder->sizing;
  uint64_t bytes = dn_value_bytes(value);
  if (fits(sizing, value->name, DN_ROUND_UP(bytes, 4)) && node->recorder->binds && !value->slice.buffer)
    dn_host_slice(&sizing->arena, value->name, value->given->buffer, value->given->offset, bytes, DN_HOST_BIND,
                  &value->slice, dn_ops_failure(sizing));
  return value->slice;
}

void dn_offer(dn_node *node, dn_plan *plan, const char *name, dn_value *value) {
  bool given = value && value->count;
  dn_plan_set(plan, "with_%s=%d", name, given);
  if (given) dn_plan_bind(plan, name, dn_borrow(node, value));
}

void dn_node_add(dn_node *node, dn_plan *plan, const char *kernel, dn_axis axis) {
  dn_plan_set(plan, "HALF=%d", node->floats == DUNLIN_F16);
  dn_plan_bind(plan, "sizes", node->sizes_on_gpu);
  dn_plan_add(plan, kernel, (dn_launch){node->op->name, {{axis}}});
}

void dn_node_export(dn_node *node, dn_plan *plan, dn_export from, dn_axis axis) {
  dn_plan_set(plan, "PARTS=%u STRIDE=%u WIDTH=%u PIECE=%u PADDED_PIECE=%u", from.parts, from.stride, from.width,
              from.piece, from.padded_piece);
  dn_plan_bind(plan, "results", from.results);
  dn_offer(node, plan, "bias", from.bias);
  dn_offer(node, plan, "output", node->out);
  dn_node_add(node, plan, "onnx/export.wgsl", axis);
}
