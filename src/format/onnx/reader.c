// Reads the fields of onnx.proto that a graph needs. Messages are entered on a stack of our own, so that reading can
// pause at any field for more bytes, and can step over a tensor's data.
#include <pb_decode.h>
#include <string.h>

#include "format/names.h"
#include "format/onnx/graph.h"
#include "format/table.h"

enum { MAX_DEPTH = 12, MAX_ATTRIBUTES = 32, MAX_NAME = 1024, MAX_VALUES = 1 << 20 };

typedef enum { MODEL, GRAPH, NODE, ATTRIBUTE, TENSOR, ENTRY, VALUE_INFO, PACKED } message;

#define FIELD(in, number) ((uint64_t)(number) << 3 | (in))

// A message that is being read, with what it and those around it fill.
typedef struct {
  message kind;
  uint64_t end;
  dn_onnx_node *graph, *node; // the first is a subgraph's list of outputs
  dn_onnx_attribute *attribute;
  dn_onnx_tensor *tensor;
  dn_onnx_list *list;
  const char *name, *text;        // of an initializer; an entry's key and value
  uint8_t head[8 * DN_ONNX_LIST]; // a small tensor's bytes
} frame;

typedef struct dn_onnx_reader {
  dn_onnx_graph *graph;
  dunlin_error *err;
  frame stack[MAX_DEPTH];
  uint32_t depth, scopes, nodes;
  dn_onnx_node **tail;
  uint64_t at;
} reader;

// A field as it lies in the file.
typedef struct {
  uint32_t number;
  pb_wire_type_t wire;
  uint64_t value; // or the length of what follows...
  dn_str bytes;   // ...of which this is the start
} field;

static void *allocate(reader *r, size_t size) {
  if (r->graph->arena.total > DN_MAX_HEADER)
    return (void)dn_fail(r->err, DUNLIN_ERROR_UNSUPPORTED, "the graph is larger than %d MiB", DN_MAX_HEADER >> 20),
           NULL;
  void *memory = dn_arena_alloc(&r->graph->arena, 1, size);
  if (!memory) (void)dn_out_of_memory(r->err);
  return memory;
}

static bool take_text(reader *r, field f, const char **text) {
  if (f.value > MAX_NAME || memchr(f.bytes.data, 0, f.bytes.size))
    return dn_fail(r->err, DUNLIN_ERROR_FORMAT, "a name is longer than %d bytes or holds a NUL", MAX_NAME);
  char *copy = allocate(r, f.bytes.size + 1);
  if (copy) *text = memcpy(copy, f.bytes.data, f.bytes.size);
  return copy;
}

static bool add_integer(dn_onnx_list *list, uint64_t value) {
  if (list->count < DN_ONNX_LIST) list->at[list->count] = (int64_t)value;
  list->count++;
  return true;
}

static bool add_value(reader *r, const frame *in, dn_onnx_value value) {
  if (r->graph->values.size == MAX_VALUES * sizeof value)
    return dn_fail(r->err, DUNLIN_ERROR_UNSUPPORTED, "the graph has more than %d values", MAX_VALUES);
  value.scope = in->graph ? in->graph->scope : 0;
  if (*value.name) dn_buf_add(&r->graph->values, &value, sizeof value);
  return !r->graph->values.failed || dn_out_of_memory(r->err);
}

static bool add_input(reader *r, field f, dn_onnx_node *node) {
  if (node->input_count < DN_ONNX_INPUTS) return take_text(r, f, &node->input_names[node->input_count++]);
  return dn_fail(r->err, DUNLIN_ERROR_UNSUPPORTED, "a node has more than %d inputs", DN_ONNX_INPUTS);
}

// Steps back to the start of the field's bytes, which are a message.
static frame *enter(reader *r, field f, message kind) {
  if (r->depth == MAX_DEPTH)
    return (void)dn_fail(r->err, DUNLIN_ERROR_UNSUPPORTED, "subgraphs nest too deeply: past %d messages in each other",
                         MAX_DEPTH),
           NULL;
  const frame *outer = &r->stack[r->depth - 1];
  r->stack[r->depth] = (frame){kind, r->at, outer->graph, outer->node, outer->attribute, outer->tensor, NULL, "", ""};
  r->at -= f.value;
  return &r->stack[r->depth++];
}

static bool take_integers(reader *r, field f, dn_onnx_list *list) {
  if (f.wire == PB_WT_VARINT) return add_integer(list, f.value);
  frame *packed = enter(r, f, PACKED);
  if (packed) packed->list = list;
  return packed;
}

static dn_onnx_node *new_node(reader *r, uint32_t scope) {
  dn_onnx_node *node = allocate(r, sizeof *node);
  if (node) *node = (dn_onnx_node){NULL, "", "", "", scope};
  return node;
}

