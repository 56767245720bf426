#include "onnx/attend.h"

#include <math.h>
#include <string.h>

enum { RUN_BYTES = 28, SPARE_TOKENS = 2 }; // see run.wgsl and step.wgsl

static bool given(const dn_value *value) { return value && value->type; }
static uint32_t group_of(const dn_problem *p) { return p->heads / p->kv_heads; }
static uint32_t head_size_of(const dn_problem *p) { return DN_ROUND_UP(DN_MAX(p->k.size, p->v.size), 16); }

static bool in_place(const dn_node *node, const dn_heads_source *side) {
  return side->present && node->in_place[side->present - node->out];
}

// Attention reads an f32 bias where it is, unless a mask must join it.
static bool joins_bias(const dn_problem *p) {
  return given(p->mask) || (given(p->bias) && p->bias->type != DUNLIN_F32);
}
static uint64_t bias_count(const dn_sizes *s) { return (uint64_t)s->bias[0] * s->bias[1] * s->bias[2] * s->bias[3]; }

static bool measure_bias(dn_node *node, const dn_problem *p, dunlin_error *err) {
  dn_sizes *s = &node->sizes;
  const dn_value *bias = p->bias;
  if (given(bias)) {
    if (!DN_SHAPED(err, bias, node->floats, bias->dims[0] == 1 ? 1 : s->sequences, bias->dims[1] == 1 ? 1 : p->heads,
                   s->length, DN_ANY))
      return false;
    uint32_t least = p->lengths ? s->length : s->keys; // all that the host knows
    if (bias->dims[3] < least) return dn_invalid(err, "attention_bias covers %u keys, not %u", bias->dims[3], least);
    memcpy(s->given_bias, bias->dims, sizeof s->given_bias);
    memcpy(s->bias, bias->dims, sizeof s->bias);
  }
  if (given(p->mask))
    memcpy(s->bias, (uint32_t[]){s->sequences, DN_MAX(s->bias[1], 1), DN_MAX(s->bias[2], s->mask_rows), s->keys},
           sizeof s->bias);
  return true;
}

bool dn_attend_measure(dn_node *node, dunlin_error *err) {
  const dn_problem *p = &((dn_attend_state *)node->state)->problem;
  const dn_sizes *s = &node->sizes;
  uint32_t head_size = head_size_of(p);
  if (head_size > DN_MAX_HEAD_SIZE)
    return dn_unsupported(err, "a head size of %u is above %d", DN_MAX(p->k.size, p->v.size), DN_MAX_HEAD_SIZE);
  if (!s->tokens || !s->sequences || !s->keys) return dn_invalid(err, "there must be a query and a key");
  if (s->tokens > DN_MAX_WORKGROUPS || s->sequences > DN_MAX_WORKGROUPS || p->heads > DN_MAX_WORKGROUPS)
    return dn_unsupported(err, "query has more than %d tokens, sequences or heads", DN_MAX_WORKGROUPS);
  if ((uint64_t)s->sequences * s->keys > INT32_MAX) return dn_unsupported(err, "there are 2^31 keys or more");
  if (p->softcap < 0) return dn_invalid(err, "softcap cannot be negative");
  if (!measure_bias(node, p, err) || (p->turn.tables && !dn_measure_turn(node, p->turn, p->k.size, err))) return false;
  uint64_t octets = (uint64_t)s->sequences * s->keys * p->kv_heads * head_size / 8;
  node->shape.counts[DN_ROWS] = dn_workgroups(DN_MAX(4 * octets, joins_bias(p) ? bias_count(s) : 0));
  return true;
}

// ---- Recording ----

