#include <math.h>

#include "check/check.h"

#define EPSILON 1e-6F
enum { KEYS = 1, VALUES, GATES }; // among the inputs
enum { QKV = 1, ANGLES, GAINS, SEQUENCES = 3, FILL_CHUNK = 1024 };

typedef struct {
  const dn_attention_case *c;
  uint64_t seed;
  dn_ops ops;
  uint32_t tokens, longest, page_count; // of the step; of a sequence; of the pool
  uint32_t *pages[SEQUENCES];
  float *rotary, *gains, *staging;
  dn_step step;
  dn_attention attention;
  dn_kv_cache cache;
  dn_mixer_inputs qkv;
  dn_operand output;
} trial;

static uint32_t length_of(const trial *t, uint32_t sequence) {
  return t->c->runs[sequence].position + t->c->runs[sequence].count;
}

// What the QKV matmul gave. Some keys are much longer than those before them, so that running maxima must move.
static double projected(const trial *t, uint32_t sequence, uint32_t position, uint32_t column) {
  double value = dn_normal(t->seed + QKV, ((uint64_t)position * SEQUENCES + sequence) * t->qkv.width + column);
  if (column >= t->qkv.columns[VALUES]) return (float)value;
  if (t->c->magnitude) return dn_from_half(dn_to_half(value * t->c->magnitude));
  return (float)(column >= t->qkv.columns[KEYS] && position % 83 == 70 && position < 256 ? value * (4 + position / 32.0)
                                                                                         : value);
}

// A head after its norm, rotary embedding and the cache's rotation. `column` is where it starts.
static void ideal_head(const trial *t, uint32_t sequence, uint32_t position, uint32_t column, double *head) {
  const dn_attention_case *c = t->c;
  bool value = column >= t->qkv.columns[VALUES];
  double squares = 0;
  for (uint32_t i = 0; i < c->head_size; i++) squares += pow(head[i] = projected(t, sequence, position, column + i), 2);
  for (uint32_t i = 0; !value && c->head_norm && i < c->head_size; i++)
    head[i] *= t->gains[(column >= t->qkv.columns[KEYS]) * c->head_size + i] / sqrt(squares / c->head_size + EPSILON);
  for (uint32_t i = 0; value && c->value_norm && i < c->head_size; i++)
    head[i] /= sqrt(squares / c->head_size + EPSILON);
  for (uint32_t i = 0; !value && i < 4 * c->rotary_quads; i += 2) {
    const float *turn = t->rotary + (size_t)position * 4 * c->rotary_quads + i;
    double x = head[i], y = head[i + 1];
    head[i] = x * turn[0] - y * turn[1];
    head[i + 1] = y * turn[0] + x * turn[1];
  }
  if ((value ? c->v_type : c->k_type)->spin) dn_spin_head(head, c->head_size, false);
}

static bool make_data(trial *t) {
  const dn_attention_case *c = t->c;
  for (uint32_t s = 0; s < SEQUENCES; s++) {
    t->tokens += c->runs[s].count;
    t->longest = DN_MAX(t->longest, length_of(t, s));
    t->page_count += DN_CEIL_DIV(length_of(t, s), DN_PAGE_TOKENS);
    t->pages[s] = dn_ops_alloc(&t->ops, DN_CEIL_DIV(length_of(t, s), DN_PAGE_TOKENS), sizeof(uint32_t));
  }
  size_t pairs = 2 * (size_t)t->longest * c->rotary_quads;
  t->rotary = dn_ops_alloc(&t->ops, 2 * pairs + 1, sizeof(float));
  t->gains = dn_ops_alloc(&t->ops, 2 * (size_t)c->head_size, sizeof(float));
  if (!dn_ops_check(&t->ops, NULL)) return false;
  for (size_t i = 0; i < pairs; i++) {
    t->rotary[2 * i] = (float)cos(2 * dn_normal(t->seed + ANGLES, i));
    t->rotary[2 * i + 1] = (float)sin(2 * dn_normal(t->seed + ANGLES, i));
  }
  for (uint32_t i = 0; i < 2 * c->head_size; i++) t->gains[i] = (float)(1 + dn_normal(t->seed + GAINS, i) / 4);
  // The sequences' pages alternate, backwards, and page 0 stays unused.
  for (uint32_t i = 0, next = t->page_count++; next; i++)
    for (uint32_t s = 0; s < SEQUENCES; s++)
      if (i * DN_PAGE_TOKENS < length_of(t, s)) t->pages[s][i] = next--;
  return true;
}

