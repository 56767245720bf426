// Opens a model and prints its description as JSON, with no GPU. Progress and a failure's status go to stderr.
//
//   model_probe MODEL [FILE]    FILE is given the bytes of each tensor, in the order printed
//   model_probe --pull MODEL    prints the local path instead
#include "api/model.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <yyjson.h>

#include "native/files.h"

typedef struct {
  const dunlin_model *model;
  yyjson_mut_doc *doc;
  yyjson_mut_val *tensors;
  FILE *bytes;
} dump;

static void check(bool ok, const dunlin_error *err) {
  if (ok) return;
  (void)fprintf(stderr, "error %d: %s\n", err->status, err->message);
  exit(1);
}

static void report(void *user, const char *what, uint64_t done, uint64_t total) {
  (void)fprintf(user, "progress %" PRIu64 " %" PRIu64 " %s\n", done, total, what);
}

static void add_tensor(const dump *d, const dn_tensor *tensor) {
  if (!tensor->rows) {
    yyjson_mut_arr_add_null(d->doc, d->tensors);
    return;
  }
  yyjson_mut_val *entry = yyjson_mut_arr_add_arr(d->doc, d->tensors);
  yyjson_mut_arr_add_str(d->doc, entry, dn_types[tensor->type].name);
  yyjson_mut_arr_add_uint(d->doc, entry, tensor->rows);
  yyjson_mut_arr_add_uint(d->doc, entry, tensor->cols);
  if (!d->bytes) return;
  dn_range range = {tensor->file, tensor->offset, dn_tensor_bytes(tensor)};
  dunlin_error err = {DUNLIN_ERROR_IO, "cannot copy a tensor"};
  void *bytes = malloc(range.size);
  check(bytes && dn_files_read(d->model->files, range, bytes, &err) && fwrite(bytes, range.size, 1, d->bytes), &err);
  free(bytes);
}

static void add_weights(dump *d, yyjson_mut_val *root) {
  const dn_description *description = &d->model->description;
  d->tensors = yyjson_mut_obj_add_arr(d->doc, root, "tensors");
  add_tensor(d, &description->embedding);
  add_tensor(d, &description->output_norm);
  add_tensor(d, &description->head);
  for (uint32_t layer = 0; layer < description->layer_count; layer++)
    for (dn_role role = 0; role < DN_ROLE_COUNT; role++) add_tensor(d, &description->layers[layer].tensors[role]);
}

static void add_attention(const dump *d, yyjson_mut_val *to, const dn_attention_kind *kind) {
  const dn_rotary *rotary = &kind->rotary;
  yyjson_mut_obj_add_uint(d->doc, to, "window", kind->slides ? d->model->description.window : 0);
  yyjson_mut_obj_add_real(d->doc, to, "scale", kind->scale);
  yyjson_mut_obj_add_real(d->doc, to, "growth", kind->query_growth);
  yyjson_mut_obj_add_uint(d->doc, to, "growth_period", kind->growth_period);
  yyjson_mut_obj_add_bool(d->doc, to, "interleaved", rotary->interleaved);
  yyjson_mut_obj_add_real(d->doc, to, "gain", rotary->gain);
  yyjson_mut_obj_add_uint(d->doc, to, "long_after", rotary->long_after);
  yyjson_mut_val *regimes = yyjson_mut_obj_add_arr(d->doc, to, "frequencies");
  for (size_t i = 0; i < 2; i++)
    yyjson_mut_arr_append(regimes, yyjson_mut_arr_with_float(d->doc, rotary->frequencies[i], rotary->channels / 2));
}

// The first kind of attention; each layer's, which is empty for other mixers; and the numbers that all layers share.
static void add_layers(const dump *d, yyjson_mut_val *root) {
  const dn_description *m = &d->model->description;
  add_attention(d, root, m->kinds);
  yyjson_mut_val *layers = yyjson_mut_obj_add_arr(d->doc, root, "attention");
  for (uint32_t i = 0; i < m->layer_count; i++) {
    yyjson_mut_val *layer = yyjson_mut_arr_add_obj(d->doc, layers);
    if (m->layers[i].mixer == DN_ATTENTION) add_attention(d, layer, &m->kinds[m->layers[i].kind]);
  }
  float factors[] = {m->embedding_scale, m->block_scale,      m->logit_scale,
                     m->logit_softcap,   m->activation.alpha, m->activation.limit};
  yyjson_mut_obj_add_val(d->doc, root, "factors", yyjson_mut_arr_with_float(d->doc, factors, DN_COUNT(factors)));
  yyjson_mut_obj_add_real(d->doc, root, "epsilon", m->norm_epsilon);
}

