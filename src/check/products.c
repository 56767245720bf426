#include "check/products.h"

#include <math.h>

#include "check/blocks.h"
#include "ops/matrix.h"

float *dn_normal_floats(dn_ops *ops, uint64_t seed, uint32_t rows, uint32_t width, double mean) {
  float *values = dn_ops_alloc(ops, (size_t)rows * dn_padded(width), sizeof *values);
  for (size_t row = 0; values && row < rows; row++)
    for (uint32_t i = 0; i < width; i++)
      values[row * dn_padded(width) + i] = (float)(mean + dn_normal(seed, row * width + i) / (1 + 2 * mean));
  return values;
}

void dn_random_tensor(const dn_tensor *tensor, uint8_t *file, uint64_t seed, double size) {
  size_t bytes = dn_types[tensor->type].bytes;
  for (size_t i = 0; i < tensor->rows * dn_row_bytes(tensor) / bytes; i++)
    dn_random_block(tensor->type, file + tensor->offset + i * bytes, dn_noise(seed, i), size);
}

// A float that was quantized on the way is rounded as GGUF's writers round, except that a tie may go either way, which
// its slack says.
void dn_weight_row(const dn_tensor *tensor, const uint8_t *file, uint32_t row, dn_type quant, dn_rounded *weights) {
  for (uint32_t i = 0; i < tensor->cols; i++)
    weights[i] = (dn_rounded){dn_stored_value(tensor->type, file + tensor->offset + row * dn_row_bytes(tensor), i)};
  if (dn_quantized(tensor->type)) return;
  for (uint32_t first = 0; quant != DN_F32 && first < tensor->cols; first += 32) {
    uint32_t end = DN_MIN(first + 32, tensor->cols);
    double least = 0, greatest = 0;
    for (uint32_t i = first; i < end; i++) {
      least = fmin(least, weights[i].value);
      greatest = fmax(greatest, weights[i].value);
    }
    double scale = quant == DN_Q4_0 ? (greatest > -least ? greatest : least) / -8 : fmax(greatest, -least) / 127;
    double stored = dn_from_half(dn_to_half(scale));
    for (uint32_t i = first; i < end; i++) {
      double level = fmin(weights[i].value / scale, quant == DN_Q4_0 ? 7 : 127);
      weights[i] = (dn_rounded){stored * round(level), fabs(level - round(level)) > 0.4999 ? fabs(stored) : 0};
    }
  }
}

// A sum of products, each of which is off by a rounding of f32, or of f16 where the weights pass through that.
dn_rounded dn_row_product(const dn_rounded *weights, const double *x, uint32_t cols, dn_form form, dunlin_tier tier) {
  double sum = 0, ties = 0, squares = 0, w_squares = 0, x_squares = 0;
  for (uint32_t i = 0; i < cols; i++) {
    double w = weights[i].value;
    sum += w * x[i];
    ties += weights[i].slack * fabs(x[i]);
    squares += w * x[i] * w * x[i];
    w_squares += w * w;
    x_squares += x[i] * x[i];
  }
  // An offset is rounded apart from the codes, so a weight near zero can be as far off as a typical one.
  double size = sqrt(squares + w_squares * x_squares / cols);
  // Without matrices, a product in f16 also passes through up to 17 roundings of its block's sum.
  double f16_error = tier == DUNLIN_TIER_MATRIX ? 3e-3 : 8e-3;
  return (dn_rounded){sum, ties + size * (form == DN_FORM_F16 ? f16_error : 5e-5)};
}

// No gate's slope is above 1.13.
dn_rounded dn_gated(dn_activation activation, dn_rounded gate, dn_rounded up) {
  double g = gate.value, u = up.value, opened;
  if (activation.kind == DN_CLAMPED) {
    g = fmin(g, activation.limit);
    u = fmax(fmin(u, activation.limit), -activation.limit) + 1;
    opened = g / (1 + exp(-activation.alpha * g));
  } else if (activation.kind == DN_GELU) {
    opened = g / 2 * (1 + tanh(sqrt(2 / acos(-1)) * (g + 0.044715 * g * g * g)));
  } else {
    opened = g / (1 + exp(-g));
  }
  return (dn_rounded){opened * u, 1.13 * gate.slack * (fabs(u) + up.slack) + fabs(opened) * up.slack};
}

double dn_inverse_rms(double squares, uint32_t width) { return 1 / sqrt(squares / width + DN_CHECK_EPSILON); }

double dn_late_factor(const dn_operand *operand, const void *data, uint32_t token, uint32_t width) {
  return operand->deferred ? dn_inverse_rms(dn_operand_squares(operand, data, token, width), width) : 1;
}
