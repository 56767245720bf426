#include "ops/plan.h"

#include <stdlib.h>
#include <string.h>

#include "shader/compose.h"

// One composition of a kernel.
struct dn_kernel {
  struct dn_kernel *next;
  dn_str key; // its constants, then its file
  dn_pipeline *pipeline;
  uint32_t binding_count;
  char bindings[DN_MAX_BINDINGS][DN_MAX_NAME];
};

void dn_ops_start(dn_ops *ops, dn_gpu *gpu, const dn_caps *caps) { *ops = (dn_ops){gpu, *caps, dn_tuning_for(caps)}; }

void dn_ops_end(dn_ops *ops) {
  dn_buffer **buffers = (void *)ops->buffers.data;
  for (size_t i = 0; i < ops->buffers.size / sizeof(dn_buffer *); i++) dn_gpu_discard(buffers[i]);
  dn_buf_free(&ops->buffers);
  free(ops->profile);
  dn_arena_free(&ops->arena);
}

bool dn_ops_check(const dn_ops *ops, dunlin_error *err) {
  if (!ops->failure.status) return !ops->gpu || dn_gpu_check(ops->gpu, err);
  return dn_fail_as(err, &ops->failure);
}

bool dn_ops_compiled(const dn_ops *ops) {
  for (const struct dn_kernel *kernel = ops->kernels; kernel; kernel = kernel->next)
    if (!dn_gpu_compiled(kernel->pipeline)) return false;
  return true;
}

dunlin_error *dn_ops_failure(dn_ops *ops) { return dn_ops_check(ops, NULL) ? &ops->failure : NULL; }

void *dn_ops_alloc(dn_ops *ops, size_t count, size_t size) {
  void *memory = dn_arena_alloc(&ops->arena, count, size);
  if (!memory) (void)dn_out_of_memory(dn_ops_failure(ops));
  return memory;
}

dn_slice dn_ops_buffer(dn_ops *ops, uint64_t size) {
  ops->allocated += size;
  if (size > ops->caps.max_binding)
    dn_error_set(dn_ops_failure(ops), DUNLIN_ERROR_MEMORY,
                 "it needs a buffer of %llu MB, past this GPU's limit of %llu MB",
                 DN_CEIL_DIV((unsigned long long)size, 1000000), (unsigned long long)ops->caps.max_binding / 1000000);
  if (!ops->gpu || ops->failure.status) return (dn_slice){NULL, 0, size};
  dn_slice slice = dn_gpu_buffer(ops->gpu, DN_BUFFER_STORAGE, size);
  dn_buf_add(&ops->buffers, (const void *)&slice.buffer,
             sizeof(dn_buffer *)); // failing that, it lasts as long as the GPU
  return slice;
}

uint32_t dn_shard_size(const dn_ops *ops, uint64_t bytes, uint32_t granule, uint32_t most) {
  uint64_t rows = DN_MIN(ops->caps.max_binding / bytes, ops->shard_rows ? DN_MIN(ops->shard_rows, most) : most);
  return (uint32_t)DN_MAX(rows / granule, 1) * granule;
}

uint32_t dn_float_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

void dn_plan_set(dn_plan *plan, const char *format, ...) {
  va_list args;
  va_start(args, format);
  dn_buf_vprintf(&plan->constants, format, args);
  va_end(args);
  dn_buf_add(&plan->constants, " ", 1);
}

void dn_plan_bind(dn_plan *plan, const char *name, dn_slice slice) {
  plan->offered[plan->offered_count].name = name;
  plan->offered[plan->offered_count++].slice = slice;
}

static bool compile(dn_ops *ops, struct dn_kernel *kernel, const char *file, const dn_shader *shader) {
  if (shader->binding_count > DN_MAX_BINDINGS)
    return dn_fail(&ops->failure, DUNLIN_ERROR_GPU, "%s has too many buffers", file);
  if (ops->shaders.receive) ops->shaders.receive(ops->shaders.user, file, kernel->key.data, shader->text.data);
  if (!ops->gpu) return true;
  for (uint32_t i = 0; i < shader->binding_count; i++)
    memcpy(kernel->bindings[i], shader->bindings[i].name, sizeof *kernel->bindings);
  kernel->binding_count = shader->binding_count;
  kernel->pipeline = dn_gpu_pipeline(ops->gpu, file, shader->text.data, shader->binding_count, shader->writable);
  if (dn_gpu_check(ops->gpu, &ops->failure)) return true;
  dn_shader_locate(shader, &ops->failure);
  return false;
}

static const struct dn_kernel *find_kernel(dn_ops *ops, const char *file, dn_buf *constants) {
  dn_buf_printf(constants, "FILE=%s", file);
  if (constants->failed) return (void)dn_out_of_memory(&ops->failure), NULL;
  dn_str key = {constants->data, constants->size};
  struct dn_kernel *kernel = ops->kernels;
  while (kernel && !dn_str_equal(kernel->key, key)) kernel = kernel->next;
  if (kernel || !(kernel = dn_ops_alloc(ops, 1, sizeof *kernel))) return kernel;

  *kernel = (struct dn_kernel){ops->kernels, {dn_arena_copy(&ops->arena, key.data, key.size), key.size}};
  if (!kernel->key.data) return (void)dn_out_of_memory(&ops->failure), NULL;
  dn_shader shader;
  bool ok = dn_compose(dn_kernel_files, file, key.data, &shader, &ops->failure) && compile(ops, kernel, file, &shader);
  dn_shader_free(&shader);
  return ok ? ops->kernels = kernel : NULL;
}

