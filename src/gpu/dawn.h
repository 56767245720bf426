// What the files that call Dawn share.
#pragma once

#include <stdatomic.h>
#include <stdio.h>
#include <webgpu/webgpu.h>

#include "gpu/gpu.h"

#define DN_STORAGE_USAGE (WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc | WGPUBufferUsage_CopyDst)

struct dn_buffer {
  dn_buffer *next;
  WGPUBuffer handle;
  dn_buffer_kind kind;
  size_t size;
  void *mapped;
};

struct dn_group {
  dn_group *next;
  WGPUBindGroup handle;
};

struct dn_gpu {
  WGPUInstance instance;
  WGPUDevice device;
  bool borrowed; // the device is a host's
  WGPUQueue queue;
  WGPUCommandEncoder encoder;  // open between the first command and dn_gpu_submit
  WGPUComputePassEncoder pass; // open between dispatches
  WGPUQuerySet timers;
  WGPUBuffer times; // what they resolve into
  dn_caps caps;
  dn_shader_store store;

  atomic_flag claimed; // Dawn can report a failure from one of its threads: the first to arrive writes `failure`
  atomic_bool failed;
  dunlin_error failure;

  dn_arena arena; // the handles below
  dn_buffer *buffers;
  dn_pipeline *pipelines;
  dn_group *groups;
  dn_buf maps; // WGPUFutures of outstanding maps, oldest first
};

static inline WGPUStringView dn_view(const char *text) { return (WGPUStringView){text, WGPU_STRLEN}; }

static inline void dn_copy_view(char *to, size_t size, WGPUStringView from) {
  (void)snprintf(to, size, "%.*s", (int)DN_MIN(from.length, size), from.data ? from.data : "");
}

static inline void dn_wait_for(WGPUInstance instance, WGPUFuture future) {
  wgpuInstanceWaitAny(instance, 1, &(WGPUFutureWaitInfo){future}, UINT64_MAX);
}

// Sets the instance and the caps. The caller releases the adapter.
WGPUAdapter dn_gpu_find_adapter(dn_gpu *gpu, const dn_gpu_options *options, dunlin_error *err);
// Those that a device turns on.
WGPUDawnTogglesDescriptor dn_gpu_toggles(bool checks);
void dn_gpu_describe(WGPUInstance instance, WGPUAdapter adapter, dn_caps *caps);
void dn_gpu_take_limits(dn_caps *caps, const WGPULimits *limits);
void dn_gpu_report(dn_gpu *gpu, dunlin_status status, const char *what, WGPUStringView detail);
// Releases the buffers, pipelines and groups.
void dn_gpu_release_objects(dn_gpu *gpu);
