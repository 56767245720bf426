// dunlin_tune: a contest among the tables' variants for each shape of a model, the most valuable first.
#include <math.h>
#include <stdlib.h>

#include "api/engine.h"
#include "check/check.h"
#include "native/gpu.h"
#include "native/tuned.h"
#include "os/os.h"

#define MARGIN 0.97      // a variant must beat the best so far by more than timing's noise
#define USUAL UINT32_MAX // as a row: the tables' own choice

typedef struct {
  dn_matmul_shape shape; // for attention, only its tokens
  dn_duty duty;
  const dn_attention_kind *kind;
  double weight; // values in all the matrices of this shape; zero for attention
  int stage;     // decoding comes first, then whole chunks of a prompt, then the rest
} contest;

typedef struct {
  dn_trial trial;
  const dn_caps *caps;
  const dn_description *d;
  dn_decoder_options options;
  dn_buf contests;
  double deadline, longest; // of the trials so far
  dunlin_error *err;
} tuner;

// One variant's turn. It has no name if it does not take part.
typedef struct {
  dn_winner as_winner;
  dn_buf name;
  dn_verdict verdict;
} entry;

// ---- The shapes ----

static void add_contest(tuner *t, dn_matmul_shape shape, dn_duty duty, const dn_attention_kind *kind) {
  contest *list = (void *)t->contests.data, fresh = {shape, duty, kind, (double)shape.rows * shape.cols};
  for (size_t i = 0; shape.rows && i < t->contests.size / sizeof *list; i++)
    if (dn_find_winner((dn_winners){&(dn_winner){dn_matmul_key(list[i].shape)}, 1}, dn_matmul_key(shape))) {
      list[i].weight += fresh.weight;
      return;
    }
  fresh.stage = shape.tokens == 1 ? 0 : shape.tokens == t->options.chunk || duty == DN_DUTY_WIDE ? 1 : 2;
  dn_buf_add(&t->contests, &fresh, sizeof fresh);
}

static void add_attention_contests(tuner *t, const dn_attention_kind *kind) {
  uint32_t chunk = t->options.chunk;
  for (const dn_attention_kind *other = t->d->kinds; other < kind; other++) // all have as many query heads
    if (other->head_size == kind->head_size && other->kv_heads == kind->kv_heads) return;
  add_contest(t, (dn_matmul_shape){1}, DN_DUTY_WHOLE, kind);
  add_contest(t, (dn_matmul_shape){1}, DN_DUTY_SPLIT, kind);
  if (chunk > 1) add_contest(t, (dn_matmul_shape){DN_MIN(chunk, DN_NARROW_TOKENS)}, DN_DUTY_NARROW, kind);
  if (chunk > DN_NARROW_TOKENS) add_contest(t, (dn_matmul_shape){DN_MIN(chunk, 512)}, DN_DUTY_WIDE, kind);
}

static int most_valuable_first(const void *left, const void *right) {
  const contest *a = left, *b = right;
  if (a->stage != b->stage) return a->stage - b->stage;
  if (a->shape.tokens != b->shape.tokens) return a->shape.tokens > b->shape.tokens ? -1 : 1;
  return a->weight != b->weight ? (a->weight > b->weight ? -1 : 1) : (int)b->duty - (int)a->duty;
}

// Records the model's plans with no GPU, to hear of their matmuls.
static bool list_contests(tuner *t) {
  dn_buf shapes = {0};
  dn_decoder decoder;
  t->options.matmul_shapes = &shapes;
  bool ok = dn_decoder_create(&decoder, NULL, t->caps, t->d, &t->options, t->err);
  t->options.chunk = decoder.options.chunk;
  dn_decoder_free(&decoder);
  t->options.matmul_shapes = NULL;
  for (size_t i = 0; i < shapes.size / sizeof(dn_matmul_shape); i++)
    add_contest(t, ((const dn_matmul_shape *)(void *)shapes.data)[i], 0, NULL);
  for (uint32_t i = 0; i < t->d->kind_count; i++) add_attention_contests(t, &t->d->kinds[i]);
  ok = ok && (!(shapes.failed || t->contests.failed) || dn_out_of_memory(t->err));
  if (ok) qsort(t->contests.data, t->contests.size / sizeof(contest), sizeof(contest), most_valuable_first);
  dn_buf_free(&shapes);
  return ok;
}

