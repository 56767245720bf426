// The steps that load a Hugging Face folder: its text files, then safetensors or an ONNX export.
#include <string.h>

#include "format/loading.h"
#include "format/names.h"
#include "format/safetensors.h"

#define NO_WEIGHTS "no weights: neither model.safetensors nor its index"

enum { COMPARED_PIECE = 1 << 20 };

static const char *const text_names[TEXT_COUNT] = {
    "config.json",         "generation_config.json",       "tokenizer.json",    "tokenizer_config.json",
    "chat_template.jinja", "model.safetensors.index.json", "genai_config.json",
};

static bool ask_in_folder(dn_loader *l, const char *name, dn_load_step *then) {
  char *path = dn_arena_alloc(&l->arena, l->folder.size + strlen(name) + 1, 1);
  if (!path) return dn_out_of_memory(&l->err);
  memcpy(path, l->folder.data, l->folder.size);
  memcpy(path + l->folder.size, name, strlen(name) + 1);
  return dn_ask_open(l, path, then);
}

static yyjson_val *json_field(const dn_loader *l, size_t text, const char *key) {
  return yyjson_obj_get(yyjson_doc_get_root(l->json[text]), key);
}

// Like the other counts, it may be written as 2.0.
static void add_json_stop(dn_checkpoint *c, yyjson_val *id) {
  double number = yyjson_is_num(id) ? yyjson_get_num(id) : -1;
  if (number >= 0 && number < UINT32_MAX && number == (uint32_t)number) dn_add_stop(c, (uint32_t)number);
}

// One id, or a list.
static void add_json_stops(dn_checkpoint *c, yyjson_val *ids) {
  add_json_stop(c, ids);
  yyjson_arr_iter each = yyjson_arr_iter_with(ids);
  for (yyjson_val *id; (id = yyjson_arr_iter_next(&each));) add_json_stop(c, id);
}

// One template, or a list of {"name", "template"} of which "default" serves plain conversations.
static dn_str json_template(yyjson_val *templates) {
  yyjson_arr_iter each = yyjson_arr_iter_with(templates);
  for (yyjson_val *named; (named = yyjson_arr_iter_next(&each));)
    if (yyjson_equals_str(yyjson_obj_get(named, "name"), "default"))
      return dn_json_text(yyjson_obj_get(named, "template"));
  return dn_json_text(templates);
}

// Some tied models store the head too. It is left out if it equals the embedding, which is found a piece at a time.
static bool head_may_be_a_copy(const dn_loader *l) {
  const dn_description *d = &l->result.description;
  return d->head.rows && d->head.type == d->embedding.type &&
         dn_setting_count(&l->settings, (dn_name){NULL, "tie_word_embeddings"}, 0, 0, 1);
}

static dn_load_step compare_head;

static bool ask_piece(dn_loader *l, const dn_tensor *tensor, dn_load_step *then) {
  size_t size = (size_t)DN_MIN(dn_tensor_bytes(tensor) - l->alike, (uint64_t)COMPARED_PIECE);
  return dn_ask_range(l, (dn_range){tensor->file, tensor->offset + l->alike, size}, then);
}

static bool got_head_piece(dn_loader *l) {
  size_t size = l->bytes.size / 2;
  l->alike += size;
  return memcmp(l->bytes.data, l->bytes.data + size, size) != 0 || compare_head(l);
}

static bool got_embedding_piece(dn_loader *l) { return ask_piece(l, &l->result.description.head, got_head_piece); }

static bool compare_head(dn_loader *l) {
  dn_tensor *head = &l->result.description.head;
  dn_census *census = &l->result.census;
  dn_buf_truncate(&l->bytes, 0);
  if (l->alike < dn_tensor_bytes(head)) return ask_piece(l, &l->result.description.embedding, got_embedding_piece);
  census->parameters -= (uint64_t)head->rows * head->cols;
  census->types[head->type].tensors--;
  census->types[head->type].bytes -= dn_tensor_bytes(head);
  *head = (dn_tensor){0};
  return true;
}

