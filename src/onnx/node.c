// Checks that all operators share.
#include "onnx/node.h"

#include <float.h>
#include <math.h>
#include <string.h>

static const dn_operator *const operators[] = {
    &dn_multi_head_attention,   &dn_group_query_attention, &dn_paged_attention, &dn_matmul_nbits,
    &dn_gather_block_quantized, &dn_rotary_embedding,      &dn_simplified_norm, &dn_skip_simplified_norm,
};

static const struct {
  const char *name;
  uint32_t bits;
} types[] = {
    [DUNLIN_F32] = {"f32", 32}, [DUNLIN_U8] = {"uint8", 8}, [DUNLIN_I32] = {"int32", 32}, [DUNLIN_I64] = {"int64", 64},
    [DUNLIN_F16] = {"f16", 16}, [DUNLIN_U4] = {"uint4", 4}, [DUNLIN_I4] = {"int4", 4},
};

static bool take_attribute(dn_node *node, dunlin_attribute given, dunlin_error *err) {
  const dn_attribute *known = node->op->attributes;
  if (!given.name) return dn_invalid(err, "an attribute has no name");
  size_t i = 0;
  while (i < DN_MAX_ATTRIBUTES && (!known[i].name || strcmp(known[i].name, given.name) != 0)) i++;
  if (i == DN_MAX_ATTRIBUTES) return dn_unsupported(err, "the attribute %s is not supported", given.name);
  double value = given.value;
  if (known[i].kind == DN_ONLY_FALLBACK && value != known[i].fallback)
    return dn_unsupported(err, "%s = %g is not supported: only %g is", given.name, value, known[i].fallback);
  if (known[i].kind == DN_FLAG && value != 0 && value != 1)
    return dn_invalid(err, "%s must be 0 or 1, not %g", given.name, value);
  if (known[i].kind == DN_WHOLE && !(fabs(value) <= INT32_MAX && value == floor(value)))
    return dn_invalid(err, "%s must be a 32-bit integer, not %g", given.name, value);
  if (!(fabs(value) <= FLT_MAX)) return dn_invalid(err, "%s must be a finite f32, not %g", given.name, value);
  node->attributes[i] = value;
  return true;
}

static bool take_tensors(const char *what, const char *const *names, const dunlin_tensor *given, dn_value *values,
                         size_t count, dunlin_error *err) {
  for (size_t i = 0; i < count; i++) {
    const char *name = names[i];
    dunlin_dtype type = given[i].type;
    if (!name && type) return dn_unsupported(err, "%s %zu is not supported", what, i);
    if (!name) continue;
    bool marked = *name == '?' || *name == '-';
    values[i] = (dn_value){name + marked, &given[i], type, type ? given[i].rank : 0};
    if (!type && !marked) return dn_invalid(err, "the %s %s is missing", what, name);
    if (!type) continue;
    if (*name == '-') return dn_unsupported(err, "the %s %s is not supported", what, name + 1);
    if ((size_t)type >= DN_COUNT(types) || !types[type].name)
      return dn_unsupported(err, "%s: ONNX's type %d is not supported", name + marked, (int)type);
    if (given[i].rank > DUNLIN_MAX_RANK)
      return dn_unsupported(err, "%s: a rank of %u is above %d", name + marked, given[i].rank, DUNLIN_MAX_RANK);
  }
  return true;
}

bool dn_node_start(dn_node *node, const dunlin_node *given, dunlin_error *err) {
  *node = (dn_node){.given = *given};
  for (size_t i = 0; given->op && i < DN_COUNT(operators); i++)
    if (strcmp(given->op, operators[i]->name) == 0) node->op = operators[i];
  const dn_operator *op = node->op;
  if (!op) return dn_unsupported(err, "the operator %s is not supported", given->op ? given->op : "NULL");
  for (size_t i = 0; i < DN_MAX_ATTRIBUTES; i++) node->attributes[i] = op->attributes[i].fallback;
  for (size_t i = 0; i < given->attribute_count; i++)
    if (!take_attribute(node, given->attributes[i], err)) return false;
  if (given->weights && !op->takes_weights) return dn_invalid(err, "it takes no prepared weights");
  if (!take_tensors("input", op->inputs, node->given.inputs, node->in, DUNLIN_MAX_INPUTS, err) ||
      !take_tensors("output", op->outputs, node->given.outputs, node->out, DUNLIN_MAX_OUTPUTS, err))
    return false;
  node->floats = node->out->type;
  return node->floats == DUNLIN_F32 || node->floats == DUNLIN_F16 ||
         dn_unsupported(err, "%s must be f32 or f16, not %s", node->out->name, types[node->floats].name);
}

