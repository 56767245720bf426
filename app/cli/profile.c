// bench --profile and --trace: where the GPU's time goes.
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <yyjson.h>

#include "cli.h"

enum { MAX_GROUPS = 64 };

// The dispatches of one operator and shape.
typedef struct {
  dunlin_dispatch sum;
  uint32_t count;
} group;

typedef struct {
  const char *test;
  profile *out;
  group groups[MAX_GROUPS];
  size_t group_count;
  uint32_t steps;
  double total, end;
} tally;

static void describe_shape(const dunlin_dispatch *d, char text[static 48]) {
  if (d->rows)
    (void)snprintf(text, 48, "%" PRIu32 "x%" PRIu32 "x%" PRIu32 " %s", d->tokens, d->rows, d->columns, d->type);
  else
    (void)snprintf(text, 48, "%" PRIu32, d->tokens);
}

// A "complete" event of the Trace Event Format, in microseconds.
static void add_event(const tally *t, const dunlin_dispatch *d) {
  yyjson_mut_doc *doc = t->out->trace;
  yyjson_mut_val *event = yyjson_mut_arr_add_obj(doc, yyjson_mut_doc_get_root(doc));
  yyjson_mut_val *args = yyjson_mut_obj_add_obj(doc, event, "args");
  char shape[48];
  describe_shape(d, shape);
  t->out->failed |=
      !(yyjson_mut_obj_add_str(doc, event, "name", d->name) && yyjson_mut_obj_add_strcpy(doc, event, "cat", t->test) &&
        yyjson_mut_obj_add_str(doc, event, "ph", "X") && yyjson_mut_obj_add_uint(doc, event, "pid", 1) &&
        yyjson_mut_obj_add_uint(doc, event, "tid", 1) &&
        yyjson_mut_obj_add_real(doc, event, "ts", 1e6 * (t->out->clock + d->start)) &&
        yyjson_mut_obj_add_real(doc, event, "dur", 1e6 * d->duration) &&
        yyjson_mut_obj_add_strcpy(doc, args, "shape", shape));
}

static bool same_group(const dunlin_dispatch *a, const dunlin_dispatch *b) {
  return strcmp(a->name, b->name) == 0 && a->tokens == b->tokens && a->rows == b->rows && a->columns == b->columns &&
         a->type == b->type;
}

static void receive(void *user, const dunlin_dispatch *d) {
  tally *t = user;
  if (t->out->trace) add_event(t, d);
  t->steps = d->step + 1;
  t->total += d->duration;
  t->end = d->start + d->duration;
  group *g = t->groups;
  while (g < t->groups + t->group_count && !same_group(&g->sum, d)) g++;
  if (g == t->groups + MAX_GROUPS) return;
  if (g->count++) {
    g->sum.duration += d->duration;
    g->sum.bytes += d->bytes;
    g->sum.flops += d->flops;
  } else {
    g->sum = *d;
    t->group_count++;
  }
}

static int longest_first(const void *a, const void *b) {
  double x = ((const group *)a)->sum.duration, y = ((const group *)b)->sum.duration;
  return (x < y) - (x > y);
}

static void print_tally(tally *t, FILE *to) {
  qsort(t->groups, t->group_count, sizeof *t->groups, longest_first);
  (void)fprintf(to, "  %-18s %-24s %6s %10s %7s %9s %9s   (%s, %" PRIu32 " steps)\n", "operator", "shape", "count",
                "us each", "share", "GB/s", "TFLOP/s", t->test, t->steps);
  for (const group *g = t->groups; g < t->groups + t->group_count; g++) {
    const dunlin_dispatch *d = &g->sum;
    char shape[48];
    describe_shape(d, shape);
    (void)fprintf(to, "  %-18s %-24s %6" PRIu32 " %10.1f %6.1f%%", d->name, shape, g->count,
                  1e6 * d->duration / g->count, 100 * d->duration / t->total);
    if (d->bytes && d->duration > 0)
      (void)fprintf(to, " %9.1f %9.3f", (double)d->bytes / d->duration / 1e9, (double)d->flops / d->duration / 1e12);
    (void)fprintf(to, "\n");
  }
}

bool finish_profile(cli *c, profile *p, const char *test) {
  if (c->trace && !p->trace) {
    p->trace = yyjson_mut_doc_new(NULL);
    yyjson_mut_doc_set_root(p->trace, yyjson_mut_arr(p->trace));
    if (!p->trace) return out_of_memory(c);
  }
  tally t = {test, p};
  if (!dunlin_profile_finish(c->engine, receive, &t, &c->err)) return false;
  p->clock += t.end;
  if (c->engine_options.profile) print_tally(&t, c->json ? stderr : stdout);
  return !p->failed || out_of_memory(c);
}

bool close_profile(cli *c, profile *p, bool write) {
  bool ok = true;
  if (write && p->trace) {
    FILE *file = dn_os_stream(c->trace, "wb");
    ok = file && yyjson_mut_write_fp(file, p->trace, 0, NULL, NULL);
    if ((file && fclose(file) != 0) || !ok) ok = fail(c, "cannot write %s: %s", c->trace, strerror(errno));
  }
  yyjson_mut_doc_free(p->trace);
  return ok;
}