static bool take_attribute(reader *r, field f, dn_onnx_node *node) {
  if (node->attribute_count++ == MAX_ATTRIBUTES)
    return dn_fail(r->err, DUNLIN_ERROR_UNSUPPORTED, "a node has more than %d attributes", MAX_ATTRIBUTES);
  frame *inner = enter(r, f, ATTRIBUTE);
  if (!inner || !(inner->attribute = allocate(r, sizeof *inner->attribute))) return false;
  *inner->attribute = (dn_onnx_attribute){node->attributes, ""};
  inner->tensor = &inner->attribute->tensor;
  node->attributes = inner->attribute;
  return true;
}

static bool take_number(const frame *in, field f) {
  switch (FIELD(in->kind, f.number)) {
  case FIELD(ATTRIBUTE, 2): { // f
    float number;
    memcpy(&number, &(uint32_t){(uint32_t)f.value}, sizeof number);
    in->attribute->number = number;
    return true;
  }
  case FIELD(ATTRIBUTE, 3): // i
    in->attribute->number = (double)(int64_t)f.value;
    return add_integer(&in->tensor->ints, f.value);
  case FIELD(TENSOR, 2): in->tensor->type = f.value; return true;
  default: return true;
  }
}

static bool take_bytes(reader *r, frame *in, field f) {
  frame *inner;
  switch (FIELD(in->kind, f.number)) {
  case FIELD(MODEL, 7): return enter(r, f, GRAPH); // graph
  case FIELD(GRAPH, 1):                            // node
    if (!(inner = enter(r, f, NODE))) return false;
    return (inner->node = new_node(r, in->graph ? in->graph->scope : 0));
  case FIELD(GRAPH, 5): // initializer
    if (!(inner = enter(r, f, TENSOR))) return false;
    return (inner->tensor = allocate(r, sizeof *inner->tensor));
  case FIELD(GRAPH, 12): return !in->graph || enter(r, f, VALUE_INFO); // output
  case FIELD(VALUE_INFO, 1): return in->graph->input_count == DN_ONNX_INPUTS || add_input(r, f, in->graph);
  case FIELD(NODE, 1): return add_input(r, f, in->node);
  case FIELD(NODE, 2): // output
    return take_text(r, f, &in->name) &&
           add_value(r, in, (dn_onnx_value){in->name, 0, in->node, in->node->output_count++});
  case FIELD(NODE, 3): return take_text(r, f, &in->node->name);
  case FIELD(NODE, 4): return take_text(r, f, &in->node->op);
  case FIELD(NODE, 5): return take_attribute(r, f, in->node);
  case FIELD(NODE, 7): return take_text(r, f, &in->node->domain);
  case FIELD(ATTRIBUTE, 1): return take_text(r, f, &in->attribute->name);
  case FIELD(ATTRIBUTE, 5): return enter(r, f, TENSOR);
  case FIELD(ATTRIBUTE, 6): // g
    if (!(inner = enter(r, f, GRAPH))) return false;
    return (in->attribute->branch = inner->graph = new_node(r, ++r->scopes));
  case FIELD(TENSOR, 8): return take_text(r, f, &in->name);
  case FIELD(TENSOR, 4): // float_data, which when packed is the same as...
  case FIELD(TENSOR, 9): // ...raw_data
    in->tensor->data = (dn_address){0, r->at - f.value};
    in->tensor->size = f.value;
    memcpy(in->head, f.bytes.data, DN_MIN(f.bytes.size, sizeof in->head));
    return true;
  case FIELD(TENSOR, 13): return enter(r, f, ENTRY); // external_data
  case FIELD(ENTRY, 1): return take_text(r, f, &in->name);
  case FIELD(ENTRY, 2): return take_text(r, f, &in->text);
  default: return true;
  }
}

static bool take_field(reader *r, frame *in, field f) {
  if (in->kind == PACKED) return add_integer(in->list, f.value);
  if (f.wire == PB_WT_VARINT || f.wire == PB_WT_STRING) switch (FIELD(in->kind, f.number)) {
    case FIELD(TENSOR, 1): return take_integers(r, f, &in->tensor->dims);
    case FIELD(TENSOR, 5):    // int32_data
    case FIELD(TENSOR, 7):    // int64_data
    case FIELD(ATTRIBUTE, 8): // ints. Only short lists matter
      return (f.wire == PB_WT_STRING && f.value > MAX_NAME) || take_integers(r, f, &in->tensor->ints);
    default: break;
    }
  return f.wire == PB_WT_STRING ? take_bytes(r, in, f) : take_number(in, f);
}

static bool take_location(reader *r, dn_onnx_tensor *tensor, const char *name) {
  dn_onnx_graph *g = r->graph;
  if (strncmp(name, "./", 2) == 0) name += 2;
  if (!dn_name_stays_inside(dn_str_of(name)))
    return dn_fail(r->err, DUNLIN_ERROR_FORMAT, "external data \"%.120s\" is not a file within the folder", name);
  uint32_t file = g->file_count - 1;
  while (file && strcmp(g->files[file].name, name) != 0) file--;
  if (!file && g->file_count == DN_MAX_FILES)
    return dn_fail(r->err, DUNLIN_ERROR_UNSUPPORTED, "more than %d files are not supported", DN_MAX_FILES);
  if (!file) g->files[file = g->file_count++].name = name;
  tensor->data.file = file;
  if (!tensor->size) tensor->size = UINT64_MAX; // a length is optional
  return true;
}