// Adds a run to the step, and its QKV results to `staging`, cut into parts that add up to them exactly.
static void add_run(trial *t, uint32_t sequence, uint32_t position, uint32_t count, uint32_t first_column) {
  size_t width = t->qkv.width, parts = t->c->parts;
  float *to = t->staging + t->step.shape.counts[DN_TOKENS] * parts * width;
  dn_step_add_run(&t->step, t->pages[sequence], position, count, t->c->window);
  for (uint32_t i = 0; i < count; i++)
    for (uint32_t column = first_column; column < width; column++)
      for (size_t part = 0; part < parts; part++)
        to[(i * parts + part) * width + column] =
            column % parts == part ? (float)projected(t, sequence, position + i, column) : 0;
}

static void send(trial *t) {
  size_t count = (size_t)t->step.shape.counts[DN_TOKENS] * t->c->parts * t->qkv.width;
  dn_gpu_write(t->ops.gpu, t->qkv.buffer, t->staging, count * sizeof(float));
  dn_step_send(&t->step);
}

static void run_steps(trial *t, const dn_plan *plan) {
  const dn_attention_case *c = t->c;
  for (uint32_t s = 0; s < SEQUENCES; s++)
    for (uint32_t position = 0; position < c->runs[s].position; position += FILL_CHUNK) {
      dn_step_clear(&t->step);
      add_run(t, s, position, DN_MIN(FILL_CHUNK, c->runs[s].position - position), t->qkv.columns[KEYS]);
      t->step.shape.conditions = DN_WHEN_TILED; // neither whole nor split: only the append runs
      send(t);
      dn_rig_run(plan, &t->step.shape);
    }
  dn_step_clear(&t->step);
  for (uint32_t s = 0; s < SEQUENCES; s++)
    if (c->runs[s].count) add_run(t, s, c->runs[s].position, c->runs[s].count, 0);
  if (c->splits)
    dn_attention_prepare_as(&t->attention, c->splits);
  else
    dn_attention_prepare(&t->attention);
  send(t);
  dn_rig_run(plan, &t->step.shape);
}

// Checks what the cache holds for one head of a sequence, and decodes it into `out`, [position][channel].
static void compare_cache(const trial *t, uint32_t sequence, uint32_t head, bool values, const uint8_t *cache,
                          double *out, dn_verdict *verdict) {
  const dn_attention_case *c = t->c;
  const dn_kv_type *type = values ? c->v_type : c->k_type;
  uint32_t shard_heads = t->cache.shard_heads,
           heads = DN_MIN(shard_heads, c->kv_heads - head / shard_heads * shard_heads);
  uint32_t column = (values ? t->qkv.columns[VALUES] : t->qkv.columns[KEYS]) + head * c->head_size;
  for (uint32_t position = 0; position < length_of(t, sequence); position++) {
    double ideal[DN_MAX_HEAD_SIZE] = {0}, length = 0;
    dn_rounded got[DN_MAX_HEAD_SIZE];
    size_t page = (size_t)t->pages[sequence][position / DN_PAGE_TOKENS] * heads + head % shard_heads;
    ideal_head(t, sequence, position, column, ideal);
    dn_cached_head(type, c->head_size, cache + page * DN_PAGE_TOKENS * dn_kv_bytes(type, c->head_size),
                   position % DN_PAGE_TOKENS, ideal, got);
    for (uint32_t i = 0; i < c->head_size; i++) length += ideal[i] * ideal[i];
    for (uint32_t i = 0; i < c->head_size; i++) {
      dn_compare(verdict, got[i], ideal[i], 1e-6 * sqrt(length));
      out[(size_t)position * c->head_size + i] = got[i].value;
    }
  }
}

static bool in_tiles(const trial *t) {
  unsigned when = t->step.shape.conditions;
  return when & DN_WHEN_TILED || (when & DN_WHEN_SPLIT && t->c->choice.fused.rows);
}

static void round_to_half(double *values, size_t count) {
  for (size_t i = 0; i < count; i++) values[i] = dn_from_half(dn_to_half(values[i]));
}

