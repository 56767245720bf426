// operators_probe TIER fast|checked|borrowed: the Operator API behind a pipe.
//
// A command is a line of JSON and then `size` bytes; so is its reply. Buffers, weights and programs go by number.
// "borrowed" plays a host that has a WebGPU device of its own, with no optional feature, and makes the buffers there.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <webgpu/webgpu.h>
#include <yyjson.h>

#include "gpu/dawn.h"
#include "onnx/node.h"

enum { MOST = 1024 };

typedef struct {
  WGPUInstance instance;
  WGPUDevice host;
  dunlin_device *device;
  WGPUBuffer buffers[MOST];
  dunlin_weights *weights[MOST];
  dunlin_program *programs[MOST];
  size_t count; // of all three

  // For one command:
  yyjson_val *command;
  const char *payload;
  dn_arena arena;
  dn_buf reply;
  uint64_t value;
  dunlin_error err;
} probe;

static void *allocate(probe *p, size_t count, size_t size) {
  void *memory = dn_arena_alloc(&p->arena, count + 1, size);
  if (!memory) abort();
  return memory;
}

static uint64_t number(yyjson_val *object, const char *key) { return yyjson_get_uint(yyjson_obj_get(object, key)); }

static void read_tensors(const probe *p, yyjson_val *list, dunlin_tensor *tensors) {
  for (size_t i = 0; i < yyjson_arr_size(list); i++) {
    yyjson_val *t = yyjson_arr_get(list, i), *dims = yyjson_obj_get(t, "dims");
    tensors[i] = (dunlin_tensor){(dunlin_dtype)number(t, "type"), (uint32_t)yyjson_arr_size(dims),
                                 .buffer = p->buffers[number(t, "buffer")], .offset = number(t, "offset")};
    if (yyjson_obj_get(t, "data")) tensors[i].data = p->payload + number(t, "data");
    for (size_t axis = 0; axis < DUNLIN_MAX_RANK; axis++)
      tensors[i].dims[axis] = yyjson_get_int(yyjson_arr_get(dims, axis));
  }
}

static const uint32_t *read_lengths(probe *p) {
  yyjson_val *list = yyjson_obj_get(p->command, "lengths");
  uint32_t *lengths = list ? allocate(p, yyjson_arr_size(list), sizeof *lengths) : NULL;
  for (size_t i = 0; lengths && i < yyjson_arr_size(list); i++)
    lengths[i] = (uint32_t)yyjson_get_uint(yyjson_arr_get(list, i));
  return lengths;
}

static dunlin_graph read_graph(probe *p) {
  yyjson_val *list = yyjson_obj_get(p->command, "nodes");
  dunlin_node *nodes = allocate(p, yyjson_arr_size(list), sizeof *nodes);
  for (size_t i = 0; i < yyjson_arr_size(list); i++) {
    yyjson_val *node = yyjson_arr_get(list, i), *given = yyjson_obj_get(node, "attributes"), *name, *value;
    dunlin_attribute *attributes = allocate(p, yyjson_obj_size(given), sizeof *attributes);
    size_t index, count;
    yyjson_obj_foreach(given, index, count, name, value) {
      attributes[index] = (dunlin_attribute){yyjson_get_str(name), yyjson_get_num(value)};
    }
    nodes[i] = (dunlin_node){yyjson_get_str(yyjson_obj_get(node, "op")), attributes, count,
                             .weights = p->weights[number(node, "weights")]};
    read_tensors(p, yyjson_obj_get(node, "inputs"), nodes[i].inputs);
    read_tensors(p, yyjson_obj_get(node, "outputs"), nodes[i].outputs);
  }
  return (dunlin_graph){nodes, yyjson_arr_size(list), read_lengths(p),
                        yyjson_arr_size(yyjson_obj_get(p->command, "lengths"))};
}

// ---- Commands ----

static size_t next_number(probe *p) {
  if (p->count + 1 == MOST) abort();
  return p->value = ++p->count;
}

