// A model's files, through the loader and the pass that sizes a decoder, down to its shaders.
//
// An input is {NAME: contents} in JSON. A file of weights is {"keys": GGUF's metadata, "tensors": {NAME: [type,
// dimensions...]}}, and its data is made up. When the loader says what shape a tensor should have, the tensor is given
// that shape and the load starts again: otherwise hardly any change to a size would get as far as the decoder.
#include "format/loader.h"

#include <stdio.h>
#include <stdlib.h>

#include "../gguf_writer.h"
#include "../harness.h"
#include "model/decoder.h"

enum { MAX_FILES = 32, MAX_TENSORS = 256, MAX_RANK = 5, MAX_REPAIRS = 60, MAX_READ = 1 << 22 };

typedef struct {
  dn_str name;
  size_t file;
  yyjson_val *type; // a name in safetensors; ggml's number in GGUF
  uint32_t rank;
  uint64_t dims[MAX_RANK];
} tensor;

typedef struct {
  const char *name;
  yyjson_val *contents;
  dn_buf head;
  uint64_t size;
} file;

typedef struct {
  file files[MAX_FILES];
  tensor tensors[MAX_TENSORS];
  size_t file_count, tensor_count;
  const char *gguf;
  const file *open[DN_MAX_FILES];
} folder;

void fuzz_seeds(void) {} // see loader.py

// ---- The files ----

static void list_tensors(folder *f, yyjson_val *tensors) {
  yyjson_obj_iter each = yyjson_obj_iter_with(tensors);
  for (yyjson_val *name; f->tensor_count < MAX_TENSORS && (name = yyjson_obj_iter_next(&each));) {
    yyjson_arr_iter items = yyjson_arr_iter_with(yyjson_obj_iter_get_val(name));
    tensor *t = &f->tensors[f->tensor_count++];
    *t = (tensor){dn_json_text(name), f->file_count, yyjson_arr_iter_next(&items)};
    for (yyjson_val *dim; t->rank < MAX_RANK && (dim = yyjson_arr_iter_next(&items));)
      t->dims[t->rank++] = yyjson_get_uint(dim);
  }
}

static void list_files(folder *f, yyjson_val *root) {
  yyjson_obj_iter each = yyjson_obj_iter_with(root);
  for (yyjson_val *name; f->file_count < MAX_FILES && (name = yyjson_obj_iter_next(&each)); f->file_count++) {
    file *added = &f->files[f->file_count];
    *added = (file){yyjson_get_str(name), yyjson_obj_iter_get_val(name)};
    if (strstr(added->name, ".gguf")) f->gguf = added->name;
    list_tensors(f, yyjson_obj_get(added->contents, "tensors"));
  }
}

static uint64_t values_of(const tensor *t) {
  uint64_t values = 1;
  for (uint32_t i = 0; i < t->rank; i++) values *= t->dims[i];
  return values;
}

// Each returns the bytes of the tensors.
static uint64_t write_gguf(dn_buf *head, yyjson_val *keys, const tensor *first, const tensor *end) {
  uint64_t offset = 0;
  gguf_metadata(head, "", keys, (size_t)(end - first));
  for (const tensor *t = first; t < end; offset += DN_ROUND_UP(4 * values_of(t), 32), t++)
    gguf_tensor(head, t->name, t->dims, t->rank, (uint32_t)yyjson_get_uint(t->type), offset);
  return offset + 32;
}

static uint64_t write_safetensors(dn_buf *head, const tensor *first, const tensor *end) {
  uint64_t offset = 0;
  dn_buf_printf(head, "%8s{\"__metadata__\":{}", "");
  for (const tensor *t = first; t < end; t++) {
    const char *type = dn_json_text(t->type).data;
    dn_buf_printf(head, ",\"%s\":{\"dtype\":\"%s\",\"shape\":[", t->name.data, type);
    for (uint32_t i = 0; i < t->rank; i++) dn_buf_printf(head, "%s%llu", i ? "," : "", (unsigned long long)t->dims[i]);
    uint64_t start = offset;
    offset += values_of(t) * (strstr(type, "32") ? 4 : strstr(type, "16") ? 2 : 1);
    dn_buf_printf(head, "],\"data_offsets\":[%llu,%llu]}", (unsigned long long)start, (unsigned long long)offset);
  }
  dn_buf_printf(head, "}");
  memcpy(head->data, &(uint64_t){head->size - 8}, 8);
  return offset;
}

static void write_files(folder *f) {
  const tensor *first = f->tensors, *end = first;
  for (file *to = f->files; to < f->files + f->file_count; to++, first = end) {
    while (end < f->tensors + f->tensor_count && &f->files[end->file] == to) end++;
    uint64_t data = 0;
    if (yyjson_obj_get(to->contents, "tensors")) {
      dn_buf_truncate(&to->head, 0);
      data = f->gguf ? write_gguf(&to->head, yyjson_obj_get(to->contents, "keys"), first, end)
                     : write_safetensors(&to->head, first, end);
    } else if (!to->head.size) {
      char *text = yyjson_val_write(to->contents, YYJSON_WRITE_ALLOW_INF_AND_NAN, NULL);
      dn_put(&to->head, text ? text : "");
      free(text);
    }
    to->size = to->head.size + data % (1ULL << 62);
  }
}

// What follows the last digit of a name: its kind, whichever layer and expert it belongs to.
static const char *kind_of(const char *name) {
  const char *kind = name + strlen(name);
  while (kind > name && (kind[-1] < '0' || kind[-1] > '9')) kind--;
  return kind;
}

