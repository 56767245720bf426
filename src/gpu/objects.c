// Buffers, pipelines and commands on an open device.
#include <string.h>

#include "gpu/dawn.h"
#include "os/os.h"

struct dn_pipeline {
  dn_pipeline *next;
  const char *label;
  WGPUBindGroupLayout layout;
  uint32_t bindings;
  WGPUComputePipeline handle;
  WGPUFuture compiled;
  bool compiling;
};

static void fail_allocation(dn_gpu *gpu) {
  dn_gpu_fail(gpu, &(dunlin_error){DUNLIN_ERROR_MEMORY, "out of host memory"});
}

// A zeroed handle, or NULL once anything has failed.
static void *allocate(dn_gpu *gpu, size_t size) {
  void *object = gpu->failed ? NULL : dn_arena_alloc(&gpu->arena, 1, size);
  if (!object) fail_allocation(gpu);
  return object;
}

static void take_mapping(dn_buffer *buffer) {
  buffer->mapped = buffer->kind == DN_BUFFER_UPLOAD
                       ? wgpuBufferGetMappedRange(buffer->handle, 0, buffer->size)
                       : (void *)wgpuBufferGetConstMappedRange(buffer->handle, 0, buffer->size);
}

dn_slice dn_gpu_buffer(dn_gpu *gpu, dn_buffer_kind kind, uint64_t size) {
  size = DN_ROUND_UP(DN_MAX(size, 1), 16);
  if (size > gpu->caps.max_binding) { // without validation nothing else would notice
    dunlin_error failure;
    dn_error_set(&failure, DUNLIN_ERROR_MEMORY, "a buffer of %llu bytes is past this GPU's limit of %llu",
                 (unsigned long long)size, (unsigned long long)gpu->caps.max_binding);
    dn_gpu_fail(gpu, &failure);
  }
  dn_buffer *buffer = allocate(gpu, sizeof *buffer);
  if (!buffer) return (dn_slice){0};
  WGPUBufferDescriptor descriptor = {.size = size, .mappedAtCreation = kind == DN_BUFFER_UPLOAD};
  descriptor.usage = kind == DN_BUFFER_UPLOAD     ? WGPUBufferUsage_MapWrite | WGPUBufferUsage_CopySrc
                     : kind == DN_BUFFER_READBACK ? WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst
                                                  : DN_STORAGE_USAGE;
  *buffer = (dn_buffer){gpu->buffers, wgpuDeviceCreateBuffer(gpu->device, &descriptor), kind, (size_t)size};
  if (!buffer->handle) return fail_allocation(gpu), (dn_slice){0};
  gpu->buffers = buffer;
  if (kind == DN_BUFFER_UPLOAD && !gpu->failed) take_mapping(buffer);
  return (dn_slice){buffer, 0, size};
}

void dn_gpu_discard(dn_buffer *buffer) {
  if (!buffer) return;
  wgpuBufferDestroy(buffer->handle);
  buffer->mapped = NULL;
}

void dn_gpu_write(dn_gpu *gpu, dn_slice to, const void *data, size_t size) {
  if (!gpu->failed) wgpuQueueWriteBuffer(gpu->queue, to.buffer->handle, to.offset, data, size);
}

static void on_mapped(WGPUMapAsyncStatus status, WGPUStringView message, void *gpu, void *buffer) {
  if (status == WGPUMapAsyncStatus_Success)
    take_mapping(buffer);
  else
    dn_gpu_report(gpu, DUNLIN_ERROR_GPU, "the GPU device was lost", message);
}

void dn_gpu_map(dn_gpu *gpu, dn_buffer *buffer) {
  if (gpu->failed) return;
  WGPUFuture *future = dn_buf_extend(&gpu->maps, sizeof *future);
  if (!future) {
    fail_allocation(gpu);
    return;
  }
  WGPUBufferMapCallbackInfo callback = {NULL, WGPUCallbackMode_WaitAnyOnly, on_mapped, gpu, buffer};
  WGPUMapMode mode = buffer->kind == DN_BUFFER_UPLOAD ? WGPUMapMode_Write : WGPUMapMode_Read;
  *future = wgpuBufferMapAsync(buffer->handle, mode, 0, buffer->size, callback);
}

