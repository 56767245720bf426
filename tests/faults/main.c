// faults_probe heap|host|gpu|loss hollow|real STAGE MODEL STACKS EACH
//
// Runs a stage once for each of some points, with a fault there. The stage must fail with the fault's status or give
// its usual results, leave nothing open, and give those results when it is run again. Leaks of memory are left to the
// sanitizer. The points are a seeded sample: up to EACH for each of up to STACKS different call stacks.
#define _DEFAULT_SOURCE // NOLINT(bugprone-reserved-identifier)
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check/rig.h"
#include "inject.h"
#include "stages.h"

enum { SECONDS_TO_HANG = 300, MAX_FILES = 256 };

static void require(bool ok, const world *w, const char *what) {
  if (ok) return;
  (void)fprintf(stderr, "%s: %s\n", what, w->err.message);
  exit(1);
}

static bool run(world *w, const stage *s) {
  alarm(SECONDS_TO_HANG);
  w->results = 0;
  w->err = (dunlin_error){0};
  return s->run(w);
}

static void renew_engine(world *w) {
  dunlin_engine_close(w->engine);
  require((w->engine = dunlin_engine_open(w->model, &w->options, &w->err)), w, "a new engine");
}

// Each pull starts from an empty cache, which the test looks into afterwards.
static void renew_cache(void) {
  static unsigned count;
  char path[4096];
  if (!getenv("HF_HOME")) return;
  (void)snprintf(path, sizeof path, "%s/%u", getenv("HF_HOME"), count++);
  setenv("HF_HUB_CACHE", path, 1);
}

// All but devices, which a driver opens and closes as it likes.
static int open_files(void) {
  int count = 0;
  struct stat s;
  for (int fd = 0; fd < MAX_FILES; fd++) count += !fstat(fd, &s) && !S_ISCHR(s.st_mode);
  return count;
}

// Returns what went wrong, or NULL.
static const char *judge(world *w, bool ok, fault_kind kind, uint64_t usual) {
  if (ok) return w->results == usual ? NULL : "it succeeded with other results";
  if (kind == DEVICE_LOSS)
    return w->err.status == DUNLIN_ERROR_GPU && strstr(w->err.message, "lost") ? NULL : "the error is not the loss";
  return w->err.status == DUNLIN_ERROR_MEMORY && strstr(w->err.message, "memory") ? NULL : "the error is not the lack";
}

static bool try_point(world *w, const stage *s, fault_kind kind, size_t point, uint64_t usual, size_t *errors) {
  int files = open_files();
  renew_cache();
  inject_fault(kind, point, point % 2);
  bool ok = run(w, s);
  inject_stop();
  *errors += !ok;
  dunlin_error said = w->err;
  const char *wrong = judge(w, ok, kind, usual);
  if (w->engine && !dunlin_engine_wait(w->engine, 0, NULL)) renew_engine(w);
  bool again = s->needs != NEEDS_MODEL || *errors % 8 == 1; // loading is slow, and two loads share only the model
  if (again && !(run(w, s) && w->results == usual)) wrong = "the next run differed";
  if (open_files() > files) wrong = "a file was left open";
  if (!wrong) return true;
  (void)fprintf(stderr, "point %zu: %s (%d: %s) %s\n", point, wrong, said.status, said.message, w->err.message);
  inject_print_stack();
  return false;
}

typedef struct {
  uint64_t stack, rank; // both shuffled
  size_t point;
} place;

static int by_stack_and_rank(const void *first, const void *second) {
  const place *a = first, *b = second;
  return a->stack != b->stack ? (a->stack > b->stack) - (a->stack < b->stack)
                              : (a->rank > b->rank) - (a->rank < b->rank);
}

static bool try_points(world *w, const stage *s, fault_kind kind, size_t most_stacks, size_t each) {
  static uint64_t stacks[MAX_POINTS];
  static place places[MAX_POINTS];
  renew_cache();
  require(run(w, s), w, "the first run"); // it fills the caches, so that later runs pass the same points
  uint64_t usual = w->results;
  renew_cache();
  inject_survey(kind, stacks);
  bool ok = run(w, s);
  size_t count = inject_stop(), stack_count = 0, tried = 0, errors = 0;
  require(ok && w->results == usual && count <= MAX_POINTS, w, "the survey");

  for (size_t i = 0; i < count; i++) places[i] = (place){dn_noise(1, stacks[i]), dn_noise(2, i), i};
  qsort(places, count, sizeof *places, by_stack_and_rank);
  for (size_t i = 0, first = 0; i < count; i++) {
    if (!i || places[i].stack != places[first].stack) first = i, stack_count++;
    if (stack_count > most_stacks || i - first >= each) continue;
    ok &= try_point(w, s, kind, places[i].point, usual, &errors);
    tried++;
  }
  printf("{\"points\":%zu,\"stacks\":%zu,\"tried\":%zu,\"errors\":%zu}\n", count, stack_count, tried, errors);
  return ok;
}

int main(int argc, char **argv) {
  const stage *s = argc == 7 ? stage_named(argv[3]) : NULL;
  if (!s) return 2;
  static const char *const kinds[] = {"heap", "host", "gpu", "loss"};
  fault_kind kind = HEAP_MEMORY;
  while (strcmp(argv[1], kinds[kind]) != 0)
    if (kind++ == DEVICE_LOSS) return 2;
  bool hollow = strcmp(argv[2], "hollow") == 0;
  if (hollow) inject_hollow_gpu();
  // The baseline's sums are precise enough that no reply depends on what the KV cache held.
  world w = {argv[4],
             {.tier = hollow ? DUNLIN_TIER_SUBGROUP : DUNLIN_TIER_BASELINE,
              .context = 512,
              .chunk = 16,
              .sequences = 2,
              .lookup = true}};
  if (s->needs >= NEEDS_MODEL) require((w.model = dunlin_model_open(w.name, NULL, &w.err)), &w, w.name);
  if (s->needs >= NEEDS_ENGINE) renew_engine(&w);
  bool ok = try_points(&w, s, kind, strtoul(argv[5], NULL, 10), strtoul(argv[6], NULL, 10));
  dunlin_engine_close(w.engine);
  dunlin_model_close(w.model);
  return !ok;
}
