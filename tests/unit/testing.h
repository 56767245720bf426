// What every unit test includes: cmocka, after the headers that it needs.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

// Whether an environment variable, such as DUNLIN_TEST_FULL, is 1.
static inline bool is_on(const char *name) {
  const char *value = getenv(name);
  return value && strcmp(value, "1") == 0;
}
