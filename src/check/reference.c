#include "check/reference.h"

#include <math.h>
#include <string.h>

double dn_from_half(uint16_t bits) {
  int exponent = bits >> 10 & 31, fraction = bits & 1023;
  double magnitude = exponent == 31 ? NAN : exponent ? ldexp(1024 + fraction, exponent - 25) : ldexp(fraction, -24);
  return bits >> 15 ? -magnitude : magnitude;
}

uint16_t dn_to_half(double value) {
  int exponent;
  double magnitude = fmin(fabs(value), 65504);
  (void)frexp(fmax(magnitude, 0x1p-14), &exponent);
  return (uint16_t)((value < 0) << 15 | (((exponent + 13) << 10) + (int)nearbyint(ldexp(magnitude, 11 - exponent))));
}

static double half_at(const uint8_t *at) { return dn_from_half((uint16_t)(at[0] | at[1] << 8)); }

static double float_at(const uint8_t *at) {
  float value;
  memcpy(&value, at, sizeof value);
  return value;
}

static int nibble(const uint8_t *codes, uint32_t i) { return i < 16 ? codes[i] & 15 : codes[i - 16] >> 4; }

static int bit(const uint8_t *bits, uint32_t i) { return bits[i / 8] >> i % 8 & 1; }

static double k_quant(const uint8_t *b, uint32_t i, bool five) {
  const uint8_t *packed = b + 4, *codes = b + (five ? 48 : 16);
  uint32_t j = i / 32;
  int scale = j < 4 ? packed[j] & 63 : (packed[j + 4] & 15) | packed[j - 4] >> 6 << 4;
  int least = j < 4 ? packed[j + 4] & 63 : packed[j + 4] >> 4 | packed[j] >> 6 << 4;
  int code = (codes[i / 64 * 32 + i % 32] >> j % 2 * 4 & 15) + (five ? 16 * (b[16 + i % 32] >> j & 1) : 0);
  return half_at(b) * scale * code - half_at(b + 2) * least;
}

static double q6_k(const uint8_t *b, uint32_t i) {
  uint32_t half = i / 128, j = i % 128;
  int code = (b[64 * half + j % 64] >> j / 64 * 4 & 15) | (b[128 + 32 * half + j % 32] >> j / 32 * 2 & 3) << 4;
  return half_at(b + 208) * (int8_t)b[192 + i / 16] * (code - 32);
}

static int crumb(const uint8_t *codes, uint32_t i) { return codes[i / 128 * 32 + i % 32] >> i % 128 / 32 * 2 & 3; }

static double q2_k(const uint8_t *b, uint32_t i) {
  return half_at(b + 80) * (b[i / 16] & 15) * crumb(b + 16, i) - half_at(b + 82) * (b[i / 16] >> 4);
}

static double q3_k(const uint8_t *b, uint32_t i) {
  uint32_t j = i / 16;
  int scale = (b[96 + j % 8] >> j / 8 * 4 & 15) | (b[104 + j % 4] >> j / 4 * 2 & 3) << 4;
  return half_at(b + 108) * (scale - 32) * (crumb(b + 32, i) - (b[i % 32] >> i / 32 & 1 ? 0 : 4));
}

