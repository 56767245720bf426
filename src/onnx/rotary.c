// RotaryEmbedding.
#include "onnx/rotary.h"

enum { INPUT, POSITION_IDS, COSINES };
enum { INTERLEAVED, NUM_HEADS, ROTARY_SIZE };

typedef struct {
  dn_turn turn;
  uint32_t heads, size;
} rotary;

bool dn_measure_turn(dn_node *node, dn_turn turn, uint32_t size, dunlin_error *err) {
  const dn_value *cosines = turn.tables, *sines = turn.tables + 1;
  if (!cosines->type || !sines->type) return dn_invalid(err, "do_rotary needs cos_cache and sin_cache");
  if (!DN_SHAPED(err, cosines, node->floats, DN_ANY, DN_ANY) || !dn_fixed(cosines, 1, 2, err) ||
      !dn_shaped_like(sines, cosines, cosines->dims[1], err))
    return false;
  if (!(node->sizes.positions = cosines->dims[0])) return dn_invalid(err, "cos_cache is empty");
  return cosines->dims[1] <= size / 2 ||
         dn_invalid(err, "cos_cache has %u pairs, too many for a head of %u", cosines->dims[1], size);
}

void dn_offer_turn(dn_node *node, dn_plan *plan, dn_turn turn) {
  dn_plan_set(plan, "PAIRS=%u INTERLEAVED=%d", dn_turn_pairs(turn), turn.interleaved);
  if (!turn.tables) return;
  dn_offer(node, plan, "cosines", turn.tables);
  dn_offer(node, plan, "sines", turn.tables + 1);
}

// An input of rank 3 does not show its heads: num_heads gives them, or else the tables, which then cover a whole head.
static bool find_heads(dn_node *node, rotary *r, dunlin_error *err) {
  const dn_value *input = node->in;
  double heads = node->attributes[NUM_HEADS];
  if (!dn_ranked(input, 3, 4, err) || !dn_fixed(input, input->rank - 1, input->rank, err)) return false;
  uint32_t last = input->dims[input->rank - 1];
  if (input->rank == 4) {
    r->heads = input->dims[1];
    r->size = last;
    return dn_fixed(input, 1, 2, err) &&
           (!heads || heads == r->heads || dn_invalid(err, "num_heads is %g, but input has %u", heads, r->heads));
  }
  if (heads < 0 || (!heads && node->attributes[ROTARY_SIZE]))
    return dn_invalid(err, "num_heads must be positive with rotary_embedding_dim, and never negative");
  r->size = heads ? last / (uint32_t)heads : 2 * dn_turn_pairs(r->turn);
  r->heads = heads ? (uint32_t)heads : last / DN_MAX(r->size, 1);
  return r->heads * r->size == last || dn_invalid(err, "input's %u channels are no whole heads of %u", last, r->size);
}

static bool measure(dn_node *node, dunlin_error *err) {
  rotary *r = node->state;
  const dn_value *input = node->in, *ids = &node->in[POSITION_IDS];
  r->turn = (dn_turn){&node->in[COSINES], node->attributes[INTERLEAVED] != 0};
  if (!find_heads(node, r, err) || !dn_measure_turn(node, r->turn, r->size, err)) return false;
  double turned = node->attributes[ROTARY_SIZE] ? node->attributes[ROTARY_SIZE] : r->size;
  if (turned != 2.0 * dn_turn_pairs(r->turn))
    return dn_invalid(err, "cos_cache has %u pairs, but %g channels turn", dn_turn_pairs(r->turn), turned);
  node->sizes.length = input->dims[input->rank - 2];
  node->shape.counts[DN_ROWS] = dn_workgroups(input->count);
  return dn_shaped_like(node->out, input, input->dims[input->rank - 1], err) && dn_indexes(ids, err) &&
         (ids->rank < 2 ? dn_counted(ids, ids->type, 1, err)
                        : DN_SHAPED(err, ids, ids->type, input->dims[0], node->sizes.length));
}

static void record(dn_node *node) {
  const rotary *r = node->state;
  dn_value *ids = &node->in[POSITION_IDS];
  dn_plan *plan = dn_node_plan(node, UINT32_MAX);
  if (!plan) return;
  dn_plan_set(plan, "HEADS=%u SIZE=%u HEADS_FIRST=%d START=%d WIDE_IDS=%d", r->heads, r->size, node->in->rank == 4,
              ids->rank < 2, ids->type == DUNLIN_I64);
  dn_offer_turn(node, plan, r->turn);
  dn_offer(node, plan, "input", node->in);
  dn_offer(node, plan, "position_ids", ids);
  dn_offer(node, plan, "output", node->out);
  dn_node_add(node, plan, "onnx/rotary.wgsl", DN_ROWS);
}

const dn_operator dn_rotary_embedding = {
    "RotaryEmbedding",
    {"input", "position_ids", "cos_cache", "sin_cache"},
    {"output"},
    {[INTERLEAVED] = {"interleaved", 0, DN_FLAG},
     [NUM_HEADS] = {"num_heads"},
     [ROTARY_SIZE] = {"rotary_embedding_dim"},
     {"is_packed_batching", 0, DN_ONLY_FALLBACK},
     {"scale", 1, DN_ONLY_FALLBACK}},
    .state_size = sizeof(rotary),
    .measure = measure,
    .record = record,
};
