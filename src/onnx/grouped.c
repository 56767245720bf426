// GroupQueryAttention and PagedAttention, which differ in where their sequences and caches are.
#include "onnx/attend.h"

enum { QUERY, KEY, VALUE, PAST_KEY, PAST_VALUE };
enum { SEQLENS_K = 5, TOTAL_LENGTH, COSINES, POSITION_IDS = 9, ATTENTION_BIAS, HEAD_SINK, NORM_GAINS = 14 };
enum { CUMULATIVE = 5, PAST_SEQLENS, BLOCK_TABLE, PAGED_COSINES, PAGED_NORM_GAINS = 12 }; // HEAD_SINK is the same
enum { OUTPUT, PRESENT_KEY, PRESENT_VALUE };
enum { NUM_HEADS, KV_NUM_HEADS, SCALE, SOFTCAP, WINDOW, DO_ROTARY, INTERLEAVED, EPSILON, CAUSAL, SMOOTH, OWN_EPSILONS };

// Queries, keys and values are rows of whole heads: three tensors, or one that packs them in that order.
static bool measure_sources(dn_node *node, dn_problem *p, dunlin_error *err) {
  dn_value *query = &node->in[QUERY], *key = &node->in[KEY], *value = &node->in[VALUE];
  if (!key->type != !value->type) return dn_invalid(err, "key and value go together");
  if (!dn_fixed(query, query->rank - 1, query->rank, err)) return false;
  uint32_t width = query->dims[query->rank - 1];
  uint64_t heads = p->heads + (key->type ? 0 : 2ULL * p->kv_heads);
  uint32_t size = (uint32_t)(width / heads), kv_width = p->kv_heads * size;
  if (width % heads || size % 2)
    return dn_invalid(err, "query's %u channels are not %llu heads of an even size", width, (unsigned long long)heads);
  p->q = (dn_heads_source){query, size, 0, size, width};
  if (key->type) {
    p->k = (dn_heads_source){key, size, 0, size, kv_width};
    p->v = (dn_heads_source){value, size, 0, size, kv_width};
  } else {
    p->k = (dn_heads_source){query, size, p->heads * size, size, width};
    p->v = (dn_heads_source){query, size, p->heads * size + kv_width, size, width};
  }
  return dn_shaped_like(key, query, kv_width, err) && dn_shaped_like(value, query, kv_width, err) &&
         dn_shaped_like(&node->out[OUTPUT], query, p->heads * size, err);
}

static bool measure_norms(dn_node *node, dn_problem *p, dn_value *gains, dunlin_error *err) {
  if (!gains[0].type != !gains[1].type) return dn_invalid(err, "q_norm_weight and k_norm_weight go together");
  for (int i = 0; i < 2; i++) {
    dn_heads_source *side = i ? &p->k : &p->q;
    double own = node->attributes[OWN_EPSILONS + i];
    side->gains = &gains[i];
    side->epsilon = (float)(own ? own : node->attributes[EPSILON]);
    if (side->epsilon <= 0) return dn_invalid(err, "qk_norm_epsilon and its like must be positive");
    if (!DN_SHAPED(err, &gains[i], node->floats, side->size)) return false;
  }
  return true;
}

static bool measure_common(dn_node *node, dn_problem *p, dn_value *cosines, dn_value *gains, dunlin_error *err) {
  const double *a = node->attributes;
  if (a[NUM_HEADS] < 1 || a[KV_NUM_HEADS] < 1 || (uint32_t)a[NUM_HEADS] % (uint32_t)a[KV_NUM_HEADS])
    return dn_invalid(err, "num_heads = %g is no positive multiple of kv_num_heads = %g", a[NUM_HEADS],
                      a[KV_NUM_HEADS]);
  if (a[WINDOW] != -1 && (a[WINDOW] < 1 || !a[CAUSAL]))
    return dn_unsupported(err, "local_window_size must be -1 or, with a causal mask, positive");
  if (!a[DO_ROTARY] && (cosines[0].type || cosines[1].type))
    return dn_invalid(err, "cos_cache and sin_cache need do_rotary");
  *p = (dn_problem){
      .heads = (uint32_t)a[NUM_HEADS],
      .kv_heads = (uint32_t)a[KV_NUM_HEADS],
      .scale = (float)a[SCALE],
      .softcap = (float)a[SOFTCAP],
      .causal = a[CAUSAL] != 0,
      .smooth = a[SMOOTH] > 0, // exporters write -1 for no
      .window = (uint32_t)DN_MAX(a[WINDOW], 0),
      .turn = {a[DO_ROTARY] ? cosines : NULL, a[INTERLEAVED] != 0},
      .sinks = &node->in[HEAD_SINK],
  };
  if (!measure_sources(node, p, err)) return false;
  p->k.past = &node->in[PAST_KEY];
  p->v.past = &node->in[PAST_VALUE];
  p->k.present = &node->out[PRESENT_KEY];
  p->v.present = &node->out[PRESENT_VALUE];
  return measure_norms(node, p, gains, err) && DN_SHAPED(err, p->sinks, node->floats, p->heads);
}

