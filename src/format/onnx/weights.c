// From the nodes that apply weights to where those lie.
#include "format/architecture.h"
#include "format/onnx/match.h"

enum { MAX_BLOCK = 1 << 16 };

// A Reshape of a constant leaves its bytes as they are.
static const dn_onnx_value *stored(const dn_onnx_value *value) {
  const dn_onnx_node *reshape = dn_onnx_maker(value, "Reshape");
  return reshape ? reshape->inputs[0] : value;
}

static const dn_onnx_tensor *constant(const dn_onnx_match *m, const dn_onnx_value *value) {
  static const dn_onnx_tensor none;
  if (value && value->tensor && value->tensor->dims.count <= DN_ONNX_LIST) return value->tensor;
  dn_onnx_refuse_value(m, value, "a decoder has constant weights there");
  return &none;
}

// Exact wherever it is small enough to matter.
static double element_count(const dn_onnx_tensor *t) {
  double count = 1;
  for (uint64_t i = 0; i < t->dims.count; i++) count *= (double)DN_MAX(t->dims.at[i], 0);
  return count;
}

static dn_type float_type(uint64_t type) {
  return type == DUNLIN_F32 ? DN_F32 : type == DUNLIN_F16 ? DN_F16 : type == DN_ONNX_BF16 ? DN_BF16 : DN_TYPE_COUNT;
}

// Where a constant lies that must have this type and so many bytes.
static dn_address locate(const dn_onnx_match *m, const dn_onnx_value *value, uint64_t type, uint64_t bytes) {
  const dn_onnx_tensor *t = constant(m, value);
  double each = type == DUNLIN_F32 ? 4 : type == DUNLIN_U8 ? 1 : type >= DUNLIN_U4 ? 0.5 : 2;
  if (t->type != type) dn_onnx_refuse_value(m, value, "its type is not one that dunlin reads there");
  if (m->err->status) return (dn_address){0};
  if (element_count(t) * each != (double)bytes)
    dn_error_set(m->err, DUNLIN_ERROR_FORMAT, "%.120s does not have the shape that its node needs", value->name);
  else if (t->size < bytes)
    dn_error_set(m->err, DUNLIN_ERROR_FORMAT, "%.120s has fewer raw bytes than its shape needs", value->name);
  uint64_t *end = &m->graph->files[t->data.file].end;
  *end = DN_MAX(*end, t->data.offset + bytes);
  return t->data;
}

// The outermost dimension, and the product of the others.
static dn_tensor shape_of(const dn_onnx_match *m, const dn_onnx_value *value) {
  const dn_onnx_tensor *t = constant(m, value);
  double count = element_count(t), rows = t->dims.count > 1 ? (double)t->dims.at[0] : 1;
  if (count >= 1 && rows <= DN_MAX_CONTEXT && count / rows <= DN_MAX_VOCABULARY)
    return (dn_tensor){.rows = (uint32_t)rows, (uint32_t)(count / rows)};
  dn_onnx_refuse_value(m, value, "it is empty or too large");
  return (dn_tensor){0};
}

dn_tensor dn_onnx_floats(const dn_onnx_match *m, const dn_onnx_value *value) {
  const dn_onnx_tensor *t = constant(m, value);
  dn_tensor tensor = shape_of(m, value);
  tensor.type = float_type(t->type);
  if (tensor.type == DN_TYPE_COUNT || t->dims.count > 2)
    dn_onnx_refuse_value(m, value, "a decoder has a matrix of floats there");
  if (m->err->status) return (dn_tensor){0};
  dn_address at = locate(m, value, t->type, dn_tensor_bytes(&tensor));
  tensor.file = at.file;
  tensor.offset = at.offset;
  return tensor;
}

// A matrix of floats or, if `turned`, its transpose.
static dn_tensor float_matrix(const dn_onnx_match *m, const dn_onnx_value *value, bool turned) {
  const dn_onnx_node *transpose = dn_onnx_maker(value, "Transpose");
  bool again = dn_onnx_permutes(transpose, "10");
  dn_tensor t = dn_onnx_floats(m, again ? transpose->inputs[0] : value);
  return turned == again ? t : (dn_tensor){t.type, t.cols, t.rows, t.file, t.offset, .column_step = t.cols};
}

