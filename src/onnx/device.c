// Devices, and buffers for callers that do not use WebGPU themselves.
#include <stdlib.h>
#include <string.h>

#include "gpu/host.h"
#include "native/gpu.h"
#include "onnx/node.h"
#include "wait/wait.h"

enum { READ_BYTES = 16 << 20 }; // at a time

static dn_gpu *open_gpu(const dunlin_device_options *o, dunlin_error *err) {
  if (o->tier > DUNLIN_TIER_MATRIX) return (void)dn_invalid(err, "unknown tier %d", o->tier), NULL;
  if (!o->device) return dn_native_gpu((dn_gpu_options){o->adapter, o->tier, o->checks}, err);
  if (o->adapter || o->checks) return (void)dn_invalid(err, "adapter and checks do not go with a given device"), NULL;
  return dn_gpu_borrow(o->device, o->tier, err);
}

dunlin_device *dunlin_device_open(const dunlin_device_options *given, dunlin_error *err) {
  dunlin_device_options options = given ? *given : (dunlin_device_options){0};
  dunlin_device *device = calloc(1, sizeof *device);
  if (!device) return (void)dn_out_of_memory(err), NULL;
  dn_gpu *gpu = open_gpu(&options, err);
  if (!gpu) return free(device), NULL;
  dn_ops_start(&device->ops, gpu, dn_gpu_caps(gpu));
  device->ops.shaders = options.shaders;
  return device;
}

void dunlin_device_close(dunlin_device *device) {
  if (!device) return;
  dn_gpu *gpu = device->ops.gpu;
  dn_ops_end(&device->ops);
  dn_gpu_close(gpu);
  free(device);
}

dunlin_tier dunlin_device_describe(const dunlin_device *device, dunlin_adapter_info *adapter) {
  if (adapter) *adapter = device->ops.caps.adapter;
  return device->ops.caps.tier;
}

void dn_unbind(const dn_plan *plan) {
  for (size_t i = 0; i < dn_plan_size(plan); i++) dn_gpu_discard_group((dn_group *)dn_plan_at(plan, i)->group);
}

struct WGPUBufferImpl *dunlin_buffer_create(dunlin_device *device, uint64_t size, dunlin_error *err) {
  return dn_host_buffer(device->ops.gpu, size, err);
}

void dunlin_buffer_free(struct WGPUBufferImpl *buffer) { dn_host_release(buffer); }

bool dunlin_buffer_write(dunlin_device *device, struct WGPUBufferImpl *buffer, uint64_t offset, const void *data,
                         size_t size, dunlin_error *err) {
  dn_arena arena = {0};
  dn_slice to;
  bool ok = dn_host_slice(&arena, "the write", buffer, offset, size, DN_HOST_WRITE, &to, err);
  size_t whole = size / 4 * 4;
  if (ok && whole) dn_gpu_write(device->ops.gpu, to, data, whole);
  if (ok && size > whole) {
    char last[4] = {0};
    memcpy(last, (const char *)data + whole, size - whole);
    dn_gpu_write(device->ops.gpu, (dn_slice){to.buffer, offset + whole}, last, sizeof last);
  }
  dn_arena_free(&arena);
  return ok && dn_ops_check(&device->ops, err);
}

static bool read_piece(dunlin_device *device, dn_slice from, char *data, size_t size, dunlin_error *err) {
  dn_gpu *gpu = device->ops.gpu;
  if (device->readback.size < from.size) {
    dn_gpu_discard(device->readback.buffer);
    device->readback = dn_gpu_buffer(gpu, DN_BUFFER_READBACK, DN_MIN(2 * from.size, READ_BYTES));
  }
  dn_buffer *readback = device->readback.buffer;
  dn_gpu_read(gpu, device->readback, from);
  const void *mapped = dn_wait_mapped(&device->ops, readback);
  if (!mapped) return dn_ops_check(&device->ops, err);
  memcpy(data, mapped, size);
  dn_gpu_unmap(readback);
  return true;
}

bool dunlin_buffer_read(dunlin_device *device, struct WGPUBufferImpl *buffer, uint64_t offset, void *data, size_t size,
                        dunlin_error *err) {
  dn_arena arena = {0};
  dn_slice from;
  bool ok = dn_host_slice(&arena, "the read", buffer, offset, size, DN_HOST_READ, &from, err);
  for (size_t done = 0; ok && done < size; done += READ_BYTES) {
    size_t piece = DN_MIN(size - done, READ_BYTES);
    ok = read_piece(device, (dn_slice){from.buffer, offset + done, DN_ROUND_UP(piece, 4)}, (char *)data + done, piece,
                    err);
  }
  dn_arena_free(&arena);
  return ok && dn_ops_check(&device->ops, err);
}
