// What an operator is, and what it is given to check a node and to record it.
//
// An operator's `measure` runs at the longest lengths before recording, and again at each run's. Whatever it lets vary
// reaches the kernels through dn_sizes; all else is a shader constant, which dn_fixed guards.
#pragma once

#include "dunlin_ops.h"
#include "ops/matrix.h"

struct dunlin_device {
  dn_ops ops; // holds the kernels, for all programs
  dn_slice readback;
  const dn_tiled_variant *attention; // if set, in place of the tuned one: for tests
};

// Lets go of what a plan's dispatches are bound to.
void dn_unbind(const dn_plan *plan);

struct dunlin_weights {
  dn_ops memory;
  dn_matrix matrix;
  uint32_t rows; // without the padding
};

// A tensor at the current lengths.
typedef struct {
  const char *name;
  const dunlin_tensor *given;
  dunlin_dtype type; // DUNLIN_ABSENT, with all else zero, if it is not given
  uint32_t rank, dims[DUNLIN_MAX_RANK], count;
  dn_slice slice; // once a kernel takes it
} dn_value;

// Mirrors `Sizes` in kernels/onnx/tensor.wgsl.
typedef struct {
  uint32_t count;             // floats of the first output
  uint32_t tokens;            // rows of the first input, of all sequences; a gather's indices
  uint32_t sequences, length; // and tokens in each
  uint32_t period;            // floats of a norm's skip
  uint32_t positions;         // rows of the rotary tables
  uint32_t new_keys, keys;    // of a sequence; the most that it can have with its past
  uint32_t past_room;         // positions of a past; blocks of a paged one
  uint32_t table_width, mask_rows, mask_keys;
  uint32_t given_bias[4], bias[4]; // shapes of the caller's attention bias, and of the one that attention reads
  uint32_t splits, tiles;
} dn_sizes;

typedef struct dn_node dn_node;

typedef struct {
  const char *name;
  double fallback;
  enum { DN_WHOLE, DN_REAL, DN_FLAG, DN_ONLY_FALLBACK } kind;
} dn_attribute;

enum { DN_MAX_ATTRIBUTES = 16 };

typedef struct {
  const char *name;
  // In ONNX's order. A name starts with '?' if the tensor is optional, and with '-' if it is not supported.
  const char *inputs[DUNLIN_MAX_INPUTS], *outputs[DUNLIN_MAX_OUTPUTS];
  dn_attribute attributes[DN_MAX_ATTRIBUTES];
  bool takes_weights;
  size_t state_size;
  bool (*measure)(dn_node *node, dunlin_error *err); // checks the tensors, and sets `sizes` and `shape`
  void (*record)(dn_node *node);                     // twice: to count scratch, then to bind it
  void (*prepare)(dn_node *node);                    // optional: finishes `sizes` and `shape` for a run
} dn_operator;

extern const dn_operator dn_multi_head_attention, dn_group_query_attention, dn_paged_attention, dn_matmul_nbits,
    dn_gather_block_quantized, dn_rotary_embedding, dn_simplified_norm, dn_skip_simplified_norm;

// What a program's nodes are recorded with.
typedef struct {
  const dunlin_device *device;
  dn_ops *ops;    // that plans go to: `sizing` while counting, then the device's
  dn_ops sizing;  // has no GPU, so what is made with it has sizes but no buffers. Its arena is the program's
  bool binds;     // the caller's buffers are there
  dn_buf scratch; // dn_slices that all nodes share
  size_t taken;   // of those, by the plan being recorded
} dn_recorder;

// The plan for up to `most` tokens that no earlier one takes.
typedef struct dn_stage {
  struct dn_stage *next;
  uint32_t most;
  dn_plan plan;
} dn_stage;

struct dn_node {
  const dn_operator *op;
  dunlin_node given;
  double attributes[DN_MAX_ATTRIBUTES]; // in the operator's order
  dn_value in[DUNLIN_MAX_INPUTS], out[DUNLIN_MAX_OUTPUTS];
  dunlin_dtype floats; // the first output's type, which all its floats share
  dn_sizes sizes;
  dn_step_shape shape;                          // DN_ROWS counts the workgroups of kernels that stride over their work
  void *state;                                  // the operator's, zeroed at first
  const dn_value *in_place[DUNLIN_MAX_OUTPUTS]; // the input that an output may be
  dn_recorder *recorder;
  dn_slice sizes_on_gpu;
  dn_stage *stages;
};

// ---- node.c: checking ----

// Finds the operator, and takes the attributes and the tensors' presence.
bool dn_node_start(dn_node *node, const dunlin_node *given, dunlin_error *err);
// Sets the tensors' dimensions.
bool dn_node_resolve(dn_node *node, const uint32_t *lengths, size_t length_count, dunlin_error *err);

#define dn_invalid(err, ...) dn_fail(err, DUNLIN_ERROR_ARGUMENT, __VA_ARGS__)
#define dn_unsupported(err, ...) dn_fail(err, DUNLIN_ERROR_UNSUPPORTED, __VA_ARGS__)

// These pass an absent tensor.
#define DN_ANY UINT64_MAX
#define DN_SHAPED(err, value, type, ...)                                                                               \
  dn_shaped(value, type, sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t), (uint64_t[]){__VA_ARGS__}, err)
bool dn_shaped(const dn_value *value, dunlin_dtype type, size_t rank, const uint64_t *dims, dunlin_error *err);
// It has the dimensions of `model`, but for the last, which is `last`.
bool dn_shaped_like(const dn_value *value, const dn_value *model, uint64_t last, dunlin_error *err);
bool dn_counted(const dn_value *value, dunlin_dtype type, uint64_t count, dunlin_error *err);
bool dn_ranked(const dn_value *value, uint32_t least, uint32_t most, dunlin_error *err);
bool dn_indexes(const dn_value *value, dunlin_error *err);
// The dimensions from axis `first` to before `end` are no lengths, and are not zero.
bool dn_fixed(const dn_value *value, uint32_t first, uint32_t end, dunlin_error *err);

uint32_t dn_product(const dn_value *value, uint32_t first, uint32_t end);
uint64_t dn_value_bytes(const dn_value *value);
// Takes an axis that may count from the back.
bool dn_axis_of(const dn_value *value, const char *name, double given, uint32_t *axis, dunlin_error *err);
// Workgroups for a kernel that strides over so many small tasks.
uint32_t dn_workgroups(uint64_t tasks);

// ---- record.c ----

// Starts the node's next plan, or returns NULL.
dn_plan *dn_node_plan(dn_node *node, uint32_t most_tokens);
// A buffer whose contents last until the node has run.
dn_slice dn_scratch(dn_node *node, uint64_t size);
// The caller's buffer, once it is checked.
dn_slice dn_borrow(dn_node *node, dn_value *value);
// Sets with_NAME, and binds the tensor unless it is NULL, absent or empty.
void dn_offer(dn_node *node, dn_plan *plan, const char *name, dn_value *value);
// Records a kernel that includes onnx/tensor.wgsl, on a workgroup for each of `axis`.
void dn_node_add(dn_node *node, dn_plan *plan, const char *kernel, dn_axis axis);

// See kernels/onnx/export.wgsl.
typedef struct {
  dn_slice results;
  uint32_t parts, stride, width, piece, padded_piece;
  dn_value *bias;
} dn_export;

// Fills the node's first output.
void dn_node_export(dn_node *node, dn_plan *plan, dn_export from, dn_axis axis);
