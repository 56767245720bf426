// Opening a device, and its failure.
#include <stdlib.h>

#include "gpu/dawn.h"

static void on_device(WGPURequestDeviceStatus status, WGPUDevice device, WGPUStringView message, void *user,
                      void *unused) {
  (void)unused;
  ((dn_gpu *)user)->device = device;
  if (status != WGPURequestDeviceStatus_Success) dn_gpu_report(user, DUNLIN_ERROR_GPU, "cannot open the GPU", message);
}

static void on_lost(const WGPUDevice *device, WGPUDeviceLostReason reason, WGPUStringView message, void *user,
                    void *unused) {
  (void)device, (void)reason, (void)unused;
  dn_gpu_report(user, DUNLIN_ERROR_GPU, "the GPU device was lost", message);
}

static void on_error(const WGPUDevice *device, WGPUErrorType type, WGPUStringView message, void *user, void *unused) {
  (void)device, (void)unused;
  bool memory = type == WGPUErrorType_OutOfMemory;
  dn_gpu_report(user, memory ? DUNLIN_ERROR_MEMORY : DUNLIN_ERROR_GPU, memory ? "out of GPU memory" : "WebGPU error",
                message);
}

static size_t on_load(size_t key_size, const uint8_t *key, size_t capacity, uint8_t *value, void *user, void *unused) {
  (void)unused;
  const dn_shader_store *store = user;
  return store->load(store->user, (dn_str){(const char *)key, key_size}, value, capacity);
}

static void on_store(size_t key_size, const uint8_t *key, size_t size, const uint8_t *value, void *user, void *unused) {
  (void)unused;
  const dn_shader_store *store = user;
  store->store(store->user, (dn_str){(const char *)key, key_size}, (dn_str){(const char *)value, size});
}

static void open_device(dn_gpu *gpu, WGPUAdapter adapter, const dn_gpu_options *options) {
  const dn_caps *caps = &gpu->caps;
  WGPUFeatureName features[4];
  size_t count = 0;
  if (options->timestamps) features[count++] = WGPUFeatureName_TimestampQuery;
  if (caps->tier >= DUNLIN_TIER_SUBGROUP) features[count++] = WGPUFeatureName_Subgroups;
  if (caps->tier >= DUNLIN_TIER_SUBGROUP && caps->adapter.f16) features[count++] = WGPUFeatureName_ShaderF16;
  if (caps->tier == DUNLIN_TIER_MATRIX) features[count++] = WGPUFeatureName_ChromiumExperimentalSubgroupMatrix;
  WGPULimits limits = WGPU_LIMITS_INIT;
  limits.maxComputeInvocationsPerWorkgroup = limits.maxComputeWorkgroupSizeX = caps->max_threads;
  limits.maxComputeWorkgroupStorageSize = caps->workgroup_memory;
  limits.maxStorageBufferBindingSize = limits.maxBufferSize = caps->max_binding;

  WGPUDawnCacheDeviceDescriptor cache = WGPU_DAWN_CACHE_DEVICE_DESCRIPTOR_INIT;
  cache.dawnLoadCacheDataCallbackInfo = (WGPUDawnLoadCacheDataCallbackInfo){NULL, on_load, &gpu->store};
  cache.dawnStoreCacheDataCallbackInfo = (WGPUDawnStoreCacheDataCallbackInfo){NULL, on_store, &gpu->store};
  WGPUDawnTogglesDescriptor speed = dn_gpu_toggles(options->checks);
  speed.disabledToggles =
      (const char *[]){"timestamp_quantization", "vulkan_use_buffer_robust_access_2",
                       "vulkan_use_image_robust_access_2", "vulkan_use_cooperative_matrix_robust_access"};
  speed.disabledToggleCount = options->checks ? 1 : 4;
  if (gpu->store.load) speed.chain.next = &cache.chain;

  WGPUDeviceDescriptor descriptor = {
      .nextInChain = &speed.chain,
      .requiredFeatureCount = count,
      .requiredFeatures = features,
      .requiredLimits = &limits,
      .deviceLostCallbackInfo = {NULL, WGPUCallbackMode_AllowSpontaneous, on_lost, gpu},
      .uncapturedErrorCallbackInfo = {NULL, on_error, gpu},
  };
  WGPURequestDeviceCallbackInfo callback = {NULL, WGPUCallbackMode_WaitAnyOnly, on_device, gpu};
  dn_wait_for(gpu->instance, wgpuAdapterRequestDevice(adapter, &descriptor, callback));
  if (gpu->device) gpu->queue = wgpuDeviceGetQueue(gpu->device);
}

dn_gpu *dn_gpu_open(const dn_gpu_options *options, dunlin_error *err) {
  dn_gpu *gpu = calloc(1, sizeof *gpu);
  if (!gpu) return (void)dn_out_of_memory(err), NULL;
  gpu->store = options->store;
  WGPUAdapter adapter = dn_gpu_find_adapter(gpu, options, err);
  if (adapter) {
    gpu->caps.timestamps = options->timestamps;
    open_device(gpu, adapter, options);
    wgpuAdapterRelease(adapter);
  }
  if (adapter && dn_gpu_check(gpu, err)) return gpu;
  dn_gpu_close(gpu);
  return NULL;
}

void dn_gpu_close(dn_gpu *gpu) {
  if (!gpu) return;
  dn_gpu_release_objects(gpu);
  if (gpu->device) {
    wgpuQueueRelease(gpu->queue);
    if (!gpu->borrowed) wgpuDeviceDestroy(gpu->device);
    wgpuDeviceRelease(gpu->device);
  }
  if (gpu->instance) wgpuInstanceRelease(gpu->instance);
  dn_arena_free(&gpu->arena);
  dn_buf_free(&gpu->maps);
  free(gpu);
}

const dn_caps *dn_gpu_caps(const dn_gpu *gpu) { return &gpu->caps; }

void dn_gpu_fail(dn_gpu *gpu, const dunlin_error *failure) {
  if (atomic_flag_test_and_set(&gpu->claimed)) return;
  gpu->failure = *failure;
  gpu->failed = true;
}

void dn_gpu_report(dn_gpu *gpu, dunlin_status status, const char *what, WGPUStringView detail) {
  dunlin_error failure;
  char text[sizeof failure.message];
  dn_copy_view(text, sizeof text, detail);
  dn_error_set(&failure, status, "%s: %s", what, text);
  dn_gpu_fail(gpu, &failure);
}

bool dn_gpu_check(const dn_gpu *gpu, dunlin_error *err) { return !gpu->failed || dn_fail_as(err, &gpu->failure); }

const char *dunlin_webgpu_version(void) { return "Dawn " DUNLIN_DAWN_VERSION; }
