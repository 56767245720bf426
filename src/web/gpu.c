// gpu.h over navigator.gpu. JavaScript knows each object by the address of its handle.
//
// WebAssembly cannot address a mapped buffer, so those that map have their bytes in its own memory. A readback is
// copied there when it lands. An upload buffer is nothing but those bytes: a copy from it is a write to the queue.
// Failures of the device stay with JavaScript, which stops calling in; `failure` holds the core's own.
#include <stdlib.h>

#include "web/web.h"

DN_IMPORT(buffer) void device_buffer(const dn_buffer *buffer, bool readback, double size);
DN_IMPORT(discard) void device_discard(const dn_buffer *buffer);
DN_IMPORT(write) void device_write(const dn_buffer *buffer, double offset, const void *data, size_t size);
DN_IMPORT(map) void device_map(const dn_buffer *buffer, void *to); // answered by `mapped`
DN_IMPORT(pipeline)                                                // answered by `compiled`
void device_pipeline(const dn_pipeline *pipeline, const char *label, const char *wgsl, uint32_t count,
                     uint32_t writable);
DN_IMPORT(group)
void device_group(const dn_group *group, const dn_pipeline *pipeline, const void *entries, size_t count);
DN_IMPORT(dispatch) void device_dispatch(const dn_group *group, uint32_t x, uint32_t y, uint32_t z);
DN_IMPORT(copy) void device_copy(const dn_buffer *to, double at, const dn_buffer *from, double offset, double size);
DN_IMPORT(submit) void device_submit(void);

struct dn_gpu {
  dn_caps caps;
  dunlin_error failure;
  dn_arena arena; // the handles
};

struct dn_buffer {
  dn_buffer_kind kind;
  char *bytes;
  bool mapped;
};

struct dn_pipeline {
  uint32_t bindings;
  bool compiled;
};

dn_gpu *dn_web_gpu(const dn_caps *caps, dunlin_error *err) {
  dn_gpu *gpu = calloc(1, sizeof *gpu);
  if (!gpu) return (void)dn_out_of_memory(err), NULL;
  gpu->caps = *caps;
  return gpu;
}

const dn_caps *dn_gpu_caps(const dn_gpu *gpu) { return &gpu->caps; }

bool dn_gpu_check(const dn_gpu *gpu, dunlin_error *err) {
  return !gpu->failure.status || dn_fail_as(err, &gpu->failure);
}

void dn_gpu_fail(dn_gpu *gpu, const dunlin_error *failure) {
  if (!gpu->failure.status) gpu->failure = *failure;
}

// A zeroed handle, or NULL once anything has failed.
static void *allocate(dn_gpu *gpu, size_t size) {
  void *object = gpu->failure.status ? NULL : dn_arena_alloc(&gpu->arena, 1, size);
  if (!object && !gpu->failure.status) (void)dn_out_of_memory(&gpu->failure);
  return object;
}

// ---- Buffers ----

dn_slice dn_gpu_buffer(dn_gpu *gpu, dn_buffer_kind kind, uint64_t size) {
  size = DN_ROUND_UP(DN_MAX(size, 1), 16);
  dn_buffer *buffer = allocate(gpu, sizeof *buffer);
  if (!buffer) return (dn_slice){0};
  *buffer = (dn_buffer){kind, .mapped = kind == DN_BUFFER_UPLOAD};
  if (kind != DN_BUFFER_STORAGE && (size > gpu->caps.max_binding || !(buffer->bytes = malloc((size_t)size))))
    return (void)dn_out_of_memory(&gpu->failure), (dn_slice){0};
  if (kind != DN_BUFFER_UPLOAD) device_buffer(buffer, kind == DN_BUFFER_READBACK, (double)size);
  return (dn_slice){buffer, 0, size};
}

void dn_gpu_discard(dn_buffer *buffer) {
  if (!buffer) return;
  if (buffer->kind != DN_BUFFER_UPLOAD) device_discard(buffer);
  free(buffer->bytes);
  *buffer = (dn_buffer){buffer->kind};
}

