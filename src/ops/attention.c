#include "ops/attention.h"

const dn_kv_type dn_kv_types[] = {
    {"f16", "half", 16},
    {"q8_0", "q8", 8, .spin = true},
    {"q4_0", "q4", 4, .spin = true},
    {"int8", "q8", 8, .whole = true},
    {"turbo4", "normal4", 4, .whole = true, .spin = true},
};
const size_t dn_kv_type_count = DN_COUNT(dn_kv_types);

const dn_kv_type dn_kv_f32 = {"f32", "float", 32};

enum { MAX_SPLITS = 128, PARTIAL_ROOM = 512 };

uint32_t dn_kv_bytes(const dn_kv_type *type, uint32_t head_size) {
  uint32_t scales = type->bits >= 16 ? 0 : type->whole ? 1 : DN_CEIL_DIV(head_size, 16 * type->bits);
  return (head_size / 8 + scales) * type->bits;
}

static uint32_t group_of(const dn_attention_shape *shape) { return shape->heads / shape->kv_heads; }

dn_heads dn_heads_of(uint32_t size, uint32_t group, const dn_kv_type *k_type, const dn_kv_type *v_type) {
  return (dn_heads){size, group, k_type == &dn_kv_f32, k_type->bits < 16 && v_type->bits < 16};
}

// The kernels that take one token for each sequence have no binding to spare for a bias.
static bool may_decode(const dn_attention_shape *shape) { return !shape->imported && !shape->bias; }

// Whether results pass through the merge even if the keys are not split. Only it has a binding to spare for sinks;
// and tiles emit a piece of a head at a time, while rotating values back takes all of it.
static bool always_merges(const dn_attention_shape *shape, bool tiled) {
  return shape->sinks || (tiled && shape->v_type->spin);
}

uint32_t dn_attention_tiles(const dn_attention_shape *shape, const dn_attention_choice *choice, dn_step_limits limits) {
  uint32_t rows = DN_MIN(choice->tiled.rows, dn_tiled_for(choice, limits.tokens)->rows);
  return limits.tokens * group_of(shape) / rows + limits.sequences;
}

dn_attention dn_attention_create(dn_ops *ops, const dn_attention_shape *shape, const dn_attention_choice *choice,
                                 dn_step *step) {
  uint64_t tokens = step->limits.tokens, head_size = shape->head_size;
  uint64_t rows = DN_MAX(choice->tiled.rows, choice->wide.rows); // the last tile reads past the last token
  dn_attention attention = {*shape, *choice, step};
  attention.partial_room =
      DN_MAX(DN_MAX(PARTIAL_ROOM, step->limits.sequences), always_merges(shape, true) ? (uint32_t)tokens : 0);
  attention.queries = dn_ops_buffer(ops, (tokens * shape->heads + rows * shape->kv_heads) * head_size *
                                             (shape->k_type == &dn_kv_f32 ? 4 : 2));
  attention.partials = dn_ops_buffer(ops, (uint64_t)attention.partial_room * shape->heads * (head_size + 4) * 4);
  return attention;
}

static bool decodes(const dn_attention *attention) {
  return may_decode(&attention->shape) && attention->step->shape.counts[DN_TOKENS] == attention->step->sequence_count;
}

static const dn_tiled_variant *step_variant(const dn_attention *attention) {
  return dn_tiled_for(&attention->choice, attention->step->shape.counts[DN_TOKENS]);
}

// The last tiles of a causal run have the most keys, so they come first, and the short ones fill the gaps at the end.
static uint32_t list_tiles(const dn_attention *attention) {
  const dn_step *step = attention->step;
  uint32_t group = group_of(&attention->shape), rows = step_variant(attention)->rows, count = 0;
  for (uint32_t end = step->shape.counts[DN_TOKENS], first = end; end; end = first) {
    while (first && step->tokens[first - 1].sequence == step->tokens[end - 1].sequence) first--;
    for (uint32_t i = DN_CEIL_DIV((end - first) * group, rows); i--;)
      step->tiles[count++] =
          (dn_step_tile){first * group + i * rows, DN_MIN(first * group + (i + 1) * rows, end * group)};
  }
  return count;
}