static bool finish_folder(dn_loader *l) {
  dn_checkpoint *c = &l->result;
  l->name = NULL;
  c->tokenizer = dn_buf_text(&l->texts[TOKENIZER]);
  c->tokenizer_config = dn_buf_text(&l->texts[TOKENIZER_CONFIG]);
  c->chat_template = dn_buf_text(&l->texts[TEMPLATE]);
  if (!c->chat_template.size) c->chat_template = json_template(json_field(l, TOKENIZER_CONFIG, "chat_template"));
  add_json_stops(c, json_field(l, GENERATION, "eos_token_id"));
  add_json_stops(c, json_field(l, CONFIG, "eos_token_id"));
  add_json_stops(c, yyjson_obj_get(l->settings.json, "eos_token_id")); // a multimodal model's text_config
  return !l->outline || (dn_describe_table(l) && (!head_may_be_a_copy(l) || compare_head(l)));
}

static dn_load_step opened_shard, opened_text;

static bool ask_text(dn_loader *l, uint32_t text) { return ask_in_folder(l, text_names[l->text = text], opened_text); }

static bool got_shard_header(dn_loader *l) {
  size_t size;
  if (!dn_check_stand_in(dn_buf_text(&l->bytes), &l->err) ||
      !dn_safetensors_header_size(dn_buf_text(&l->bytes), l->size, &size, &l->err))
    return false;
  if (size > l->bytes.size) return dn_ask_start(l, size, got_shard_header);
  return dn_safetensors_list((dn_str){l->bytes.data, size}, l->file, l->size, &l->table, &l->err) &&
         dn_next_file(l, opened_shard, finish_folder);
}

static bool opened_shard(dn_loader *l) { return dn_check_found(l) && dn_ask_start(l, FIRST_READ, got_shard_header); }

static bool opened_single_file(dn_loader *l) {
  if (!l->request.found) return ask_text(l, INDEX);
  if (!l->outline) return dn_fail(&l->err, DUNLIN_ERROR_IO, "there is no config.json beside it");
  return dn_add_file(l, dn_str_of(l->name)) && opened_shard(l);
}

// ---- An ONNX export, which is such a folder with other weights ----

static bool follow_onnx(dn_loader *l) {
  if (!dn_onnx_advance(l->onnx, &l->request)) return false;
  if (l->request.open || l->request.to) return (l->next = follow_onnx);
  add_json_stops(&l->result, yyjson_obj_get(json_field(l, GENAI, "model"), "eos_token_id"));
  return finish_folder(l);
}

static bool opened_graph(dn_loader *l) { return dn_check_found(l) && follow_onnx(l); }

// transformers.js names its files by their types.
static bool guess_graph(dn_loader *l) {
  static const char *const names[] = {"onnx/model_q4f16.onnx", "onnx/model_q4.onnx"};
  if (l->guesses && l->request.found) return opened_graph(l);
  if (l->guesses < DN_COUNT(names)) return dn_ask_open(l, names[l->guesses++], guess_graph);
  l->name = NULL;
  return dn_fail(&l->err, DUNLIN_ERROR_IO, NO_WEIGHTS ", and no ONNX export");
}

// The folder has no safetensors, or is not to use them.
static bool find_graph(dn_loader *l) {
  yyjson_val *genai = json_field(l, GENAI, "model");
  l->name = NULL;
  if (!l->json[GENAI] && !l->outline) {
    if (!l->graph && !l->json[INDEX] && l->texts[TOKENIZER].size) return finish_folder(l);
    return dn_fail(&l->err, DUNLIN_ERROR_IO, "no config.json: name a Hugging Face model's folder, or a GGUF file");
  }
  if (l->json[GENAI] && !l->graph) {
    dn_str name = dn_json_text(yyjson_obj_get(yyjson_obj_get(genai, "decoder"), "filename"));
    if (!dn_name_stays_inside(name))
      return dn_fail(&l->err, DUNLIN_ERROR_FORMAT, "%s: the filename \"%.*s\" is not a file within the folder",
                     text_names[GENAI], DN_QUOTE(name));
    l->graph = name.data;
  }
  l->outline = NULL;
  l->onnx = dn_onnx_new(genai, yyjson_doc_get_root(l->json[CONFIG]), &l->result, &l->arena, &l->err);
  if (l->onnx) return l->graph ? dn_ask_open(l, l->graph, opened_graph) : guess_graph(l);
  l->name = l->graph ? text_names[genai ? GENAI : CONFIG] : NO_WEIGHTS;
  return false;
}

