// Programs: checking a graph, counting and sharing its scratch, recording it and running it.
#include <stdlib.h>
#include <string.h>

#include "onnx/node.h"
#include "wait/wait.h"

struct dunlin_program {
  dn_recorder recorder;
  dn_ops memory; // the scratch
  dn_node *nodes;
  size_t node_count, length_count;
  uint32_t *longest;
  char *sizes; // each node's dn_sizes, where it can be bound
  dn_slice sizes_on_gpu;
};

_Static_assert(sizeof(dn_sizes) <= DN_BINDING_ALIGNMENT, "a node's sizes fit their slot");

static bool blame(const dunlin_program *program, const dn_node *node, const dunlin_error *cause, dunlin_error *err) {
  return dn_fail(err, cause->status, "node %zu%s%s: %s", (size_t)(node - program->nodes), node->op ? ", " : "",
                 node->op ? node->op->name : "", cause->message);
}

static bool measure(const dunlin_program *program, dn_node *node, const uint32_t *lengths, dunlin_error *err) {
  return dn_node_resolve(node, lengths, program->length_count, err) && node->op->measure(node, err);
}

static void drop_stages(dn_node *node) {
  for (; node->stages; node->stages = node->stages->next) {
    dn_unbind(&node->stages->plan);
    dn_plan_free(&node->stages->plan);
  }
}

// WebGPU does not let one dispatch both read and write a buffer, even in different parts.
static bool outputs_stand_alone(const dn_node *node, dunlin_error *err) {
  for (size_t i = 0; i < DUNLIN_MAX_OUTPUTS; i++)
    for (size_t j = 0; node->out[i].slice.buffer && j < DUNLIN_MAX_INPUTS + i; j++) {
      const dn_value *other = j < DUNLIN_MAX_INPUTS ? &node->in[j] : &node->out[j - DUNLIN_MAX_INPUTS];
      if (other->slice.buffer && other != node->in_place[i] && other->given->buffer == node->out[i].given->buffer)
        return dn_invalid(err, "%s and %s cannot share a buffer", node->out[i].name, other->name);
    }
  return true;
}

static bool count_node(dunlin_program *program, dn_node *node, const dunlin_node *given, dunlin_error *err) {
  dn_ops *sizing = &program->recorder.sizing;
  if (!dn_node_start(node, given, err)) return false;
  node->recorder = &program->recorder;
  if (!(node->state = dn_ops_alloc(sizing, 1, DN_MAX(node->op->state_size, 1)))) return dn_out_of_memory(err);
  if (!measure(program, node, program->longest, err)) return false;
  if (node->sizes.count) node->op->record(node);
  drop_stages(node);
  if (!dn_ops_check(sizing, err)) return false;
  return outputs_stand_alone(node, err);
}

// Does all that needs no GPU.
static dunlin_program *count(const dunlin_device *device, const dunlin_graph *graph, bool binds, dunlin_error *err) {
  dunlin_program *program = calloc(1, sizeof *program);
  if (!program) return (void)dn_out_of_memory(err), NULL;
  dn_ops *sizing = &program->recorder.sizing;
  program->recorder = (dn_recorder){device, sizing, .binds = binds};
  dn_ops_start(sizing, NULL, &device->ops.caps);
  sizing->shard_rows = device->ops.shard_rows;
  if (!device->ops.gpu) sizing->shaders = device->ops.shaders;
  program->length_count = graph->length_count;
  program->nodes = dn_ops_alloc(sizing, graph->node_count + 1, sizeof *program->nodes);
  program->sizes = dn_ops_alloc(sizing, graph->node_count + 1, DN_BINDING_ALIGNMENT);
  program->longest = dn_ops_alloc(sizing, graph->length_count + 1, sizeof *program->longest);
  bool ok = dn_ops_check(sizing, err);
  for (size_t i = 0; ok && i < graph->length_count; i++) program->longest[i] = graph->longest[i];
  for (size_t i = 0; ok && i < graph->node_count; i++) {
    dunlin_error cause;
    dn_node *node = &program->nodes[program->node_count++];
    ok = count_node(program, node, &graph->nodes[i], &cause) || blame(program, node, &cause, err);
  }
  if (ok) return program;
  dunlin_program_free(program);
  return NULL;
}

