// Each step either finishes the load, fails, or makes one request and names the step that takes its answer.
#include "format/loader.h"

#include <stdlib.h>
#include <string.h>

#include "format/architecture.h"
#include "format/names.h"
#include "format/safetensors.h"

enum { FIRST_READ = 4096, COMPARED_PIECE = 1 << 20 };

// A folder's text files, in the order that they are read. The index is read only if there is no single file of weights.
enum { CONFIG, GENERATION, TOKENIZER, TOKENIZER_CONFIG, TEMPLATE, INDEX, TEXT_COUNT };
static const char *const text_names[TEXT_COUNT] = {
    "config.json",           "generation_config.json", "tokenizer.json",
    "tokenizer_config.json", "chat_template.jinja",    "model.safetensors.index.json",
};

typedef bool step(dn_loader *l);

struct dn_loader {
  step *next;
  dn_file_request request;
  dunlin_error err;
  dn_arena arena;
  dn_checkpoint result;

  const char *name; // of the file in hand, which messages start with; or NULL
  uint64_t size;
  dn_buf bytes; // its start

  const char *files[DN_MAX_FILES]; // that hold tensors, by number
  uint32_t file_count, file;       // `file` is in hand
  uint32_t text;                   // is in hand
  size_t regime;                   // whose rotary divisors are in hand
  uint64_t alike;                  // bytes with which the head and the embedding both start

  dn_table table;
  dn_settings settings;
  const dn_outline *outline;
  dn_tensor divisors[2];
  dn_buf texts[TEXT_COUNT];
  yyjson_doc *json[TEXT_COUNT];
  dn_gguf *gguf; // the header of the first part...
  dn_buf header; // ...and its bytes
};

// ---- Requests ----

static bool ask_open(dn_loader *l, const char *name, step *then) {
  l->name = name;
  dn_buf_truncate(&l->bytes, 0);
  l->request = (dn_file_request){.open = name, .range.file = l->file};
  l->next = then;
  return true;
}

// Adds the range to `bytes`.
static bool ask_range(dn_loader *l, dn_range range, step *then) {
  l->request = (dn_file_request){.range = range, .to = dn_buf_extend(&l->bytes, range.size)};
  if (!l->request.to) return dn_out_of_memory(&l->err);
  if (!range.size) return then(l);
  l->next = then;
  return true;
}

// Makes `bytes` hold the first `size` of the file in hand, or all of a shorter one.
static bool ask_start(dn_loader *l, size_t size, step *then) {
  size = (size_t)DN_MIN((uint64_t)size, l->size);
  return ask_range(l, (dn_range){l->file, l->bytes.size, size - DN_MIN(size, l->bytes.size)}, then);
}

static dn_str contents(const dn_buf *buf) { return (dn_str){buf->data ? buf->data : "", buf->size}; }

// The answer to ask_open, for a file that must be there.
static bool check_found(dn_loader *l) {
  if (!l->request.found) return dn_fail(&l->err, DUNLIN_ERROR_IO, "no such file");
  return l->size || dn_fail(&l->err, DUNLIN_ERROR_FORMAT, "the file is cut short: it is empty");
}

// Gives the file a number, unless it has one.
static bool add_file(dn_loader *l, dn_str name) {
  for (uint32_t i = l->file_count; i--;)
    if (dn_str_is(name, l->files[i])) return true;
  if (l->file_count == DN_MAX_FILES)
    return dn_fail(&l->err, DUNLIN_ERROR_UNSUPPORTED, "more than %d files are not supported", DN_MAX_FILES);
  l->files[l->file_count] = dn_arena_copy(&l->arena, name.data, name.size);
  return l->files[l->file_count++] || dn_out_of_memory(&l->err);
}

static bool next_file(dn_loader *l, step *opened, step *after_last) {
  l->file++;
  return l->file < l->file_count ? ask_open(l, l->files[l->file], opened) : after_last(l);
}

// ---- The end, for either form ----

