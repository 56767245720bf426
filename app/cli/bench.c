// dunlin bench: prompt and decode speed, through the calls that every other reply takes.
#include <inttypes.h>
#include <stdlib.h>
#include <yyjson.h>

#include "cli.h"

#define WARM_UP_SECONDS 0.7 // a GPU idles at a low clock, and takes this long to leave it

typedef struct {
  char name[16];           // "p512" or "d4096"
  uint32_t prompt, decode; // tokens in the prompt, and tokens timed after the first; no decode makes it a prompt test
  double median, min, max; // tokens/s
  double gigabytes, teraflops; // a second, at the median; gigabytes for decode tests only
} test;

typedef struct {
  test *tests;
  size_t count;
  uint32_t *ids; // room for the longest prompt
  double *rates; // of one test's repetitions
  uint32_t prompts_made;
  profile profile;
} bench;

// Pseudo-random ids. Successive prompts differ in their first token, so that they share no prefix.
static void make_prompt(const cli *c, bench *b, uint32_t count) {
  uint64_t state = ++b->prompts_made;
  b->ids[0] = b->prompts_made % c->model_info.vocabulary;
  for (uint32_t i = 1; i < count; i++) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    b->ids[i] = (uint32_t)(state >> 32u) % c->model_info.vocabulary;
  }
}

static bool run_once(cli *c, bench *b, const test *t, bool profiled, double *rate) {
  dunlin_request_options options = {c->request_options.sampling, .max_tokens = t->decode + 1, .ignore_eos = true};
  if (!t->decode) make_prompt(c, b, t->prompt);
  dunlin_event event;
  if (profiled && !t->decode && !dunlin_profile_start(c->engine, &c->err)) return false;
  double start = dn_os_seconds();
  dunlin_request *request = dunlin_generate(c->engine, b->ids, t->prompt, &options, &c->err);
  bool ok = request && dunlin_request_next(request, &event, &c->err);
  if (profiled && t->decode) ok = ok && dunlin_profile_start(c->engine, &c->err);
  if (t->decode) start = dn_os_seconds();
  for (uint32_t i = 0; ok && i < t->decode; i++) ok = dunlin_request_next(request, &event, &c->err);
  *rate = (t->decode ? t->decode : t->prompt) / (dn_os_seconds() - start);
  dunlin_request_close(request);
  if (ok && !t->decode && event.cached)
    return fail(c, "%s found %zu prompt tokens in the cache", t->name, event.cached);
  return ok;
}