void *dn_gpu_mapped(const dn_buffer *buffer) { return buffer ? buffer->mapped : NULL; }

void dn_gpu_unmap(dn_buffer *buffer) {
  if (!dn_gpu_mapped(buffer)) return;
  wgpuBufferUnmap(buffer->handle);
  buffer->mapped = NULL;
}

static void on_compiled(WGPUCreatePipelineAsyncStatus status, WGPUComputePipeline handle, WGPUStringView message,
                        void *gpu, void *user) {
  dn_pipeline *pipeline = user;
  pipeline->handle = handle;
  pipeline->compiling = false;
  if (status != WGPUCreatePipelineAsyncStatus_Success) dn_gpu_report(gpu, DUNLIN_ERROR_GPU, pipeline->label, message);
}

dn_pipeline *dn_gpu_pipeline(dn_gpu *gpu, const char *label, const char *wgsl, uint32_t count, uint32_t writable) {
  dn_pipeline *pipeline = allocate(gpu, sizeof *pipeline);
  if (!pipeline) return NULL;
  WGPUBindGroupLayoutEntry entries[DN_MAX_BINDINGS];
  for (uint32_t i = 0; i < count; i++) {
    entries[i] = (WGPUBindGroupLayoutEntry){.binding = i, .visibility = WGPUShaderStage_Compute};
    entries[i].buffer.type = writable >> i & 1 ? WGPUBufferBindingType_Storage : WGPUBufferBindingType_ReadOnlyStorage;
  }
  WGPUBindGroupLayoutDescriptor bindings = {.entryCount = count, .entries = entries};
  *pipeline = (dn_pipeline){gpu->pipelines, label, wgpuDeviceCreateBindGroupLayout(gpu->device, &bindings), count};
  gpu->pipelines = pipeline;

  WGPUShaderSourceWGSL source = {{.sType = WGPUSType_ShaderSourceWGSL}, dn_view(wgsl)};
  WGPUShaderModule module =
      wgpuDeviceCreateShaderModule(gpu->device, &(WGPUShaderModuleDescriptor){&source.chain, dn_view(label)});
  WGPUPipelineLayout layout = wgpuDeviceCreatePipelineLayout(
      gpu->device, &(WGPUPipelineLayoutDescriptor){.bindGroupLayoutCount = 1, .bindGroupLayouts = &pipeline->layout});
  if (!gpu->failed) {
    WGPUComputePipelineDescriptor descriptor = {NULL, dn_view(label), layout, {NULL, module, dn_view("main")}};
    WGPUCreateComputePipelineAsyncCallbackInfo callback = {NULL, WGPUCallbackMode_WaitAnyOnly, on_compiled, gpu,
                                                           pipeline};
    pipeline->compiling = true;
    pipeline->compiled = wgpuDeviceCreateComputePipelineAsync(gpu->device, &descriptor, callback);
  }
  wgpuPipelineLayoutRelease(layout);
  wgpuShaderModuleRelease(module);
  return pipeline;
}

bool dn_gpu_compiled(const dn_pipeline *pipeline) { return pipeline && pipeline->handle; }

dn_group *dn_gpu_group(dn_gpu *gpu, const dn_pipeline *pipeline, const dn_slice *bindings) {
  dn_group *group = allocate(gpu, sizeof *group);
  if (!group) return NULL;
  WGPUBindGroupEntry entries[DN_MAX_BINDINGS];
  for (uint32_t i = 0; i < pipeline->bindings; i++)
    entries[i] = (WGPUBindGroupEntry){NULL, i, bindings[i].buffer->handle, bindings[i].offset, bindings[i].size};
  WGPUBindGroupDescriptor descriptor = {NULL, dn_view(pipeline->label), pipeline->layout, pipeline->bindings, entries};
  *group = (dn_group){gpu->groups, wgpuDeviceCreateBindGroup(gpu->device, &descriptor)};
  return gpu->groups = group;
}