// ---- A folder's text files ----

static bool follow_index(dn_loader *l) {
  if (!l->json[INDEX] || !l->outline) return ask_text(l, GENAI);
  yyjson_obj_iter each = yyjson_obj_iter_with(json_field(l, INDEX, "weight_map"));
  for (yyjson_val *tensor; (tensor = yyjson_obj_iter_next(&each));) {
    dn_str name = dn_json_text(yyjson_obj_iter_get_val(tensor));
    if (!dn_name_stays_inside(name))
      return dn_fail(&l->err, DUNLIN_ERROR_FORMAT, "\"%.*s\" is not a file within the folder", DN_QUOTE(name));
    if (!dn_add_file(l, name)) return false;
  }
  if (!l->file_count) return dn_fail(&l->err, DUNLIN_ERROR_FORMAT, "weight_map is missing or empty");
  return dn_ask_open(l, l->files[0], opened_shard);
}

static bool next_text(dn_loader *l) {
  if (l->text == GENAI) return find_graph(l);
  if (l->text == INDEX) return follow_index(l);
  if (l->text != TEMPLATE) return ask_text(l, l->text + 1);
  return l->exported ? ask_text(l, GENAI) : dn_ask_open(l, "model.safetensors", opened_single_file);
}

// An export of GenAI's may keep the config.json of its source, which then says nothing.
static bool excuse_config(dn_loader *l) {
  l->name = text_names[CONFIG];
  if (!l->request.found) l->err = l->refusal;
  l->exported = true;
  return l->request.found && next_text(l);
}

static bool ends_as_object(const dn_buf *text) {
  const char *brace = strrchr(text->data, '}');
  return brace && !brace[1 + strspn(brace + 1, " \t\n")];
}

static bool got_text(dn_loader *l) {
  dn_buf *text = &l->texts[l->text];
  *text = l->bytes;
  l->bytes = (dn_buf){0};
  dn_buf_clean_text(text);
  if (!dn_check_stand_in(dn_buf_text(text), &l->err)) return false;
  // The tokenizer parses its own large file. Here that happens only if the end is missing, to say so.
  bool parse = l->text == TOKENIZER ? !ends_as_object(text) : l->text != TEMPLATE;
  if (parse && !(l->json[l->text] = dn_json_parse(dn_buf_text(text), &l->err))) return false;
  if (l->text == CONFIG) { // a host that downloads learns of a refusal before it fetches the weights
    l->settings.json = yyjson_doc_get_root(l->json[CONFIG]);
    if (!(l->outline = dn_describe_sizes(&l->settings, &l->arena, &l->result.description))) {
      l->refusal = l->err;
      l->err = (dunlin_error){0};
      return ask_in_folder(l, text_names[GENAI], excuse_config);
    }
  }
  return next_text(l);
}

static bool opened_text(dn_loader *l) {
  if (!l->request.found) return next_text(l);
  if (l->size > DN_MAX_HEADER)
    return dn_fail(&l->err, DUNLIN_ERROR_FORMAT, "the file is larger than %d MiB", DN_MAX_HEADER >> 20);
  return dn_ask_start(l, DN_MAX_HEADER, got_text);
}

bool dn_start_folder(dn_loader *l) { return ask_text(l, CONFIG); }

// GenAI keeps its text files beside the graph, whatever the folder is called.
static bool place_texts(dn_loader *l) {
  if (!l->request.found) l->folder.size = dn_name_export_root(l->graph, l->folder.size);
  return dn_start_folder(l);
}

bool dn_start_graph(dn_loader *l) {
  l->graph = l->files[0];
  l->folder = (dn_str){l->graph, dn_name_folder(l->graph)};
  l->exported = true;
  return ask_in_folder(l, text_names[GENAI], place_texts);
}