static int ascending(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

static bool measure(cli *c, bench *b, test *t) {
  if (t->decode) make_prompt(c, b, t->prompt);           // once: later runs find it in the cache
  if (!run_once(c, b, t, false, b->rates)) return false; // it may wait for kernels to compile, while the GPU idles
  double start = dn_os_seconds();
  do {
    if (!run_once(c, b, t, false, b->rates)) return false;
  } while (dn_os_seconds() - start < WARM_UP_SECONDS);
  uint32_t n = 0;
  do {
    if (!run_once(c, b, t, false, &b->rates[n])) return false;
  } while (++n < c->repetitions);

  qsort(b->rates, n, sizeof *b->rates, ascending);
  t->min = b->rates[0];
  t->max = b->rates[n - 1];
  t->median = (b->rates[(n - 1) / 2] + b->rates[n / 2]) / 2;
  const dunlin_engine_info *e = &c->engine_info;
  double keys =
      t->decode ? t->prompt + (t->decode + 1.0) / 2 : (t->prompt + 1.0) / 2; // that a timed token sees, on average
  t->teraflops = t->median * ((double)e->flops_per_token + keys * (double)e->flops_per_pair) / 1e12;
  t->gigabytes = t->median * ((double)e->weight_bytes_per_token + keys * (double)e->cache_bytes_per_token) / 1e9;
  return true;
}

static bool print_row(cli *c, const test *t, bool first) {
  if (first) printf("%-8s %11s %11s %11s %9s %9s\n", "test", "tokens/s", "min", "max", "TFLOP/s", "GB/s");
  printf("%-8s %11.1f %11.1f %11.1f %9.3f", t->name, t->median, t->min, t->max, t->teraflops);
  if (t->decode) printf(" %9.1f", t->gigabytes);
  printf("\n");
  return flush_output(c);
}

static bool print_json(cli *c, const bench *b) {
  const dunlin_engine_info *e = &c->engine_info;
  yyjson_mut_doc *doc = yyjson_mut_doc_new(NULL);
  yyjson_mut_val *root = yyjson_mut_obj(doc), *tests = yyjson_mut_arr(doc);
  bool ok = yyjson_mut_obj_add_str(doc, root, "version", DUNLIN_VERSION) &&
            yyjson_mut_obj_add_str(doc, root, "model", c->model_name) &&
            yyjson_mut_obj_add_str(doc, root, "adapter", e->adapter.name) &&
            yyjson_mut_obj_add_str(doc, root, "tier", dunlin_tier_name(e->tier)) &&
            yyjson_mut_obj_add_uint(doc, root, "context", e->context) &&
            yyjson_mut_obj_add_uint(doc, root, "chunk", e->chunk) &&
            yyjson_mut_obj_add_uint(doc, root, "repetitions", c->repetitions) &&
            yyjson_mut_obj_add_val(doc, root, "tests", tests);
  for (const test *t = b->tests; ok && t < b->tests + b->count; t++) {
    yyjson_mut_val *row = yyjson_mut_arr_add_obj(doc, tests);
    ok = yyjson_mut_obj_add_str(doc, row, "test", t->name) &&
         yyjson_mut_obj_add_uint(doc, row, "tokens", t->decode ? t->decode : t->prompt) &&
         yyjson_mut_obj_add_real(doc, row, "tokens_per_s", t->median) &&
         yyjson_mut_obj_add_real(doc, row, "min", t->min) && yyjson_mut_obj_add_real(doc, row, "max", t->max) &&
         yyjson_mut_obj_add_real(doc, row, "tflop_per_s", t->teraflops) &&
         (!t->decode || yyjson_mut_obj_add_real(doc, row, "gb_per_s", t->gigabytes));
  }
  yyjson_write_flag flags = YYJSON_WRITE_PRETTY_TWO_SPACES | YYJSON_WRITE_ALLOW_INVALID_UNICODE; // a path is any bytes
  char *json = ok ? yyjson_mut_val_write(root, flags, NULL) : NULL;
  ok = json || out_of_memory(c);
  if (ok) printf("%s\n", json);
  free(json);
  yyjson_mut_doc_free(doc);
  return ok;
}

// Fills in the tests, and returns the context that the longest needs.
static uint64_t plan(const cli *c, bench *b) {
  uint64_t context = 0;
  for (size_t i = 0; i < b->count; i++) {
    bool decode = i >= c->prompt_sizes.count;
    uint32_t size = decode ? c->depths.values[i - c->prompt_sizes.count] : c->prompt_sizes.values[i];
    test *t = &b->tests[i];
    *t = (test){.prompt = size ? size : 1, .decode = decode ? c->request_options.max_tokens : 0};
    (void)snprintf(t->name, sizeof t->name, "%c%" PRIu32, decode ? 'd' : 'p', size);
    uint64_t needed = (uint64_t)t->prompt + t->decode + 1;
    if (needed > context) context = needed;
  }
  return context;
}

static bool run_tests(cli *c, bench *b) {
  uint64_t context = plan(c, b);
  if (!open_model(c) || !open_engine(c, context, context)) return false;
  if (!(b->ids = calloc(context, sizeof *b->ids))) return out_of_memory(c);
  note("[%s, %s tier, steps of up to %" PRIu32 " tokens]", c->engine_info.adapter.name,
       dunlin_tier_name(c->engine_info.tier), c->engine_info.chunk);
  bool profiled = c->engine_options.profile || c->trace;
  for (size_t i = 0; i < b->count; i++) {
    test *t = &b->tests[i];
    if (!measure(c, b, t) || (!c->json && !print_row(c, t, i == 0))) return false;
    if (profiled && !(run_once(c, b, t, true, b->rates) && finish_profile(c, &b->profile, t->name))) return false;
  }
  return !c->json || print_json(c, b);
}

bool bench_command(cli *c) {
  bench b = {.count = c->prompt_sizes.count + c->depths.count};
  b.tests = calloc(b.count, sizeof *b.tests);
  b.rates = calloc(c->repetitions, sizeof *b.rates);
  bool ok = b.tests && b.rates ? run_tests(c, &b) : out_of_memory(c);
  ok &= close_profile(c, &b.profile, ok);
  free(b.tests);
  free(b.rates);
  free(b.ids);
  return ok;
}
