// Recognizes a decoder in a graph, by following its edges back from the logits. Names of nodes and weights play no
// part.
//
// Failure is sticky: after the first, functions give NULL or zeros and take them too.
#pragma once

#include "format/onnx/graph.h"

typedef struct {
  dn_onnx_graph *graph;
  dn_checkpoint *result;
  dunlin_error *err;
} dn_onnx_match;

// ---- nodes.c ----

// Refuses an operator or attribute that no decoder here has, and marks the nodes that only do bookkeeping.
bool dn_onnx_check_nodes(const dn_onnx_match *m);
// Fails with "node NAME (OP) is not supported: `why`", or the same of a value.
void dn_onnx_refuse(const dn_onnx_match *m, const dn_onnx_node *node, const char *why);
void dn_onnx_refuse_value(const dn_onnx_match *m, const dn_onnx_value *value, const char *why);
// The `op` that must make the value, as its first output.
const dn_onnx_node *dn_onnx_expect(const dn_onnx_match *m, const dn_onnx_value *value, const char *op);
// Whether a value is absent, or follows from no weight: positions, lengths and masks, which the engine works out
// itself.
bool dn_onnx_is_bookkeeping(const dn_onnx_value *value);
// An attribute that must be a whole number from 1 to `most`. After a failure it is 1.
uint32_t dn_onnx_count(const dn_onnx_match *m, const dn_onnx_node *node, const char *name, double fallback,
                       uint32_t most);
// Whether the node is a Transpose by this order of axes, such as "0213".
bool dn_onnx_permutes(const dn_onnx_node *node, const char *order);

// ---- weights.c ----

// A constant of floats whose rows are its innermost dimension.
dn_tensor dn_onnx_floats(const dn_onnx_match *m, const dn_onnx_value *value);

typedef struct {
  dn_tensor weights, bias;
  const dn_onnx_value *input;
} dn_onnx_linear;

// What makes the value: a product with constant weights, perhaps with a bias, perhaps one part of a Split of that.
dn_onnx_linear dn_onnx_projection(const dn_onnx_match *m, const dn_onnx_value *value);
// Some of its outputs.
dn_onnx_linear dn_onnx_part(dn_onnx_linear whole, uint32_t first, uint32_t count);
// The table from which the value is looked up by token ids.
dn_tensor dn_onnx_embedding(const dn_onnx_match *m, const dn_onnx_value *value);

// ---- attention.c ----

// What all layers must agree in.
typedef struct {
  uint32_t heads, kv_heads, head_size;
  double scale, softcap, window;
  const dn_onnx_value *cos, *sin;
  double interleaved, channels; // the latter zero if the tables alone say
} dn_onnx_heads;

typedef struct {
  dn_onnx_heads heads;
  dn_onnx_linear qkv[3];
  const dn_onnx_value *gains[2]; // of the norms of Q and K, if any...
  double epsilons[2];            // ...and theirs
} dn_onnx_attention;

bool dn_onnx_attends(const dn_onnx_node *node);
// The attention that makes the value.
dn_onnx_attention dn_onnx_attention_of(const dn_onnx_match *m, const dn_onnx_value *value);

// ---- decoder.c ----

// Fills the description and census but for the architecture and the rotary. `max_context` must be set.
bool dn_onnx_describe(const dn_onnx_match *m, dn_arena *arena, dn_onnx_heads *heads);