static bool same_place(const dn_value *a, const dn_value *b) {
  return a->type && b->type && a->given->buffer == b->given->buffer && a->given->offset == b->given->offset;
}

static bool measure_caches(dn_node *node, const dn_problem *p, dunlin_error *err) {
  dn_sizes *s = &node->sizes;
  if (!p->k.past->type != !p->v.past->type) return dn_invalid(err, "past_key and past_value go together");
  const dn_value *present = p->k.present->type ? p->k.present : p->v.present;
  s->past_room = p->k.past->dims[2];
  s->keys = present->type ? present->dims[2] : s->past_room + s->length;
  for (int i = 0; i < 2; i++) {
    const dn_heads_source *side = i ? &p->v : &p->k;
    bool in_place = side->past->given->buffer && same_place(side->past, side->present);
    node->in_place[PRESENT_KEY + i] = in_place ? side->past : NULL;
    if (!DN_SHAPED(err, side->past, node->floats, s->sequences, p->kv_heads, s->past_room, side->size) ||
        !DN_SHAPED(err, side->present, node->floats, s->sequences, p->kv_heads, in_place ? s->past_room : s->keys,
                   side->size) ||
        !DN_SHAPED(err, side->present, node->floats, DN_ANY, DN_ANY, s->keys, DN_ANY))
      return false;
  }
  return s->keys >= DN_MAX(s->length, s->past_room) ||
         dn_invalid(err, "%s has room for %u keys, fewer than the past or the new ones", present->name, s->keys);
}

static bool measure_grouped(dn_node *node, dunlin_error *err) {
  dn_problem *p = &((dn_attend_state *)node->state)->problem;
  dn_value *in = node->in, *ids = &in[POSITION_IDS];
  if (!DN_SHAPED(err, &in[QUERY], node->floats, DN_ANY, DN_ANY, DN_ANY) ||
      !measure_common(node, p, &in[COSINES], &in[NORM_GAINS], err))
    return false;
  if (ids->type && !p->turn.tables) return dn_invalid(err, "position_ids needs do_rotary");
  p->lengths = &in[SEQLENS_K];
  p->totals = &in[TOTAL_LENGTH];
  p->position_ids = ids;
  p->bias = &in[ATTENTION_BIAS];
  dn_sizes *s = &node->sizes;
  s->sequences = in[QUERY].dims[0];
  s->length = s->new_keys = in[QUERY].dims[1];
  s->tokens = s->sequences * s->length;
  return measure_caches(node, p, err) && dn_counted(p->lengths, DUNLIN_I32, s->sequences, err) &&
         dn_counted(p->totals, DUNLIN_I32, 1, err) && dn_indexes(ids, err) &&
         DN_SHAPED(err, ids, ids->type, s->sequences, s->length) && dn_attend_measure(node, err);
}

static bool measure_blocks(dn_node *node, dn_problem *p, dunlin_error *err) {
  dn_sizes *s = &node->sizes;
  s->past_room = p->k.past->dims[0];
  p->block = p->k.past->dims[1];
  for (int i = 0; i < 2; i++) {
    const dn_heads_source *side = i ? &p->v : &p->k;
    node->in_place[PRESENT_KEY + i] = side->past;
    if (!DN_SHAPED(err, side->past, node->floats, s->past_room, p->block, p->kv_heads, side->size) ||
        !dn_fixed(side->past, 0, 2, err) || !dn_shaped_like(side->present, side->past, side->size, err))
      return false;
    if (side->present->type && !same_place(side->past, side->present))
      return dn_unsupported(err, "%s must be %s itself", side->present->name, side->past->name);
  }
  if ((uint64_t)s->table_width * p->block > INT32_MAX)
    return dn_unsupported(err, "block_table covers 2^31 keys or more");
  s->keys = s->table_width * p->block;
  return true;
}

