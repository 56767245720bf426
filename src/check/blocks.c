#include "check/blocks.h"

#include <math.h>
#include <string.h>

#include "check/rig.h"

void dn_random_block(dn_type type, uint8_t *block, uint64_t seed, double size) {
  static const struct {
    uint32_t at;
    double scale, offset;
  } factors[DN_TYPE_COUNT] = {
      [DN_Q4_0] = {0, 1 / 4.6},         [DN_Q4_1] = {0, 1 / 4.6, -1.6}, [DN_Q5_0] = {0, 1 / 9.2},
      [DN_Q5_1] = {0, 1 / 9.2, -1.7},   [DN_Q8_0] = {0, 1 / 74.0},      [DN_Q4_K] = {0, 1 / 260.0, 0.029},
      [DN_Q5_K] = {0, 1 / 525.0, 0.03}, [DN_Q6_K] = {208, 1 / 1370.0},  [DN_Q2_K] = {80, 1 / 14.0, 0.107},
      [DN_Q3_K] = {108, 1 / 43.0},      [DN_IQ4_NL] = {0, 1 / 68.0},    [DN_IQ4_XS] = {0, 1 / 1250.0},
  };
  float value = (float)(size * dn_normal(seed, 0));
  uint16_t halves[] = {dn_to_half(value), 0};
  if (type == DN_F16) memcpy(block, halves, 2);
  if (type == DN_F32 || type == DN_BF16)
    memcpy(block, (char *)(&value + 1) - dn_types[type].bytes, dn_types[type].bytes);
  if (!dn_quantized(type)) return;
  for (uint32_t i = 0; i < dn_types[type].bytes; i += 8) {
    uint64_t bits = dn_noise(seed, i + 1);
    memcpy(block + i, &bits, DN_MIN(8, dn_types[type].bytes - i));
  }
  if (type == DN_MXFP4) {
    block[0] = (uint8_t)(126 + ilogb(fabsf(value) + size / 64));
    return;
  }
  halves[0] = dn_to_half(value * factors[type].scale);
  halves[1] = dn_to_half(value * factors[type].offset);
  memcpy(block + factors[type].at, halves, factors[type].offset != 0 ? 4 : 2);
}
