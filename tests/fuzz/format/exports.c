// The input is the graph of an ONNX Runtime GenAI folder. Any other file that it names holds a mebibyte of zeros.
#include <math.h>
#include <string.h>

#include "../harness.h"
#include "format/loader.h"
#include "format/names.h"

enum { DATA_BYTES = 1 << 20 };

static const char config[] =
    "{\"model\": {\"type\": \"phi3\", \"context_length\": 6, \"decoder\": {\"filename\": \"model.onnx\"}}}";

void fuzz_seeds(void) {} // exports.py writes them

// By number. Zeros have no `data`.
typedef dn_str files[DN_MAX_FILES];

static void serve(dn_file_request *request, dn_str input, files open, bool *importing) {
  dn_str *file = &open[request->range.file];
  if (request->open) {
    FUZZ_REQUIRE(dn_name_stays_inside(dn_str_of(request->open)));
    bool graph = strcmp(request->open, "model.onnx") == 0, settings = strcmp(request->open, "genai_config.json") == 0;
    request->found = graph || settings || *importing;
    if (request->found) *file = graph ? input : settings ? dn_str_of(config) : (dn_str){NULL, DATA_BYTES};
    request->file_size = file->size;
    *importing |= graph;
    return;
  }
  dn_range range = request->range;
  FUZZ_REQUIRE(range.offset <= file->size && range.size <= file->size - range.offset);
  if (file->data)
    memcpy(request->to, file->data + range.offset, range.size);
  else
    memset(request->to, 0, range.size);
}

// The engine trusts a description's shapes and ranges.
static void check_tensor(const dn_tensor *t, uint32_t rows, uint32_t cols, const files open) {
  FUZZ_REQUIRE(t->rows == rows && t->cols == cols && rows && cols);
  for (dn_part part = 0; part < DN_PART_COUNT; part++) {
    dn_address at = dn_part_address(t, part);
    uint64_t bytes = rows * dn_part_bytes(t, part);
    if (bytes && t->column_step) bytes = ((cols - 1ULL) * t->column_step + rows) * dn_types[t->type].bytes;
    FUZZ_REQUIRE(!bytes || at.offset + bytes <= open[at.file].size);
  }
}

static void check_layer(const dn_description *d, const dn_tensor *t, const files open) {
  uint32_t size = d->kinds->head_size, q = d->kinds->heads * size, kv = d->kinds->kv_heads * size, ffn = t[DN_UP].rows;
  const uint32_t shapes[DN_ROLE_COUNT][3] = {
      // rows, columns, and whether it is optional
      [DN_ATTN_NORM] = {1, d->width},
      [DN_Q] = {q, d->width},
      [DN_K] = {kv, d->width},
      [DN_V] = {kv, d->width},
      [DN_Q_BIAS] = {1, q, true},
      [DN_K_BIAS] = {1, kv, true},
      [DN_V_BIAS] = {1, kv, true},
      [DN_Q_NORM] = {1, size, !t[DN_K_NORM].rows},
      [DN_K_NORM] = {1, size, !t[DN_Q_NORM].rows},
      [DN_OUT] = {d->width, q},
      [DN_OUT_BIAS] = {1, d->width, true},
      [DN_FFN_NORM] = {1, d->width},
      [DN_GATE] = {ffn, d->width},
      [DN_UP] = {ffn, d->width},
      [DN_DOWN] = {d->width, ffn},
  };
  FUZZ_REQUIRE(ffn && ffn <= d->ffn_width);
  for (dn_role role = 0; role < DN_ROLE_COUNT; role++)
    if (t[role].rows || (shapes[role][0] && !shapes[role][2]))
      check_tensor(&t[role], shapes[role][0], shapes[role][1], open);
}

static void check(const dn_description *d, const files open) {
  const dn_attention_kind *kind = d->kinds;
  FUZZ_REQUIRE(d->layer_count && d->max_context && d->norm_epsilon > 0 && kind->heads % kind->kv_heads == 0);
  FUZZ_REQUIRE(kind->rotary.channels <= kind->head_size && kind->rotary.gain > 0 && isfinite(kind->rotary.gain));
  for (uint32_t i = 0; i < kind->rotary.channels; i++) FUZZ_REQUIRE(isfinite(kind->rotary.frequencies[i % 2][i / 2]));
  check_tensor(&d->embedding, d->vocabulary, d->width, open);
  check_tensor(&d->output_norm, 1, d->width, open);
  if (d->head.rows) check_tensor(&d->head, d->vocabulary, d->width, open);
  for (uint32_t i = 0; i < d->layer_count; i++) check_layer(d, d->layers[i].tensors, open);
}

void fuzz_one(dn_str input) {
  files open = {{0}};
  dunlin_error err = {0};
  dn_loader *loader = dn_loader_new(NULL, &err);
  FUZZ_REQUIRE(loader);
  dn_file_request *request;
  bool importing = false;
  while (dn_loader_advance(loader, &request, &err) && request) serve(request, input, open, &importing);
  if (!err.status)
    check(&dn_loader_result(loader)->description, open);
  else
    FUZZ_REFUSED(err);
  dn_loader_free(loader);
}
