#include "ops/tuning.h"

#include <string.h>

#define GIGA 1000000000ULL

// The first row counts whose every text is part of what the adapter reports. Only the H100's is measured.
static const struct {
  const char *vendor, *architecture, *name, *kind;
  dn_tuning tuning;
} gpus[] = {
    {"", "", "", "software", {DN_CLASS_SOFTWARE, 4, true, 256, 2, 10 * GIGA}},
    {"nvidia",
     "",
     " H100",
     "",
     {DN_CLASS_LARGE, 132, true, 4096, 4, 10000 * GIGA, true}}, // Dawn has no name for Hopper
    {"nvidia", "", " H200", "", {DN_CLASS_LARGE, 132, true, 4096, 4, 10000 * GIGA, true}},
    {"nvidia", "", "", "", {DN_CLASS_LARGE, 48, true, 1024, 4, 500 * GIGA}},
    {"apple", "", "", "", {DN_CLASS_SMALL, 16, false, 512, 4, 100 * GIGA}}, // its packed dot product is emulated
    {"", "", "", "discrete", {DN_CLASS_SMALL, 40, true, 512, 4, 200 * GIGA}},
    {"", "", "", "", {DN_CLASS_SMALL, 8, true, 256, 4, 20 * GIGA}},
};

// Every row counts here. Architectures are Dawn's: "gen-12lp", "xe-lpg", "xe-2lpg", "xe-2hpg", "xe-3lpg" and so on.
static const struct {
  const char *vendor, *architecture, *backend;
  dn_class class;
} families[] = {
    {"nvidia", "", "D3D12", DN_CLASS_NVIDIA_D3D12},
    {"intel", "", "", DN_CLASS_INTEL},
    {"intel", "xe-2", "", DN_CLASS_XE2},
    {"intel", "xe-3", "", DN_CLASS_XE3},
};

dn_tuning dn_tuning_for(const dn_caps *caps) {
  const dunlin_adapter_info *adapter = &caps->adapter;
  size_t i = 0;
  while (!strstr(adapter->vendor, gpus[i].vendor) || !strstr(adapter->architecture, gpus[i].architecture) ||
         !strstr(adapter->name, gpus[i].name) || !strstr(adapter->kind, gpus[i].kind))
    i++;
  dn_tuning tuning = gpus[i].tuning;
  tuning.packed_dot &= caps->packed_dot;
  tuning.halves &= caps->adapter.f16 && caps->tier >= DUNLIN_TIER_SUBGROUP;
  tuning.classes = tuning.class;
  for (i = 0; i < DN_COUNT(families); i++)
    if (strstr(adapter->vendor, families[i].vendor) && strstr(adapter->architecture, families[i].architecture) &&
        strstr(adapter->backend ? adapter->backend : "", families[i].backend))
      tuning.classes |= families[i].class;
  return tuning;
}

uint32_t dn_next_range(const dn_tuning *tuning, uint32_t last, uint32_t most) {
  static const uint32_t fine[] = {1, 2, 4, 16, 32, 64, 96, 128, 192, 256, 384, 512, 1024, 2048, 4096, 0};
  static const uint32_t coarse[] = {1, 4, 16, 64, 256, 0};
  const uint32_t *next = tuning->class == DN_CLASS_LARGE ? fine : coarse;
  while (*next && *next <= last) next++;
  return *next ? *next : most;
}