// ---- The entries ----

// A CPU takes too long to compile a GPU's matrix tiles, and a GPU has no use for a CPU's.
static bool plausible(const tuner *t, unsigned classes, bool matrix) {
  return t->caps->adapter.software ? !matrix || classes & DN_CLASS_SOFTWARE : classes != DN_CLASS_SOFTWARE;
}

static bool enter_matmul(const tuner *t, dn_matmul_shape shape, uint32_t row, entry *e) {
  dn_matmul_choice usual = dn_choose_matmul(t->caps, shape), choice = usual;
  if (row != USUAL && !dn_force_matmul(t->caps, shape, row, usual.parts, &choice)) return true;
  const dn_matmul_variant *v = choice.variant;
  if (row != USUAL && (v == usual.variant || !plausible(t, v->classes, v->kernel == DN_MATMUL_MATRIX) ||
                       v->tile_tokens >= 2 * shape.tokens || 4 * v->tile_tokens < DN_MIN(shape.tokens, 256)))
    return true;
  e->as_winner = (dn_winner){dn_matmul_key(shape), row, choice.parts};
  dn_name_matmul(&e->name, v);

  // The first rows stand for a matrix that would take long to make, or to multiply by.
  uint64_t most = DN_MIN(dn_tuning_for(t->caps).flops_per_submission / 16 / shape.tokens, 1 << 26) / shape.cols;
  bool paired = !shape.room && shape.rows == 2 * dn_padded(t->d->ffn_width);
  dn_matmul_case c = {*v,
                      choice.parts,
                      shape.type,
                      DN_F32,
                      shape.form,
                      shape.tokens,
                      .cols = shape.cols,
                      paired ? DN_EPILOGUE_GATE : DN_EPILOGUE_STORE,
                      paired,
                      .deferred = v->kernel == DN_MATMUL_VECTOR};
  c.rows = (uint32_t)DN_MIN(shape.rows, DN_ROUND_UP(most + 1, 256)) / (1 + paired);
  bool ok = dn_check_matmul(&t->trial, &c, &e->verdict, t->err);
  e->verdict.micros *= (double)shape.rows / (c.rows * (1 + paired));
  return ok;
}

static bool enter_attention(const tuner *t, const contest *given, uint32_t row, entry *e) {
  const dn_attention_kind *kind = given->kind;
  dn_duty duty = given->duty;
  uint32_t tokens = given->shape.tokens;
  dn_heads heads = dn_heads_of(kind->head_size, kind->heads / kind->kv_heads, t->options.k_type, t->options.v_type);
  dn_attention_case c = {
      .heads = kind->heads, kind->kv_heads, kind->head_size, t->options.k_type, t->options.v_type, .parts = 1};
  dn_choose_attention(t->caps, heads, &c.choice);
  dn_attention_choice usual = c.choice;
  if (row != USUAL) {
    const dn_tiled_variant *tiled =
        row < dn_decode_variant_count ? NULL : &dn_tiled_variants[row - dn_decode_variant_count];
    if (!plausible(t, tiled ? tiled->classes : dn_decode_variants[row].classes,
                   tiled && tiled->kernel == DN_TILED_MATRIX) ||
        !dn_force_attention(t->caps, heads, duty, row, &c.choice))
      return true;
  }
  c.runs->count = tokens;
  c.runs->position = duty == DN_DUTY_SPLIT ? 4096 : 192;
  uint32_t filling = DN_MIN(DN_MAX(2 * dn_tuning_for(t->caps).cores / kind->kv_heads, 2), 32);
  c.splits = duty == DN_DUTY_WHOLE ? 1 : duty == DN_DUTY_SPLIT ? filling : 0;
  c.form = dn_choose_form(t->caps, tokens, true);

  dn_buf usual_name = {0};
  dn_name_attention(&usual_name, &usual, tokens, c.splits > 1);
  dn_name_attention(&e->name, &c.choice, tokens, c.splits > 1);
  bool again = row != USUAL && dn_str_equal(dn_buf_text(&usual_name), dn_buf_text(&e->name));
  dn_buf_free(&usual_name);
  if (again) return dn_buf_truncate(&e->name, 0), true;
  uint32_t kv_bytes = dn_kv_bytes(c.k_type, c.head_size) + dn_kv_bytes(c.v_type, c.head_size);
  e->as_winner = (dn_winner){dn_attention_key(heads, kv_bytes, duty), row};
  return dn_check_attention(&t->trial, &c, &e->verdict, t->err);
}