static bool measure_paged(dn_node *node, dunlin_error *err) {
  dn_problem *p = &((dn_attend_state *)node->state)->problem;
  dn_value *in = node->in;
  if (!DN_SHAPED(err, &in[QUERY], node->floats, DN_ANY, DN_ANY) ||
      !DN_SHAPED(err, &in[BLOCK_TABLE], DUNLIN_I32, DN_ANY, DN_ANY) ||
      !measure_common(node, p, &in[PAGED_COSINES], &in[PAGED_NORM_GAINS], err))
    return false;
  p->lengths = &in[PAST_SEQLENS];
  p->totals = &in[CUMULATIVE];
  p->block_table = &in[BLOCK_TABLE];
  dn_sizes *s = &node->sizes;
  s->tokens = in[QUERY].dims[0];
  s->sequences = in[BLOCK_TABLE].dims[0];
  s->table_width = in[BLOCK_TABLE].dims[1];
  return measure_blocks(node, p, err) && DN_SHAPED(err, p->lengths, DUNLIN_I32, s->sequences) &&
         DN_SHAPED(err, p->totals, DUNLIN_I32, s->sequences + 1ULL) && dn_attend_measure(node, err);
}

#define COMMON_ATTRIBUTES                                                                                              \
  [NUM_HEADS] = {"num_heads"}, [KV_NUM_HEADS] = {"kv_num_heads"}, [SCALE] = {"scale", 0, DN_REAL},                     \
  [SOFTCAP] = {"softcap", 0, DN_REAL}, [WINDOW] = {"local_window_size", -1}, [DO_ROTARY] = {"do_rotary", 0, DN_FLAG},  \
  [INTERLEAVED] = {"rotary_interleaved", 0, DN_FLAG}, [EPSILON] = {"qk_norm_epsilon", 1e-6, DN_REAL}

const dn_operator dn_group_query_attention = {
    "GroupQueryAttention",
    {"query", "?key", "?value", "?past_key", "?past_value", "seqlens_k", "total_sequence_length", "?cos_cache",
     "?sin_cache", "?position_ids", "?attention_bias", "?head_sink", "-k_scale", "-v_scale", "?q_norm_weight",
     "?k_norm_weight", "-query_seqlens"},
    {"output", "?present_key", "?present_value", "-output_qk"},
    {COMMON_ATTRIBUTES,
     [CAUSAL] = {"causal", 1, DN_FLAG},
     [SMOOTH] = {"smooth_softmax"},
     [OWN_EPSILONS] = {"q_norm_epsilon", 0, DN_REAL},
     {"k_norm_epsilon", 0, DN_REAL},
     {"qk_output", 0, DN_ONLY_FALLBACK},
     {"sliding_window_cache", 0, DN_ONLY_FALLBACK}},
    .state_size = sizeof(dn_attend_state),
    .measure = measure_grouped,
    .record = dn_attend_record,
    .prepare = dn_attend_prepare,
};

const dn_operator dn_paged_attention = {
    "PagedAttention",
    {"query", "?key", "?value", "key_cache", "value_cache", "cumulative_sequence_length", "past_seqlens", "block_table",
     "?cos_cache", "?sin_cache", "-slot_mapping", "?head_sink", "?q_norm_weight", "?k_norm_weight", "-k_scale",
     "-v_scale", "-attention_metadata"},
    {"output", "?key_cache_out", "?value_cache_out"},
    {COMMON_ATTRIBUTES, [CAUSAL] = {"is_causal", 1, DN_FLAG},
     [OWN_EPSILONS + 2] = {"rotary_offset", 0, DN_ONLY_FALLBACK}},
    .state_size = sizeof(dn_attend_state),
    .measure = measure_paged,
    .record = dn_attend_record,
    .prepare = dn_attend_prepare,
};