void dn_gpu_write(dn_gpu *gpu, dn_slice to, const void *data, size_t size) {
  if (!gpu->failure.status) device_write(to.buffer, (double)to.offset, data, size);
}

void dn_gpu_map(dn_gpu *gpu, dn_buffer *buffer) {
  if (gpu->failure.status) return;
  if (buffer->kind == DN_BUFFER_UPLOAD)
    buffer->mapped = true; // the queue has its own copy
  else
    device_map(buffer, buffer->bytes);
}

DN_EXPORT(void, mapped, dn_buffer *buffer) { buffer->mapped = true; }

void *dn_gpu_mapped(const dn_buffer *buffer) { return buffer && buffer->mapped ? buffer->bytes : NULL; }

void dn_gpu_unmap(dn_buffer *buffer) {
  if (buffer) buffer->mapped = false;
}

// ---- Pipelines ----

dn_pipeline *dn_gpu_pipeline(dn_gpu *gpu, const char *label, const char *wgsl, uint32_t count, uint32_t writable) {
  dn_pipeline *pipeline = allocate(gpu, sizeof *pipeline);
  if (!pipeline) return NULL;
  pipeline->bindings = count;
  device_pipeline(pipeline, label, wgsl, count, writable);
  return pipeline;
}

DN_EXPORT(void, compiled, dn_pipeline *pipeline) { pipeline->compiled = true; }

bool dn_gpu_compiled(const dn_pipeline *pipeline) { return pipeline && pipeline->compiled; }

dn_group *dn_gpu_group(dn_gpu *gpu, const dn_pipeline *pipeline, const dn_slice *bindings) {
  dn_group *group = allocate(gpu, 1);
  if (!group) return NULL;
  struct {
    const dn_buffer *buffer;
    uint32_t offset, size;
  } entries[DN_MAX_BINDINGS];
  for (uint32_t i = 0; i < pipeline->bindings; i++) {
    entries[i].buffer = bindings[i].buffer;
    entries[i].offset = (uint32_t)bindings[i].offset;
    entries[i].size = (uint32_t)bindings[i].size;
  }
  device_group(group, pipeline, entries, pipeline->bindings);
  return group;
}

// ---- Commands ----

void dn_gpu_dispatch(dn_gpu *gpu, const dn_pipeline *pipeline, const dn_group *group, const uint32_t workgroups[3]) {
  (void)pipeline; // a group remembers the one that it was made for
  if (!gpu->failure.status) device_dispatch(group, workgroups[0], workgroups[1], workgroups[2]);
}

void dn_gpu_copy(dn_gpu *gpu, dn_slice to, dn_slice from, uint64_t size) {
  if (gpu->failure.status) return;
  if (from.buffer->kind == DN_BUFFER_UPLOAD) {
    device_submit(); // a write would overtake the commands before it
    dn_gpu_write(gpu, to, from.buffer->bytes + from.offset, (size_t)size);
  } else {
    device_copy(to.buffer, (double)to.offset, from.buffer, (double)from.offset, (double)size);
  }
}

void dn_gpu_submit(dn_gpu *gpu) {
  if (!gpu->failure.status) device_submit();
}

void dn_gpu_read(dn_gpu *gpu, dn_slice readback, dn_slice from) {
  dn_gpu_copy(gpu, readback, from, DN_MIN(readback.size, from.size));
  dn_gpu_submit(gpu);
  dn_gpu_map(gpu, readback.buffer);
}

void dn_gpu_start_timer(dn_gpu *gpu, uint32_t index) {
  (void)index;
  dn_gpu_fail(gpu, &(dunlin_error){DUNLIN_ERROR_UNSUPPORTED, "profiles need the native build"});
}

// Maps and compilations are noted as they finish, between calls.
void dn_gpu_poll(dn_gpu *gpu) { (void)gpu; }
