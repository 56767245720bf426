// Every row of the variant tables against the references, at the edges of its tiles.
#pragma once

#include "check/check.h"

typedef enum {
  DN_SUITE_SAMPLE, // for each variant: every epilogue, or every usual head size, large values and 32,768 keys
  DN_SUITE_BRIEF,  // one type, epilogue and head size for each variant, for where compiling is slow
  DN_SUITE_FULL,   // every combination of variant, type and epilogue or head size
} dn_suite_depth;

typedef struct {
  dn_gpu *gpu;
  uint64_t seed;
  dn_suite_depth depth;
  bool own_class;          // only the variants that this kind of GPU would choose
  uint32_t share, shares;  // if not zero, only every shares-th case, from this one
  dunlin_check_fn receive; // gets each verdict
  void *user;
} dn_suite;

// False if a case could not run; a wrong result is only reported.
bool dn_check_matmuls(const dn_suite *suite, dunlin_error *err);
bool dn_check_mixtures(const dn_suite *suite, dunlin_error *err);
bool dn_check_attentions(const dn_suite *suite, dunlin_error *err);
bool dn_check_recurrences(const dn_suite *suite, dunlin_error *err);
