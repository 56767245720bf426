#include "support.h"

#include <stdlib.h>
#include <string.h>

#include "native/gpu.h"

static const char *variable(const char *name, const char *otherwise) {
  const char *value = getenv(name);
  return value && *value ? value : otherwise;
}

int open_suite(void **state) {
  static dn_suite suite;
  dn_gpu_options options = {.checks = is_on("DUNLIN_TEST_CHECKS")};
  while (options.tier <= DUNLIN_TIER_MATRIX &&
         strcmp(dunlin_tier_name(options.tier), variable("DUNLIN_TEST_TIER", "auto")) != 0)
    options.tier++;
  dunlin_error err;
  char *rest;
  const char *brief = variable("DUNLIN_TEST_BRIEF", NULL);
  suite = (dn_suite){dn_native_gpu(options, &err), strtoull(variable("DUNLIN_TEST_SEED", "1"), NULL, 10),
                     is_on("DUNLIN_TEST_FULL") ? DN_SUITE_FULL
                     : brief                   ? DN_SUITE_BRIEF
                                               : DN_SUITE_SAMPLE};
  const char *share = brief && suite.depth == DN_SUITE_BRIEF ? brief : variable("DUNLIN_TEST_SHARE", "0/1");
  suite.share = (uint32_t)strtoul(share, &rest, 10);
  suite.shares = (uint32_t)strtoul(rest + (*rest != 0), NULL, 10);
  *state = &suite;
  if (!suite.gpu) print_error("%s\n", err.message);
  return suite.gpu ? 0 : -1;
}

int close_suite(void **state) {
  dn_gpu_close(((dn_suite *)*state)->gpu);
  return 0;
}
