#include "format/tensor.h"

#include <math.h>
#include <string.h>

const dn_type_info dn_types[DN_TYPE_COUNT] = {
    [DN_F32] = {"F32", 1, 4},       [DN_F16] = {"F16", 1, 2},       [DN_BF16] = {"BF16", 1, 2},
    [DN_Q4_0] = {"Q4_0", 32, 18},   [DN_Q4_1] = {"Q4_1", 32, 20},   [DN_Q5_0] = {"Q5_0", 32, 22},
    [DN_Q5_1] = {"Q5_1", 32, 24},   [DN_Q8_0] = {"Q8_0", 32, 34},   [DN_Q4_K] = {"Q4_K", 256, 144},
    [DN_Q5_K] = {"Q5_K", 256, 176}, [DN_Q6_K] = {"Q6_K", 256, 210},
};

uint64_t dn_little_endian(const void *bytes, size_t size) {
  uint64_t value = 0;
  while (size--) value = value << 8 | ((const uint8_t *)bytes)[size];
  return value;
}

static float from_half(uint32_t bits) {
  int exponent = (int)(bits >> 10 & 31);
  float fraction = (float)(bits & 1023);
  float value = exponent ? ldexpf(1024 + fraction, exponent - 25) : ldexpf(fraction, -24);
  if (exponent == 31) value = fraction ? NAN : INFINITY;
  return bits >> 15 ? -value : value;
}

void dn_widen(dn_type type, const void *bytes, size_t count, float *to) {
  size_t size = dn_types[type].bytes;
  for (size_t i = 0; i < count; i++) {
    uint32_t bits = (uint32_t)dn_little_endian((const char *)bytes + i * size, size);
    if (type == DN_BF16) bits <<= 16;
    if (type == DN_F16)
      to[i] = from_half(bits);
    else
      memcpy(&to[i], &bits, sizeof bits);
  }
}