static void add_summary(const dump *d, yyjson_mut_val *root) {
  dunlin_model_info info;
  dunlin_model_describe(d->model, &info);
  if (info.architecture) yyjson_mut_obj_add_str(d->doc, root, "architecture", info.architecture);
  uint32_t sizes[] = {info.layers,   info.width,     info.ffn_width, info.heads,
                      info.kv_heads, info.head_size, info.vocabulary};
  yyjson_mut_obj_add_val(d->doc, root, "sizes", yyjson_mut_arr_with_uint32(d->doc, sizes, DN_COUNT(sizes)));
  uint32_t more[] = {info.experts, info.experts_used, info.expert_width, info.window_layers, info.recurrent_layers};
  yyjson_mut_obj_add_val(d->doc, root, "more_sizes", yyjson_mut_arr_with_uint32(d->doc, more, DN_COUNT(more)));
  yyjson_mut_obj_add_uint(d->doc, root, "max_context", info.max_context);
  yyjson_mut_obj_add_uint(d->doc, root, "parameters", info.parameters);
  yyjson_mut_val *types = yyjson_mut_obj_add_obj(d->doc, root, "types");
  for (uint32_t i = 0; i < info.type_count; i++)
    yyjson_mut_obj_add_uint(d->doc, types, info.types[i].name, info.types[i].bytes);
  yyjson_mut_val *stops = yyjson_mut_obj_add_arr(d->doc, root, "stops");
  for (uint32_t id = 0; id < info.vocabulary; id++)
    if (dn_model_stops_at(d->model, id)) yyjson_mut_arr_add_uint(d->doc, stops, id);
}

// The ids of a text and of a conversation, or why there are none.
static void add_text(const dump *d, yyjson_mut_val *root) {
  yyjson_mut_obj_add_strn(d->doc, root, "template", d->model->chat_template.data, d->model->chat_template.size);
  const dunlin_message message = {"user", "Hello there"};
  for (int chat = 0; chat < 2; chat++) {
    dunlin_tokens tokens = {0};
    dunlin_error err;
    bool ok = chat ? dunlin_chat_prompt(d->model, &message, 1, &tokens, &err)
                   : dunlin_tokenize(d->model, message.content, strlen(message.content), 0, &tokens, &err);
    yyjson_mut_obj_add_val(d->doc, root, chat ? "chat" : "text",
                           ok ? yyjson_mut_arr_with_uint32(d->doc, tokens.ids, tokens.count)
                              : yyjson_mut_strcpy(d->doc, err.message));
    dunlin_tokens_free(&tokens);
  }
}

int main(int argc, char **argv) {
  dunlin_model_options options = {{report, stderr}};
  dunlin_error err = {DUNLIN_ERROR_ARGUMENT, "usage: model_probe MODEL [FILE] | --pull MODEL"};
  check(argc == 2 || argc == 3, &err);
  if (strcmp(argv[1], "--pull") == 0) {
    char *path = dunlin_pull(argv[2], &options, &err);
    check(path, &err);
    (void)puts(path);
    free(path);
    return 0;
  }
  dunlin_model *model = dunlin_model_open(argv[1], &options, &err);
  check(model, &err);
  dump d = {model, yyjson_mut_doc_new(NULL), .bytes = argc == 3 ? fopen(argv[2], "wb") : NULL};
  yyjson_mut_val *root = yyjson_mut_obj(d.doc);
  add_summary(&d, root);
  add_weights(&d, root);
  add_layers(&d, root);
  add_text(&d, root);
  bool written = yyjson_mut_val_write_fp(stdout, root, 0, NULL, NULL) && (!d.bytes || fclose(d.bytes) == 0);
  yyjson_mut_doc_free(d.doc);
  dunlin_model_close(model);
  return !written;
}
