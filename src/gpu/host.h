// For native hosts that use WebGPU themselves: their device and buffers, and objects that go before the device does.
#pragma once

#include "dunlin_ops.h"
#include "gpu/gpu.h"

// Works on the host's device, with the features and limits that it was given. dn_gpu_close leaves it open.
dn_gpu *dn_gpu_borrow(struct WGPUDeviceImpl *device, dunlin_tier tier, dunlin_error *err);

// A buffer that the host owns.
struct WGPUBufferImpl *dn_host_buffer(dn_gpu *gpu, uint64_t size, dunlin_error *err);
void dn_host_release(struct WGPUBufferImpl *buffer);

typedef enum { DN_HOST_BIND, DN_HOST_WRITE, DN_HOST_READ } dn_host_use;

// Part of a host's buffer, in whole words; its handle lives in `arena`. If the buffer does not allow this use of that
// part, it fails with a message that starts with `name`.
bool dn_host_slice(dn_arena *arena, const char *name, struct WGPUBufferImpl *buffer, uint64_t offset, uint64_t size,
                   dn_host_use use, dn_slice *slice, dunlin_error *err);

// Lets go of a group's buffers. It may not be dispatched again.
void dn_gpu_discard_group(dn_group *group);
