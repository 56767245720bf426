// Finding adapters, and what each can do.
#include <ctype.h>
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

WGPUDawnTogglesDescriptor dn_gpu_toggles(bool checks) {
  return first_toggles(checks ? FEATURE_TOGGLES : DN_COUNT(toggles));
}

static WGPUInstance create_instance(void) {
  WGPUDawnTogglesDescriptor unsafe = first_toggles(1);
  WGPUInstanceFeatureName timed_wait = WGPUInstanceFeatureName_TimedWaitAny;
  return wgpuCreateInstance(&(WGPUInstanceDescriptor){&unsafe.chain, 1, &timed_wait});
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
  dn_copy_view(out->name, sizeof out->name, info.device);
  dn_copy_view(out->vendor, sizeof out->vendor, info.vendor);
  dn_copy_view(out->architecture, sizeof out->architecture, info.architecture);
  dn_copy_view(out->driver, sizeof out->driver, info.description);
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
    dn_wait_for(instance, wgpuInstanceRequestAdapter(instance, &options, callback));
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

WGPUAdapter dn_gpu_find_adapter(dn_gpu *gpu, const dn_gpu_options *options, dunlin_error *err) {
  adapter_list list;
  list_adapters(gpu->instance = create_instance(), options->adapter ? MAX_ADAPTERS : 1, &list);
  size_t index = 0;
  WGPUAdapter adapter = NULL;
  if (choose(&list, options->adapter, &index, err) && dn_caps_hold_to_tier(&list.caps[index], options->tier, err)) {
    gpu->caps = list.caps[index];
    wgpuAdapterAddRef(adapter = list.handles[index]);
  }
  release_adapters(&list);
  return adapter;
}
