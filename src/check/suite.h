// Every row of the variant tables against the references, at the edges of its tiles.
#pragma once

#include "check/check.h"

typedef struct {
  dn_gpu *gpu;
  uint64_t seed;
  bool full;               // every combination of variant, type and epilogue or head size; else a sample of them
  bool own_class;          // only the variants that this kind of GPU would choose
  uint32_t share, shares;  // if not zero, only every shares-th case, from this one
  dunlin_check_fn receive; // gets each verdict
  void *user;
} dn_suite;

// False if a case could not run; a wrong result is only reported.
bool dn_check_matmuls(const dn_suite *suite, dunlin_error *err);
bool dn_check_attentions(const dn_suite *suite, dunlin_error *err);
