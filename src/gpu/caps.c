#include "gpu/caps.h"

#include <string.h>

void dn_caps_offer_subgroups(dn_caps *caps, uint32_t least, uint32_t most) {
  caps->adapter.subgroup_min = least;
  caps->adapter.subgroup_max = most;
  caps->tier = caps->adapter.tier = most ? DUNLIN_TIER_SUBGROUP : DUNLIN_TIER_BASELINE;
}

void dn_caps_offer_matrix(dn_caps *caps, uint32_t m, uint32_t n, uint32_t k) {
  const dunlin_adapter_info *adapter = &caps->adapter;
  // Lavapipe lists f32 sums with subgroups of 16, and crashes on them.
  if (!adapter->f16 || !adapter->subgroup_max || (adapter->software && adapter->subgroup_max > 8)) return;
  if (m * n * k <= caps->matrix.m * caps->matrix.n * caps->matrix.k || 16 % m || 16 % n || 16 % k || n < 8 || k < 8)
    return;
  caps->matrix.m = m;
  caps->matrix.n = n;
  caps->matrix.k = k;
  caps->tier = caps->adapter.tier = DUNLIN_TIER_MATRIX;
}

bool dn_caps_hold_to_tier(dn_caps *caps, dunlin_tier tier, dunlin_error *err) {
  if (tier > caps->tier)
    return dn_fail(err, DUNLIN_ERROR_UNSUPPORTED, "%s lacks the %s tier: its best is %s", caps->adapter.name,
                   dunlin_tier_name(tier), dunlin_tier_name(caps->tier));
  if (tier != DUNLIN_TIER_AUTO) caps->tier = tier;
  if (caps->tier < DUNLIN_TIER_MATRIX) memset(&caps->matrix, 0, sizeof caps->matrix);
  if (tier == DUNLIN_TIER_BASELINE) {
    caps->packed_dot = false;
    caps->max_threads = 256;
    caps->workgroup_memory = 16384;
    caps->max_binding = 128 << 20;
  }
  caps->max_binding = DN_MIN(caps->max_binding, (uint64_t)1 << 31); // kernels count bytes in 32 bits
  return true;
}

const char *dunlin_tier_name(dunlin_tier tier) {
  static const char *const names[] = {"auto", "baseline", "subgroup", "matrix"};
  return (size_t)tier < DN_COUNT(names) ? names[tier] : "unknown";
}