// Attention of one query over what the cache holds. Tiles take the query as f16, and their weights may pass through it.
static void compare_query(const trial *t, uint32_t sequence, uint32_t position, uint32_t head, const double *k,
                          const double *v, double *scores, dn_rounded *expected) {
  const dn_attention_case *c = t->c;
  size_t size = c->head_size;
  double q[DN_MAX_HEAD_SIZE] = {0}, sum[DN_MAX_HEAD_SIZE] = {0}, top = -INFINITY, total = 0, noise = 0;
  ideal_head(t, sequence, position, head * c->head_size, q);
  if (in_tiles(t)) round_to_half(q, size);
  size_t first = c->window && position >= c->window ? position + 1 - c->window : 0;
  for (size_t key = first; key <= position; key++) {
    scores[key] = 0;
    for (size_t i = 0; i < size; i++) scores[key] += q[i] * k[key * size + i] * t->attention.shape.scale;
    top = fmax(top, scores[key]);
  }
  for (size_t key = first; key <= position; key++) total += exp(scores[key] - top);
  for (size_t key = first; key <= position; key++) {
    double weight = exp(scores[key] - top) / total;
    for (size_t i = 0; i < size; i++) sum[i] += weight * v[key * size + i];
    // A rounding of the query moves a score in proportion to it, and that matters less as one key takes all the weight.
    noise += pow(weight * (1 + (1 - weight) * fmin(fabs(scores[key]), 50)), 2);
  }
  if (c->v_type->spin) dn_spin_head(sum, c->head_size, true);
  double tolerance = in_tiles(t) ? 4e-3 : 5e-5;
  for (uint32_t i = 0; i < size; i++) {
    double gate =
        c->gated ? 1 / (1 + exp(-projected(t, sequence, position, t->qkv.columns[GATES] + head * c->head_size + i)))
                 : 1;
    expected[i] = (dn_rounded){gate * sum[i], tolerance * sqrt(noise)};
  }
}

static void compare_head(trial *t, uint32_t kv_head, const void *output, dn_verdict *verdict) {
  const dn_attention_case *c = t->c;
  const void *k_cache = dn_rig_read(&t->ops, t->cache.shards[kv_head / t->cache.shard_heads].k);
  const void *v_cache = dn_rig_read(&t->ops, t->cache.shards[kv_head / t->cache.shard_heads].v);
  size_t size = (size_t)t->longest * c->head_size;
  double *k = dn_ops_alloc(&t->ops, 2 * size + t->longest, sizeof *k), *v = k + size;
  uint32_t group = c->heads / c->kv_heads, budget = DN_MAX(40000 / t->longest, 4);
  for (uint32_t s = 0, token = 0; s < SEQUENCES && dn_ops_check(&t->ops, NULL); token += c->runs[s++].count) {
    compare_cache(t, s, kv_head, false, k_cache, k, verdict);
    compare_cache(t, s, kv_head, true, v_cache, v, verdict);
    // Tiles decode keys to f16: by one rounding, where the scales are f16 too.
    if (in_tiles(t) && !c->k_type->whole) round_to_half(k, (size_t)length_of(t, s) * c->head_size);
    for (uint32_t row = 0, rows = c->runs[s].count * group; row < rows; row++) {
      if (!dn_sampled(row, rows, budget)) continue;
      uint32_t head = kv_head * group + row % group;
      dn_rounded expected[DN_MAX_HEAD_SIZE] = {0};
      compare_query(t, s, c->runs[s].position + row / group, head, k, v, v + size, expected);
      for (uint32_t i = 0; i < c->head_size; i++)
        dn_compare(verdict, dn_operand_value(&t->output, output, token + row / group, head * c->head_size + i),
                   expected[i].value, expected[i].slack);
    }
  }
}

static double time_copies(trial *t, dn_plan *plan, dn_attention_call call, double warm_up) {
  dn_ops *ops = &t->ops;
  uint32_t shards = DN_CEIL_DIV(t->c->kv_heads, t->cache.shard_heads);
  uint32_t copies = dn_rig_copies(ops, shards * (t->cache.shards->k.size + t->cache.shards->v.size));
  for (uint32_t i = 1; i < copies; i++) {
    dn_kv_cache copy = dn_kv_cache_create(ops, &t->attention.shape, t->page_count);
    for (uint32_t j = 0; j < shards && dn_ops_check(ops, NULL); j++) {
      dn_gpu_copy(ops->gpu, copy.shards[j].k, t->cache.shards[j].k, copy.shards[j].k.size);
      dn_gpu_copy(ops->gpu, copy.shards[j].v, t->cache.shards[j].v, copy.shards[j].v.size);
    }
    call.cache = &copy;
    dn_attend(plan, &t->attention, &call);
  }
  return dn_rig_time(plan, &t->step.shape, warm_up) / copies;
}