static void add_stop(dn_checkpoint *c, uint64_t id) {
  for (size_t i = 0; i < c->stop_count; i++)
    if (c->stops[i] == id) return;
  if (id < UINT32_MAX && c->stop_count < DN_MAX_STOPS) c->stops[c->stop_count++] = (uint32_t)id;
}

static step got_divisors;

static bool ask_divisors(dn_loader *l) {
  if (l->regime == 2 || !l->divisors[l->regime].rows) return true;
  const dn_tensor *tensor = &l->divisors[l->regime];
  dn_buf_truncate(&l->bytes, 0);
  return ask_range(l, (dn_range){tensor->file, tensor->offset, (size_t)dn_row_bytes(tensor)}, got_divisors);
}

static bool got_divisors(dn_loader *l) {
  float values[DN_MAX_HEAD_SIZE / 2];
  dn_widen(l->divisors[l->regime].type, l->bytes.data, l->divisors[l->regime].cols, values);
  return dn_rotary_divide(&l->result.description.kinds->rotary, l->regime++, values, &l->err) && ask_divisors(l);
}

static bool describe_tensors(dn_loader *l) {
  return dn_table_sort(&l->table, &l->err) &&
         dn_describe_tensors(l->outline, &l->table, &l->arena, &l->result.census, l->divisors);
}

// ---- GGUF ----

static int64_t integer_or(const dn_gguf *gguf, const char *key, int64_t value) {
  (void)dn_gguf_integer(gguf, key, &value);
  return value;
}

static bool finish_gguf(dn_loader *l) {
  l->name = l->files[0];
  l->settings.gguf = l->result.gguf = l->gguf;
  (void)dn_gguf_string(l->gguf, "tokenizer.chat_template", &l->result.chat_template);
  add_stop(&l->result, (uint64_t)integer_or(l->gguf, "tokenizer.ggml.eos_token_id", -1));
  int64_t count = (int64_t)dn_table_size(&l->table);
  if (l->file_count > 1 && integer_or(l->gguf, "split.tensors.count", count) != count)
    return dn_fail(&l->err, DUNLIN_ERROR_FORMAT, "the parts do not add up to split.tensors.count tensors");
  if (!count)
    return dn_gguf_has(l->gguf, "tokenizer.ggml.tokens") ||
           dn_fail(&l->err, DUNLIN_ERROR_FORMAT, "the file holds neither tensors nor a vocabulary");
  l->outline = dn_describe_sizes(&l->settings, &l->arena, &l->result.description);
  return l->outline && describe_tensors(l) && ask_divisors(l);
}

// Checks a part against its name and, for the one that was named, numbers the others. `first`: it holds the metadata.
static bool check_part(dn_loader *l, const dn_gguf *gguf, bool *first) {
  int64_t count = integer_or(gguf, "split.count", 1), index = integer_or(gguf, "split.no", 0);
  *first = true;
  if (count <= 1 && !l->file) return true;
  size_t stem;
  uint32_t part, parts;
  if (!dn_name_split(l->name, &stem, &part, &parts) || count != parts || index != (int64_t)part - 1 || !part ||
      part > parts)
    return dn_fail(&l->err, DUNLIN_ERROR_FORMAT,
                   "the header says part %.0f of %.0f, but the name does not end so, as in -00001-of-00002.gguf",
                   (double)index + 1, (double)count);
  *first = part == 1;
  dn_buf name = {0};
  bool ok = true;
  for (uint32_t i = 1; ok && !l->file && i <= parts; i++) {
    dn_buf_truncate(&name, 0);
    dn_buf_printf(&name, "%.*s-%05u-of-%05u.gguf", (int)stem, l->name, i, parts);
    ok = name.failed ? dn_out_of_memory(&l->err) : add_file(l, contents(&name));
  }
  dn_buf_free(&name);
  return ok;
}

static step opened_gguf;