static dn_nbits nbits_of(const dn_onnx_match *m, const dn_onnx_node *node) {
  dn_nbits n = {dn_onnx_count(m, node, "bits", 4, 8), dn_onnx_count(m, node, "block_size", 128, MAX_BLOCK)};
  if (n.bits < 2 || n.bits & (n.bits - 1) || n.block < 16 || n.block & (n.block - 1))
    dn_onnx_refuse(m, node, "bits must be 2, 4 or 8, and block_size a power of two from 16");
  return n;
}

// The node's codes are input `first`, of type `type`; its scales and zero points are inputs 2 and 3.
static dn_tensor quantized(const dn_onnx_match *m, const dn_onnx_node *node, uint32_t first, uint64_t type,
                           dn_tensor t) {
  const dn_onnx_value *scales = stored(node->inputs[2]), *zeros = stored(node->inputs[3]);
  uint64_t scale_type = constant(m, scales)->type == DUNLIN_F16 ? DUNLIN_F16 : DUNLIN_F32, rows = t.rows;
  t.type = t.nbits.bits == 8 ? DN_Q8_0 : DN_Q4_0;
  t.nbits.scale_bytes = scale_type == DUNLIN_F16 ? 2 : 4;
  t.nbits.zero_points = zeros;
  t.signed_codes = type == DUNLIN_I4;
  if (m->err->status) return (dn_tensor){0};
  dn_address codes = locate(m, stored(node->inputs[first]), type, rows * dn_part_bytes(&t, DN_CODES));
  t.file = codes.file;
  t.offset = codes.offset;
  t.scales = locate(m, scales, scale_type, rows * dn_part_bytes(&t, DN_SCALES));
  if (zeros) t.zeros = locate(m, zeros, type, rows * dn_part_bytes(&t, DN_ZEROS));
  return t;
}

static dn_onnx_linear product(const dn_onnx_match *m, const dn_onnx_value *value) {
  const dn_onnx_node *node = dn_onnx_maker(value, "MatMul");
  if (node) return (dn_onnx_linear){float_matrix(m, node->inputs[1], true), .input = node->inputs[0]};
  if (!(node = dn_onnx_expect(m, value, "MatMulNBits"))) return (dn_onnx_linear){0};
  if (node->inputs[4] || dn_onnx_number(node, "weight_prepacked", 0))
    dn_onnx_refuse(m, node, "its weights are reordered, by g_idx or weight_prepacked");
  dn_tensor t = {.rows = dn_onnx_count(m, node, "N", 0, DN_MAX_VOCABULARY),
                 dn_onnx_count(m, node, "K", 0, DN_MAX_VOCABULARY)};
  t.nbits = nbits_of(m, node);
  dn_onnx_linear linear = {quantized(m, node, 1, DUNLIN_U8, t), .input = node->inputs[0]};
  if (node->inputs[5]) linear.bias = dn_onnx_floats(m, node->inputs[5]);
  return linear;
}

static dn_onnx_linear biased_product(const dn_onnx_match *m, const dn_onnx_value *value) {
  const dn_onnx_node *add = dn_onnx_maker(value, "Add");
  uint32_t bias = add && add->inputs[1] && add->inputs[1]->tensor;
  dn_onnx_linear linear = product(m, add ? add->inputs[!bias] : value);
  if (add && linear.bias.rows) dn_onnx_refuse(m, add, "the product has a bias already");
  if (add) linear.bias = dn_onnx_floats(m, add->inputs[bias]);
  if (linear.bias.rows && (linear.bias.rows != 1 || linear.bias.cols != linear.weights.rows))
    dn_onnx_refuse_value(m, value, "its bias does not match its weights");
  return linear;
}