static WGPUCommandEncoder encoder(dn_gpu *gpu) {
  if (!gpu->encoder) gpu->encoder = wgpuDeviceCreateCommandEncoder(gpu->device, NULL);
  return gpu->encoder;
}

static void end_pass(dn_gpu *gpu) {
  if (!gpu->pass) return;
  wgpuComputePassEncoderEnd(gpu->pass);
  wgpuComputePassEncoderRelease(gpu->pass);
  gpu->pass = NULL;
}

static bool finished(dn_gpu *gpu, WGPUFuture future, uint64_t timeout) {
  WGPUWaitStatus status;
  do // a host's instance may not allow timed waits
    status = wgpuInstanceWaitAny(gpu->instance, 1, &(WGPUFutureWaitInfo){future}, gpu->borrowed ? 0 : timeout);
  while (timeout == UINT64_MAX && status == WGPUWaitStatus_TimedOut);
  if (status == WGPUWaitStatus_Error) dn_gpu_report(gpu, DUNLIN_ERROR_GPU, "WebGPU error", dn_view("a wait failed"));
  return status != WGPUWaitStatus_TimedOut;
}

void dn_gpu_dispatch(dn_gpu *gpu, const dn_pipeline *pipeline, const dn_group *group, const uint32_t workgroups[3]) {
  if (!gpu->failed && pipeline->compiling) finished(gpu, pipeline->compiled, UINT64_MAX);
  if (gpu->failed) return;
  if (!gpu->pass) gpu->pass = wgpuCommandEncoderBeginComputePass(encoder(gpu), NULL);
  wgpuComputePassEncoderSetPipeline(gpu->pass, pipeline->handle);
  wgpuComputePassEncoderSetBindGroup(gpu->pass, 0, group->handle, 0, NULL);
  wgpuComputePassEncoderDispatchWorkgroups(gpu->pass, workgroups[0], workgroups[1], workgroups[2]);
}

void dn_gpu_copy(dn_gpu *gpu, dn_slice to, dn_slice from, uint64_t size) {
  if (gpu->failed) return;
  end_pass(gpu);
  wgpuCommandEncoderCopyBufferToBuffer(encoder(gpu), from.buffer->handle, from.offset, to.buffer->handle, to.offset,
                                       size);
}

void dn_gpu_submit(dn_gpu *gpu) {
  if (!gpu->encoder) return;
  end_pass(gpu);
  if (!gpu->failed) {
    WGPUCommandBuffer commands = wgpuCommandEncoderFinish(gpu->encoder, NULL);
    if (!gpu->failed) wgpuQueueSubmit(gpu->queue, 1, &commands);
    wgpuCommandBufferRelease(commands);
  }
  wgpuCommandEncoderRelease(gpu->encoder);
  gpu->encoder = NULL;
}

void dn_gpu_read(dn_gpu *gpu, dn_slice readback, dn_slice from) {
  dn_gpu_copy(gpu, readback, from, DN_MIN(readback.size, from.size));
  dn_gpu_submit(gpu);
  dn_gpu_map(gpu, readback.buffer);
}

void dn_gpu_start_timer(dn_gpu *gpu, uint32_t index) {
  if (!gpu->failed && !gpu->timers) {
    gpu->timers = wgpuDeviceCreateQuerySet(
        gpu->device, &(WGPUQuerySetDescriptor){.type = WGPUQueryType_Timestamp, .count = 2 * DN_MAX_TIMERS});
    gpu->times = wgpuDeviceCreateBuffer(
        gpu->device, &(WGPUBufferDescriptor){.usage = WGPUBufferUsage_QueryResolve | WGPUBufferUsage_CopySrc,
                                             .size = 16ULL * DN_MAX_TIMERS});
  }
  if (gpu->failed) return;
  end_pass(gpu);
  WGPUPassTimestampWrites writes = {NULL, gpu->timers, 2 * index, 2 * index + 1};
  gpu->pass =
      wgpuCommandEncoderBeginComputePass(encoder(gpu), &(WGPUComputePassDescriptor){.timestampWrites = &writes});
}