static void allocate(dunlin_program *program, dn_gpu *gpu) {
  dn_buf *pool = &program->recorder.scratch;
  dn_slice *scratch = (void *)pool->data;
  dn_ops_start(&program->memory, gpu, &program->recorder.sizing.caps);
  program->sizes_on_gpu = dn_ops_buffer(&program->memory, program->node_count * DN_BINDING_ALIGNMENT);
  for (size_t i = 0; i < pool->size / sizeof *scratch; i++)
    scratch[i] = dn_ops_buffer(&program->memory, scratch[i].size);
}

bool dunlin_program_query(const dunlin_device *device, const dunlin_graph *graph, uint64_t *scratch,
                          dunlin_error *err) {
  dunlin_program *program = count(device, graph, false, err);
  if (!program) return false;
  allocate(program, NULL);
  if (scratch) *scratch = program->memory.allocated;
  bool ok = dn_ops_check(&program->memory, err);
  dunlin_program_free(program);
  return ok;
}

dunlin_program *dunlin_program_record(dunlin_device *device, const dunlin_graph *graph, dunlin_error *err) {
  dunlin_program *program = dn_ops_check(&device->ops, err) ? count(device, graph, true, err) : NULL;
  if (!program) return NULL;
  allocate(program, device->ops.gpu);
  program->recorder.ops = &device->ops;
  for (size_t i = 0; i < program->node_count && dn_ops_check(&program->memory, NULL); i++) {
    dn_node *node = &program->nodes[i];
    node->sizes_on_gpu = (dn_slice){program->sizes_on_gpu.buffer, i * DN_BINDING_ALIGNMENT, DN_BINDING_ALIGNMENT};
    if (node->sizes.count) node->op->record(node);
  }
  if (dn_ops_check(&program->memory, err) && dn_ops_check(&program->recorder.sizing, err) &&
      dn_wait_compiled(&device->ops, err))
    return program;
  dunlin_program_free(program);
  return NULL;
}

bool dunlin_program_run(dunlin_program *program, const uint32_t *lengths, dunlin_error *err) {
  const dn_ops *ops = program->recorder.ops;
  if (!lengths) lengths = program->longest;
  for (size_t i = 0; i < program->length_count; i++)
    if (lengths[i] > program->longest[i])
      return dn_invalid(err, "length %zu is %u, above its longest of %u", i, lengths[i], program->longest[i]);
  for (size_t i = 0; i < program->node_count; i++) {
    dn_node *node = &program->nodes[i];
    dunlin_error cause;
    if (!measure(program, node, lengths, &cause)) return blame(program, node, &cause, err);
    if (node->sizes.count && node->op->prepare) node->op->prepare(node);
    memcpy(program->sizes + i * DN_BINDING_ALIGNMENT, &node->sizes, sizeof node->sizes);
  }
  dn_gpu_write(ops->gpu, program->sizes_on_gpu, program->sizes, program->node_count * DN_BINDING_ALIGNMENT);
  for (const dn_node *node = program->nodes; node < program->nodes + program->node_count; node++) {
    const dn_stage *stage = node->stages;
    while (stage && stage->most < node->sizes.tokens) stage = stage->next;
    if (stage && node->sizes.count) dn_plan_encode(&stage->plan, &node->shape);
  }
  dn_gpu_submit(ops->gpu);
  return dn_ops_check(ops, err);
}

void dunlin_program_free(dunlin_program *program) {
  if (!program) return;
  for (size_t i = 0; i < program->node_count; i++) drop_stages(&program->nodes[i]);
  dn_buf_free(&program->recorder.scratch);
  dn_ops_end(&program->memory);
  dn_ops_end(&program->recorder.sizing);
  free(program);
}