static void add_step(dn_node *node, dn_plan *plan, dn_slice runs, uint32_t pages) {
  const dn_attend_state *state = node->state;
  const dn_problem *p = &state->problem;
  const dn_step *step = &state->step;
  uint32_t rows = state->attention.choice.tiled.rows;
  dn_plan_set(plan, "GROUP=%u ROWS=%u WINDOW=%u PAGED=%d", group_of(p), rows, p->window, p->block != 0);
  dn_plan_bind(plan, "runs", runs);
  dn_offer(node, plan, "lengths", p->lengths);
  dn_offer(node, plan, "totals", p->totals);
  dn_node_add(node, plan, "onnx/attention/runs.wgsl", DN_FIXED);

  dn_plan_set(plan, "GROUP=%u ROWS=%u WINDOW=%u CAUSAL=%d SEQUENCES=%u PAGES=%u WIDE_IDS=%d", group_of(p), rows,
              p->window, p->causal, step->limits.sequences, pages,
              given(p->position_ids) && p->position_ids->type == DUNLIN_I64);
  dn_plan_bind(plan, "runs", runs);
  dn_plan_bind(plan, "tokens", step->on_gpu.tokens);
  dn_plan_bind(plan, "tiles", step->on_gpu.tiles);
  dn_plan_bind(plan, "pages", step->on_gpu.pages);
  dn_offer(node, plan, "position_ids", p->position_ids);
  dn_node_add(node, plan, "onnx/attention/step.wgsl", DN_ROWS);
}

static void add_projection(dn_node *node, dn_plan *plan, const dn_heads_source *side, dn_slice projected) {
  const dn_attend_state *state = node->state;
  const dn_problem *p = &state->problem;
  bool queries = side == &p->q, new_keys = !queries && !p->block;
  dn_plan_set(plan, "HEADS=%u GROUP=%u SIZE=%u HEAD_SIZE=%u NEW_KEYS=%d EPSILON=%u", queries ? p->heads : p->kv_heads,
              queries ? group_of(p) : 1, side->size, head_size_of(p), new_keys, dn_float_bits(side->epsilon));
  dn_plan_set(plan, "FIRST=%u HEAD_STRIDE=%u TOKEN_STRIDE=%u HEADS_FIRST=%d FIRST_BIAS=%u", side->first,
              side->head_stride, side->token_stride, side->heads_first, side->first_bias);
  dn_offer_turn(node, plan, side == &p->v ? (dn_turn){0} : p->turn);
  dn_offer(node, plan, "source", side->tensor);
  dn_offer(node, plan, "bias", side->bias);
  dn_offer(node, plan, "gains", side->gains);
  dn_plan_bind(plan, "tokens", state->step.on_gpu.tokens);
  dn_plan_bind(plan, "projected", projected);
  dn_node_add(node, plan, "onnx/attention/project.wgsl", new_keys ? DN_ROWS : DN_TOKENS);
}

// See history.wgsl.
static void offer_history(dn_node *node, dn_plan *plan, const dn_heads_source *side, dn_slice runs, dn_value *past,
                          dn_slice projected) {
  const dn_problem *p = &((dn_attend_state *)node->state)->problem;
  dn_plan_set(plan, "HEADS=%u SIZE=%u WINDOW=%u PAGED=%d BLOCK=%u with_projected=%d", p->kv_heads, side->size,
              p->window, p->block != 0, p->block, projected.size != 0);
  dn_plan_bind(plan, "runs", runs);
  dn_plan_bind(plan, "projected", projected);
  dn_offer(node, plan, "past", past);
  dn_offer(node, plan, "block_table", p->block_table);
}