static bool create(probe *p) {
  uint64_t size = number(p->command, "bytes");
  WGPUBufferDescriptor descriptor = {
      .usage = WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc | WGPUBufferUsage_CopyDst, .size = size};
  if (number(p->command, "usage")) descriptor.usage = number(p->command, "usage");
  WGPUBuffer buffer =
      p->host ? wgpuDeviceCreateBuffer(p->host, &descriptor) : dunlin_buffer_create(p->device, size, &p->err);
  return (p->buffers[next_number(p)] = buffer) != NULL;
}

static bool put(probe *p) {
  return dunlin_buffer_write(p->device, p->buffers[number(p->command, "buffer")], number(p->command, "offset"),
                             p->payload, number(p->command, "size"), &p->err);
}

static bool get(probe *p) {
  size_t size = number(p->command, "bytes");
  return dunlin_buffer_read(p->device, p->buffers[number(p->command, "buffer")], number(p->command, "offset"),
                            dn_buf_extend(&p->reply, size), size, &p->err);
}

static bool prepare(probe *p) {
  return (p->weights[next_number(p)] = dunlin_weights_prepare(p->device, read_graph(p).nodes, &p->err)) != NULL;
}

static bool query(probe *p) {
  dunlin_graph graph = read_graph(p);
  return dunlin_program_query(p->device, &graph, &p->value, &p->err);
}

static void add_shader(void *reply, const char *file, const char *constants, const char *wgsl) {
  dn_buf_printf(reply, "// %s %s\n%s\f", file, constants, wgsl);
}

// The graph's shaders, which a device with no GPU composes and does not compile.
static bool compose(probe *p) {
  dunlin_graph graph = read_graph(p);
  dunlin_device dry = {.attention = p->device->attention};
  dn_ops_start(&dry.ops, NULL, &p->device->ops.caps);
  dry.ops.shaders = (dunlin_shader_sink){add_shader, &p->reply};
  return dunlin_program_query(&dry, &graph, NULL, &p->err);
}

static bool record(probe *p) {
  dunlin_graph graph = read_graph(p);
  return (p->programs[next_number(p)] = dunlin_program_record(p->device, &graph, &p->err)) != NULL;
}

static bool run(probe *p) {
  return dunlin_program_run(p->programs[number(p->command, "program")], read_lengths(p), &p->err);
}

// A line for each attention variant that can take the heads: its number for `force`, and its name.
static bool variants(probe *p) {
  dn_heads heads = {(uint32_t)number(p->command, "head_size"), 1, number(p->command, "exact") != 0};
  for (size_t i = 0; i < dn_tiled_variant_count; i++) {
    if (dn_tiled_variants[i].fused || !dn_tiled_runs(&p->device->ops.caps, &dn_tiled_variants[i], heads)) continue;
    dn_buf_printf(&p->reply, "%zu ", i + 1);
    dn_name_tiled(&p->reply, &dn_tiled_variants[i]);
    dn_buf_printf(&p->reply, "\n");
  }
  return true;
}

static bool force(probe *p) {
  size_t variant = number(p->command, "variant");
  p->device->attention = variant ? &dn_tiled_variants[variant - 1] : NULL;
  p->device->ops.shard_rows = (uint32_t)number(p->command, "shard_rows");
  return true;
}

static bool clear(probe *p) {
  for (; p->count; p->count--) {
    dunlin_program_free(p->programs[p->count]);
    dunlin_weights_free(p->weights[p->count]);
    dunlin_buffer_free(p->buffers[p->count]);
    p->programs[p->count] = NULL;
    p->weights[p->count] = NULL;
    p->buffers[p->count] = NULL;
  }
  return true;
}

static bool lose(probe *p) {
  wgpuDeviceDestroy(p->device->ops.gpu->device);
  return true;
}

static bool tier(probe *p) {
  dn_put(&p->reply, dunlin_tier_name(dunlin_device_describe(p->device, NULL)));
  return true;
}

static const struct {
  const char *name;
  bool (*run)(probe *);
} commands[] = {{"create", create},   {"write", put},     {"read", get}, {"prepare", prepare},   {"query", query},
                {"compose", compose}, {"record", record}, {"run", run},  {"variants", variants}, {"force", force},
                {"clear", clear},     {"lose", lose},     {"tier", tier}};

