// From an attention node back to the projections that feed it.
#include <math.h>
#include <string.h>

#include "format/architecture.h"
#include "format/onnx/match.h"

// GroupQueryAttention's inputs after Q, K and V, and MultiHeadAttention's.
enum { LENGTHS = 5, TOTAL, COS, SIN, POSITIONS, GROUPED_MASK, Q_GAINS = 14, K_GAINS };
enum { PADDING = 4, MASK, PAST_KEY, PAST_VALUE };

bool dn_onnx_attends(const dn_onnx_node *node) {
  return strcmp(node->op, "GroupQueryAttention") == 0 || strcmp(node->op, "MultiHeadAttention") == 0;
}

// A Reshape keeps the order of values, and the nodes around it fix their shape.
static const dn_onnx_value *unshaped(const dn_onnx_value *value) {
  while (dn_onnx_maker(value, "Reshape")) value = value->node->inputs[0];
  return value;
}

static const dn_onnx_value *before_heads_and_tokens_swap(const dn_onnx_match *m, const dn_onnx_value *value) {
  const dn_onnx_node *transpose = dn_onnx_expect(m, unshaped(value), "Transpose");
  if (!dn_onnx_permutes(transpose, "0213")) dn_onnx_refuse(m, transpose, "it must swap heads and tokens");
  return dn_onnx_input(transpose, 0);
}

// MultiHeadAttention has no groups, so the graph appends keys or values to their past and then repeats each head.
static const dn_onnx_value *before_repeating(const dn_onnx_match *m, const dn_onnx_value *value) {
  const dn_onnx_node *expand = dn_onnx_expect(m, unshaped(before_heads_and_tokens_swap(m, value)), "Expand");
  const dn_onnx_node *unsqueeze = dn_onnx_expect(m, dn_onnx_input(expand, 0), "Unsqueeze");
  const dn_onnx_node *concat = dn_onnx_expect(m, dn_onnx_input(unsqueeze, 0), "Concat");
  if (!concat) return NULL;
  double axis = dn_onnx_number(concat, "axis", 0);
  if (!dn_onnx_is_integer(unsqueeze->inputs[1], 2)) dn_onnx_refuse(m, unsqueeze, "it must make room after the heads");
  if (concat->input_count != 2 || !dn_onnx_is_bookkeeping(concat->inputs[0]) || (axis != 2 && axis != -2))
    dn_onnx_refuse(m, concat, "it must append tokens to their past");
  return before_heads_and_tokens_swap(m, concat->inputs[1]);
}

// Q, or K if `side` is 1, before its rotary embedding and the norm of its heads.
static const dn_onnx_value *before_turning(const dn_onnx_match *m, const dn_onnx_value *value, uint32_t side,
                                           bool turned, dn_onnx_attention *a) {
  dn_onnx_heads *h = &a->heads;
  const dn_onnx_node *rotary = turned ? NULL : dn_onnx_expect(m, unshaped(value), "RotaryEmbedding");
  if (rotary) {
    double interleaved = dn_onnx_number(rotary, "interleaved", 0),
           channels = dn_onnx_number(rotary, "rotary_embedding_dim", 0);
    if (!channels) channels = -1; // all, once the head's size is known
    if (!dn_onnx_is_bookkeeping(rotary->inputs[1])) dn_onnx_refuse(m, rotary, "its positions depend on weights");
    if (side && (h->cos != rotary->inputs[2] || h->sin != rotary->inputs[3] || h->interleaved != interleaved ||
                 h->channels != channels))
      dn_onnx_refuse(m, rotary, "keys must turn as queries do");
    h->cos = rotary->inputs[2];
    h->sin = rotary->inputs[3];
    h->interleaved = interleaved;
    h->channels = channels;
    value = rotary->inputs[0];
  }
  const dn_onnx_node *norm = dn_onnx_maker(unshaped(value), "SimplifiedLayerNormalization");
  if (!norm || a->gains[side]) return value;
  if (dn_onnx_number(norm, "axis", -1) != -1 || !norm->inputs[1])
    dn_onnx_refuse(m, norm, "it must take each head alone");
  a->gains[side] = norm->inputs[1];
  a->epsilons[side] = dn_onnx_number(norm, "epsilon", 1e-5F);
  return norm->inputs[0];
}

