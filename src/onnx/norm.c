// SimplifiedLayerNormalization and its Skip form.
#include "onnx/node.h"

enum { EPSILON, AXIS };

typedef struct {
  dn_value *gains, *skip, *bias, *sum;
  uint32_t width;
} norm;

// Rows are the axes from `axis` on.
static bool measure_rows(dn_node *node, uint32_t axis, dunlin_error *err) {
  norm *n = node->state;
  const dn_value *input = node->in;
  uint32_t last = input->dims[input->rank - 1];
  n->width = dn_product(input, axis, input->rank);
  node->sizes.tokens = dn_product(input, 0, axis);
  node->shape.counts[DN_ROWS] = DN_MIN(node->sizes.tokens, DN_MAX_WORKGROUPS);
  if (node->attributes[EPSILON] < 0) return dn_invalid(err, "epsilon cannot be negative");
  return dn_fixed(input, axis, input->rank, err) && dn_shaped_like(node->out, input, last, err) &&
         dn_shaped_like(&node->out[3], input, last, err) && dn_counted(n->gains, node->floats, n->width, err);
}

static bool measure_plain(dn_node *node, dunlin_error *err) {
  *(norm *)node->state = (norm){&node->in[1]};
  uint32_t axis;
  return dn_axis_of(node->in, "axis", node->attributes[AXIS], &axis, err) && measure_rows(node, axis, err);
}

static bool measure_skip(dn_node *node, dunlin_error *err) {
  norm *n = node->state;
  *n = (norm){&node->in[2], &node->in[1], &node->in[3], &node->out[3]};
  const dn_value *input = node->in, *skip = n->skip;
  if (!dn_ranked(input, 2, 3, err) || !measure_rows(node, input->rank - 1, err)) return false;
  node->sizes.period = skip->count;
  uint32_t length = input->dims[input->rank - 2];
  uint32_t sequences = input->rank == 3 && skip->dims[0] != 1 ? input->dims[0] : 1; // one skip can serve all
  return dn_counted(n->bias, node->floats, n->width, err) &&
         (skip->rank == 2 ? DN_SHAPED(err, skip, node->floats, length, n->width)
                          : DN_SHAPED(err, skip, node->floats, sequences, length, n->width));
}

static void record(dn_node *node) {
  const norm *n = node->state;
  dn_plan *plan = dn_node_plan(node, UINT32_MAX);
  if (!plan) return;
  dn_plan_set(plan, "WIDTH=%u EPSILON=%u", n->width, dn_float_bits((float)node->attributes[EPSILON]));
  dn_offer(node, plan, "input", node->in);
  dn_offer(node, plan, "gains", n->gains);
  dn_offer(node, plan, "skip", n->skip);
  dn_offer(node, plan, "bias", n->bias);
  dn_offer(node, plan, "output", node->out);
  dn_offer(node, plan, "sum", n->sum);
  dn_node_add(node, plan, "onnx/norm.wgsl", DN_ROWS);
}

const dn_operator dn_simplified_norm = {
    "SimplifiedLayerNormalization",
    {"X", "scale"},
    {"Y", "-inv_std_var"},
    {[EPSILON] = {"epsilon", 1e-5, DN_REAL}, [AXIS] = {"axis", -1}, {"stash_type", 1, DN_ONLY_FALLBACK}},
    .state_size = sizeof(norm),
    .measure = measure_plain,
    .record = record,
};

const dn_operator dn_skip_simplified_norm = {
    "SkipSimplifiedLayerNormalization",
    {"input", "skip", "gamma", "?bias"},
    {"output", "-mean", "-inv_std_var", "?input_skip_bias_sum"},
    {[EPSILON] = {"epsilon", 1e-12, DN_REAL}},
    .state_size = sizeof(norm),
    .measure = measure_skip,
    .record = record,
};