static bool resolve(dn_value *value, const uint32_t *lengths, size_t length_count, dunlin_error *err) {
  uint64_t bound = 1; // an empty tensor's other axes are multiplied too
  for (uint32_t i = 0; i < value->rank; i++) {
    int32_t dim = value->given->dims[i];
    if (dim < 0 && (size_t)(-1 - dim) >= length_count)
      return dn_invalid(err, "%s uses length %d, but there are %zu", value->name, -1 - dim, length_count);
    value->dims[i] = dim < 0 ? lengths[-1 - dim] : (uint32_t)dim;
    if ((bound *= DN_MAX(value->dims[i], 1)) > INT32_MAX)
      return dn_unsupported(err, "%s has 2^31 elements or more", value->name);
  }
  value->count = value->type ? dn_product(value, 0, value->rank) : 0;
  return true;
}

bool dn_node_resolve(dn_node *node, const uint32_t *lengths, size_t length_count, dunlin_error *err) {
  for (size_t i = 0; i < DUNLIN_MAX_INPUTS; i++)
    if (!resolve(&node->in[i], lengths, length_count, err)) return false;
  for (size_t i = 0; i < DUNLIN_MAX_OUTPUTS; i++)
    if (!resolve(&node->out[i], lengths, length_count, err)) return false;
  node->sizes = (dn_sizes){.count = node->out->count};
  node->shape = (dn_step_shape){0};
  return true;
}

uint32_t dn_product(const dn_value *value, uint32_t first, uint32_t end) {
  uint32_t product = 1;
  while (first < end) product *= value->dims[first++];
  return product;
}

uint64_t dn_value_bytes(const dn_value *value) {
  return DN_CEIL_DIV((uint64_t)value->count * types[value->type].bits, 8);
}

static bool typed(const dn_value *value, dunlin_dtype type, dunlin_error *err) {
  return value->type == type ||
         dn_unsupported(err, "%s must be %s, not %s", value->name, types[type].name, types[value->type].name);
}

static void print_dim(dn_buf *text, size_t axis, uint64_t dim) {
  if (axis) dn_buf_printf(text, ", ");
  if (dim == DN_ANY)
    dn_buf_printf(text, "any");
  else
    dn_buf_printf(text, "%llu", (unsigned long long)dim);
}

bool dn_shaped(const dn_value *value, dunlin_dtype type, size_t rank, const uint64_t *dims, dunlin_error *err) {
  if (!value->type) return true;
  bool same = value->rank == rank;
  for (size_t i = 0; same && i < rank; i++) same = dims[i] == DN_ANY || dims[i] == value->dims[i];
  if (same) return typed(value, type, err);
  dn_buf text = {0};
  dn_buf_printf(&text, "[");
  for (size_t i = 0; i < rank; i++) print_dim(&text, i, dims[i]);
  dn_buf_printf(&text, "], not [");
  for (size_t i = 0; i < value->rank; i++) print_dim(&text, i, value->dims[i]);
  dn_error_set(err, DUNLIN_ERROR_ARGUMENT, "%s must have the shape %s]", value->name, text.failed ? "[?" : text.data);
  dn_buf_free(&text);
  return false;
}

bool dn_shaped_like(const dn_value *value, const dn_value *model, uint64_t last, dunlin_error *err) {
  uint64_t dims[DUNLIN_MAX_RANK];
  for (uint32_t i = 0; i < model->rank; i++) dims[i] = i + 1 == model->rank ? last : model->dims[i];
  return dn_shaped(value, model->type, model->rank, dims, err);
}

bool dn_counted(const dn_value *value, dunlin_dtype type, uint64_t count, dunlin_error *err) {
  if (!value->type) return true;
  return typed(value, type, err) &&
         (value->count == count ||
          dn_invalid(err, "%s must have %llu elements, not %u", value->name, (unsigned long long)count, value->count));
}

bool dn_ranked(const dn_value *value, uint32_t least, uint32_t most, dunlin_error *err) {
  return !value->type || (value->rank >= least && value->rank <= most) ||
         dn_invalid(err, "%s must have a rank from %u to %u, not %u", value->name, least, most, value->rank);
}

bool dn_indexes(const dn_value *value, dunlin_error *err) {
  return !value->type || value->type == DUNLIN_I32 || typed(value, DUNLIN_I64, err);
}

bool dn_fixed(const dn_value *value, uint32_t first, uint32_t end, dunlin_error *err) {
  for (uint32_t i = first; i < DN_MIN(end, value->rank); i++)
    if (value->given->dims[i] <= 0)
      return dn_unsupported(err, "axis %u of %s cannot be %s", i, value->name,
                            value->given->dims[i] ? "a length that varies" : "empty");
  return true;
}

bool dn_axis_of(const dn_value *value, const char *name, double given, uint32_t *axis, dunlin_error *err) {
  double from_front = given < 0 ? given + value->rank : given;
  if (from_front < 0 || from_front >= value->rank)
    return dn_invalid(err, "%s = %g is no axis of %s, whose rank is %u", name, given, value->name, value->rank);
  *axis = (uint32_t)from_front;
  return true;
}

uint32_t dn_workgroups(uint64_t tasks) { return (uint32_t)DN_MIN(DN_CEIL_DIV(tasks, 512), DN_MAX_WORKGROUPS); }
