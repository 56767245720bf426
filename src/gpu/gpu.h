// The only door to WebGPU. Nothing here blocks but opening a device and dn_gpu_wait, which the core never calls.
//
// Failure is sticky: after the first, every call does nothing and dn_gpu_check reports it. So code that builds or
// encodes needs no check on each line, and a NULL handle is safe to pass on.
// The device owns what it creates and releases it on closing.
#pragma once

#include "base/base.h"

typedef struct dn_gpu dn_gpu;
typedef struct dn_buffer dn_buffer;
typedef struct dn_pipeline dn_pipeline;
typedef struct dn_group dn_group; // a bind group

enum { DN_BINDING_ALIGNMENT = 256, DN_MAX_WORKGROUPS = 65535, DN_MAX_BINDINGS = 8 };

// What kernels may use: the adapter's abilities, held to the tier in use. Plain data, so tests can describe any GPU.
typedef struct {
  dunlin_adapter_info adapter;
  dunlin_tier tier;
  bool packed_dot, timestamps;
  struct {
    uint32_t m, n, k;
  } matrix; // f16 operands with f32 sums; zero below the matrix tier
  uint32_t max_threads, workgroup_memory;
  uint64_t max_binding;
} dn_caps;

// Where compiled shaders are kept between runs. Both may be called from any thread.
typedef struct {
  // Returns the size of the value, or zero; copies it if `capacity` suffices.
  size_t (*load)(void *user, dn_str key, void *value, size_t capacity);
  void (*store)(void *user, dn_str key, dn_str value);
  void *user;
} dn_shader_store;

typedef struct {
  const char *adapter; // as in dunlin_engine_options
  dunlin_tier tier;
  bool checks;
  bool timestamps; // for dn_gpu_start_timer
  dn_shader_store store;
} dn_gpu_options;

size_t dn_gpu_adapters(dunlin_adapter_info *adapters, size_t capacity);
dn_gpu *dn_gpu_open(const dn_gpu_options *options, dunlin_error *err);
void dn_gpu_close(dn_gpu *gpu);
const dn_caps *dn_gpu_caps(const dn_gpu *gpu);

bool dn_gpu_check(const dn_gpu *gpu, dunlin_error *err);
// Makes a failure of the caller's sticky too.
void dn_gpu_fail(dn_gpu *gpu, const dunlin_error *failure);

// ---- Buffers ----

typedef enum {
  DN_BUFFER_STORAGE,  // starts as zeros
  DN_BUFFER_UPLOAD,   // starts mapped
  DN_BUFFER_READBACK, // starts unmapped
} dn_buffer_kind;

// Part of a storage buffer. The offset is a multiple of DN_BINDING_ALIGNMENT where it is bound.
typedef struct {
  dn_buffer *buffer;
  uint64_t offset, size;
} dn_slice;

dn_slice dn_gpu_buffer(dn_gpu *gpu, dn_buffer_kind kind, uint64_t size);
// Gives the memory back once submitted work is done with it. The handle may not be used again.
void dn_gpu_discard(dn_buffer *buffer);
// Takes effect before anything that is submitted later, commands already encoded included.
void dn_gpu_write(dn_gpu *gpu, dn_slice to, const void *data, size_t size);
// Asks for an upload or readback buffer to be mapped once submitted work is done with it.
void dn_gpu_map(dn_gpu *gpu, dn_buffer *buffer);
// Its bytes, or NULL while it is not mapped.
void *dn_gpu_mapped(const dn_buffer *buffer);
void dn_gpu_unmap(dn_buffer *buffer);

// ---- Pipelines ----

// Starts compiling a shader whose entry point is `main` and whose storage buffers are bindings 0 to count - 1 of
// group 0. Bit i of `writable` is set if binding i is read_write.
dn_pipeline *dn_gpu_pipeline(dn_gpu *gpu, const char *label, const char *wgsl, uint32_t count, uint32_t writable);
// Whether it is ready to be dispatched.
bool dn_gpu_compiled(const dn_pipeline *pipeline);
dn_group *dn_gpu_group(dn_gpu *gpu, const dn_pipeline *pipeline, const dn_slice *bindings);

// ---- Commands ----

// Natively it waits for a pipeline that is still compiling; in a browser that is an error.
void dn_gpu_dispatch(dn_gpu *gpu, const dn_pipeline *pipeline, const dn_group *group, const uint32_t workgroups[3]);
void dn_gpu_copy(dn_gpu *gpu, dn_slice to, dn_slice from, uint64_t size);
void dn_gpu_submit(dn_gpu *gpu);
// Fills a readback buffer from the start of `from`, submits, and asks for it to be mapped.
void dn_gpu_read(dn_gpu *gpu, dn_slice readback, dn_slice from);

// Timers measure on the GPU. Each makes its dispatches a pass of their own, which costs a little time between them.
enum { DN_MAX_TIMERS = 2048 };
// Times the dispatches from here to the next timer, copy or submission.
void dn_gpu_start_timer(dn_gpu *gpu, uint32_t index);
// Like dn_gpu_read, for the first `count` timers: two uint64_t each, when it started and ended in nanoseconds.
void dn_gpu_read_timers(dn_gpu *gpu, dn_slice readback, uint32_t count);

// Takes note of finished maps and compilations.
void dn_gpu_poll(dn_gpu *gpu);
// Blocks until at least one has finished, if any is outstanding.
void dn_gpu_wait(dn_gpu *gpu);
// The same for maps alone, and for no longer than this.
void dn_gpu_wait_for(dn_gpu *gpu, uint64_t nanoseconds);
