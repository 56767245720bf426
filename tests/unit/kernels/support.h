// What the tests that run kernels share. DUNLIN_TEST_TIER, DUNLIN_TEST_CHECKS, DUNLIN_TEST_SEED, DUNLIN_TEST_FULL and
// DUNLIN_TEST_SHARE ("2/8") say how. Unless the suite is full, DUNLIN_TEST_BRIEF ("0/1") asks for a share of the brief
// one. Lavapipe takes its subgroup size from LP_NATIVE_VECTOR_WIDTH.
#pragma once

#include "../testing.h"
#include "check/suite.h"

// A group's set-up and tear-down: the state is a dn_suite with its GPU open.
int open_suite(void **state);
int close_suite(void **state);

#define assert_ok(call, err)                                                                                           \
  do {                                                                                                                 \
    if (!(call)) fail_msg("%s", (err).message);                                                                        \
  } while (0)
