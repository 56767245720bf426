#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier)
#include "inject.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <string.h>
#include <unistd.h>
#include <webgpu/webgpu.h>

// Defines what the library gets when it calls `name`, and declares the original as real_NAME.
#define WRAP(type, name, ...)                                                                                          \
  type real_##name(__VA_ARGS__) __asm__("__real_" #name);                                                              \
  type wrap_##name(__VA_ARGS__) __asm__("__wrap_" #name);                                                              \
  type wrap_##name(__VA_ARGS__)

// ---- Points ----

enum { SURVEYED_FRAMES = 6, PRINTED_FRAMES = 14 };

static _Thread_local bool armed;
static struct plan {
  fault_kind kind;
  size_t passed, point;
  bool lasting;
  uint64_t *stacks;
} plan;
static void *struck[PRINTED_FRAMES];

void inject_fault(fault_kind kind, size_t point, bool lasting) {
  backtrace(struck, 1); // its first call allocates
  plan = (struct plan){kind, 0, point, lasting};
  armed = true;
}

void inject_survey(fault_kind kind, uint64_t stacks[MAX_POINTS]) {
  inject_fault(kind, SIZE_MAX, false);
  plan.stacks = stacks;
}

size_t inject_stop(void) {
  armed = false;
  return plan.passed;
}

void inject_print_stack(void) { backtrace_symbols_fd(struck, PRINTED_FRAMES, STDERR_FILENO); }

static bool strikes(fault_kind kind) {
  if (!armed || kind != plan.kind) return false;
  size_t point = plan.passed++;
  if (plan.stacks && point < MAX_POINTS) {
    void *frames[SURVEYED_FRAMES] = {0};
    backtrace(frames, SURVEYED_FRAMES);
    plan.stacks[point] = 0;
    for (size_t i = 0; i < SURVEYED_FRAMES; i++) // whole pages move from run to run
      plan.stacks[point] = plan.stacks[point] * 4099 + (uintptr_t)frames[i] % 4096;
  }
  if (point == plan.point) backtrace(struck, PRINTED_FRAMES);
  return point == plan.point || (plan.lasting && point > plan.point);
}

// ---- Host memory ----