static bool repair(folder *f, const char *message) {
  char name[128], was[4][24];
  const char *at = strstr(message, "tensor ");
  if (!at || sscanf(at, "tensor %127s is %23s x %23[0-9], but the model's sizes make it %23s x %23s", name, was[0],
                    was[1], was[2], was[3]) != 5)
    return false;
  uint64_t n[4];
  for (size_t i = 0; i < 4; i++) n[i] = strtoull(was[i], NULL, 10);
  for (tensor *t = f->tensors; t < f->tensors + f->tensor_count; t++)
    if (values_of(t) == n[0] * n[1] && strcmp(kind_of(t->name.data), kind_of(name)) == 0)
      *t = (tensor){t->name, t->file, t->type, 2, {n[2], n[3]}};
  return true;
}

// ---- Loading ----

static const file *file_with(const folder *f, dn_range range) {
  const file *from = range.file < DN_MAX_FILES ? f->open[range.file] : NULL;
  FUZZ_REQUIRE(from && range.size && range.offset <= from->size && range.size <= from->size - range.offset);
  return from;
}

static void serve(folder *f, dn_file_request *request) {
  for (const file *each = f->files; request->open && each < f->files + f->file_count; each++) {
    if (strcmp(each->name, request->open) != 0) continue;
    request->found = true;
    request->file_size = (f->open[request->range.file] = each)->size;
  }
  if (request->open) return;
  dn_range range = request->range;
  const dn_buf *head = &file_with(f, range)->head;
  memset(request->to, 0x3c, range.size); // a small positive number as any float
  if (range.offset < head->size)
    memcpy(request->to, head->data + range.offset, DN_MIN(range.size, head->size - range.offset));
}

// Gives up, with no error, on a loader that compares large tensors.
static bool load(folder *f, dn_loader *loader, dunlin_error *err) {
  size_t read = 0;
  for (dn_file_request *request; read < MAX_READ; read += request->range.size) {
    if (!dn_loader_advance(loader, &request, err)) return FUZZ_REFUSED(*err), false;
    if (!request) return true;
    serve(f, request);
  }
  return false;
}

// ---- Sizing ----

static void check_shader(void *user, const char *kernel, const char *constants, const char *wgsl) {
  (void)kernel, (void)constants;
  const char *threads = strstr(wgsl, "@workgroup_size(");
  FUZZ_REQUIRE(threads && strtoul(strchr(threads, '(') + 1, NULL, 10) - 1 < ((const dn_caps *)user)->max_threads);
}

// `dice` chooses the GPU and the options.
static void size_decoder(const folder *f, const dn_description *d, uint64_t dice) {
  static dn_caps gpus[] = {
      {{.kind = "unknown"}, DUNLIN_TIER_BASELINE, .max_threads = 256, 16384, 128 << 20},
      {{.vendor = "intel", .kind = "integrated", .subgroup_min = 8, 32},
       DUNLIN_TIER_SUBGROUP,
       true,
       .max_threads = 1024,
       32768,
       1 << 30},
      {{.vendor = "nvidia", .kind = "discrete", .f16 = true, 32, 32},
       DUNLIN_TIER_MATRIX,
       true,
       .matrix = {16, 16, 16},
       1024,
       49152,
       1U << 31},
  };
  dn_caps *caps = &gpus[dice % DN_COUNT(gpus)];
  bool composes = (dice >> 8) % 32 == 0; // which is slow
  dn_decoder_options options = {
      dice >> 13 & 1 ? DN_F32 : DN_Q4_0,
      &dn_kv_types[(dice >> 16) % dn_kv_type_count],
      &dn_kv_types[(dice >> 24) % dn_kv_type_count],
      DN_MIN(d->max_context, dice >> 14 & 1 ? 4096 : 1 << 20),
      composes ? 16 : 0,
      dice >> 15 & 1 ? 1 : 9,
      {composes ? check_shader : NULL, caps},
  };
  dn_decoder decoder;
  dunlin_error err = {0};
  if (dn_decoder_create(&decoder, NULL, caps, d, &options, &err)) {
    dn_range range;
    for (size_t i = 0; dn_upload_peek(&decoder.uploader, i, &range); i++) file_with(f, range);
  } else {
    if (err.status != DUNLIN_ERROR_UNSUPPORTED && err.status != DUNLIN_ERROR_MEMORY) (void)fputs(err.message, stderr);
    FUZZ_REQUIRE(err.status == DUNLIN_ERROR_UNSUPPORTED || err.status == DUNLIN_ERROR_MEMORY);
  }
  dn_decoder_free(&decoder);
}

void fuzz_one(dn_str input) {
  static folder f;
  yyjson_doc *doc = yyjson_read(input.data, input.size, YYJSON_READ_ALLOW_INF_AND_NAN);
  uint64_t dice = 0;
  for (size_t i = 0; i < input.size; i++) dice = (dice + (uint8_t)input.data[i]) * 0x9e3779b97f4a7c15;
  f = (folder){0};
  list_files(&f, yyjson_doc_get_root(doc));
  for (int again = doc ? MAX_REPAIRS : 0; again--;) {
    dunlin_error err = {0};
    write_files(&f);
    dn_loader *loader = dn_loader_new(f.gguf, NULL);
    const dn_description *d = &dn_loader_result(loader)->description;
    if (load(&f, loader, &err) && d->architecture) size_decoder(&f, d, dice >> 24);
    dn_loader_free(loader);
    if (!repair(&f, err.message)) break;
  }
  for (size_t i = 0; i < f.file_count; i++) dn_buf_free(&f.files[i].head);
  yyjson_doc_free(doc);
}
