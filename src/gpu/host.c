#include "gpu/host.h"

#include <stdlib.h>

#include "gpu/caps.h"
#include "gpu/dawn.h"

// An adapter may offer more than its device was given.
static void hold_to_device(dn_caps *caps, WGPUDevice device) {
  WGPULimits limits = WGPU_LIMITS_INIT;
  wgpuDeviceGetLimits(device, &limits);
  dn_gpu_take_limits(caps, &limits);
  caps->adapter.f16 = wgpuDeviceHasFeature(device, WGPUFeatureName_ShaderF16);
  if (!caps->adapter.f16 || !wgpuDeviceHasFeature(device, WGPUFeatureName_ChromiumExperimentalSubgroupMatrix))
    caps->tier = DN_MIN(caps->tier, DUNLIN_TIER_SUBGROUP);
  if (!wgpuDeviceHasFeature(device, WGPUFeatureName_Subgroups)) caps->tier = DUNLIN_TIER_BASELINE;
}

dn_gpu *dn_gpu_borrow(WGPUDevice device, dunlin_tier tier, dunlin_error *err) {
  dn_gpu *gpu = calloc(1, sizeof *gpu);
  if (!gpu) return (void)dn_out_of_memory(err), NULL;
  wgpuDeviceAddRef(device);
  WGPUAdapter adapter = wgpuDeviceGetAdapter(device);
  gpu->instance = wgpuAdapterGetInstance(adapter);
  gpu->device = device;
  gpu->queue = wgpuDeviceGetQueue(device);
  gpu->borrowed = true;
  dn_gpu_describe(gpu->instance, adapter, &gpu->caps);
  wgpuAdapterRelease(adapter);
  hold_to_device(&gpu->caps, device);
  if (!gpu->caps.adapter.backend || gpu->caps.max_threads < 256)
    dn_error_set(err, DUNLIN_ERROR_UNSUPPORTED, "the device must be a core WebGPU device on Vulkan, Metal or D3D12");
  else if (dn_caps_hold_to_tier(&gpu->caps, tier, err))
    return gpu;
  dn_gpu_close(gpu);
  return NULL;
}

WGPUBuffer dn_host_buffer(dn_gpu *gpu, uint64_t size, dunlin_error *err) {
  if (size > gpu->caps.max_binding) {
    dn_error_set(err, DUNLIN_ERROR_UNSUPPORTED, "a buffer of %llu bytes is past this GPU's limit of %llu",
                 (unsigned long long)size, (unsigned long long)gpu->caps.max_binding);
    return NULL;
  }
  WGPUBufferDescriptor descriptor = {.usage = DN_STORAGE_USAGE, .size = DN_ROUND_UP(DN_MAX(size, 1), 4)};
  WGPUBuffer buffer = wgpuDeviceCreateBuffer(gpu->device, &descriptor);
  if (!buffer) return (void)dn_out_of_memory(err), NULL;
  if (dn_gpu_check(gpu, err)) return buffer;
  wgpuBufferRelease(buffer);
  return NULL;
}

void dn_host_release(WGPUBuffer buffer) {
  if (buffer) wgpuBufferRelease(buffer);
}

bool dn_host_slice(dn_arena *arena, const char *name, WGPUBuffer buffer, uint64_t offset, uint64_t size,
                   dn_host_use use, dn_slice *slice, dunlin_error *err) {
  static const char *const usage_names[] = {"Storage", "CopyDst", "CopySrc"};
  const WGPUBufferUsage usages[] = {WGPUBufferUsage_Storage, WGPUBufferUsage_CopyDst, WGPUBufferUsage_CopySrc};
  unsigned alignment = use == DN_HOST_BIND ? DN_BINDING_ALIGNMENT : 4;
  if (!buffer) return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "%s has no buffer", name);
  if (!(wgpuBufferGetUsage(buffer) & usages[use]))
    return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "%s: its buffer lacks the usage %s", name, usage_names[use]);
  if (offset % alignment)
    return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "%s: its offset is no multiple of %u", name, alignment);
  uint64_t room = wgpuBufferGetSize(buffer) / 4 * 4;
  if (offset > room || size > room - offset)
    return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "%s: %llu bytes from offset %llu do not fit its buffer of %llu", name,
                   (unsigned long long)size, (unsigned long long)offset, (unsigned long long)room);
  *slice = (dn_slice){dn_arena_alloc(arena, 1, sizeof(dn_buffer)), offset, DN_ROUND_UP(size, 4)};
  if (!slice->buffer) return dn_out_of_memory(err);
  slice->buffer->handle = buffer;
  return true;
}

void dn_gpu_discard_group(dn_group *group) {
  if (!group || !group->handle) return;
  wgpuBindGroupRelease(group->handle);
  group->handle = NULL;
}
