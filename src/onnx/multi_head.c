// MultiHeadAttention.
#include "onnx/attend.h"

enum { QUERY, KEY, VALUE, BIAS, MASK, ATTENTION_BIAS, PAST_KEY, PAST_VALUE };
enum { OUTPUT, PRESENT_KEY, PRESENT_VALUE };
enum { NUM_HEADS, SCALE, UNIDIRECTIONAL, MASK_FILTER_VALUE };

// A tensor is [sequence][token][all heads' channels], [sequence][head][token][channel], or
// [sequence][token][head][parts][channel], of whose parts this takes one.
static bool find_heads(dn_node *node, dn_value *tensor, uint32_t part, uint32_t parts, uint64_t tokens,
                       dn_heads_source *side, dunlin_error *err) {
  uint32_t heads = (uint32_t)node->attributes[NUM_HEADS], sequences = node->sizes.sequences;
  if (!dn_ranked(tensor, 3, 5, err) || !dn_fixed(tensor, tensor->rank - 1, tensor->rank, err)) return false;
  uint32_t last = tensor->dims[tensor->rank - 1];
  if (parts > 1) {
    *side = (dn_heads_source){tensor, last, part * last, parts * last, heads * parts * last};
    return DN_SHAPED(err, tensor, node->floats, sequences, tokens, heads, parts, last);
  }
  if (tensor->rank == 4 && tensor != &node->in[QUERY]) {
    *side = (dn_heads_source){tensor, last, .heads_first = true};
    return DN_SHAPED(err, tensor, node->floats, sequences, heads, tokens, last);
  }
  *side = (dn_heads_source){tensor, last / heads, 0, last / heads, last};
  return DN_SHAPED(err, tensor, node->floats, sequences, tokens, last) &&
         (last % heads == 0 || dn_invalid(err, "%s's %u channels are not %u whole heads", tensor->name, last, heads));
}

static bool measure_sources(dn_node *node, dn_problem *p, dunlin_error *err) {
  dn_value *query = &node->in[QUERY], *key = &node->in[KEY], *value = &node->in[VALUE];
  if (value->type && !key->type) return dn_invalid(err, "value needs key");
  uint32_t parts = !key->type ? 3 : !value->type ? 2 : 1; // that one tensor packs
  dn_value *keys = parts == 3 ? query : key;
  dn_sizes *s = &node->sizes;
  s->sequences = query->dims[0];
  s->length = query->dims[1];
  s->tokens = s->sequences * s->length;
  s->new_keys = keys->dims[keys->rank == 4 ? 2 : 1];
  if (!find_heads(node, query, 0, parts == 3 ? 3 : 1, s->length, &p->q, err) ||
      !find_heads(node, keys, parts == 3, parts, s->new_keys, &p->k, err) ||
      !find_heads(node, parts > 1 ? keys : value, parts - 1, parts, s->new_keys, &p->v, err))
    return false;
  if (p->k.size != p->q.size) return dn_invalid(err, "key has heads of %u, but query of %u", p->k.size, p->q.size);
  dn_heads_source *sides[] = {&p->q, &p->k, &p->v};
  for (uint32_t i = 0; i < DN_COUNT(sides); i++) {
    sides[i]->bias = sides[i]->heads_first ? NULL : &node->in[BIAS]; // ready-made heads have theirs already
    sides[i]->first_bias = i * p->heads * p->q.size;
  }
  return dn_counted(&node->in[BIAS], node->floats, p->heads * (2ULL * p->q.size + p->v.size), err);
}

// The past counts only if some present is asked for.
static bool measure_history(dn_node *node, dn_problem *p, dunlin_error *err) {
  dn_sizes *s = &node->sizes;
  dn_value *past = &node->in[PAST_KEY], *present = &node->out[PRESENT_KEY];
  if (!past[0].type != !past[1].type) return dn_invalid(err, "past_key and past_value go together");
  bool used = present[0].type || present[1].type;
  s->past_room = used ? past->dims[2] : 0;
  s->keys = s->past_room + s->new_keys;
  for (int i = 0; i < 2; i++) {
    dn_heads_source *side = i ? &p->v : &p->k;
    side->past = used ? &past[i] : NULL;
    side->present = &present[i];
    if (!DN_SHAPED(err, &past[i], node->floats, s->sequences, p->heads, past->dims[2], side->size) ||
        !DN_SHAPED(err, &present[i], node->floats, s->sequences, p->heads, s->keys, side->size))
      return false;
  }
  return true;
}

static bool measure_mask(dn_node *node, const dn_value *mask, dunlin_error *err) {
  dn_sizes *s = &node->sizes;
  s->mask_rows = mask->rank == 3 ? s->length : 1;
  if (mask->rank < 2) return DN_SHAPED(err, mask, DUNLIN_I32, s->sequences);
  s->mask_keys = mask->dims[mask->rank - 1];
  return (mask->rank == 2 ? DN_SHAPED(err, mask, DUNLIN_I32, s->sequences, DN_ANY)
                          : DN_SHAPED(err, mask, DUNLIN_I32, s->sequences, s->length, DN_ANY)) &&
         (s->mask_keys >= s->keys || dn_invalid(err, "%s covers %u keys, not %u", mask->name, s->mask_keys, s->keys));
}

static bool measure(dn_node *node, dunlin_error *err) {
  const double *a = node->attributes;
  if (a[NUM_HEADS] < 1) return dn_invalid(err, "num_heads must be positive, not %g", a[NUM_HEADS]);
  dn_problem *p = &((dn_attend_state *)node->state)->problem;
  *p = (dn_problem){
      .heads = (uint32_t)a[NUM_HEADS],
      .kv_heads = (uint32_t)a[NUM_HEADS],
      .scale = (float)a[SCALE],
      .mask_filter = (float)a[MASK_FILTER_VALUE],
      .causal = a[UNIDIRECTIONAL] != 0,
      .bias = &node->in[ATTENTION_BIAS],
      .mask = &node->in[MASK],
  };
  const dn_sizes *s = &node->sizes;
  return measure_sources(node, p, err) && measure_history(node, p, err) && measure_mask(node, p->mask, err) &&
         DN_SHAPED(err, &node->out[OUTPUT], node->floats, s->sequences, s->length, p->heads * p->v.size) &&
         dn_attend_measure(node, err);
}

const dn_operator dn_multi_head_attention = {
    "MultiHeadAttention",
    {"query", "?key", "?value", "?bias", "?key_padding_mask", "?attention_bias", "?past_key", "?past_value",
     "-past_sequence_length", "-cache_indirection"},
    {"output", "?present_key", "?present_value", "-qk"},
    {[NUM_HEADS] = {"num_heads"},
     [SCALE] = {"scale", 0, DN_REAL},
     [UNIDIRECTIONAL] = {"unidirectional", 0, DN_FLAG},
     [MASK_FILTER_VALUE] = {"mask_filter_value", -10000, DN_REAL}},
    .state_size = sizeof(dn_attend_state),
    .measure = measure,
    .record = dn_attend_record,
    .prepare = dn_attend_prepare,
};