// ---- The contests ----

static void name_contest(dn_buf *name, const contest *c) {
  static const char *const duties[] = {"short context", "long context", "short prompt", "long prompt"};
  dn_matmul_shape s = c->shape;
  if (s.rows)
    dn_buf_printf(name, "%u x %u x %u %s", s.tokens, s.rows, s.cols, dn_types[s.type].name);
  else
    dn_buf_printf(name, "attention %u, %s", c->kind->head_size, duties[c->duty]);
}

// The tables' choice goes first. A trial starts only if one twice as long as any before it would end in time.
static bool hold_contest(tuner *t, const contest *c, dunlin_tune_fn receive, void *user) {
  size_t rows = c->shape.rows ? dn_matmul_variant_count : dn_decode_variant_count + dn_tiled_variant_count;
  dunlin_tune_result result = {0};
  entry best = {.verdict.micros = INFINITY};
  bool ok = true;
  for (uint32_t i = 0; ok && i <= rows && dn_os_seconds() + 2 * t->longest < t->deadline; i++) {
    double start = dn_os_seconds();
    uint32_t row = i ? i - 1 : USUAL;
    entry e = {0};
    ok = (c->shape.rows ? enter_matmul(t, c->shape, row, &e) : enter_attention(t, c, row, &e)) &&
         (!e.name.failed || dn_out_of_memory(t->err));
    t->longest = fmax(t->longest, dn_os_seconds() - start);
    if (ok && e.name.size) {
      result.tried++;
      result.wrong += !dn_passed(e.verdict);
      if (!i) result.usual_seconds = e.verdict.micros / 1e6;
      if (dn_passed(e.verdict) && e.verdict.micros < MARGIN * best.verdict.micros) {
        entry beaten = best;
        best = e;
        e = beaten;
      }
    }
    dn_buf_free(&e.name);
  }
  dn_buf shape = {0};
  name_contest(&shape, c);
  ok = ok && (!shape.failed || dn_out_of_memory(t->err)) &&
       (!best.name.size || dn_store_winner(t->caps, best.as_winner, t->err));
  result.shape = shape.data;
  result.variant = best.name.data;
  result.seconds = best.name.size ? best.verdict.micros / 1e6 : 0;
  if (ok) receive(user, &result);
  dn_buf_free(&shape);
  dn_buf_free(&best.name);
  return ok;
}

bool dunlin_tune(const dunlin_model *model, const dunlin_engine_options *given, double seconds, dunlin_tune_fn receive,
                 void *user, dunlin_error *err) {
  dunlin_engine_options options = given ? *given : (dunlin_engine_options){0};
  tuner t = {{.seed = 1, .warm_up = 0.03}, .d = &model->description, .deadline = dn_os_seconds() + seconds, .err = err};
  if (!dn_resolve_options(model, &options, &t.options, err)) return false;
  dn_gpu *gpu = t.trial.gpu = dn_native_gpu((dn_gpu_options){options.adapter, options.tier, options.checks, true}, err);
  if (!gpu) return false;
  t.caps = dn_gpu_caps(gpu);
  bool ok = t.caps->timestamps
                ? list_contests(&t)
                : dn_fail(err, DUNLIN_ERROR_UNSUPPORTED, "%s has no timestamp queries", t.caps->adapter.name);
  for (size_t i = 0; ok && i < t.contests.size / sizeof(contest); i++)
    ok = hold_contest(&t, (const contest *)(void *)t.contests.data + i, receive, user);
  dn_buf_free(&t.contests);
  dn_gpu_close(gpu);
  return ok;
}