static void run(trial *t, double warm_up, dn_verdict *verdict) {
  const dn_attention_case *c = t->c;
  dn_ops *ops = &t->ops;
  uint32_t k_at = c->heads * c->head_size, kv_width = c->kv_heads * c->head_size;
  t->qkv = (dn_mixer_inputs){
      {0}, c->parts, k_at * (1 + c->gated) + 2 * kv_width, {0, k_at, k_at + kv_width, k_at + 2 * kv_width}};
  dn_attention_shape shape = {
      c->heads,        c->kv_heads,        c->head_size,  1 / sqrtf((float)c->head_size), c->k_type, c->v_type,
      c->rotary_quads, .epsilon = EPSILON, c->value_norm, .windows = c->window != 0};
  shape.rotary = dn_rig_floats(ops, t->rotary, 4 * (size_t)t->longest * c->rotary_quads + 1);
  dn_step_limits limits = {DN_MAX(t->tokens, DN_MIN(FILL_CHUNK, t->longest)), SEQUENCES, 1, t->longest};
  limits.tiles = dn_attention_tiles(&shape, &c->choice, limits);
  dn_step_create(&t->step, ops, limits);
  t->attention = dn_attention_create(ops, &shape, &c->choice, &t->step);
  t->cache = dn_kv_cache_create(ops, &shape, t->page_count);
  t->output = dn_operand_create(ops, c->form, t->tokens, k_at, false);
  if (c->splits > 1 && t->tokens * c->splits > t->attention.partial_room)
    dn_error_set(dn_ops_failure(ops), DUNLIN_ERROR_ARGUMENT, "%u tokens are too many for %u splits", t->tokens,
                 c->splits);
  size_t floats = (size_t)limits.tokens * c->parts * t->qkv.width;
  t->staging = dn_ops_alloc(ops, floats, sizeof(float));
  t->qkv.buffer = dn_ops_buffer(ops, floats * sizeof(float));
  if (!dn_ops_check(ops, NULL)) return;
  for (uint32_t i = 0; i * t->cache.shard_heads < c->kv_heads; i++) {
    dn_rig_poison(ops, t->cache.shards[i].k);
    dn_rig_poison(ops, t->cache.shards[i].v);
  }
  dn_rig_poison(ops, t->attention.queries);
  dn_rig_poison(ops, t->attention.partials);
  dn_rig_poison(ops, t->output.buffer);

  bool decodes = c->runs[0].count <= 1 && c->runs[1].count <= 1 && c->runs[2].count <= 1;
  dn_attention_call call = {&t->cache, t->qkv, {0}, decodes ? 1 : SEQUENCES + 1, DN_MAX(t->tokens, 2), &t->output};
  call.gated = c->gated;
  if (c->head_norm) call.head_gains = dn_rig_floats(ops, t->gains, 2 * (size_t)c->head_size);
  dn_plan plan = {ops};
  dn_attend(&plan, &t->attention, &call);
  run_steps(t, &plan);
  const void *output = dn_rig_read(ops, t->output.buffer);
  for (uint32_t head = 0; output && head < c->kv_heads; head++)
    if (t->longest < 1000 || head + 1 == c->kv_heads) compare_head(t, head, output, verdict);
  if (warm_up > 0)
    verdict->micros = time_copies(t, &plan, call, warm_up);
  else
    dn_rig_replay(&plan, &t->step.shape, t->output.buffer, verdict);
  dn_plan_free(&plan);
}

bool dn_check_attention(const dn_trial *given, const dn_attention_case *c, dn_verdict *verdict, dunlin_error *err) {
  trial t = {c, given->seed * 16};
  *verdict = (dn_verdict){0};
  dn_trial_start(given, &t.ops);
  if (make_data(&t)) run(&t, given->warm_up, verdict);
  bool ok = dn_ops_check(&t.ops, err);
  dn_ops_end(&t.ops);
  return ok;
}
