// Checks and times kernel variants that are not in the tables yet. Each line of stdin is one case, as words
// NAME=VALUE that stay in force for later lines:
//
//   op=matmul kernel=matrix tile_tokens=256 tile_rows=64 across_tokens=4 across_rows=1 depth=2 ahead=1 turn=2
//     type=Q4_0 form=f16 tokens=2048 rows=3072 cols=8192 epilogue=add parts=1
//   op=experts experts=128 used=8 rows=768 cols=2048 tokens=1 type=Q4_0 form=q16 kernel=vector tile_tokens=1
//     tile_rows=16 across_tokens=16 across_rows=16 depth=16 down_across_tokens=32 down_depth=8
//     router_tokens=1 router_lanes=2 router_rows=1 router_slices=64
//   op=attention heads=24 kv_heads=8 head_size=128 kv=f16 position=4096 tokens=1 threads=256 keys=64 queries=3
//   op=attention tokens=512 kernel=rows rows=64 workers=64 keys=16 late=1 shuffles=1 unrolled=128
//   op=recurrent heads=32 kv_heads=16 head_size=128 taps=4 tokens=2048 chunk=16 columns=32 workers=8
//
// usage: sweep [TIER [checks]]      With warm_up=0 it only checks, which also fills the shader cache.
// The exit status is 1 if a case gives wrong results or names something unknown.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/strings.h"
#include "check/recurrent.h"
#include "native/gpu.h"

static struct {
  char name[24], value[24];
} settings[128];

static char *slot(const char *name) {
  size_t i = 0;
  while (i + 1 < DN_COUNT(settings) && settings[i].name[0] && strcmp(settings[i].name, name) != 0) i++;
  (void)snprintf(settings[i].name, sizeof settings[i].name, "%s", name);
  return settings[i].value;
}

static uint32_t number(const char *name) { return (uint32_t)strtoul(slot(name), NULL, 10); }

// In the order of their enums. "rows" is a kernel of attention.
#define KERNELS "vector matrix threads"
#define FORMS "f32 f16 q8 q16"
#define EPILOGUES "store add gate"

// The first choice stands for a setting that is absent.
static uint32_t pick(const char *name, const char *choices) {
  bool found;
  size_t index = dn_word_index(choices, dn_str_of(slot(name)), &found);
  return found ? (uint32_t)index : 0;
}

// The setting PREFIX_NAME if it is there, else NAME.
static uint32_t own_number(const char *prefix, const char *name) {
  char own[24];
  (void)snprintf(own, sizeof own, "%s_%s", prefix, name);
  return number(own) ? number(own) : number(name);
}

static dn_matmul_variant matmul_variant(const char *prefix) {
  return (dn_matmul_variant){pick("kernel", KERNELS),           number("tile_tokens"),
                             own_number(prefix, "tile_rows"),   own_number(prefix, "across_tokens"),
                             own_number(prefix, "across_rows"), DN_MAX(own_number(prefix, "across_depth"), 1),
                             own_number(prefix, "depth"),       own_number(prefix, "ahead"),
                             own_number(prefix, "turn")};
}

static dn_type weight_type(void) {
  dn_type type = 0;
  while (type + 1 < DN_TYPE_COUNT && strcmp(dn_types[type].name, slot("type")) != 0) type++;
  return type;
}

static const dn_kv_type *cache_type(void) {
  const dn_kv_type *type = dn_kv_types + dn_kv_type_count - 1;
  while (type > dn_kv_types && strcmp(type->name, slot("kv")) != 0) type--;
  return type;
}

static bool matmul(const dn_trial *trial, dn_verdict *verdict, double work[2], dunlin_error *err) {
  dn_matmul_case c = {
      .variant = matmul_variant("up"),
      .parts = DN_MAX(number("parts"), 1),
      .type = weight_type(),
      .form = pick("form", FORMS),
      .tokens = number("tokens"),
      .rows = number("rows"),
      .cols = number("cols"),
      .epilogue = pick("epilogue", EPILOGUES),
  };
  if (c.parts > 1) c.epilogue = DN_EPILOGUE_STORE;
  c.paired = c.epilogue == DN_EPILOGUE_GATE;
  c.deferred = c.variant.kernel == DN_MATMUL_VECTOR;
  double weights = (double)c.rows * c.cols * (1 + c.paired);
  work[0] = weights * dn_types[c.type].bytes / dn_types[c.type].block;
  work[1] = 2 * weights * c.tokens;
  if (!dn_matmul_runs(dn_gpu_caps(trial->gpu), &c.variant, c.form)) return dn_fail(err, DUNLIN_OK, "does not fit");
  return dn_check_matmul(trial, &c, verdict, err);
}