void dn_attention_prepare_as(const dn_attention *attention, uint32_t splits) {
  dn_step *step = attention->step;
  bool decode = decodes(attention), split = splits > 1 || always_merges(&attention->shape, !decode);
  step->shape.conditions |= (decode ? DN_WHEN_DECODE : DN_WHEN_TILED) | (split ? DN_WHEN_SPLIT : DN_WHEN_WHOLE);
  step->shape.conditions |= step->shape.counts[DN_TOKENS] > DN_NARROW_TOKENS ? DN_WHEN_WIDE : DN_WHEN_NARROW;
  step->shape.counts[DN_TILES] = decode ? 0 : list_tiles(attention);
  step->shape.counts[DN_SPLITS] = splits;
  for (uint32_t i = 0; i < step->shape.counts[DN_TOKENS]; i++) step->tokens[i].splits = splits;
}

// Keys are split when that gives idle cores work, and there are enough of them to pay for the merge.
void dn_attention_prepare(const dn_attention *attention) {
  const dn_step *step = attention->step;
  const dn_attention_choice *choice = &attention->choice;
  uint32_t tokens = step->shape.counts[DN_TOKENS], keys = 0;
  for (uint32_t i = 0; i < tokens; i++) keys = DN_MAX(keys, step->tokens[i].end_key - step->tokens[i].first_key);
  uint32_t groups, turns, per_core = 3; // workgroups for each split; the most splits that pay; what fills a core
  if (!decodes(attention)) {
    groups = list_tiles(attention) * attention->shape.kv_heads;
    turns = DN_CEIL_DIV(keys, 4 * DN_MAX(step_variant(attention)->keys, DN_MAX(tokens, 1)));
    per_core = 2;
  } else if (choice->fused.rows) {
    groups = tokens * attention->shape.kv_heads;
    turns = DN_CEIL_DIV(keys, choice->fused.keys);
    per_core = 2;
  } else {
    groups = tokens * attention->shape.heads / choice->decode[1].queries;
    turns = DN_CEIL_DIV(keys, choice->decode[1].keys);
  }
  if (decodes(attention) && keys <= 3 * choice->decode[0].keys) turns = 1;
  uint32_t splits = DN_MIN(per_core * step->ops->tuning.cores / DN_MAX(groups, 1),
                           DN_MIN(MAX_SPLITS, attention->partial_room / DN_MAX(tokens, 1)));
  uint32_t turns_each = DN_CEIL_DIV(turns, DN_MAX(splits, 1));
  dn_attention_prepare_as(attention, turns_each ? DN_CEIL_DIV(turns, turns_each) : 1);
}

dn_kv_cache dn_kv_cache_create(dn_ops *ops, const dn_attention_shape *shape, uint32_t pages) {
  uint64_t k_bytes = (uint64_t)pages * DN_PAGE_TOKENS * dn_kv_bytes(shape->k_type, shape->head_size);
  uint64_t v_bytes = (uint64_t)pages * DN_PAGE_TOKENS * dn_kv_bytes(shape->v_type, shape->head_size);
  dn_kv_cache cache = {dn_shard_size(ops, DN_MAX(k_bytes, v_bytes), 1, shape->kv_heads)};
  uint32_t count = DN_CEIL_DIV(shape->kv_heads, cache.shard_heads);
  cache.shards = dn_ops_alloc(ops, count, sizeof *cache.shards);
  for (uint32_t i = 0; cache.shards && i < count; i++) {
    uint32_t heads = DN_MIN(cache.shard_heads, shape->kv_heads - i * cache.shard_heads);
    cache.shards[i].k = dn_ops_buffer(ops, heads * k_bytes);
    cache.shards[i].v = dn_ops_buffer(ops, heads * v_bytes);
  }
  return cache;
}

static void offer_common(dn_plan *plan, const dn_attention *attention) {
  const dn_attention_shape *shape = &attention->shape;
  dn_plan_set(plan, "ALL_HEADS=%u HEAD_SIZE=%u SCALE=%u V_SPIN=%d", shape->heads, shape->head_size,
              dn_float_bits(shape->scale), shape->v_type->spin);
  dn_plan_set(plan, "SOFTCAP=%u BIAS=%d SINKS=%d ADJUSTS=%d", dn_float_bits(shape->softcap), shape->bias, shape->sinks,
              shape->softcap != 0 || shape->bias || shape->scale < 1e-6F);
  dn_plan_bind(plan, "tokens", attention->step->on_gpu.tokens);
  dn_plan_bind(plan, "partials", attention->partials);
  dn_plan_bind(plan, "queries", attention->queries);
}