// Checks the inputs after Q, K and V, and takes those that are part of the model. True if the node itself turns Q and
// K.
static bool take_inputs(const dn_onnx_match *m, const dn_onnx_node *node, bool grouped, dn_onnx_attention *a) {
  bool turns = grouped && dn_onnx_number(node, "do_rotary", 0);
  for (uint32_t i = 3; i < DN_ONNX_INPUTS; i++) {
    bool taken = grouped && (i == COS || i == SIN || i >= Q_GAINS);
    bool ignored = grouped ? i <= GROUPED_MASK : i >= PADDING && i <= PAST_VALUE;
    if (node->inputs[i] && !taken && !(ignored && dn_onnx_is_bookkeeping(node->inputs[i])))
      dn_onnx_refuse(m, node, "it has a bias, sinks or cache scales among its inputs");
  }
  if (dn_onnx_number(node, "smooth_softmax", 0) > 0) dn_onnx_refuse(m, node, "it has smooth_softmax");
  if (!grouped && !node->inputs[MASK] && dn_onnx_number(node, "unidirectional", 0) != 1)
    dn_onnx_refuse(m, node, "it is not causal");
  if (!turns && grouped && (node->inputs[Q_GAINS] || node->inputs[K_GAINS]))
    dn_onnx_refuse(m, node, "it norms heads that have been turned");
  for (uint32_t side = 0; turns && side < 2; side++) {
    a->gains[side] = node->inputs[Q_GAINS + side];
    a->epsilons[side] = dn_onnx_number(node, "qk_norm_epsilon", 1e-6F);
  }
  if (turns) {
    a->heads.cos = node->inputs[COS];
    a->heads.sin = node->inputs[SIN];
    a->heads.interleaved = dn_onnx_number(node, "rotary_interleaved", 0);
  }
  return turns;
}

dn_onnx_attention dn_onnx_attention_of(const dn_onnx_match *m, const dn_onnx_value *value) {
  bool grouped = !dn_onnx_maker(value, "MultiHeadAttention");
  const dn_onnx_node *node = dn_onnx_expect(m, value, grouped ? "GroupQueryAttention" : "MultiHeadAttention");
  dn_onnx_attention a = {{dn_onnx_count(m, node, "num_heads", 0, DN_MAX_HEADS), 1, 1, dn_onnx_number(node, "scale", 0),
                          dn_onnx_number(node, "softcap", 0), dn_onnx_number(node, "local_window_size", -1)}};
  if (!node) return a;
  dn_onnx_heads *h = &a.heads;
  bool turned = take_inputs(m, node, grouped, &a), packed = turned && !node->inputs[1] && !node->inputs[2];
  bool repeated = !grouped && dn_onnx_maker(unshaped(node->inputs[1]), "Transpose");
  h->kv_heads = grouped ? dn_onnx_count(m, node, "kv_num_heads", 0, h->heads) : h->heads;
  if (packed) {
    dn_onnx_linear all = dn_onnx_projection(m, node->inputs[0]);
    uint32_t size = all.weights.rows / (h->heads + 2 * h->kv_heads), q = h->heads * size, kv = h->kv_heads * size;
    a.qkv[0] = dn_onnx_part(all, 0, q);
    a.qkv[1] = dn_onnx_part(all, q, kv);
    a.qkv[2] = dn_onnx_part(all, q + kv, all.weights.rows - q - kv);
  }
  for (uint32_t i = 0; !packed && i < 3; i++) {
    value = i && repeated ? before_repeating(m, node->inputs[i]) : node->inputs[i];
    a.qkv[i] = dn_onnx_projection(m, unshaped(i < 2 ? before_turning(m, value, i, turned, &a) : value));
  }
  h->head_size = DN_MAX(a.qkv[0].weights.rows / h->heads, 1);
  if (repeated) h->kv_heads = DN_MAX(a.qkv[1].weights.rows / h->head_size, 1);
  if (h->channels == -1) h->channels = h->head_size;
  if (!h->scale) h->scale = 1 / sqrt(h->head_size);
  if (h->heads % h->kv_heads || h->head_size > DN_MAX_HEAD_SIZE || !a.gains[0] != !a.gains[1])
    dn_onnx_refuse(m, node, "its heads are too large, or do not match each other");
  if (!(h->scale > 0 && h->scale < 1e6 && h->softcap >= 0 && h->softcap < 1e6 && (h->window == -1 || h->window >= 1)))
    dn_onnx_refuse(m, node, "its scale, softcap or window is out of range");
  return a;
}
