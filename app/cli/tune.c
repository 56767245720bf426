// dunlin tune: finds and stores this GPU's fastest kernel variants for a model's shapes.
#include "cli.h"

typedef struct {
  unsigned shapes, reached, wrong;
} score;

static void receive(void *user, const dunlin_tune_result *r) {
  score *s = user;
  s->shapes++;
  if (!r->tried) return;
  if (!s->reached++) printf("%-28s %5s %11s %11s  %s\n", "shape", "tried", "default us", "best us", "variant");
  s->wrong += r->wrong;
  printf("%-28s %5u %11.1f %11.1f  %s%s\n", r->shape, r->tried, 1e6 * r->usual_seconds, 1e6 * r->seconds,
         r->variant ? r->variant : "none", r->wrong ? " (others were WRONG)" : "");
  (void)fflush(stdout);
}

bool tune_command(cli *c) {
  score s = {0};
  if (!open_model(c) || !dunlin_tune(c->model, &c->engine_options, c->tune_seconds, receive, &s, &c->err)) return false;
  printf("Tuned %u of %u shapes.%s\n", s.reached, s.shapes,
         s.reached < s.shapes ? " The others keep their variants; --seconds allows more time." : "");
  return !s.wrong || fail(c, "%u variants gave wrong results and were passed over; see `dunlin check --full`", s.wrong);
}
