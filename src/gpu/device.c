// Finding adapters and opening a device.
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/caps.h"
#include "gpu/dawn.h"

// WebGPU's C API hands out one adapter for each preference, so these are all that can be reached.
enum { MAX_ADAPTERS = 3 };
static const WGPURequestAdapterOptions preferences[MAX_ADAPTERS] = {
    {.powerPreference = WGPUPowerPreference_HighPerformance},
    {.powerPreference = WGPUPowerPreference_LowPower},
    {.forceFallbackAdapter = true},
};

// The first three let Dawn offer subgroup matrices, and f16 on NVIDIA. The others take away a browser's checks.
enum { FEATURE_TOGGLES = 3 };
static const char *const toggles[] = {
    "allow_unsafe_apis",      "use_vulkan_memory_model", "vulkan_enable_f16_on_nvidia",
    "disable_robustness",     "skip_validation",         "disable_polyfills_on_integer_div_and_mod",
    "disable_workgroup_init",
};

static WGPUDawnTogglesDescriptor first_toggles(size_t count) {
  return (WGPUDawnTogglesDescriptor){{.sType = WGPUSType_DawnTogglesDescriptor}, count, toggles};
}

static WGPUInstance create_instance(void) {
  WGPUDawnTogglesDescriptor unsafe = first_toggles(1);
  WGPUInstanceFeatureName timed_wait = WGPUInstanceFeatureName_TimedWaitAny;
  return wgpuCreateInstance(&(WGPUInstanceDescriptor){&unsafe.chain, 1, &timed_wait});
}

static void wait_for(WGPUInstance instance, WGPUFuture future) {
  wgpuInstanceWaitAny(instance, 1, &(WGPUFutureWaitInfo){future}, UINT64_MAX);
}

static void copy_view(char *to, size_t size, WGPUStringView from) {
  (void)snprintf(to, size, "%.*s", (int)DN_MIN(from.length, size), from.data ? from.data : "");
}

void dn_gpu_take_limits(dn_caps *caps, const WGPULimits *limits) {
  caps->max_threads = DN_MIN(limits->maxComputeInvocationsPerWorkgroup, limits->maxComputeWorkgroupSizeX);
  caps->workgroup_memory = limits->maxComputeWorkgroupStorageSize;
  caps->max_binding = DN_MIN(limits->maxStorageBufferBindingSize, limits->maxBufferSize);
}

void dn_gpu_describe(WGPUInstance instance, WGPUAdapter adapter, dn_caps *caps) {
  WGPUAdapterPropertiesSubgroupMatrixConfigs matrices = WGPU_ADAPTER_PROPERTIES_SUBGROUP_MATRIX_CONFIGS_INIT;
  WGPUAdapterPropertiesMemoryHeaps heaps = WGPU_ADAPTER_PROPERTIES_MEMORY_HEAPS_INIT;
  WGPUAdapterInfo info = {.adapterType = WGPUAdapterType_Unknown};
  if (wgpuAdapterHasFeature(adapter, WGPUFeatureName_ChromiumExperimentalSubgroupMatrix))
    info.nextInChain = &matrices.chain;
  if (wgpuAdapterHasFeature(adapter, WGPUFeatureName_AdapterPropertiesMemoryHeaps)) {
    heaps.chain.next = info.nextInChain;
    info.nextInChain = &heaps.chain;
  }
  wgpuAdapterGetInfo(adapter, &info);
  WGPULimits limits = WGPU_LIMITS_INIT;
  wgpuAdapterGetLimits(adapter, &limits);

  *caps = (dn_caps){
      .packed_dot =
          wgpuInstanceHasWGSLLanguageFeature(instance, WGPUWGSLLanguageFeatureName_Packed4x8IntegerDotProduct),
  };
  dn_gpu_take_limits(caps, &limits);
  dunlin_adapter_info *out = &caps->adapter;
  copy_view(out->name, sizeof out->name, info.device);
  copy_view(out->vendor, sizeof out->vendor, info.vendor);
  copy_view(out->architecture, sizeof out->architecture, info.architecture);
  copy_view(out->driver, sizeof out->driver, info.description);
  out->backend = info.backendType == WGPUBackendType_Vulkan  ? "Vulkan"
                 : info.backendType == WGPUBackendType_Metal ? "Metal"
                 : info.backendType == WGPUBackendType_D3D12 ? "D3D12"
                                                             : NULL;
  out->software = info.adapterType == WGPUAdapterType_CPU;
  out->kind = info.adapterType == WGPUAdapterType_DiscreteGPU     ? "discrete"
              : info.adapterType == WGPUAdapterType_IntegratedGPU ? "integrated"
              : out->software                                     ? "software"
                                                                  : "unknown";
  out->f16 = wgpuAdapterHasFeature(adapter, WGPUFeatureName_ShaderF16);

  // An integrated GPU can use every heap; a discrete one is only fast in its own.
  for (size_t i = 0; i < heaps.heapCount; i++) {
    const WGPUMemoryHeapInfo *heap = &heaps.heapInfo[i];
    if (info.adapterType != WGPUAdapterType_DiscreteGPU)
      out->memory += heap->size;
    else if (heap->properties & WGPUHeapProperty_DeviceLocal)
      out->memory = DN_MAX(out->memory, heap->size);
  }

  bool subgroups = wgpuAdapterHasFeature(adapter, WGPUFeatureName_Subgroups);
  dn_caps_offer_subgroups(caps, subgroups ? info.subgroupMinSize : 0, subgroups ? info.subgroupMaxSize : 0);
  for (size_t i = 0; i < matrices.configCount; i++) {
    const WGPUSubgroupMatrixConfig *c = &matrices.configs[i];
    if (c->componentType == WGPUSubgroupMatrixComponentType_F16 &&
        c->resultComponentType == WGPUSubgroupMatrixComponentType_F32)
      dn_caps_offer_matrix(caps, c->M, c->N, c->K);
  }
  wgpuAdapterPropertiesSubgroupMatrixConfigsFreeMembers(matrices);
  wgpuAdapterPropertiesMemoryHeapsFreeMembers(heaps);
  wgpuAdapterInfoFreeMembers(info);
}

