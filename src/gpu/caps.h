// From what an adapter reports to what kernels may use. Every implementation of gpu.h decides this here.
#pragma once

#include "gpu/gpu.h"

// Sets the best tier that needs no matrices. The sizes are zero for an adapter without subgroups.
void dn_caps_offer_subgroups(dn_caps *caps, uint32_t least, uint32_t most);
// Then, for each shape of subgroup matrix with f16 operands and f32 sums: keeps the largest that the kernels can use.
void dn_caps_offer_matrix(dn_caps *caps, uint32_t m, uint32_t n, uint32_t k);
// Last: gives up what lies beyond `tier`, or refuses one that the adapter lacks.
bool dn_caps_hold_to_tier(dn_caps *caps, dunlin_tier tier, dunlin_error *err);
