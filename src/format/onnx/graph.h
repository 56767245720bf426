// The nodes and constants of an ONNX file. Tensors are located, not read, wherever they lie.
#pragma once

#include "dunlin_ops.h"
#include "format/loader.h"

enum { DN_ONNX_INPUTS = 16, DN_ONNX_LIST = 4 };

enum { DN_ONNX_BF16 = 16 }; // the one TensorProto.DataType that files have beside those of dunlin_dtype

// The first few of `count` integers.
typedef struct {
  uint64_t count;
  int64_t at[DN_ONNX_LIST];
} dn_onnx_list;

typedef struct {
  uint64_t type;
  dn_onnx_list dims;
  dn_onnx_list ints; // its values, if they are integers that the graph's own file holds
  dn_address data;   // file 0 is the graph's own
  uint64_t size;     // the most bytes that it can have there
} dn_onnx_tensor;

typedef struct dn_onnx_node dn_onnx_node;

// A node's output, or a constant; or neither, for whatever the caller of the model feeds.
typedef struct {
  const char *name;
  uint32_t scope; // zero, or the number of the subgraph that defines it
  const dn_onnx_node *node;
  uint32_t output;
  const dn_onnx_tensor *tensor;
} dn_onnx_value;

typedef struct dn_onnx_attribute {
  struct dn_onnx_attribute *next;
  const char *name;
  double number;
  dn_onnx_tensor tensor;      // whose `ints` also hold those of an integer or a list
  const dn_onnx_node *branch; // for a subgraph, a node with no `op` whose inputs are its outputs
} dn_onnx_attribute;

struct dn_onnx_node {
  dn_onnx_node *next; // every node comes after those that it reads
  const char *name, *op, *domain;
  uint32_t scope, order, input_count, output_count, attribute_count;
  dn_onnx_attribute *attributes;
  const char *input_names[DN_ONNX_INPUTS];
  // NULL where absent. They skip Identity and casts to floats, which change nothing for an engine with its own
  // precision.
  const dn_onnx_value *inputs[DN_ONNX_INPUTS];
  bool bookkeeping; // for the importer to set
};

typedef struct {
  dn_arena arena;
  dn_onnx_node *nodes;
  dn_buf values;
  const dn_onnx_value *logits;
  struct {
    const char *name; // relative to the graph's own file
    uint64_t end;     // for the importer to set: how many bytes it needs
  } files[DN_MAX_FILES];
  uint32_t file_count;
  struct dn_onnx_reader *reader;
} dn_onnx_graph;

// How many bytes the reader may need at once.
enum { DN_ONNX_LOOK_AHEAD = 2048 };

// Start the graph as {0}. `bytes` are the file's from `*offset`, which is zero at first; the call moves that to the
// next that it needs, and to `file_size` once it has finished.
bool dn_onnx_read(dn_onnx_graph *graph, dn_str bytes, uint64_t *offset, uint64_t file_size, dunlin_error *err);
// Then joins the nodes' inputs to their values.
bool dn_onnx_link(dn_onnx_graph *graph, dunlin_error *err);
void dn_onnx_graph_free(dn_onnx_graph *graph);

// These take NULL for a node or value, and give NULL or the fallback.
const dn_onnx_attribute *dn_onnx_attribute_of(const dn_onnx_node *node, const char *name);
double dn_onnx_number(const dn_onnx_node *node, const char *name, double fallback);
const dn_onnx_value *dn_onnx_input(const dn_onnx_node *node, uint32_t index);
// The node that makes the value, if that is an `op`.
const dn_onnx_node *dn_onnx_maker(const dn_onnx_value *value, const char *op);
// Whether the value is a constant of just this integer.
bool dn_onnx_is_integer(const dn_onnx_value *value, int64_t integer);