static void on_adapter(WGPURequestAdapterStatus status, WGPUAdapter adapter, WGPUStringView message, void *out,
                       void *unused) {
  (void)status, (void)message, (void)unused;
  *(WGPUAdapter *)out = adapter;
}

typedef struct {
  size_t count;
  WGPUAdapter handles[MAX_ADAPTERS];
  dn_caps caps[MAX_ADAPTERS];
} adapter_list;

static void list_adapters(WGPUInstance instance, size_t most, adapter_list *list) {
  list->count = 0;
  for (size_t i = 0; instance && i < MAX_ADAPTERS && list->count < most; i++) {
    WGPUDawnTogglesDescriptor features = first_toggles(FEATURE_TOGGLES);
    WGPURequestAdapterOptions options = preferences[i];
    options.nextInChain = &features.chain;
    options.featureLevel = WGPUFeatureLevel_Core;
    WGPUAdapter adapter = NULL;
    WGPURequestAdapterCallbackInfo callback = {NULL, WGPUCallbackMode_WaitAnyOnly, on_adapter, &adapter};
    wait_for(instance, wgpuInstanceRequestAdapter(instance, &options, callback));
    if (!adapter) continue;
    dn_caps *caps = &list->caps[list->count];
    dn_gpu_describe(instance, adapter, caps);
    bool wanted = caps->adapter.backend != NULL;
    for (size_t j = 0; j < list->count; j++) wanted &= strcmp(list->caps[j].adapter.name, caps->adapter.name) != 0;
    if (wanted)
      list->handles[list->count++] = adapter;
    else
      wgpuAdapterRelease(adapter);
  }
}

static void release_adapters(const adapter_list *list) {
  for (size_t i = 0; i < list->count; i++) wgpuAdapterRelease(list->handles[i]);
}

size_t dn_gpu_adapters(dunlin_adapter_info *adapters, size_t capacity) {
  WGPUInstance instance = create_instance();
  adapter_list list;
  list_adapters(instance, capacity, &list);
  for (size_t i = 0; i < list.count; i++) adapters[i] = list.caps[i].adapter;
  release_adapters(&list);
  if (instance) wgpuInstanceRelease(instance);
  return list.count;
}

static bool contains_ignoring_case(const char *text, const char *part) {
  for (; *text; text++) {
    size_t i = 0;
    while (part[i] && tolower((unsigned char)text[i]) == tolower((unsigned char)part[i])) i++;
    if (!part[i]) return true;
  }
  return false;
}

static bool choose(const adapter_list *list, const char *wanted, size_t *index, dunlin_error *err) {
  if (!list->count) return dn_fail(err, DUNLIN_ERROR_GPU, "no WebGPU adapter: install a Vulkan driver, or lavapipe");
  bool by_index = wanted && isdigit((unsigned char)wanted[0]) && !wanted[1];
  for (*index = 0; *index < list->count; ++*index)
    if (!wanted || (by_index ? *index == (size_t)(wanted[0] - '0')
                             : contains_ignoring_case(list->caps[*index].adapter.name, wanted)))
      return true;
  return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "no adapter matches \"%s\": found %zu, of which adapter 0 is %s", wanted,
                 list->count, list->caps[0].adapter.name);
}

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
  WGPUDawnTogglesDescriptor speed = first_toggles(options->checks ? FEATURE_TOGGLES : DN_COUNT(toggles));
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
  wait_for(gpu->instance, wgpuAdapterRequestDevice(adapter, &descriptor, callback));
  if (gpu->device) gpu->queue = wgpuDeviceGetQueue(gpu->device);
}

dn_gpu *dn_gpu_open(const dn_gpu_options *options, dunlin_error *err) {
  dn_gpu *gpu = calloc(1, sizeof *gpu);
  if (!gpu) return (void)dn_out_of_memory(err), NULL;
  gpu->store = options->store;
  gpu->instance = create_instance();
  adapter_list list;
  list_adapters(gpu->instance, options->adapter ? MAX_ADAPTERS : 1, &list);
  size_t index = 0;
  bool ok = choose(&list, options->adapter, &index, err) && dn_caps_hold_to_tier(&list.caps[index], options->tier, err);
  if (ok) {
    gpu->caps = list.caps[index];
    gpu->caps.timestamps = options->timestamps;
    open_device(gpu, list.handles[index], options);
  }
  release_adapters(&list);
  if (ok && dn_gpu_check(gpu, err)) return gpu;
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
  copy_view(text, sizeof text, detail);
  dn_error_set(&failure, status, "%s: %s", what, text);
  dn_gpu_fail(gpu, &failure);
}

bool dn_gpu_check(const dn_gpu *gpu, dunlin_error *err) { return !gpu->failed || dn_fail_as(err, &gpu->failure); }

const char *dunlin_webgpu_version(void) { return "Dawn " DUNLIN_DAWN_VERSION; }