static const int8_t iq4_levels[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

static double iq4_xs(const uint8_t *b, uint32_t i) {
  size_t j = i / 32;
  int scale = (b[4 + j / 2] >> j % 2 * 4 & 15) | (b[2 + j / 4] >> j % 4 * 2 & 3) << 4;
  return half_at(b) * (scale - 32) * iq4_levels[nibble(b + 8 + 16 * j, i % 32)];
}

static double mxfp4(int scale, int code) {
  int exponent = code >> 1 & 3, fraction = code & 1;
  double magnitude = exponent ? ldexp(2 + fraction, exponent - 2) : fraction / 2.0;
  return ldexp(code >> 3 ? -magnitude : magnitude, scale - 127);
}

double dn_stored_value(dn_type type, const uint8_t *row, uint32_t column) {
  const uint8_t *b = row + (size_t)(column / dn_types[type].block) * dn_types[type].bytes;
  uint32_t i = column % dn_types[type].block;
  switch (type) {
  case DN_F32: return float_at(b);
  case DN_F16: return half_at(b);
  case DN_BF16: return float_at((uint8_t[]){0, 0, b[0], b[1]});
  case DN_Q4_0: return half_at(b) * (nibble(b + 2, i) - 8);
  case DN_Q4_1: return half_at(b) * nibble(b + 4, i) + half_at(b + 2);
  case DN_Q5_0: return half_at(b) * (nibble(b + 6, i) + 16 * bit(b + 2, i) - 16);
  case DN_Q5_1: return half_at(b) * (nibble(b + 8, i) + 16 * bit(b + 4, i)) + half_at(b + 2);
  case DN_Q8_0: return half_at(b) * (int8_t)b[2 + i];
  case DN_Q4_K: return k_quant(b, i, false);
  case DN_Q5_K: return k_quant(b, i, true);
  case DN_Q6_K: return q6_k(b, i);
  case DN_Q2_K: return q2_k(b, i);
  case DN_Q3_K: return q3_k(b, i);
  case DN_IQ4_NL: return half_at(b) * iq4_levels[nibble(b + 2, i)];
  case DN_IQ4_XS: return iq4_xs(b, i);
  case DN_MXFP4: return mxfp4(b[0], nibble(b + 1, i));
  case DN_TYPE_COUNT: break;
  }
  return NAN;
}

static const uint8_t *row_byte(const dn_operand *operand, const void *data, uint32_t token, size_t byte) {
  size_t tile = operand->tile;
  return (const uint8_t *)data + token / tile * tile * operand->words * 16 + (byte / 32 * tile + token % tile) * 32 +
         byte % 32;
}

dn_rounded dn_operand_value(const dn_operand *operand, const void *data, uint32_t token, uint32_t column) {
  size_t tail = 16 * (size_t)operand->tail;
  if (operand->form == DN_FORM_F32) return (dn_rounded){float_at(row_byte(operand, data, token, 4 * (size_t)column))};
  if (operand->form == DN_FORM_F16) {
    static const size_t order[] = {0, 2, 1, 3};
    double factor = float_at(row_byte(operand, data, token, tail));
    double value = factor * half_at(row_byte(operand, data, token, 2 * (column - column % 4 + order[column % 4])));
    return (dn_rounded){value, fabs(value) / 1024}; // a whole step: packing may round towards zero
  }
  bool wide = operand->form == DN_FORM_Q16;
  size_t unit = column / 16;
  const uint8_t *codes = row_byte(operand, data, token, (wide ? 32 : 16) * unit);
  double scale = float_at(row_byte(operand, data, token, tail + 16 * unit));
  double values[16], most = 0;
  for (int i = 0; i < 16; i++) {
    values[i] = scale * (wide ? 256 * (int8_t)codes[i] + (int8_t)codes[16 + i] : (int8_t)codes[i]);
    most = fmax(most, fabs(values[i]));
  }
  return (dn_rounded){values[column % 16], most / (wide ? 64000 : 253)}; // half a step, if all the codes are used
}

double dn_operand_squares(const dn_operand *operand, const void *data, uint32_t token, uint32_t width) {
  double sum = 0;
  for (size_t unit = 0; unit < dn_padded(width) / 16; unit++)
    sum += float_at(row_byte(operand, data, token, 16 * (operand->tail + unit) + 8));
  return sum;
}

static void flip_signs(double *head, uint32_t size) {
  for (uint32_t i = 0; i < size; i++) {
    uint32_t quad = i / 4, bits = (quad + 1) * 0x9e3779b9U * (quad * 2 + 0x85ebca6bU);
    if (bits >> (28 - i % 4 * 3) & 1) head[i] = -head[i];
  }
}

void dn_spin_head(double *head, uint32_t size, bool back) {
  uint32_t block = size & -size;
  if (!back) flip_signs(head, size);
  for (uint32_t span = 1; span < block; span *= 2)
    for (uint32_t i = 0; i < size; i++) {
      if (i & span) continue;
      double a = head[i], b = head[i + span];
      head[i] = (a + b) / sqrt(2);
      head[i + span] = (a - b) / sqrt(2);
    }
  if (back) flip_signs(head, size);
}

static bool is_normal(const dn_kv_type *type) { return strcmp(type->coding, "normal4") == 0; }

static double level(const dn_kv_type *type, int code) {
  if (is_normal(type)) return (code - 7.5) / 8 * (1.669 + 1.233 * fabs(code - 7.5) / 8);
  return code - (1 << (type->bits - 1));
}

static double ideal_scale(const dn_kv_type *type, const double *values, uint32_t count) {
  double extreme = 0, squares = 0;
  for (uint32_t i = 0; i < count; i++) {
    if (fabs(values[i]) > fabs(extreme)) extreme = values[i];
    squares += values[i] * values[i];
  }
  return is_normal(type) ? sqrt(squares / count) : type->bits == 8 ? fabs(extreme) / 127 : extreme / -8;
}

// How far `value` is from the nearest level, in units of the scale. A rounding tie may go either way.
static double least_error(const dn_kv_type *type, double value) {
  if (type->bits == 8) return 0.5;
  double least = INFINITY;
  for (int code = 0; code < 16; code++) least = fmin(least, fabs(value - level(type, code)));
  return least;
}

static double squared_error(const dn_kv_type *type, const double *values, uint32_t count, double scale) {
  double sum = 0;
  for (uint32_t i = 0; i < count; i++) sum += pow(scale * least_error(type, values[i] / scale), 2);
  return sum;
}

void dn_cached_head(const dn_kv_type *type, uint32_t size, const uint8_t *page, uint32_t token, const double *ideal,
                    dn_rounded *out) {
  size_t bits = type->bits, stride = DN_PAGE_TOKENS * bits; // an element of eight channels has as many bytes
  const uint8_t *data = page + token * bits, *scales = data + size / 8 * stride;
  uint32_t span = type->whole ? size : 32;
  for (uint32_t first = 0; first < size; first += span) {
    uint32_t count = DN_MIN(span, size - first);
    size_t at = 2 * (size_t)(first / 32);
    double scale = bits >= 16 ? 1 : type->whole ? float_at(scales) : half_at(scales + at / bits * stride + at % bits);
    double best = bits >= 16 ? 1 : ideal_scale(type, ideal + first, count);
    // A q4 scale is fitted: any will do that loses no more than the plain one, f16's rounding aside. Codes are chosen
    // before that rounding, which moves a value by up to 8 / 2048 of a step.
    bool fitted = strcmp(type->coding, "q4") == 0 && squared_error(type, ideal + first, count, scale) <=
                                                         1.01 * squared_error(type, ideal + first, count, best);
    if (fitted) best = scale;
    for (uint32_t i = first; i < first + count; i++) {
      const uint8_t *octet = data + i / 8 * stride;
      size_t j = i % 8;
      if (bits < 16) j = (j & 4) + (j & 1) * 2 + (j >> 1 & 1); // codes are in the order 0 2 1 3
      if (bits == 32) {
        out[i] = (dn_rounded){float_at(octet + 4 * j)};
        continue;
      }
      double value =
          bits == 16 ? half_at(octet + 2 * j) : level(type, bits == 8 ? octet[j] : octet[j % 4] >> j / 4 * 4 & 15);
      double step = bits == 16 ? 0x1p-24 : fabs(best) * (least_error(type, ideal[i] / best) + (fitted ? 0.008 : 0.001));
      out[i] = (dn_rounded){value * scale, step + fabs(value * scale) / 1024};
    }
  }
}