// Returns the shard's number of heads.
static uint32_t offer_cache(dn_plan *plan, const dn_attention *attention, const dn_kv_cache *cache, uint32_t first) {
  const dn_attention_shape *shape = &attention->shape;
  const dn_kv_type *k = shape->k_type, *v = shape->v_type;
  uint32_t heads = DN_MIN(cache->shard_heads, shape->kv_heads - first);
  offer_common(plan, attention);
  dn_plan_set(plan, "FIRST_KV_HEAD=%u KV_HEADS=%u GROUP=%u SEQUENCES=%u WINDOWS=%d", first, heads, group_of(shape),
              attention->step->limits.sequences, shape->windows);
  dn_plan_set(plan, "K_CODING=%s K_BITS=%u K_WHOLE=%d K_SPIN=%d V_CODING=%s V_BITS=%u V_WHOLE=%d", k->coding, k->bits,
              k->whole, k->spin, v->coding, v->bits, v->whole);
  dn_plan_bind(plan, "pages", attention->step->on_gpu.pages);
  dn_plan_bind(plan, "k_cache", cache->shards[first / cache->shard_heads].k);
  dn_plan_bind(plan, "v_cache", cache->shards[first / cache->shard_heads].v);
  return heads;
}

static void offer_projection(dn_plan *plan, const dn_attention_shape *shape, const dn_attention_call *call) {
  dn_plan_set(plan, "APPENDS=%d ROTARY_QUADS=%u HEAD_NORM=%d VALUE_NORM=%d EPSILON=%u GROWTH=%u GROWTH_PERIOD=%u",
              !call->borrows, shape->rotary_quads, call->head_gains.size != 0, shape->norms_values,
              dn_float_bits(shape->epsilon), dn_float_bits(shape->query_growth), shape->growth_period);
  dn_plan_mixer_inputs(plan, &call->inputs);
  dn_plan_bind(plan, "rotary", shape->rotary);
  dn_plan_bind(plan, "head_gains", call->head_gains);
}

static void offer_output(dn_plan *plan, const dn_attention_call *call, bool projects, bool split) {
  dn_plan_set(plan, "GATED=%d", call->gated && !split);
  if (split) return;
  if (call->gated && !projects) dn_plan_mixer_inputs(plan, &call->inputs);
  dn_plan_output(plan, call->output);
}

static dn_launch attending(const dn_attention_shape *shape, uint32_t kv_heads, dn_extent x, dn_extent y,
                           unsigned when) {
  uint64_t size = shape->head_size,
           bytes = dn_kv_bytes(shape->k_type, shape->head_size) + dn_kv_bytes(shape->v_type, shape->head_size);
  return (dn_launch){"attention", {x, y, {DN_SPLITS}}, when, 4 * size * kv_heads * group_of(shape), bytes * kv_heads,
                     true};
}

static void add_decode(dn_plan *plan, const dn_attention *attention, const dn_attention_call *call, uint32_t first,
                       bool split) {
  // Many sequences fill the cores as splits do, and then the same tiles are best.
  const dn_decode_variant *v = &attention->choice.decode[split || call->min_tokens > DN_VECTOR_TOKENS];
  uint32_t heads = offer_cache(plan, attention, call->cache, first) * group_of(&attention->shape);
  offer_projection(plan, &attention->shape, call);
  dn_plan_set(plan, "THREADS=%u KEYS=%u QUERIES=%u SLICES=%u MERGED=%u SPLIT=%d", v->threads, v->keys, v->queries,
              v->slices, v->merged, split);
  offer_output(plan, call, true, split);
  dn_launch launch =
      attending(&attention->shape, heads / group_of(&attention->shape), (dn_extent){DN_FIXED, heads / v->queries},
                (dn_extent){DN_TOKENS}, DN_WHEN_DECODE | (split ? DN_WHEN_SPLIT : DN_WHEN_WHOLE));
  dn_plan_add(plan, "attention/decode.wgsl", launch);
}

static void add_append(dn_plan *plan, const dn_attention *attention, const dn_attention_call *call, uint32_t first) {
  uint32_t heads = offer_cache(plan, attention, call->cache, first) * group_of(&attention->shape);
  uint32_t queries = 4; // with a key and a value, the largest heads fit 16 KiB
  while (group_of(&attention->shape) % queries) queries--;
  offer_projection(plan, &attention->shape, call);
  dn_plan_set(plan, "THREADS=64 QUERIES=%u", queries);
  dn_launch launch = {"rotary and append", {{DN_FIXED, heads / queries}, {DN_TOKENS}}, DN_WHEN_TILED};
  dn_plan_add(plan, "attention/append.wgsl", launch);
}