// Takes keys or values from the caller's tensors to its present, and to the engine's cache.
static void add_side(dn_node *node, dn_plan *plan, const dn_heads_source *side, dn_slice runs, dn_slice projected,
                     const dn_kv_cache *cache) {
  const dn_attend_state *state = node->state;
  const dn_problem *p = &state->problem;
  bool appends = in_place(node, side);
  add_projection(node, plan, side, projected);
  if (appends || given(side->present)) {
    offer_history(node, plan, side, runs, appends ? NULL : side->past, projected);
    dn_plan_set(plan, "IN_PLACE=%d HEAD_SIZE=%u", appends, head_size_of(p));
    dn_plan_bind(plan, "tokens", state->step.on_gpu.tokens);
    dn_offer(node, plan, "present", given(side->present) ? side->present : side->past);
    dn_node_add(node, plan, "onnx/attention/present.wgsl", appends ? DN_TOKENS : DN_ROWS);
  }
  for (uint32_t first = 0; first < p->kv_heads; first += cache->shard_heads) {
    dn_plan_cache(plan, &state->attention, cache, first);
    offer_history(node, plan, side, runs, side->past, appends ? (dn_slice){0} : projected);
    dn_plan_set(plan, "SIDE=%s", side == &p->k ? "k" : "v");
    dn_node_add(node, plan, "onnx/attention/import.wgsl", DN_ROWS);
  }
}

static dn_slice add_bias(dn_node *node, dn_plan *plan, const dn_problem *p) {
  if (!joins_bias(p)) return given(p->bias) ? dn_borrow(node, p->bias) : (dn_slice){0};
  dn_slice joined = dn_scratch(node, 4 * bias_count(&node->sizes));
  dn_plan_set(plan, "MASK_LENGTHS=%d FILTER=%u", given(p->mask) && p->mask->rank == 1, dn_float_bits(p->mask_filter));
  dn_offer(node, plan, "given", p->bias);
  dn_offer(node, plan, "mask", p->mask);
  dn_plan_bind(plan, "joined", joined);
  dn_node_add(node, plan, "onnx/attention/bias.wgsl", DN_ROWS);
  return joined;
}

static dn_slice add_sinks(dn_node *node, dn_plan *plan, const dn_problem *p) {
  dn_slice sinks = dn_scratch(node, 4ULL * p->heads);
  dn_plan_set(plan, "HEADS=%u", p->heads);
  dn_offer(node, plan, "given", p->sinks);
  dn_plan_bind(plan, "sinks", sinks);
  dn_node_add(node, plan, "onnx/attention/sinks.wgsl", DN_FIXED);
  return sinks;
}

// Makes the engine's step and attention, which have no buffers yet.
static bool create_attention(dn_node *node) {
  dn_attend_state *state = node->state;
  const dn_problem *p = &state->problem;
  const dn_sizes *s = &node->sizes;
  dn_ops *sizing = &node->recorder->sizing;
  const dn_kv_type *type = node->floats == DUNLIN_F32 ? &dn_kv_f32 : dn_kv_types;
  dn_attention_shape shape = {
      .heads = p->heads,
      .kv_heads = p->kv_heads,
      .head_size = head_size_of(p),
      .scale = p->scale ? p->scale : 1 / sqrtf((float)p->k.size),
      .k_type = type,
      .v_type = type,
      .softcap = p->softcap,
      .windows = p->window != 0,
      .sinks = given(p->sinks) || p->smooth,
      .bias = given(p->bias) || given(p->mask),
      .imported = true,
  };
  dn_attention_choice choice;
  const dn_tiled_variant *forced = node->recorder->device->attention;
  dn_heads heads = dn_heads_of(shape.head_size, group_of(p), type, type);
  if (!dn_choose_attention(&sizing->caps, heads, &choice) || (forced && !dn_tiled_runs(&sizing->caps, forced, heads)))
    return dn_unsupported(dn_ops_failure(sizing), "no attention kernel for a head size of %u fits this device",
                          shape.head_size);
  choice.tiled = *(forced ? forced : dn_tiled_for(&choice, s->tokens)); // one variant, since the GPU lists the tiles
  choice.wide.rows = 0;
  dn_step_limits limits = {s->tokens + SPARE_TOKENS, s->sequences + 1, .context = s->keys};
  if ((limits.tiles = dn_attention_tiles(&shape, &choice, limits)) > DN_MAX_WORKGROUPS)
    return dn_unsupported(dn_ops_failure(sizing), "query has too many tokens and heads for one dispatch");
  dn_step_create(&state->step, sizing, limits);
  state->attention = dn_attention_create(sizing, &shape, &choice, &state->step);
  return dn_ops_check(sizing, NULL);
}