static bool take_entry(reader *r, const frame *entry) {
  dn_onnx_tensor *tensor = entry->tensor;
  if (strcmp(entry->name, "location") == 0) return take_location(r, tensor, entry->text);
  uint64_t *number = strcmp(entry->name, "offset") == 0   ? &tensor->data.offset
                     : strcmp(entry->name, "length") == 0 ? &tensor->size
                                                          : NULL;
  if (!number) return true;
  size_t digits = strspn(entry->text, "0123456789");
  if (!digits || digits > 18 || entry->text[digits])
    return dn_fail(r->err, DUNLIN_ERROR_FORMAT, "external data has the %s \"%.40s\"", entry->name, entry->text);
  *number = 0;
  for (size_t i = 0; i < digits; i++) *number = *number * 10 + (uint64_t)(entry->text[i] - '0');
  return true;
}

static void take_raw_integers(const frame *in) {
  dn_onnx_tensor *t = in->tensor;
  size_t size = t->type == DUNLIN_I64 ? 8 : t->type == DUNLIN_I32 ? 4 : 0;
  for (size_t at = 0; size && !t->data.file && t->size <= sizeof in->head && at + size <= t->size; at += size) {
    uint64_t bits = dn_little_endian(in->head + at, size);
    add_integer(&t->ints, size == 4 ? (uint64_t)(int32_t)bits : bits);
  }
}

static bool leave(reader *r) {
  const frame *in = &r->stack[--r->depth];
  dn_onnx_node *node = in->kind == NODE ? in->node : in->kind == GRAPH ? in->graph : NULL;
  if (node) {
    node->order = r->nodes++;
    *r->tail = node;
    r->tail = &node->next;
  }
  if (in->kind == ENTRY) return take_entry(r, in);
  if (in->kind != TENSOR) return true;
  take_raw_integers(in);
  return in[-1].kind != GRAPH || add_value(r, in, (dn_onnx_value){in->name, .tensor = in->tensor});
}

// Moves past the next field, of which `bytes` hold the start.
static bool decode_field(reader *r, const frame *in, dn_str bytes, field *f) {
  pb_istream_t stream = pb_istream_from_buffer((const pb_byte_t *)bytes.data, bytes.size);
  uint32_t word = 0;
  bool ended, ok = in->kind == PACKED || (pb_decode_tag(&stream, &f->wire, &f->number, &ended) && f->number);
  if (f->wire == PB_WT_VARINT || f->wire == PB_WT_STRING)
    ok = ok && pb_decode_varint(&stream, &f->value);
  else
    ok = ok && (f->wire == PB_WT_32BIT ? pb_decode_fixed32(&stream, &word) : pb_skip_field(&stream, f->wire));
  f->value |= word;
  r->at += bytes.size - stream.bytes_left;
  if (ok && f->wire != PB_WT_STRING) return true;
  if (ok && f->value <= in->end - r->at) {
    f->bytes = (dn_str){bytes.data + bytes.size - stream.bytes_left, (size_t)DN_MIN(f->value, stream.bytes_left)};
    r->at += f->value;
    return true;
  }
  if (ok && in->kind == MODEL && f->number == 7)
    return dn_fail(r->err, DUNLIN_ERROR_FORMAT, "the file is cut short: its graph runs past its %.0f bytes",
                   (double)in->end);
  return dn_fail(r->err, DUNLIN_ERROR_FORMAT, "not an ONNX file, or a damaged one: a bad field near byte %.0f",
                 (double)r->at);
}

bool dn_onnx_read(dn_onnx_graph *graph, dn_str bytes, uint64_t *offset, uint64_t file_size, dunlin_error *err) {
  reader *r = graph->reader;
  if (!r) {
    if (!(r = graph->reader = dn_arena_alloc(&graph->arena, 1, sizeof *r))) return dn_out_of_memory(err);
    *r = (reader){graph, err, {{MODEL, file_size}}, 1, .tail = &graph->nodes};
    graph->file_count = 1;
  }
  while (r->depth) {
    frame *in = &r->stack[r->depth - 1];
    size_t needed = (size_t)DN_MIN(in->end - r->at, (uint64_t)DN_ONNX_LOOK_AHEAD);
    if (needed && r->at + needed > *offset + bytes.size) break;
    field f = {0};
    if (!(needed ? decode_field(r, in, (dn_str){bytes.data + (r->at - *offset), needed}, &f) && take_field(r, in, f)
                 : leave(r)))
      return false;
  }
  *offset = r->at;
  return true;
}