static bool got_gguf_start(dn_loader *l) {
  if (!dn_check_stand_in(contents(&l->bytes), &l->err)) return false;
  size_t needed;
  dn_gguf *gguf = dn_gguf_parse(contents(&l->bytes), l->size, &needed, &l->err);
  if (!gguf) return needed && ask_start(l, needed, got_gguf_start);
  bool first = false, ok = check_part(l, gguf, &first) && dn_gguf_list(gguf, l->file, &l->table, &l->err);
  if (ok && first) {
    l->gguf = gguf;
    l->header = l->bytes;
    l->bytes = (dn_buf){0};
  } else {
    dn_gguf_free(gguf);
  }
  return ok && next_file(l, opened_gguf, finish_gguf);
}

static bool opened_gguf(dn_loader *l) { return check_found(l) && ask_start(l, FIRST_READ, got_gguf_start); }

static bool start_gguf(dn_loader *l) {
  if (dn_name_ends_with(l->files[0], ".safetensors"))
    return dn_fail(&l->err, DUNLIN_ERROR_ARGUMENT, "%s is only part of a model: name its folder", l->files[0]);
  return ask_open(l, l->files[0], opened_gguf);
}

// ---- A Hugging Face folder ----

static yyjson_val *json_field(const dn_loader *l, size_t text, const char *key) {
  return yyjson_obj_get(yyjson_doc_get_root(l->json[text]), key);
}