static void record(dn_plan *plan, const char *file, dn_launch launch) {
  dn_ops *ops = plan->ops;
  const struct dn_kernel *kernel = find_kernel(ops, file, &plan->constants);
  if (!kernel || !ops->gpu) return;
  dn_slice slices[DN_MAX_BINDINGS] = {0};
  for (uint32_t i = 0; i < kernel->binding_count; i++) {
    for (size_t j = 0; j < plan->offered_count; j++)
      if (strcmp(plan->offered[j].name, kernel->bindings[i]) == 0) slices[i] = plan->offered[j].slice;
    if (!slices[i].buffer) {
      dn_error_set(&ops->failure, DUNLIN_ERROR_GPU, "%s was given no buffer '%s'", file, kernel->bindings[i]);
      return;
    }
  }
  dn_dispatch dispatch = {launch, kernel->pipeline, dn_gpu_group(ops->gpu, kernel->pipeline, slices), plan->when,
                          plan->shape};
  dn_buf_add(&plan->dispatches, &dispatch, sizeof dispatch);
  if (plan->dispatches.failed) (void)dn_out_of_memory(&ops->failure);
}

void dn_plan_add(dn_plan *plan, const char *kernel, dn_launch launch) {
  if (!plan->muted && (plan->ops->gpu || plan->ops->shaders.receive) && dn_ops_check(plan->ops, NULL))
    record(plan, kernel, launch);
  dn_buf_truncate(&plan->constants, 0);
  plan->offered_count = 0;
}

void dn_plan_free(dn_plan *plan) {
  dn_buf_free(&plan->dispatches);
  dn_buf_free(&plan->constants);
}

static dunlin_dispatch work_of(const dn_launch *launch, const dn_step_shape *shape) {
  uint32_t tokens =
      shape->counts[launch->grid[0].axis == DN_ROWS || launch->grid[1].axis == DN_ROWS ? DN_ROWS : DN_TOKENS];
  return (dunlin_dispatch){launch->label,
                           0,
                           tokens,
                           launch->rows,
                           launch->columns,
                           launch->type,
                           .bytes = launch->bytes * (launch->attends ? shape->keys : 1),
                           .flops = launch->flops * (launch->attends ? shape->pairs : tokens)};
}

static void start_timer(const dn_ops *ops, dunlin_dispatch work) {
  dn_profile *profile = ops->profile;
  if ((profile->full = profile->count == DN_MAX_TIMERS)) return;
  work.step = profile->steps;
  profile->dispatches[profile->count] = work;
  dn_gpu_start_timer(ops->gpu, profile->count++);
}

static const dn_step_shape *shape_for(const dn_dispatch *dispatch, const dn_step_shape *shape) {
  return dispatch->shape ? dispatch->shape : shape;
}

bool dn_plan_dispatch(const dn_plan *plan, size_t index, const dn_step_shape *shape) {
  const dn_dispatch *dispatch = dn_plan_at(plan, index);
  const dn_launch *launch = &dispatch->launch;
  if (dispatch->when & ~shape->conditions) return false;
  shape = shape_for(dispatch, shape);
  if (launch->when & ~shape->conditions) return false;
  uint32_t grid[3];
  for (int d = 0; d < 3; d++) {
    dn_extent extent = {launch->grid[d].axis, DN_MAX(launch->grid[d].n, 1)};
    grid[d] = extent.axis == DN_FIXED ? extent.n : DN_CEIL_DIV(shape->counts[extent.axis], extent.n);
  }
  if (plan->ops->profile) start_timer(plan->ops, work_of(launch, shape));
  dn_gpu_dispatch(plan->ops->gpu, dispatch->pipeline, dispatch->group, grid);
  return true;
}

void dn_plan_encode(const dn_plan *plan, const dn_step_shape *shape) {
  const dn_ops *ops = plan->ops;
  if (!dn_ops_check(ops, NULL)) return;
  // An idle GPU gets the first dispatches at once, and works on them while the rest are encoded.
  size_t encoded = 0, next_submission = shape->conditions & DN_WHEN_TILED ? 8 : SIZE_MAX;
  uint64_t flops = 0;
  for (size_t i = 0; i < dn_plan_size(plan); i++) {
    if (!dn_plan_dispatch(plan, i, shape)) continue;
    flops += work_of(&dn_plan_at(plan, i)->launch, shape_for(dn_plan_at(plan, i), shape)).flops;
    if (++encoded == next_submission || flops > ops->tuning.flops_per_submission) {
      dn_gpu_submit(ops->gpu);
      next_submission *= encoded == next_submission ? 5 : 1;
      flops = 0;
    }
  }
}
