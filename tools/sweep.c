// Checks and times kernel variants that are not in the tables yet. Each line of stdin is one case, as words
// NAME=VALUE that stay in force for later lines:
//
//   op=matmul kernel=matrix tile_tokens=256 tile_rows=64 across_tokens=4 across_rows=1 depth=2 ahead=1 turn=2
//     type=Q4_0 form=f16 tokens=2048 rows=3072 cols=8192 epilogue=add parts=1
//   op=attention heads=24 kv_heads=8 head_size=128 kv=f16 position=4096 tokens=1 threads=256 keys=64 queries=3
//   op=attention tokens=512 kernel=rows rows=64 workers=64 keys=16 late=1 shuffles=1 unrolled=128
//   op=recurrent heads=32 kv_heads=16 head_size=128 taps=4 tokens=2048 chunk=16 columns=32 workers=8
//
// usage: sweep [TIER [checks]]      With warm_up=0 it only checks, which also fills the shader cache.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "check/recurrent.h"
#include "native/gpu.h"

static struct {
  char name[24], value[24];
} settings[64];

static char *slot(const char *name) {
  size_t i = 0;
  while (i + 1 < DN_COUNT(settings) && settings[i].name[0] && strcmp(settings[i].name, name) != 0) i++;
  (void)snprintf(settings[i].name, sizeof settings[i].name, "%s", name);
  return settings[i].value;
}

static uint32_t number(const char *name) { return (uint32_t)strtoul(slot(name), NULL, 10); }

static int pick(const char *name, const char *second, const char *third) {
  return strcmp(slot(name), second) == 0 ? 1 : strcmp(slot(name), third) == 0 ? 2 : 0;
}

static bool matmul(const dn_trial *trial, dn_verdict *verdict, double work[2], dunlin_error *err) {
  dn_matmul_case c = {
      .variant = {pick("kernel", "matrix", "threads"), number("tile_tokens"), number("tile_rows"),
                  number("across_tokens"), number("across_rows"), DN_MAX(number("across_depth"), 1), number("depth"),
                  number("ahead"), number("turn")},
      .parts = DN_MAX(number("parts"), 1),
      .form = pick("form", "f16", "q8"),
      .tokens = number("tokens"),
      .rows = number("rows"),
      .cols = number("cols"),
      .epilogue = pick("epilogue", "add", "gate"),
  };
  while (c.type + 1 < DN_TYPE_COUNT && strcmp(dn_types[c.type].name, slot("type")) != 0) c.type++;
  if (c.parts > 1) c.epilogue = DN_EPILOGUE_STORE;
  c.paired = c.epilogue == DN_EPILOGUE_GATE;
  c.deferred = c.variant.kernel == DN_MATMUL_VECTOR;
  if (strcmp(slot("form"), "q16") == 0) c.form = DN_FORM_Q16;
  double weights = (double)c.rows * c.cols * (1 + c.paired);
  work[0] = weights * dn_types[c.type].bytes / dn_types[c.type].block;
  work[1] = 2 * weights * c.tokens;
  if (!dn_matmul_runs(dn_gpu_caps(trial->gpu), &c.variant, c.form)) return dn_fail(err, DUNLIN_OK, "does not fit");
  return dn_check_matmul(trial, &c, verdict, err);
}

static bool attention(const dn_trial *trial, dn_verdict *verdict, double work[2], dunlin_error *err) {
  const dn_caps *caps = dn_gpu_caps(trial->gpu);
  uint32_t tokens = number("tokens"), position = number("position");
  dn_attention_case c = {.heads = number("heads"),
                         number("kv_heads"),
                         number("head_size"),
                         dn_kv_types,
                         .runs = {{position, tokens}},
                         .splits = number("splits"),
                         .parts = 1};
  while (c.k_type + 1 < dn_kv_types + dn_kv_type_count && strcmp(c.k_type->name, slot("kv")) != 0) c.k_type++;
  c.v_type = c.k_type;
  c.rotary_quads = c.head_size / 4;
  c.form = dn_choose_form(caps, tokens, true);
  dn_heads heads = {c.head_size, c.heads / c.kv_heads};
  bool fits = dn_choose_attention(caps, heads, &c.choice);
  if (number("workers")) {
    dn_tiled_variant v = {number("matrix"), number("rows"), number("keys"),   number("workers"),   number("lanes"),
                          number("hold"),   number("late"), DN_MAX_HEAD_SIZE, .fused = tokens == 1};
    if (strcmp(slot("kernel"), "rows") == 0) v.kernel = DN_TILED_ROWS;
    v.shuffles = number("shuffles");
    v.max_unrolled = number("unrolled");
    c.choice.wide.rows = 0;
    *(v.fused ? &c.choice.fused : &c.choice.tiled) = v;
    fits = dn_tiled_runs(caps, &v, heads);
  } else if (number("threads")) {
    c.choice.decode[0] = (dn_decode_variant){number("threads"), number("keys"), number("queries")};
    fits = dn_fit_decode(caps, c.choice.decode, heads);
    c.choice.decode[1] = c.choice.decode[0];
    c.choice.fused.rows = 0;
  }
  work[0] = 2.0 * (position + tokens) * c.kv_heads * dn_kv_bytes(c.k_type, c.head_size);
  work[1] = 4.0 * c.heads * c.head_size * tokens * (position + (tokens + 1) / 2.0);
  return fits ? dn_check_attention(trial, &c, verdict, err) : dn_fail(err, DUNLIN_OK, "does not fit");
}

