#include "format/onnx/graph.h"

#include <stdlib.h>
#include <string.h>

static int by_name(const void *first, const void *second) {
  const dn_onnx_value *a = first, *b = second;
  return a->scope != b->scope ? (a->scope < b->scope ? -1 : 1) : strcmp(a->name, b->name);
}

static size_t value_count(const dn_onnx_graph *graph) { return graph->values.size / sizeof(dn_onnx_value); }

static const dn_onnx_value *find(const dn_onnx_graph *graph, const char *name, uint32_t scope) {
  static const dn_onnx_value fed = {"an input of the model"};
  for (dn_onnx_value key = {name, scope};; key.scope = 0) {
    const dn_onnx_value *value = bsearch(&key, graph->values.data, value_count(graph), sizeof key, by_name);
    if (value || !key.scope) return value ? value : &fed;
  }
}

static const dn_onnx_value *see_through(const dn_onnx_value *value) {
  double to = dn_onnx_number(dn_onnx_maker(value, "Cast"), "to", 0);
  bool same = to == DUNLIN_F32 || to == DUNLIN_F16 || to == DN_ONNX_BF16 || dn_onnx_maker(value, "Identity");
  return same && value ? value->node->inputs[0] : value;
}

bool dn_onnx_link(dn_onnx_graph *graph, dunlin_error *err) {
  dn_onnx_value *values = (void *)graph->values.data;
  if (!values) return dn_fail(err, DUNLIN_ERROR_FORMAT, "not an ONNX file: it holds no graph");
  qsort(values, value_count(graph), sizeof *values, by_name);
  for (size_t i = 0; i < value_count(graph); i++) {
    if (i && by_name(&values[i - 1], &values[i]) == 0)
      return dn_fail(err, DUNLIN_ERROR_FORMAT, "%.120s is defined twice", values[i].name);
    const dn_onnx_node *constant = dn_onnx_maker(&values[i], "Constant");
    if (constant && constant->attributes) values[i].tensor = &constant->attributes->tensor;
  }
  for (dn_onnx_node *node = graph->nodes; node; node = node->next)
    for (uint32_t i = 0; i < node->input_count; i++) {
      const dn_onnx_value *value = *node->input_names[i] ? find(graph, node->input_names[i], node->scope) : NULL;
      if (value && value->node && !value->tensor && value->node->order >= node->order)
        return dn_fail(err, DUNLIN_ERROR_FORMAT, "%.120s is read before the node that makes it", value->name);
      node->inputs[i] = see_through(value);
    }
  graph->logits = see_through(find(graph, "logits", 0));
  return (graph->logits && graph->logits->node) ||
         dn_fail(err, DUNLIN_ERROR_UNSUPPORTED, "the graph has no output named logits");
}

void dn_onnx_graph_free(dn_onnx_graph *graph) {
  dn_buf_free(&graph->values);
  dn_arena_free(&graph->arena);
}

const dn_onnx_attribute *dn_onnx_attribute_of(const dn_onnx_node *node, const char *name) {
  const dn_onnx_attribute *attribute = node ? node->attributes : NULL;
  while (attribute && strcmp(attribute->name, name) != 0) attribute = attribute->next;
  return attribute;
}

double dn_onnx_number(const dn_onnx_node *node, const char *name, double fallback) {
  const dn_onnx_attribute *attribute = dn_onnx_attribute_of(node, name);
  return attribute ? attribute->number : fallback;
}

const dn_onnx_value *dn_onnx_input(const dn_onnx_node *node, uint32_t index) {
  return node ? node->inputs[index] : NULL;
}

const dn_onnx_node *dn_onnx_maker(const dn_onnx_value *value, const char *op) {
  return value && value->node && strcmp(value->node->op, op) == 0 ? value->node : NULL;
}

bool dn_onnx_is_integer(const dn_onnx_value *value, int64_t integer) {
  return value && value->tensor && value->tensor->ints.count == 1 && value->tensor->ints.at[0] == integer;
}
