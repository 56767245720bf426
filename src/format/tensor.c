#include "format/tensor.h"

#include <math.h>
#include <string.h>

const dn_type_info dn_types[DN_TYPE_COUNT] = {
    [DN_F32] = {"F32", 1, 4},       [DN_F16] = {"F16", 1, 2},         [DN_BF16] = {"BF16", 1, 2},
    [DN_Q4_0] = {"Q4_0", 32, 18},   [DN_Q4_1] = {"Q4_1", 32, 20},     [DN_Q5_0] = {"Q5_0", 32, 22},
    [DN_Q5_1] = {"Q5_1", 32, 24},   [DN_Q8_0] = {"Q8_0", 32, 34},     [DN_Q4_K] = {"Q4_K", 256, 144},
    [DN_Q5_K] = {"Q5_K", 256, 176}, [DN_Q6_K] = {"Q6_K", 256, 210},   [DN_Q2_K] = {"Q2_K", 256, 84},
    [DN_Q3_K] = {"Q3_K", 256, 110}, [DN_IQ4_NL] = {"IQ4_NL", 32, 18}, [DN_IQ4_XS] = {"IQ4_XS", 256, 136},
    [DN_MXFP4] = {"MXFP4", 32, 17},
};

dn_address dn_part_address(const dn_tensor *tensor, dn_part part) {
  return part == DN_CODES    ? (dn_address){tensor->file, tensor->offset}
         : part == DN_SCALES ? tensor->scales
                             : tensor->zeros;
}

uint64_t dn_part_bytes(const dn_tensor *tensor, dn_part part) {
  dn_nbits n = tensor->nbits;
  uint64_t cols = tensor->cols;
  if (!n.bits) return part == DN_CODES ? cols / dn_types[tensor->type].block * dn_types[tensor->type].bytes : 0;
  uint64_t blocks = DN_CEIL_DIV(cols, n.block);
  if (part == DN_CODES) return blocks * n.block / 8 * n.bits;
  return part == DN_SCALES ? blocks * n.scale_bytes : n.zero_points * DN_CEIL_DIV(blocks * n.bits, 8);
}

uint64_t dn_row_bytes(const dn_tensor *tensor) {
  return dn_part_bytes(tensor, DN_CODES) + dn_part_bytes(tensor, DN_SCALES) + dn_part_bytes(tensor, DN_ZEROS);
}

dn_tensor dn_rows_of(dn_tensor whole, uint32_t first, uint32_t count) {
  whole.rows = count;
  whole.offset += first * (whole.column_step ? dn_types[whole.type].bytes : dn_part_bytes(&whole, DN_CODES));
  whole.scales.offset += first * dn_part_bytes(&whole, DN_SCALES);
  whole.zeros.offset += first * dn_part_bytes(&whole, DN_ZEROS);
  return whole;
}

dn_tensor dn_values_of(dn_tensor whole, uint32_t first, uint32_t count) {
  whole.rows = 1;
  whole.cols = count;
  whole.offset += (uint64_t)first * dn_types[whole.type].bytes;
  return whole;
}

// Makes it a view, and says how many that takes of `count`.
static uint32_t thin_out(dn_tensor *tensor, uint32_t count, uint32_t group, uint32_t period) {
  tensor->group = group;
  tensor->period = period;
  return count / period * group + DN_MIN(count % period, group);
}

dn_tensor dn_rows_every(dn_tensor whole, uint32_t first, uint32_t group, uint32_t period) {
  uint32_t count = thin_out(&whole, whole.rows - first, group, period);
  return dn_rows_of(whole, first, count);
}

dn_tensor dn_values_every(dn_tensor whole, uint32_t first, uint32_t group, uint32_t period) {
  uint32_t count = thin_out(&whole, whole.rows * whole.cols - first, group, period);
  return dn_values_of(whole, first, count);
}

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