static void add_tiled(dn_plan *plan, const dn_attention *attention, const dn_attention_call *call, uint32_t first,
                      unsigned when) {
  const dn_caps *caps = &plan->ops->caps;
  bool fused = when & DN_WHEN_DECODE, split = when & DN_WHEN_SPLIT;
  const dn_attention_choice *choice = &attention->choice;
  const dn_tiled_variant *v = fused ? &choice->fused : when & DN_WHEN_WIDE ? &choice->wide : &choice->tiled;
  uint32_t heads = offer_cache(plan, attention, call->cache, first);
  dn_plan_set(plan,
              "PRODUCTS=%s THREADS=%u ROWS=%u KEYS=%u SUBGROUPS=%u LANES=%u HOLD=%d LATE_VALUES=%d SPLIT=%d FUSED=%d",
              dn_tiled_kernel_name(v->kernel), dn_tiled_threads(caps, v), v->rows, v->keys, v->workers, v->lanes,
              v->hold, v->late_values, split, fused);
  dn_plan_set(plan, "MATRIX_M=%u MATRIX_N=%u MATRIX_K=%u", caps->matrix.m, caps->matrix.n, caps->matrix.k);
  dn_plan_set(plan, "SHUFFLE=%u UNROLL=%d", dn_tiled_shuffle(caps, v), attention->shape.head_size <= v->max_unrolled);
  dn_plan_bind(plan, "tiles", attention->step->on_gpu.tiles);
  dn_plan_bind(plan, "attention_bias", call->bias);
  if (fused) offer_projection(plan, &attention->shape, call);
  offer_output(plan, call, fused, split);
  dn_extent tiles = {fused ? DN_TOKENS : DN_TILES};
  dn_plan_add(plan, v->kernel == DN_TILED_ROWS ? "attention/rows.wgsl" : "attention/tiled.wgsl",
              attending(&attention->shape, heads, (dn_extent){DN_FIXED, heads}, tiles, when));
}

static void add_prefill(dn_plan *plan, const dn_attention *attention, const dn_attention_call *call, uint32_t first,
                        unsigned when) {
  if (!always_merges(&attention->shape, true))
    add_tiled(plan, attention, call, first, when | DN_WHEN_TILED | DN_WHEN_WHOLE);
  add_tiled(plan, attention, call, first, when | DN_WHEN_TILED | DN_WHEN_SPLIT);
}

static void add_merge(dn_plan *plan, const dn_attention *attention, const dn_attention_call *call) {
  const dn_attention_shape *shape = &attention->shape;
  uint32_t quads = shape->head_size / 4,
           most = plan->ops->tuning.class == DN_CLASS_LARGE && call->max_tokens <= DN_VECTOR_TOKENS ? 16 : 2;
  offer_common(plan, attention);
  dn_plan_set(plan, "THREADS=%u", DN_MIN(DN_MIN(plan->ops->caps.max_threads, 512) / quads, most) * quads);
  dn_plan_bind(plan, "sinks", call->sinks);
  dn_plan_bind(plan, "attention_bias", call->bias); // declared with the softmax, though not read here
  offer_output(plan, call, false, false);
  dn_plan_add(plan, "attention/merge.wgsl",
              (dn_launch){"merge", {{DN_FIXED, shape->heads}, {DN_TOKENS}}, DN_WHEN_SPLIT});
}

void dn_plan_cache(dn_plan *plan, const dn_attention *attention, const dn_kv_cache *cache, uint32_t first_head) {
  offer_cache(plan, attention, cache, first_head);
}

void dn_attend(dn_plan *plan, const dn_attention *attention, const dn_attention_call *call) {
  const dn_attention_shape *shape = &attention->shape;
  for (uint32_t first = 0; call->cache->shards && first < shape->kv_heads; first += call->cache->shard_heads) {
    if (may_decode(shape) && call->min_tokens <= attention->step->limits.sequences) {
      if (!always_merges(shape, false)) add_decode(plan, attention, call, first, false);
      if (attention->choice.fused.rows)
        add_tiled(plan, attention, call, first, DN_WHEN_DECODE | DN_WHEN_SPLIT);
      else
        add_decode(plan, attention, call, first, true);
    }
    if (!may_decode(shape) || call->max_tokens > 1) {
      if (!shape->imported) add_append(plan, attention, call, first);
      bool both = attention->choice.wide.rows != 0;
      if (!both || call->min_tokens <= DN_NARROW_TOKENS)
        add_prefill(plan, attention, call, first, both ? DN_WHEN_NARROW : 0);
      if (both && call->max_tokens > DN_NARROW_TOKENS) add_prefill(plan, attention, call, first, DN_WHEN_WIDE);
    }
  }
  add_merge(plan, attention, call);
}