// With no heads it is the short convolution. Zero keeps a constant as the table has it.
static bool recurrent(const dn_trial *trial, dn_verdict *verdict, double work[2], dunlin_error *err) {
  const dn_caps *caps = dn_gpu_caps(trial->gpu);
  uint32_t tokens = number("tokens"), size = number("head_size");
  dn_recurrent_case c = {.shape = {number("heads") ? DN_DELTA_NET : DN_SHORT_CONV,
                                   {number("taps"), number("kv_heads"), number("heads"), size, size},
                                   number("width"),
                                   1e-6F},
                         .runs = {{1, tokens}},
                         .stepwise = tokens <= DN_VECTOR_TOKENS,
                         .parts = 1,
                         .form = dn_choose_form(caps, tokens, true)};
  dn_recurrent_variant *v = &c.variant;
  if (!dn_choose_recurrent(caps, &c.shape, v, err)) return false;
  static const char *const names[] = {"chunk",           "columns",      "workers",
                                      "prepare_threads", "step_threads", "short_threads"};
  uint32_t *fields[] = {&v->chunk, &v->columns, &v->workers, &v->prepare_threads, &v->step_threads, &v->short_threads};
  for (size_t i = 0; i < DN_COUNT(names); i++)
    if (number(names[i])) *fields[i] = number(names[i]);
  work[0] = 2.0 * (double)dn_state_bytes(&c.shape) + 12.0 * tokens * dn_recurrent_width(&c.shape);
  work[1] = 6.0 * tokens * number("heads") * size * size;
  if (!dn_fit_recurrent(caps, &c.shape, v)) return dn_fail(err, DUNLIN_OK, "does not fit");
  return dn_check_recurrent(trial, &c, verdict, err);
}

static const struct {
  const char *name;
  bool (*run)(const dn_trial *trial, dn_verdict *verdict, double work[2], dunlin_error *err);
} operators[] = {{"matmul", matmul}, {"attention", attention}, {"recurrent", recurrent}};

int main(int argc, char **argv) {
  dn_gpu_options options = {.checks = argc > 2, .timestamps = true};
  while (argc > 1 && options.tier < DUNLIN_TIER_MATRIX && strcmp(dunlin_tier_name(options.tier), argv[1]) != 0)
    options.tier++;
  dunlin_error err;
  dn_gpu *gpu = NULL;
  for (char line[1024]; fgets(line, sizeof line, stdin);) {
    if (!gpu && !(gpu = dn_native_gpu(options, &err))) return (void)fprintf(stderr, "%s\n", err.message), 1;
    printf("%.*s: ", (int)strcspn(line, "\n"), line);
    char name[24], value[24];
    for (int at = 0, used = 0; sscanf(line + at, " %23[^=]=%23s%n", name, value, &used) == 2; at += used)
      memcpy(slot(name), value, sizeof value);

    dn_trial trial = {gpu, 1, .warm_up = strtod(slot("warm_up"), NULL)};
    dn_verdict verdict;
    double work[2]; // bytes and flops
    size_t op = DN_COUNT(operators) - 1;
    while (op && strcmp(slot("op"), operators[op].name) != 0) op--;
    if (!operators[op].run(&trial, &verdict, work, &err))
      printf("%s\n", err.message);
    else if (verdict.micros > 0)
      printf("%.2f us, %.0f GB/s, %.1f TFLOP/s%s\n", verdict.micros, work[0] / verdict.micros / 1e3,
             work[1] / verdict.micros / 1e6, dn_passed(verdict) ? "" : ", WRONG");
    else
      printf("%s (%.3g)\n", dn_passed(verdict) ? "right" : "WRONG", verdict.error);
    (void)fflush(stdout);
    if (dn_gpu_check(gpu, NULL)) continue;
    dn_gpu_close(gpu);
    gpu = NULL;
  }
  dn_gpu_close(gpu);
  return 0;
}