static void answer(probe *p, bool ok) {
  if (!ok) {
    dn_buf_truncate(&p->reply, 0);
    dn_put(&p->reply, p->err.message);
  }
  printf("{\"status\": %d, \"value\": %llu, \"size\": %zu}\n", ok ? 0 : p->err.status, (unsigned long long)p->value,
         p->reply.size);
  if ((p->reply.size && fwrite(p->reply.data, p->reply.size, 1, stdout) != 1) || fflush(stdout)) abort();
  dn_buf_free(&p->reply);
}

static bool serve(probe *p) {
  char line[65536];
  yyjson_doc *doc =
      fgets(line, sizeof line, stdin) ? yyjson_read(line, strlen(line), YYJSON_READ_ALLOW_INF_AND_NAN) : NULL;
  if (!doc) return false;
  p->command = yyjson_doc_get_root(doc);
  size_t size = number(p->command, "size");
  char *payload = allocate(p, size, 1);
  if (fread(payload, 1, size, stdin) != size) abort();
  p->payload = payload;
  for (size_t i = 0; i < DN_COUNT(commands); i++)
    if (yyjson_equals_str(yyjson_obj_get(p->command, "do"), commands[i].name)) answer(p, commands[i].run(p));
  dn_arena_free(&p->arena);
  yyjson_doc_free(doc);
  return true;
}

// ---- A host's device ----

static void on_adapter(WGPURequestAdapterStatus status, WGPUAdapter adapter, WGPUStringView message, void *out,
                       void *unused) {
  (void)status, (void)message, (void)unused;
  *(WGPUAdapter *)out = adapter;
}

static void on_error(const WGPUDevice *device, WGPUErrorType type, WGPUStringView message, void *user, void *unused) {
  (void)device, (void)type, (void)user, (void)unused;
  (void)fprintf(stderr, "%.*s\n", (int)message.length, message.data);
  abort();
}

static void open_host(probe *p) {
  dunlin_adapters(&(dunlin_adapter_info){0}, 1); // finds the build's own drivers, if the system has none
  p->instance = wgpuCreateInstance(NULL);
  WGPUAdapter adapter = NULL;
  WGPURequestAdapterCallbackInfo callback = {NULL, WGPUCallbackMode_WaitAnyOnly, on_adapter, (void *)&adapter};
  WGPUFutureWaitInfo wait = {wgpuInstanceRequestAdapter(p->instance, NULL, callback)};
  while (wgpuInstanceWaitAny(p->instance, 1, &wait, 0) == WGPUWaitStatus_TimedOut) {
  }
  if (!adapter) abort();
  p->host = wgpuAdapterCreateDevice(adapter, &(WGPUDeviceDescriptor){.uncapturedErrorCallbackInfo = {NULL, on_error}});
  wgpuAdapterRelease(adapter);
}

// The device must have outlived dunlin's use of it: only a live one maps a buffer.
static bool close_host(probe *p) {
  WGPUBuffer buffer =
      wgpuDeviceCreateBuffer(p->host, &(WGPUBufferDescriptor){.usage = WGPUBufferUsage_CopySrc, .size = 4});
  dunlin_device *again = dunlin_device_open(&(dunlin_device_options){p->host}, NULL);
  bool alive = again && dunlin_buffer_read(again, buffer, 0, &p->value, 4, NULL);
  dunlin_device_close(again);
  wgpuBufferRelease(buffer);
  wgpuDeviceRelease(p->host);
  wgpuInstanceRelease(p->instance);
  return alive;
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  probe p = {0};
  if (strcmp(argv[2], "borrowed") == 0) open_host(&p);
  dunlin_device_options options = {p.host, .checks = strcmp(argv[2], "checked") == 0};
  while (options.tier <= DUNLIN_TIER_MATRIX && strcmp(dunlin_tier_name(options.tier), argv[1]) != 0) options.tier++;
  p.device = dunlin_device_open(&options, &p.err);
  answer(&p, p.device != NULL);
  while (p.device && serve(&p)) {
  }
  clear(&p);
  dunlin_device_close(p.device);
  return p.host && !close_host(&p);
}
