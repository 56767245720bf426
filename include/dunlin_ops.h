// dunlin's kernels as ONNX operators, for runtimes that bring their own graph. docs/operators.md lists them.
//
// A *node* is one operator with its attributes and tensors, named and ordered as in ONNX Runtime's schema.
// A *program* is a list of nodes that is recorded once on a *device* and run many times, with new lengths.
//
// The conventions of dunlin.h hold. A device and everything made from it belong to one thread at a time.
// After DUNLIN_ERROR_GPU, or running out of GPU memory, close the device; other errors leave it as it was.
#ifndef DUNLIN_OPS_H
#define DUNLIN_OPS_H

#include "dunlin.h"

#ifdef __cplusplus
extern "C" {
#endif

// Pointers to these are webgpu.h's WGPUDevice and WGPUBuffer.
struct WGPUDeviceImpl;
struct WGPUBufferImpl;

// ---- Devices ----

typedef struct dunlin_device dunlin_device;

typedef struct {
  // A device of the caller's, from the Dawn that this library is linked to; NULL opens one. Its features and limits
  // decide the tier, its queue takes the work, and its own callbacks hear of WebGPU's errors.
  struct WGPUDeviceImpl *device;
  const char *adapter; // as in dunlin_engine_options; not with `device`
  dunlin_tier tier;
  bool checks; // not with `device`
  dunlin_shader_sink shaders;
} dunlin_device_options;

DUNLIN_API dunlin_device *dunlin_device_open(const dunlin_device_options *options, dunlin_error *err);
// Free a device's programs and weights first. A caller's WGPUDevice stays open.
DUNLIN_API void dunlin_device_close(dunlin_device *device);
// Returns the tier in use, and describes the adapter if asked.
DUNLIN_API dunlin_tier dunlin_device_describe(const dunlin_device *device, dunlin_adapter_info *adapter);

// Buffers, for callers that do not use webgpu.h themselves. A new one holds zeros. Writing needs the usage CopyDst and
// reading CopySrc; both keep their order among runs, and take offsets that are multiples of 4.
DUNLIN_API struct WGPUBufferImpl *dunlin_buffer_create(dunlin_device *device, uint64_t size, dunlin_error *err);
DUNLIN_API void dunlin_buffer_free(struct WGPUBufferImpl *buffer);
// Fills up the last four bytes with zeros.
DUNLIN_API bool dunlin_buffer_write(dunlin_device *device, struct WGPUBufferImpl *buffer, uint64_t offset,
                                    const void *data, size_t size, dunlin_error *err);
// Waits for the GPU.
DUNLIN_API bool dunlin_buffer_read(dunlin_device *device, struct WGPUBufferImpl *buffer, uint64_t offset, void *data,
                                   size_t size, dunlin_error *err);

// ---- Nodes ----

// The numbers are those of ONNX's TensorProto.DataType.
typedef enum {
  DUNLIN_ABSENT = 0,
  DUNLIN_F32 = 1,
  DUNLIN_U8 = 2,
  DUNLIN_I32 = 6,
  DUNLIN_I64 = 7,
  DUNLIN_F16 = 10,
  DUNLIN_U4 = 21,
  DUNLIN_I4 = 22,
} dunlin_dtype;

enum { DUNLIN_MAX_RANK = 8, DUNLIN_MAX_INPUTS = 20, DUNLIN_MAX_OUTPUTS = 4 };

// As a dimension: the i-th of the lengths that each run is given.
#define DUNLIN_LENGTH(i) (-1 - (i))

// Dense and row-major, at each run's lengths.
typedef struct {
  dunlin_dtype type;
  uint32_t rank;
  int32_t dims[DUNLIN_MAX_RANK];
  struct WGPUBufferImpl *buffer; // with the usage Storage, and room for the longest lengths in whole 4-byte words
  uint64_t offset;               // a multiple of 256
  const void *data;              // in place of a buffer, for what dunlin_weights_prepare takes
} dunlin_tensor;

typedef struct {
  const char *name;
  double value;
} dunlin_attribute;

typedef struct dunlin_weights dunlin_weights;

typedef struct {
  const char *op; // "MatMulNBits"
  const dunlin_attribute *attributes;
  size_t attribute_count;
  dunlin_tensor inputs[DUNLIN_MAX_INPUTS], outputs[DUNLIN_MAX_OUTPUTS];
  const dunlin_weights *weights; // for MatMulNBits; optional for GatherBlockQuantized
} dunlin_node;

// Rearranges a MatMulNBits node's B, scales and zero_points for the kernels, from their `data`, which it does not keep.
// Any number of nodes and programs can share the result. It waits for the GPU.
DUNLIN_API dunlin_weights *dunlin_weights_prepare(dunlin_device *device, const dunlin_node *node, dunlin_error *err);
// Free the programs that use them first.
DUNLIN_API void dunlin_weights_free(dunlin_weights *weights);

// ---- Programs ----

typedef struct dunlin_program dunlin_program;

typedef struct {
  const dunlin_node *nodes; // in the order in which they run
  size_t node_count;
  const uint32_t *longest; // the greatest value of each length
  size_t length_count;
} dunlin_graph;

// Says whether the device can run a graph, and how many bytes of GPU memory its program would take as scratch.
// A yes holds for all lengths up to the longest. It needs no buffers, and compiles nothing.
// A no names the node and its attribute or tensor; it is DUNLIN_ERROR_MEMORY for a size past the GPU's limits.
DUNLIN_API bool dunlin_program_query(const dunlin_device *device, const dunlin_graph *graph, uint64_t *scratch,
                                     dunlin_error *err);

// Compiles the kernels and binds the buffers, which must outlive the program. It keeps no pointer into the graph.
DUNLIN_API dunlin_program *dunlin_program_record(dunlin_device *device, const dunlin_graph *graph, dunlin_error *err);
// Submits the program to the device's queue, and does not wait. NULL `lengths` are the longest.
// If the lengths make some node's shapes disagree, nothing runs.
DUNLIN_API bool dunlin_program_run(dunlin_program *program, const uint32_t *lengths, dunlin_error *err);
DUNLIN_API void dunlin_program_free(dunlin_program *program);

#ifdef __cplusplus
}
#endif
#endif