// Shared libraries are out of the linker's reach, so these take the place of the C library's own. They run before the
// sanitizer is ready.
#ifdef __SANITIZE_ADDRESS__
#define ORIGINAL(name) "__interceptor_" #name
#else
#define ORIGINAL(name) "__libc_" #name
#endif
#define INTERPOSE(name, arguments, ...)                                                                                \
  void *original_##name(__VA_ARGS__) __asm__(ORIGINAL(name));                                                          \
  __attribute__((visibility("default"), no_sanitize("address", "undefined"))) void *name(__VA_ARGS__);                 \
  void *name(__VA_ARGS__) { return armed && denies(__builtin_return_address(0)) ? NULL : original_##name arguments; }

// Dawn, drivers and the C++ library end the process when they get no memory.
static bool denies(void *caller) {
  struct dl_find_object found;
  if (plan.kind > HOST_MEMORY || _dl_find_object(caller, &found)) return false;
  const char *name = found.dlfo_link_map->l_name;
  return (!*name || strstr(name, "libyyjson") || strstr(name, "libpcre2") || strstr(name, "libutf8proc")) &&
         strikes(plan.kind);
}

// The sanitizer overlooks what the dynamic linker keeps only when that calls it directly.
__attribute__((visibility("default"))) const char *suppressions(void) __asm__("__lsan_default_suppressions");
const char *suppressions(void) { return "leak:ld-linux"; }

INTERPOSE(malloc, (size), size_t size)
INTERPOSE(calloc, (count, size), size_t count, size_t size)
INTERPOSE(realloc, (old, size), void *old, size_t size)

WRAP(void *, dn_arena_alloc, dn_arena *arena, size_t count, size_t size) {
  return strikes(HOST_MEMORY) ? NULL : real_dn_arena_alloc(arena, count, size);
}

WRAP(char *, dn_arena_copy, dn_arena *arena, const void *data, size_t size) {
  return strikes(HOST_MEMORY) ? NULL : real_dn_arena_copy(arena, data, size);
}

WRAP(bool, dn_tokens_add, dunlin_tokens *tokens, uint32_t id) {
  return !strikes(HOST_MEMORY) && real_dn_tokens_add(tokens, id);
}

static dn_buf *starved(dn_buf *buf) {
  buf->failed |= strikes(HOST_MEMORY);
  return buf;
}

WRAP(void *, dn_buf_extend, dn_buf *buf, size_t size) { return real_dn_buf_extend(starved(buf), size); }

WRAP(void, dn_buf_add, dn_buf *buf, const void *data, size_t size) { real_dn_buf_add(starved(buf), data, size); }

WRAP(void, dn_put, dn_buf *buf, const char *text) { real_dn_put(starved(buf), text); }

WRAP(void, dn_buf_vprintf, dn_buf *buf, const char *format, va_list args) {
  real_dn_buf_vprintf(starved(buf), format, args);
}

WRAP(void, dn_buf_printf, dn_buf *buf, const char *format, ...) {
  va_list args;
  va_start(args, format);
  wrap_dn_buf_vprintf(buf, format, args);
  va_end(args);
}

// ---- The GPU ----

static bool hollow;
static WGPUDevice device_in_use; // a stage has one at a time

void inject_hollow_gpu(void) { hollow = true; }

static void may_lose(WGPUDevice device) {
  device_in_use = device;
  if (strikes(DEVICE_LOSS))
    wgpuDeviceForceLoss(device, WGPUDeviceLostReason_Unknown, (WGPUStringView){"by the test", WGPU_STRLEN});
}

WRAP(WGPUFuture, wgpuInstanceRequestAdapter, WGPUInstance instance, const WGPURequestAdapterOptions *given,
     WGPURequestAdapterCallbackInfo callback) {
  WGPURequestAdapterOptions options = *given;
  if (hollow) options.backendType = WGPUBackendType_Null;
  return real_wgpuInstanceRequestAdapter(instance, &options, callback);
}

WRAP(WGPUStatus, wgpuAdapterGetInfo, WGPUAdapter adapter, WGPUAdapterInfo *info) {
  WGPUStatus status = real_wgpuAdapterGetInfo(adapter, info);
  if (hollow) info->backendType = WGPUBackendType_Vulkan;
  return status;
}

WRAP(WGPUShaderModule, wgpuDeviceCreateShaderModule, WGPUDevice device, const WGPUShaderModuleDescriptor *given) {
  WGPUShaderSourceWGSL empty = {{.sType = WGPUSType_ShaderSourceWGSL},
                                {"@compute @workgroup_size(1) fn main() {}", WGPU_STRLEN}};
  may_lose(device);
  return real_wgpuDeviceCreateShaderModule(device, hollow ? &(WGPUShaderModuleDescriptor){&empty.chain} : given);
}

WRAP(WGPUBuffer, wgpuDeviceCreateBuffer, WGPUDevice device, const WGPUBufferDescriptor *given) {
  WGPUDawnFakeBufferOOMForTesting lack = {{.sType = WGPUSType_DawnFakeBufferOOMForTesting}, .fakeOOMAtDevice = true};
  WGPUBufferDescriptor descriptor = *given;
  may_lose(device);
  if (strikes(GPU_MEMORY)) descriptor.nextInChain = &lack.chain;
  return real_wgpuDeviceCreateBuffer(device, &descriptor);
}

WRAP(WGPUBindGroup, wgpuDeviceCreateBindGroup, WGPUDevice device, const WGPUBindGroupDescriptor *descriptor) {
  may_lose(device);
  return real_wgpuDeviceCreateBindGroup(device, descriptor);
}

WRAP(WGPUCommandEncoder, wgpuDeviceCreateCommandEncoder, WGPUDevice device, const WGPUCommandEncoderDescriptor *about) {
  may_lose(device);
  return real_wgpuDeviceCreateCommandEncoder(device, about);
}

WRAP(void, wgpuQueueWriteBuffer, WGPUQueue queue, WGPUBuffer buffer, uint64_t offset, const void *data, size_t size) {
  may_lose(device_in_use);
  real_wgpuQueueWriteBuffer(queue, buffer, offset, data, size);
}

WRAP(void, wgpuQueueSubmit, WGPUQueue queue, size_t count, const WGPUCommandBuffer *commands) {
  may_lose(device_in_use);
  real_wgpuQueueSubmit(queue, count, commands);
}

WRAP(WGPUFuture, wgpuBufferMapAsync, WGPUBuffer buffer, WGPUMapMode mode, size_t offset, size_t size,
     WGPUBufferMapCallbackInfo callback) {
  may_lose(device_in_use);
  WGPUFuture future = real_wgpuBufferMapAsync(buffer, mode, offset, size, callback);
  may_lose(device_in_use);
  return future;
}

// The null backend copies nothing.
WRAP(const void *, wgpuBufferGetConstMappedRange, WGPUBuffer buffer, size_t offset, size_t size) {
  const void *bytes = real_wgpuBufferGetConstMappedRange(buffer, offset, size);
  return hollow && bytes ? memset((void *)bytes, 0, size) : bytes;
}
