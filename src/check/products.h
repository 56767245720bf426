// Seeded matrices and plain C products, for the checks of the kernels that multiply by weights.
#pragma once

#include "check/rig.h"

#define DN_CHECK_EPSILON 1e-5F

// [rows][padded width], with zeros for padding.
float *dn_normal_floats(dn_ops *ops, uint64_t seed, uint32_t rows, uint32_t width, double mean);
// Fills a tensor's place in `file` with values of about `size`.
void dn_random_tensor(const dn_tensor *tensor, uint8_t *file, uint64_t seed, double size);

// The weights that a kernel should see in a row, once floats have become `quant`.
void dn_weight_row(const dn_tensor *tensor, const uint8_t *file, uint32_t row, dn_type quant, dn_rounded *weights);
// Their product with activations that reach the kernel in this form.
dn_rounded dn_row_product(const dn_rounded *weights, const double *x, uint32_t cols, dn_form form, dunlin_tier tier);
dn_rounded dn_gated(dn_activation activation, dn_rounded gate, dn_rounded up);

double dn_inverse_rms(double squares, uint32_t width);
// What a matmul's products of a token's row are still to be multiplied by: one, unless the operand is deferred.
double dn_late_factor(const dn_operand *operand, const void *data, uint32_t token, uint32_t width);