// Like the other counts, it may be written as 2.0.
static void add_json_stop(dn_checkpoint *c, yyjson_val *id) {
  double number = yyjson_is_num(id) ? yyjson_get_num(id) : -1;
  if (number >= 0 && number < UINT32_MAX && number == (uint32_t)number) add_stop(c, (uint32_t)number);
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

static step compare_head;

static bool ask_piece(dn_loader *l, const dn_tensor *tensor, step *then) {
  size_t size = (size_t)DN_MIN(dn_tensor_bytes(tensor) - l->alike, (uint64_t)COMPARED_PIECE);
  return ask_range(l, (dn_range){tensor->file, tensor->offset + l->alike, size}, then);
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
  c->tokenizer = contents(&l->texts[TOKENIZER]);
  c->tokenizer_config = contents(&l->texts[TOKENIZER_CONFIG]);
  c->chat_template = contents(&l->texts[TEMPLATE]);
  if (!c->chat_template.size) c->chat_template = json_template(json_field(l, TOKENIZER_CONFIG, "chat_template"));
  add_json_stops(c, json_field(l, GENERATION, "eos_token_id"));
  add_json_stops(c, json_field(l, CONFIG, "eos_token_id"));
  add_json_stops(c, yyjson_obj_get(l->settings.json, "eos_token_id")); // a multimodal model's text_config
  return !l->outline || (describe_tensors(l) && (!head_may_be_a_copy(l) || compare_head(l)));
}

static step opened_shard, opened_text;

static bool got_shard_header(dn_loader *l) {
  size_t size;
  if (!dn_check_stand_in(contents(&l->bytes), &l->err) ||
      !dn_safetensors_header_size(contents(&l->bytes), l->size, &size, &l->err))
    return false;
  if (size > l->bytes.size) return ask_start(l, size, got_shard_header);
  return dn_safetensors_list((dn_str){l->bytes.data, size}, l->file, l->size, &l->table, &l->err) &&
         next_file(l, opened_shard, finish_folder);
}

static bool opened_shard(dn_loader *l) { return check_found(l) && ask_start(l, FIRST_READ, got_shard_header); }

static bool opened_single_file(dn_loader *l) {
  if (!l->request.found) return ask_open(l, text_names[INDEX], opened_text);
  if (!l->outline) return dn_fail(&l->err, DUNLIN_ERROR_IO, "there is no config.json beside it");
  return add_file(l, dn_str_of(l->name)) && opened_shard(l);
}

static bool follow_index(dn_loader *l) {
  if (!l->json[INDEX] || !l->outline) {
    l->name = NULL;
    if (l->outline)
      return dn_fail(&l->err, DUNLIN_ERROR_IO, "no weights: neither model.safetensors nor %s", text_names[INDEX]);
    if (l->json[INDEX] || !l->texts[TOKENIZER].size)
      return dn_fail(&l->err, DUNLIN_ERROR_IO, "no config.json: name a Hugging Face model's folder, or a GGUF file");
    return finish_folder(l);
  }
  yyjson_obj_iter each = yyjson_obj_iter_with(json_field(l, INDEX, "weight_map"));
  for (yyjson_val *tensor; (tensor = yyjson_obj_iter_next(&each));) {
    dn_str name = dn_json_text(yyjson_obj_iter_get_val(tensor));
    if (!dn_name_stays_inside(name))
      return dn_fail(&l->err, DUNLIN_ERROR_FORMAT, "\"%.*s\" is not a file within the folder", DN_QUOTE(name));
    if (!add_file(l, name)) return false;
  }
  if (!l->file_count) return dn_fail(&l->err, DUNLIN_ERROR_FORMAT, "weight_map is missing or empty");
  return ask_open(l, l->files[0], opened_shard);
}

static bool next_text(dn_loader *l) {
  if (l->text == INDEX) return follow_index(l);
  if (++l->text == INDEX) return ask_open(l, "model.safetensors", opened_single_file);
  return ask_open(l, text_names[l->text], opened_text);
}

// Drops a byte order mark and turns CRLF into LF.
static void clean_text(dn_buf *text) {
  size_t size = 0;
  for (size_t i = strncmp(text->data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0; i < text->size; i++)
    if (text->data[i] != '\r' || text->data[i + 1] != '\n') text->data[size++] = text->data[i];
  dn_buf_truncate(text, size);
}

static bool ends_as_object(const dn_buf *text) {
  const char *brace = strrchr(text->data, '}');
  return brace && !brace[1 + strspn(brace + 1, " \t\n")];
}

static bool got_text(dn_loader *l) {
  dn_buf *text = &l->texts[l->text];
  *text = l->bytes;
  l->bytes = (dn_buf){0};
  clean_text(text);
  if (!dn_check_stand_in(contents(text), &l->err)) return false;
  // The tokenizer parses its own large file. Here that happens only if the end is missing, to say so.
  bool parse = l->text == TOKENIZER ? !ends_as_object(text) : l->text != TEMPLATE;
  if (parse && !(l->json[l->text] = dn_json_parse(contents(text), &l->err))) return false;
  if (l->text == CONFIG) { // a host that downloads learns of a refusal before it fetches the weights
    l->settings.json = yyjson_doc_get_root(l->json[CONFIG]);
    if (!(l->outline = dn_describe_sizes(&l->settings, &l->arena, &l->result.description))) return false;
  }
  return next_text(l);
}

static bool opened_text(dn_loader *l) {
  if (!l->request.found) return next_text(l);
  if (l->size > DN_MAX_HEADER)
    return dn_fail(&l->err, DUNLIN_ERROR_FORMAT, "the file is larger than %d MiB", DN_MAX_HEADER >> 20);
  return ask_start(l, DN_MAX_HEADER, got_text);
}

static bool start_folder(dn_loader *l) { return ask_open(l, text_names[CONFIG], opened_text); }

// ---- The interface ----

dn_loader *dn_loader_new(const char *gguf, dunlin_error *err) {
  dn_loader *l = calloc(1, sizeof *l);
  if (l && (!gguf || add_file(l, dn_str_of(gguf)))) {
    l->settings.err = &l->err;
    l->next = gguf ? start_gguf : start_folder;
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
  dn_gguf_free(l->gguf);
  dn_buf_free(&l->header);
  dn_buf_free(&l->bytes);
  dn_table_free(&l->table);
  dn_arena_free(&l->arena);
  free(l);
}

bool dn_loader_advance(dn_loader *l, dn_file_request **request, dunlin_error *err) {
  step *now = l->next;
  l->next = NULL;
  if (l->request.open) l->size = l->request.file_size;
  if (now && !now(l) && l->name) dn_error_set(&l->err, l->err.status, "%s: %s", l->name, l->err.message);
  if (l->err.status && err) *err = l->err;
  *request = l->next ? &l->request : NULL;
  return !l->err.status;
}

const dn_checkpoint *dn_loader_result(const dn_loader *l) { return &l->result; }
