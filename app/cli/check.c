// dunlin check: the kernels against their references on this GPU, as a report that can go into a bug as it is.
#include "cli.h"

typedef struct {
  unsigned passed, failed;
} score;

static void receive(void *user, const char *name, double error) {
  score *s = user;
  bool right = error <= 1;
  *(right ? &s->passed : &s->failed) += 1;
  printf("%-5s %8.3g  %s\n", right ? "ok" : "WRONG", error, name);
  (void)fflush(stdout);
}

bool check_command(cli *c) {
  const dunlin_engine_options *o = &c->engine_options;
  printf("dunlin %s\n", DUNLIN_VERSION);
  if (!info_command(c)) return false;
  printf("Checking adapter %s, tier %s, with%s checks. Errors are shares of what is allowed.\n",
         o->adapter ? o->adapter : "0", dunlin_tier_name(o->tier), o->checks ? "" : "out");
  score s = {0};
  if (!dunlin_check(o, c->full, receive, &s, &c->err)) return false;
  printf("%u passed, %u failed\n", s.passed, s.failed);
  return !s.failed || fail(c, "%u kernel checks gave wrong results", s.failed);
}
