// Plain C readings of the formats that kernels read and write. They share no code with the kernels.
#pragma once

#include "ops/attention.h"

double dn_from_half(uint16_t bits);
uint16_t dn_to_half(double value);

// Value `column` of a row as its file stores it.
double dn_stored_value(dn_type type, const uint8_t *row, uint32_t column);

// A value and how far from it the number that it stands for may lie.
typedef struct {
  double value, slack;
} dn_rounded;

// One value of an operand that has been read back; for a deferred one, before the norm's division.
dn_rounded dn_operand_value(const dn_operand *operand, const void *data, uint32_t token, uint32_t column);
// The sum of squares that a deferred row carries.
double dn_operand_squares(const dn_operand *operand, const void *data, uint32_t token, uint32_t width);

// The cache's rotation of one head, or its inverse.
void dn_spin_head(double *head, uint32_t size, bool back);

// Decodes one head of a token from its page of a cache that has been read back. Each slack is the least error that the
// type allows for `ideal`, the values that were to be stored.
void dn_cached_head(const dn_kv_type *type, uint32_t size, const uint8_t *page, uint32_t token, const double *ideal,
                    dn_rounded *out);
