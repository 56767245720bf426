// Random weights in a file's types.
#pragma once

#include "format/tensor.h"

// One block with random codes, and with factors that give values of about `size`.
void dn_random_block(dn_type type, uint8_t *block, uint64_t seed, double size);
