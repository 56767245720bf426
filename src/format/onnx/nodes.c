// Which nodes a graph may hold.
#include <math.h>
#include <string.h>

#include "format/onnx/match.h"

// Lists of words, each between spaces.
static const char bookkeeping_ops[] =
    " Add And Cast Concat Constant ConstantOfShape CumSum Equal Expand Gather Greater GreaterOrEqual Identity Less Mul "
    "Neg Not Range ReduceMax ReduceSum Reshape Shape Slice Squeeze Sub Tile Transpose Unsqueeze Where ";

static const struct {
  const char *op;
  bool microsoft;
  const char *attributes;
} operators[] = {
    {"If", false, " then_branch else_branch "},
    {"MatMul", false, ""},
    {"Sigmoid", false, ""},
    {"SimplifiedLayerNormalization", false, " axis epsilon stash_type "},
    {"Split", false, " axis num_outputs split "},
    {"GatherBlockQuantized", true, " bits block_size gather_axis quantize_axis "},
    {"GroupQueryAttention", true,
     " do_rotary kv_num_heads local_window_size num_heads qk_norm_epsilon rotary_interleaved scale "
     "sliding_window_cache "
     "smooth_softmax softcap "},
    {"MatMulNBits", true, " K N accuracy_level bits block_size weight_prepacked "},
    {"MultiHeadAttention", true, " mask_filter_value num_heads scale unidirectional "},
    {"QuickGelu", true, " alpha "},
    {"RotaryEmbedding", true, " interleaved num_heads rotary_embedding_dim "},
    {"SkipSimplifiedLayerNormalization", true, " epsilon "},
};

static bool lists(const char *words, const char *word) {
  size_t size = strlen(word);
  for (const char *at = words; (at = strchr(at, ' ')); at++)
    if (size && !strchr(word, ' ') && strncmp(at + 1, word, size) == 0 && at[size + 1] == ' ') return true;
  return false;
}

void dn_onnx_refuse(const dn_onnx_match *m, const dn_onnx_node *node, const char *why) {
  if (m->err->status) return;
  dn_error_set(m->err, DUNLIN_ERROR_UNSUPPORTED, "node \"%.100s\" (%.60s) is not supported: %s", node ? node->name : "",
               node ? node->op : "", why);
}

void dn_onnx_refuse_value(const dn_onnx_match *m, const dn_onnx_value *value, const char *why) {
  if (value && value->node) dn_onnx_refuse(m, value->node, why);
  if (!m->err->status)
    dn_error_set(m->err, DUNLIN_ERROR_UNSUPPORTED, "%.120s is not supported: %s",
                 value ? value->name : "an absent input", why);
}

const dn_onnx_node *dn_onnx_expect(const dn_onnx_match *m, const dn_onnx_value *value, const char *op) {
  if (m->err->status) return NULL;
  if (dn_onnx_maker(value, op) && !value->output) return value->node;
  dunlin_error why;
  dn_error_set(&why, DUNLIN_ERROR_UNSUPPORTED, "a decoder has %s there", op);
  dn_onnx_refuse_value(m, value, why.message);
  return NULL;
}

bool dn_onnx_is_bookkeeping(const dn_onnx_value *value) {
  if (!value || !value->tensor) return !value || !value->node || value->node->bookkeeping;
  const dn_onnx_tensor *t = value->tensor;
  bool single = t->dims.count <= DN_ONNX_LIST; // one float, such as a mask's minus infinity
  for (uint64_t i = 0; single && i < t->dims.count; i++) single = t->dims.at[i] == 1;
  return single || t->type == DUNLIN_I64 || t->type == DUNLIN_I32;
}

uint32_t dn_onnx_count(const dn_onnx_match *m, const dn_onnx_node *node, const char *name, double fallback,
                       uint32_t most) {
  double number = dn_onnx_number(node, name, fallback);
  if (number >= 1 && number <= most && number == floor(number)) return (uint32_t)number;
  dunlin_error why;
  dn_error_set(&why, DUNLIN_ERROR_UNSUPPORTED, "its %s is %g, outside 1 to %u", name, number, most);
  dn_onnx_refuse(m, node, why.message);
  return 1;
}

bool dn_onnx_permutes(const dn_onnx_node *node, const char *order) {
  const dn_onnx_attribute *perm = dn_onnx_attribute_of(node, "perm");
  if (!perm) return node && strcmp(order, "10") == 0; // the axes are reversed
  bool same = perm->tensor.ints.count == strlen(order);
  for (size_t i = 0; same && order[i]; i++) same = perm->tensor.ints.at[i] == order[i] - '0';
  return same;
}

static void check_node(const dn_onnx_match *m, dn_onnx_node *node, bool fused) {
  bool standard = !*node->domain || strcmp(node->domain, "ai.onnx") == 0;
  if (standard && lists(bookkeeping_ops, node->op)) {
    node->bookkeeping = true;
    for (uint32_t i = 0; i < node->input_count && strcmp(node->op, "Shape") != 0; i++)
      node->bookkeeping &= dn_onnx_is_bookkeeping(node->inputs[i]);
    return;
  }
  for (size_t i = 0; i < DN_COUNT(operators); i++) {
    if (strcmp(node->op, operators[i].op) != 0) continue;
    if (operators[i].microsoft ? strcmp(node->domain, "com.microsoft") != 0 : !standard) break;
    for (const dn_onnx_attribute *a = node->attributes; a; a = a->next) {
      if (lists(operators[i].attributes, a->name)) continue;
      dunlin_error why;
      dn_error_set(&why, DUNLIN_ERROR_UNSUPPORTED, "it has the attribute %.60s", a->name);
      dn_onnx_refuse(m, node, why.message);
    }
    return;
  }
  dn_onnx_refuse(m, node,
                 fused ? "the operator is unknown" : "an export needs GroupQueryAttention or MultiHeadAttention");
}

bool dn_onnx_check_nodes(const dn_onnx_match *m) {
  bool fused = false;
  for (const dn_onnx_node *node = m->graph->nodes; node; node = node->next) fused |= dn_onnx_attends(node);
  for (dn_onnx_node *node = m->graph->nodes; node && !m->err->status; node = node->next)
    if (*node->op || !node->scope) check_node(m, node, fused);
  return !m->err->status;
}