static void share(dn_node *node, dn_slice *slice) { *slice = dn_scratch(node, slice->size); }

void dn_attend_record(dn_node *node) {
  dn_attend_state *state = node->state;
  const dn_problem *p = &state->problem;
  const dn_sizes *s = &node->sizes;
  dn_ops *sizing = &node->recorder->sizing;
  dn_attention *attention = &state->attention;
  dn_plan *plan = dn_node_plan(node, UINT32_MAX);
  if (!plan || (!attention->step && !create_attention(node))) return;
  uint32_t head_size = head_size_of(p), pages = DN_CEIL_DIV(s->keys, DN_PAGE_TOKENS);
  dn_kv_cache cache = dn_kv_cache_create(sizing, &attention->shape, s->sequences * pages);
  dn_operand output = dn_operand_create(sizing, DN_FORM_F32, s->tokens, p->heads * head_size, false);
  output.tile = 1; // plain rows
  if (!dn_ops_check(sizing, NULL)) return;

  dn_slice *shared[] = {&attention->queries,       &output.buffer,
                        &attention->partials,      &state->step.on_gpu.tokens,
                        &state->step.on_gpu.tiles, &state->step.on_gpu.pages};
  for (size_t i = 0; i < DN_COUNT(shared); i++) share(node, shared[i]);
  dn_slice runs = dn_scratch(node, RUN_BYTES * (s->sequences + 1ULL));
  uint64_t new_keys = p->block ? s->tokens : (uint64_t)s->sequences * s->new_keys;
  dn_slice projected = dn_scratch(node, new_keys * p->kv_heads * dn_kv_bytes(attention->shape.k_type, head_size));
  for (uint32_t i = 0; i < DN_CEIL_DIV(p->kv_heads, cache.shard_heads); i++) {
    share(node, &cache.shards[i].k);
    share(node, &cache.shards[i].v);
  }

  add_step(node, plan, runs, pages);
  add_projection(node, plan, &p->q, attention->queries);
  add_side(node, plan, &p->k, runs, projected, &cache);
  add_side(node, plan, &p->v, runs, projected, &cache);
  dn_attention_call call = {&cache, .min_tokens = 1, .max_tokens = s->tokens, .output = &output};
  call.bias = add_bias(node, plan, p);
  if (attention->shape.sinks) call.sinks = add_sinks(node, plan, p);
  dn_attend(plan, attention, &call);
  dn_export from = {output.buffer, 1, 4 * output.words, p->heads * p->v.size, p->v.size, head_size};
  dn_node_export(node, plan, from, DN_TOKENS);
}

// The engine chooses the splits for a stand-in of the step: runs of equal length that each have the most keys.
void dn_attend_prepare(dn_node *node) {
  dn_attend_state *state = node->state;
  const dn_problem *p = &state->problem;
  dn_sizes *s = &node->sizes;
  dn_step *step = &state->step;
  uint32_t keys = p->window ? DN_MIN(p->window, s->keys) : s->keys;
  dn_step_clear(step);
  step->sequence_count = s->sequences;
  for (uint32_t i = 0; i < s->tokens; i++)
    step->tokens[i] = (dn_step_token){.sequence = i * s->sequences / s->tokens, .end_key = keys};
  step->shape.counts[DN_TOKENS] = s->tokens;
  step->shape.counts[DN_ROWS] = node->shape.counts[DN_ROWS];
  step->shape.pairs = (uint64_t)s->tokens * keys;
  dn_attention_prepare(&state->attention);
  node->shape = step->shape;
  if (p->block) // its runs can have any lengths
    node->shape.counts[DN_TILES] = dn_attention_tiles(&state->attention.shape, &state->attention.choice,
                                                      (dn_step_limits){s->tokens, s->sequences + 1});
  s->splits = node->shape.counts[DN_SPLITS];
  s->tiles = node->shape.counts[DN_TILES];
}