void dn_gpu_read_timers(dn_gpu *gpu, dn_slice readback, uint32_t count) {
  if (gpu->failed) return;
  end_pass(gpu);
  wgpuCommandEncoderResolveQuerySet(encoder(gpu), gpu->timers, 0, 2 * count, gpu->times, 0);
  dn_gpu_read(gpu, readback, (dn_slice){&(dn_buffer){.handle = gpu->times}, 0, 16ULL * count});
}

// With nothing queued behind a map, the GPU idles until the host has seen it, and a thread that sleeps wakes 0.1 to
// 0.5 ms late. So it first polls, for about as long as a short step takes.
static bool finished_soon(dn_gpu *gpu, WGPUFuture future, uint64_t timeout) {
  if (gpu->maps.size > sizeof future || gpu->caps.adapter.software) return false;
  for (double start = dn_os_seconds(); dn_os_seconds() - start < DN_MIN(1e-9 * (double)timeout, 0.005);)
    if (finished(gpu, future, 0)) return true;
  return false;
}

// Maps finish in the order of their submissions.
static bool finish_oldest_map(dn_gpu *gpu, uint64_t timeout) {
  if (!gpu->maps.size) return false;
  WGPUFuture oldest = *(WGPUFuture *)(void *)gpu->maps.data;
  if (!finished_soon(gpu, oldest, timeout) && !finished(gpu, oldest, timeout)) return false;
  memmove(gpu->maps.data, gpu->maps.data + sizeof(WGPUFuture), gpu->maps.size - sizeof(WGPUFuture));
  dn_buf_truncate(&gpu->maps, gpu->maps.size - sizeof(WGPUFuture));
  return true;
}

void dn_gpu_poll(dn_gpu *gpu) {
  while (finish_oldest_map(gpu, 0)) {
  }
  for (const dn_pipeline *pipeline = gpu->pipelines; pipeline; pipeline = pipeline->next)
    if (pipeline->compiling) finished(gpu, pipeline->compiled, 0);
}

void dn_gpu_wait(dn_gpu *gpu) {
  if (finish_oldest_map(gpu, UINT64_MAX)) return;
  const dn_pipeline *oldest = NULL;
  for (const dn_pipeline *pipeline = gpu->pipelines; pipeline; pipeline = pipeline->next)
    if (pipeline->compiling) oldest = pipeline;
  if (oldest) finished(gpu, oldest->compiled, UINT64_MAX);
}

void dn_gpu_wait_for(dn_gpu *gpu, uint64_t nanoseconds) { finish_oldest_map(gpu, nanoseconds); }

void dn_gpu_release_objects(dn_gpu *gpu) {
  dn_gpu_submit(gpu);
  while (finish_oldest_map(gpu, UINT64_MAX)) { // callbacks hold pointers to the handles
  }
  if (gpu->timers) wgpuQuerySetRelease(gpu->timers);
  if (gpu->times) wgpuBufferRelease(gpu->times);
  for (const dn_group *group = gpu->groups; group; group = group->next)
    if (group->handle) wgpuBindGroupRelease(group->handle);
  for (const dn_pipeline *pipeline = gpu->pipelines; pipeline; pipeline = pipeline->next) {
    if (pipeline->compiling) finished(gpu, pipeline->compiled, UINT64_MAX);
    if (pipeline->handle) wgpuComputePipelineRelease(pipeline->handle);
    wgpuBindGroupLayoutRelease(pipeline->layout);
  }
  for (const dn_buffer *buffer = gpu->buffers; buffer; buffer = buffer->next) wgpuBufferRelease(buffer->handle);
}