// The whole block, with routing that is nearly even. `rows` is an expert's width, and `cols` the model's.
static bool experts(const dn_trial *trial, dn_verdict *verdict, double work[2], dunlin_error *err) {
  const dn_caps *caps = dn_gpu_caps(trial->gpu);
  dn_type type = weight_type();
  dn_experts_case c = {.routing = {number("experts"), number("used"), number("rows"), true},
                       number("tokens"),
                       number("cols"),
                       DN_F32,
                       type,
                       type,
                       type,
                       DN_F32,
                       pick("form", FORMS),
                       pick("form", FORMS)};
  c.choice = (dn_experts_choice){dn_choose_router(caps, c.tokens), matmul_variant("up"), matmul_variant("down")};
  if (number("router_tokens"))
    c.choice.router = (dn_router_variant){number("router_tokens"), number("router_lanes"), number("router_rows"),
                                          number("router_slices")};
  double weights = 3.0 * c.routing.width * c.width;
  work[0] = weights * dn_types[type].bytes / dn_types[type].block * dn_experts_reached(&c.routing, c.tokens);
  work[1] = 2 * weights * c.tokens * c.routing.used;
  if (!dn_experts_run(caps, &c.routing, &c.choice.up, c.form) ||
      !dn_experts_run(caps, &c.routing, &c.choice.down, c.form))
    return dn_fail(err, DUNLIN_OK, "does not fit");
  return dn_check_mixture(trial, &c, verdict, err);
}

static bool attention(const dn_trial *trial, dn_verdict *verdict, double work[2], dunlin_error *err) {
  const dn_caps *caps = dn_gpu_caps(trial->gpu);
  uint32_t tokens = number("tokens"), position = number("position");
  dn_attention_case c = {.heads = number("heads"),
                         number("kv_heads"),
                         number("head_size"),
                         cache_type(),
                         cache_type(),
                         .runs = {{position, tokens}},
                         .splits = number("splits"),
                         .parts = 1};
  c.rotary_quads = c.head_size / 4;
  c.form = dn_choose_form(caps, tokens, true);
  dn_heads heads = dn_heads_of(c.head_size, c.heads / c.kv_heads, c.k_type, c.v_type);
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
} operators[] = {{"matmul", matmul}, {"experts", experts}, {"attention", attention}, {"recurrent", recurrent}};

static size_t operator_index(void) {
  size_t op = DN_COUNT(operators) - 1;
  while (op && strcmp(slot("op"), operators[op].name) != 0) op--;
  return op;
}

// A setting whose value is none of its choices, or NULL. Timing something else in its place would mislead.
static const char *misspelt(void) {
  const char *const choices[][2] = {{"op", operators[operator_index()].name},
                                    {"type", dn_types[weight_type()].name},
                                    {"kv", cache_type()->name},
                                    {"kernel", KERNELS " rows"},
                                    {"form", FORMS},
                                    {"epilogue", EPILOGUES}};
  for (size_t i = 0; i < DN_COUNT(choices); i++) {
    bool found;
    dn_word_index(choices[i][1], dn_str_of(slot(choices[i][0])), &found);
    if (*slot(choices[i][0]) && !found) return choices[i][0];
  }
  return NULL;
}

// Prints what became of the case that the settings describe. One that cannot run here is no failure.
static bool try_case(dn_gpu *gpu) {
  const char *name = misspelt();
  if (name) return printf("unknown %s %s\n", name, slot(name)), false;
  dn_trial trial = {gpu, 1, .warm_up = strtod(slot("warm_up"), NULL)};
  dn_verdict verdict;
  dunlin_error err;
  double work[2]; // bytes and flops
  if (!operators[operator_index()].run(&trial, &verdict, work, &err)) return printf("%s\n", err.message), true;
  if (verdict.micros > 0)
    printf("%.2f us, %.0f GB/s, %.1f TFLOP/s%s\n", verdict.micros, work[0] / verdict.micros / 1e3,
           work[1] / verdict.micros / 1e6, dn_passed(verdict) ? "" : ", WRONG");
  else
    printf("%s (%.3g)\n", dn_passed(verdict) ? "right" : "WRONG", verdict.error);
  return dn_passed(verdict);
}

int main(int argc, char **argv) {
  dn_gpu_options options = {.checks = argc > 2, .timestamps = true};
  while (argc > 1 && strcmp(dunlin_tier_name(options.tier), argv[1]) != 0)
    if (options.tier++ == DUNLIN_TIER_MATRIX) return (void)fprintf(stderr, "unknown tier %s\n", argv[1]), 2;
  dunlin_error err;
  dn_gpu *gpu = NULL;
  bool right = true;
  for (char line[1024]; fgets(line, sizeof line, stdin);) {
    if (!gpu && !(gpu = dn_native_gpu(options, &err))) return (void)fprintf(stderr, "%s\n", err.message), 1;
    printf("%.*s: ", (int)strcspn(line, "\n"), line);
    char name[24], value[24];
    for (int at = 0, used = 0; sscanf(line + at, " %23[^=]=%23s%n", name, value, &used) == 2; at += used)
      memcpy(slot(name), value, sizeof value);
    right &= try_case(gpu);
    (void)fflush(stdout);
    if (dn_gpu_check(gpu, NULL)) continue;
    dn_gpu_close(gpu);
    gpu = NULL;
  }
  dn_gpu_close(gpu);
  return !right;
}
