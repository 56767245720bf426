#include "format/loading.h"

#include <stdlib.h>

#include "format/names.h"

// ---- Requests ----

bool dn_ask_open(dn_loader *l, const char *name, dn_load_step *then) {
  l->name = name;
  dn_buf_truncate(&l->bytes, 0);
  l->request = (dn_file_request){.open = name, .range.file = l->file};
  l->next = then;
  return true;
}

bool dn_ask_range(dn_loader *l, dn_range range, dn_load_step *then) {
  l->request = (dn_file_request){.range = range, .to = dn_buf_extend(&l->bytes, range.size)};
  if (!l->request.to) return dn_out_of_memory(&l->err);
  if (!range.size) return then(l);
  l->next = then;
  return true;
}

bool dn_ask_start(dn_loader *l, size_t size, dn_load_step *then) {
  size = (size_t)DN_MIN((uint64_t)size, l->size);
  return dn_ask_range(l, (dn_range){l->file, l->bytes.size, size - DN_MIN(size, l->bytes.size)}, then);
}

bool dn_check_found(dn_loader *l) {
  if (!l->request.found) return dn_fail(&l->err, DUNLIN_ERROR_IO, "no such file");
  return l->size || dn_fail(&l->err, DUNLIN_ERROR_FORMAT, "the file is cut short: it is empty");
}

bool dn_add_file(dn_loader *l, dn_str name) {
  for (uint32_t i = l->file_count; i--;)
    if (dn_str_is(name, l->files[i])) return true;
  if (l->file_count == DN_MAX_FILES)
    return dn_fail(&l->err, DUNLIN_ERROR_UNSUPPORTED, "more than %d files are not supported", DN_MAX_FILES);
  l->files[l->file_count] = dn_arena_copy(&l->arena, name.data, name.size);
  return l->files[l->file_count++] || dn_out_of_memory(&l->err);
}

bool dn_next_file(dn_loader *l, dn_load_step *opened, dn_load_step *after_last) {
  l->file++;
  return l->file < l->file_count ? dn_ask_open(l, l->files[l->file], opened) : after_last(l);
}

// ---- The end, for GGUF and safetensors ----

void dn_add_stop(dn_checkpoint *c, uint64_t id) {
  for (size_t i = 0; i < c->stop_count; i++)
    if (c->stops[i] == id) return;
  if (id < UINT32_MAX && c->stop_count < DN_MAX_STOPS) c->stops[c->stop_count++] = (uint32_t)id;
}

bool dn_describe_table(dn_loader *l) {
  return dn_table_sort(&l->table, &l->err) &&
         dn_describe_tensors(l->outline, &l->table, &l->arena, &l->result.census, l->divisors);
}

// ---- The interface ----

dn_loader *dn_loader_new(const char *file, dunlin_error *err) {
  dn_loader *l = calloc(1, sizeof *l);
  if (l && (!file || dn_add_file(l, dn_str_of(file)))) {
    l->settings.err = &l->err;
    l->folder = dn_str_of("");
    l->next = !file ? dn_start_folder : dn_has_suffix(dn_str_of(file), ".onnx") ? dn_start_graph : dn_start_gguf;
    return l;
  }
  dn_loader_free(l);
  (void)dn_out_of_memory(err);
  return NULL;
}

void dn_loader_free(dn_loader *l) {
  if (!l) return;
  for (size_t i = 0; i < TEXT_COUNT; i++) {
    dn_buf_free(&l->texts[i]);
    yyjson_doc_free(l->json[i]);
  }
  dn_onnx_free(l->onnx);
  dn_gguf_free(l->gguf);
  dn_buf_free(&l->header);
  dn_buf_free(&l->bytes);
  dn_table_free(&l->table);
  dn_arena_free(&l->arena);
  free(l);
}

bool dn_loader_advance(dn_loader *l, dn_file_request **request, dunlin_error *err) {
  dn_load_step *now = l->next;
  l->next = NULL;
  if (l->request.open) l->size = l->request.file_size;
  if (now && !now(l) && l->name) dn_error_set(&l->err, l->err.status, "%s: %s", l->name, l->err.message);
  *request = l->next ? &l->request : NULL;
  return !l->err.status || dn_fail_as(err, &l->err);
}

const dn_checkpoint *dn_loader_result(const dn_loader *l) { return &l->result; }