dn_onnx_linear dn_onnx_part(dn_onnx_linear whole, uint32_t first, uint32_t count) {
  whole.weights = dn_rows_of(whole.weights, first, count);
  if (whole.bias.rows) whole.bias = dn_values_of(whole.bias, first, count);
  return whole;
}

dn_onnx_linear dn_onnx_projection(const dn_onnx_match *m, const dn_onnx_value *value) {
  const dn_onnx_node *split = dn_onnx_maker(value, "Split");
  dn_onnx_linear whole = biased_product(m, split ? split->inputs[0] : value);
  if (!split || m->err->status) return whole;
  const dn_onnx_attribute *listed = dn_onnx_attribute_of(split, "split");
  const dn_onnx_tensor *sizes = listed ? &listed->tensor : split->inputs[1] ? constant(m, split->inputs[1]) : NULL;
  double axis = dn_onnx_number(split, "axis", 0);
  uint32_t rows = whole.weights.rows, end = 0;
  dn_onnx_linear part = {0};
  for (uint32_t i = 0; i < DN_MIN(split->output_count, DN_ONNX_LIST); i++) {
    int64_t size = sizes ? sizes->ints.at[i] : rows / split->output_count;
    if (size < 1 || size > rows - end) break;
    if (i == value->output) part = dn_onnx_part(whole, end, (uint32_t)size);
    end += (uint32_t)size;
  }
  if (end != rows || !part.weights.rows || (axis != -1 && axis != 2))
    dn_onnx_refuse(m, split, "it must divide the outputs of a product");
  return part;
}

static dn_tensor quantized_table(const dn_onnx_match *m, const dn_onnx_node *node) {
  const dn_onnx_value *codes = stored(node->inputs[0]);
  uint64_t type = constant(m, codes)->type;
  dn_tensor t = shape_of(m, codes);
  t.nbits = nbits_of(m, node);
  double axis = dn_onnx_number(node, "quantize_axis", 1);
  if (type == DUNLIN_U8) t.cols *= 8 / t.nbits.bits;
  // Tensors of four bits do not pad their rows, and unsigned ones have no zero point of their own.
  bool nibbles = t.nbits.bits == 4 && (type == DUNLIN_I4 || (type == DUNLIN_U4 && node->inputs[3]));
  if ((type != DUNLIN_U8 && !nibbles) || (axis != 1 && axis != -1) ||
      t.cols % (t.nbits.block << (nibbles && node->inputs[3])))
    dn_onnx_refuse(m, node, "its rows must be whole blocks, and their zero points whole bytes");
  return quantized(m, node, 0, type, t);
}

dn_tensor dn_onnx_embedding(const dn_onnx_match *m, const dn_onnx_value *value) {
  // A table whose rows are padded to whole blocks is cut back after the look-up.
  const dn_onnx_node *cut = dn_onnx_maker(value, "Slice");
  const dn_onnx_node *blocks = dn_onnx_maker(cut ? cut->inputs[0] : value, "GatherBlockQuantized");
  const dn_onnx_node *node = blocks ? blocks : dn_onnx_expect(m, value, "Gather");
  if (!node) return (dn_tensor){0};
  const dn_onnx_value *ids = node->inputs[1];
  if (!ids || ids->node || ids->tensor || dn_onnx_number(node, blocks ? "gather_axis" : "axis", 0))
    dn_onnx_refuse(m, node, "it must look rows up by the token ids");
  dn_tensor t = blocks ? quantized_table(m, node) : float_matrix(m, node->inputs[0], false);
  uint32_t width = m->result->description.width;
  if (!cut || !t.nbits.block) return t;
  if (!dn_onnx_is_integer(cut->inputs[1], 0) || !dn_onnx_is_integer(cut->inputs[2], width) ||
      !dn_onnx_is_integer(cut->inputs[3], -1) || cut->inputs[4] || DN_ROUND_UP(width, t.nbits.block) != t.cols)
    dn_onnx_refuse(m, cut, "it must only drop the padding of the last block");
  t.cols = width;
  return t;
}
