// The steps of an import: read the graph, recognize the decoder, open its external data, and fit its rotary.
#include "format/onnx/import.h"

#include <inttypes.h>
#include <stdlib.h>

#include "format/names.h"
#include "format/onnx/rotary.h"
#include "format/settings.h"
#include "format/table.h"

enum { WINDOW = 1 << 16 }; // of the graph's file

typedef bool step(dn_onnx *o, dn_file_request *request);

struct dn_onnx {
  step *next;
  dn_onnx_match match;
  dn_arena *arena;
  dn_onnx_graph graph;
  dn_onnx_fit fit;
  const char *name; // of the graph's file
  uint64_t size;
  dn_buf path; // of the external data in hand
  char bytes[WINDOW];
};

static bool ask(dn_onnx *o, dn_file_request *request, dn_file_request wanted, step *then) {
  *request = wanted;
  o->next = then;
  return true;
}

static step got_cosines;

static bool ask_row(dn_onnx *o, dn_file_request *request) {
  dn_range range = dn_onnx_fit_range(&o->fit, false);
  return ask(o, request, (dn_file_request){.range = range, range.size ? o->bytes : NULL}, got_cosines);
}

static bool got_sines(dn_onnx *o, dn_file_request *request) {
  return dn_onnx_fit_row(&o->fit, o->bytes, request->to, o->match.err) && ask_row(o, request);
}

static bool got_cosines(dn_onnx *o, dn_file_request *request) {
  return ask(o, request, (dn_file_request){.range = dn_onnx_fit_range(&o->fit, true), o->bytes + WINDOW / 2},
             got_sines);
}

static bool opened_data(dn_onnx *o, dn_file_request *request) {
  const dn_onnx_graph *graph = &o->graph;
  uint32_t file = request->range.file;
  if (!request->found)
    return dn_fail(o->match.err, DUNLIN_ERROR_IO, "its external data %.120s is missing", graph->files[file].name);
  if (request->file_size < graph->files[file].end)
    return dn_fail(o->match.err, DUNLIN_ERROR_FORMAT,
                   "%.120s is cut short: it has %" PRIu64 " bytes, but a tensor ends at %" PRIu64,
                   file ? graph->files[file].name : "the file", request->file_size, graph->files[file].end);
  do file++;
  while (file < graph->file_count && !graph->files[file].end);
  if (file == graph->file_count) return ask_row(o, request);
  dn_buf_truncate(&o->path, 0);
  dn_buf_printf(&o->path, "%.*s%s", (int)dn_name_folder(o->name), o->name, graph->files[file].name);
  if (o->path.failed) return dn_out_of_memory(o->match.err);
  return ask(o, request, (dn_file_request){o->path.data, .range.file = file}, opened_data);
}

static bool got_window(dn_onnx *o, dn_file_request *request) {
  dunlin_error *err = o->match.err;
  dn_str bytes = {o->bytes, request->range.size};
  uint64_t at = request->range.offset;
  if ((!at && !dn_check_stand_in(bytes, err)) || !dn_onnx_read(&o->graph, bytes, &at, o->size, err)) return false;
  dn_range range = {0, at, (size_t)DN_MIN(o->size - at, (uint64_t)WINDOW)};
  if (range.size) return ask(o, request, (dn_file_request){.range = range, o->bytes}, got_window);
  dn_onnx_heads heads = {0};
  *request = (dn_file_request){.found = true, o->size};
  return dn_onnx_link(&o->graph, err) && dn_onnx_describe(&o->match, o->arena, &heads) &&
         dn_onnx_fit_start(&o->fit, &o->match, &heads) && opened_data(o, request);
}

static bool opened_graph(dn_onnx *o, dn_file_request *request) {
  o->name = request->open;
  o->size = request->file_size;
  return got_window(o, request);
}

dn_onnx *dn_onnx_new(yyjson_val *genai, yyjson_val *config, dn_checkpoint *result, dn_arena *arena, dunlin_error *err) {
  static const char *const families[] = {"llama", "mistral", "phi3", "qwen2", "qwen3"};
  dn_settings settings = {.json = genai ? genai : config, err};
  dn_str type = dn_setting_text(&settings, (dn_name){NULL, genai ? "type" : "model_type"}, "");
  dn_description *d = &result->description;
  *d = (dn_description){0};
  for (size_t i = 0; i < DN_COUNT(families); i++)
    if (dn_str_is(type, families[i])) d->architecture = families[i];
  if (!d->architecture)
    (void)dn_settings_fail(&settings, DUNLIN_ERROR_UNSUPPORTED, "the architecture \"%.*s\" is not supported in ONNX",
                           DN_QUOTE(type));
  dn_name context = {NULL, genai ? "context_length" : "max_position_embeddings"};
  d->max_context = dn_setting_count(&settings, context, DN_REQUIRED, 1, UINT32_MAX);
  if (err->status) return NULL;
  dn_onnx *o = calloc(1, sizeof *o);
  if (!o) return (void)dn_out_of_memory(err), NULL;
  o->next = opened_graph;
  o->match = (dn_onnx_match){&o->graph, result, err};
  o->arena = arena;
  return o;
}

void dn_onnx_free(dn_onnx *onnx) {
  if (!onnx) return;
  dn_onnx_graph_free(&onnx->graph);
  dn_buf_free(&onnx->path);
  free(onnx);
}

bool dn_onnx_advance(dn_onnx *onnx, dn_file_request *request) { return onnx->next(onnx, request); }
