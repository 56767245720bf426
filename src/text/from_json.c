// Reads a tokenizer from tokenizer.json, as the `tokenizers` package writes it, and from tokenizer_config.json.
#include "base/strings.h"
#include "format/json.h"
#include "text/pipeline.h"

#define MAX_NESTING 8     // of sequences of steps
#define MAX_ID_GAPS 65536 // ids that no token has

typedef struct {
  dn_tokenizer *t;
  bool byte_level, metaspace; // the pre-tokenizer has had that step
  dn_str first_token;         // what the post-processor puts before a text,
  dn_str last_token;          // and after it
  dunlin_error *err;
} reader;

// yyjson's accessors take NULL and values of the wrong type, and give NULL, 0 or false.
static yyjson_val *get(yyjson_val *object, const char *key) { return yyjson_obj_get(object, key); }
static bool is_set(yyjson_val *value) { return value && !yyjson_is_null(value); }

static bool field_is(yyjson_val *object, const char *key, const char *text) {
  return yyjson_equals_str(get(object, key), text);
}

static bool flag(yyjson_val *object, const char *key, bool otherwise) {
  return yyjson_is_bool(get(object, key)) ? yyjson_get_bool(get(object, key)) : otherwise;
}

static bool malformed(const reader *r, const char *problem) {
  return dn_fail(r->err, DUNLIN_ERROR_FORMAT, "tokenizer.json: %s", problem);
}

static bool unsupported(const reader *r, const char *what, dn_str name, const char *how) {
  return dn_fail(r->err, DUNLIN_ERROR_UNSUPPORTED, "tokenizer.json: %s \"%.*s\" is not supported%s", what,
                 DN_QUOTE(name), how);
}

// ---- Steps ----

typedef bool (*step_fn)(reader *r, yyjson_val *step);

// Reads a step that may be null, or a "Sequence" of steps under the key `list`.
static bool read_steps(reader *r, yyjson_val *step, const char *list, step_fn read, int depth) {
  if (!is_set(step)) return true;
  if (!field_is(step, "type", "Sequence")) return read(r, step);
  if (depth == MAX_NESTING || !yyjson_is_arr(get(step, list)))
    return malformed(r, "a Sequence has no list of steps, or is nested too deeply");
  yyjson_arr_iter steps = yyjson_arr_iter_with(get(step, list));
  while ((step = yyjson_arr_iter_next(&steps)))
    if (!read_steps(r, step, list, read, depth + 1)) return false;
  return true;
}

static bool read_normalizer(reader *r, yyjson_val *step) {
  dn_tokenizer *t = r->t;
  dn_str type = dn_json_text(get(step, "type"));
  if (dn_str_is(type, "NFC")) return t->nfc = true;
  if (dn_str_is(type, "Prepend") && field_is(step, "prepend", DN_SPACE_MARK) && !t->prepend_space)
    return t->prepend_space = true;
  if (dn_str_is(type, "Replace") && field_is(get(step, "pattern"), "String", " ") &&
      field_is(step, "content", DN_SPACE_MARK))
    return t->mark_spaces = true;
  bool known = dn_str_is(type, "Prepend") || dn_str_is(type, "Replace");
  return unsupported(r, "normalizer", type, known ? " with these settings" : "");
}

static bool add_split(reader *r, const char *pattern) { return dn_splitter_add(&r->t->splitter, pattern, r->err); }

static bool read_split(reader *r, yyjson_val *step) {
  yyjson_val *pattern = get(get(step, "pattern"), "Regex");
  // Gemma cuts at spaces, of which its normalizer has left none.
  if (r->t->mark_spaces && field_is(get(step, "pattern"), "String", " ") && !flag(step, "invert", false)) return true;
  bool matches = field_is(step, "behavior", "Removed") && flag(step, "invert", false);
  if (!matches && !field_is(step, "behavior", "Isolated"))
    return unsupported(r, "Split behavior", dn_json_text(get(step, "behavior")), "");
  if (!yyjson_is_str(pattern)) return unsupported(r, "pre-tokenizer", dn_str_of("Split"), " without a Regex");
  return dn_splitter_add_foreign(&r->t->splitter, dn_json_text(pattern), matches ? DN_SPLIT_MATCHES : DN_SPLIT_ISOLATE,
                                 r->err);
}

static bool read_byte_level(reader *r, yyjson_val *step) {
  r->byte_level = true;
  if (flag(step, "add_prefix_space", true)) {
    if (r->t->splitter.count)
      return unsupported(r, "pre-tokenizer", dn_str_of("ByteLevel"), " with add_prefix_space after another step");
    r->t->prefix = DN_PREFIX_ALWAYS;
  }
  return !flag(step, "use_regex", true) || add_split(r, DN_GPT2_PATTERN);
}

static bool read_metaspace(reader *r, yyjson_val *step) {
  r->metaspace = true;
  if (r->t->splitter.count || !field_is(step, "replacement", DN_SPACE_MARK))
    return unsupported(r, "pre-tokenizer", dn_str_of("Metaspace"), " after another step or with another replacement");
  yyjson_val *scheme = get(step, "prepend_scheme");
  if (!flag(step, "add_prefix_space", true) || yyjson_equals_str(scheme, "never"))
    r->t->prefix = DN_PREFIX_NEVER;
  else if (yyjson_equals_str(scheme, "first"))
    r->t->prefix = DN_PREFIX_FIRST;
  else if (!scheme || yyjson_equals_str(scheme, "always"))
    r->t->prefix = DN_PREFIX_ALWAYS;
  else
    return unsupported(r, "prepend_scheme", dn_json_text(scheme), "");
  return !flag(step, "split", true) || add_split(r, DN_SPACE_MARK "[^" DN_SPACE_MARK "]*");
}

static bool read_pre_tokenizer(reader *r, yyjson_val *step) {
  dn_str type = dn_json_text(get(step, "type"));
  if (r->byte_level || r->metaspace) return unsupported(r, "pre-tokenizer", type, " after ByteLevel or Metaspace");
  if (dn_str_is(type, "Split")) return read_split(r, step);
  if (dn_str_is(type, "Digits")) return add_split(r, flag(step, "individual_digits", false) ? "\\p{N}" : "\\p{N}+");
  if (dn_str_is(type, "ByteLevel")) return read_byte_level(r, step);
  if (dn_str_is(type, "Metaspace")) return read_metaspace(r, step);
  return unsupported(r, "pre-tokenizer", type, "");
}

// The tokens that a part of a post-processor's template stands for.
static yyjson_val *tokens_of(yyjson_val *step, yyjson_val *part) {
  dn_str name = dn_json_text(get(part, "id"));
  return get(yyjson_obj_getn(get(step, "special_tokens"), name.data, name.size), "tokens");
}

// A token that the template puts after the text is only noted: a prompt is there to be continued.
static bool read_post_processor(reader *r, yyjson_val *step) {
  dn_str type = dn_json_text(get(step, "type"));
  if (dn_str_is(type, "ByteLevel")) return true; // it only trims offsets
  if (!dn_str_is(type, "TemplateProcessing")) return unsupported(r, "post-processor", type, "");
  yyjson_arr_iter parts = yyjson_arr_iter_with(get(step, "single"));
  for (yyjson_val *part; (part = get(yyjson_arr_iter_next(&parts), "SpecialToken"));) {
    yyjson_val *tokens = tokens_of(step, part);
    if (r->first_token.size || yyjson_arr_size(tokens) != 1)
      return unsupported(r, "post-processor", type, " unless it puts at most one token before the text");
    r->first_token = dn_json_text(yyjson_arr_get_first(tokens));
  }
  r->last_token =
      dn_json_text(yyjson_arr_get_first(tokens_of(step, get(yyjson_arr_iter_next(&parts), "SpecialToken"))));
  return true;
}

static bool read_pipeline(reader *r, yyjson_val *root) {
  yyjson_val *model = get(root, "model"), *type = get(model, "type");
  if (!yyjson_is_obj(model)) return malformed(r, "there is no model");
  // Early files, GPT-2's among them, give no type.
  if (type ? !yyjson_equals_str(type, "BPE") : !get(model, "merges"))
    return unsupported(r, "model", type ? dn_json_text(type) : dn_str_of("WordPiece or Unigram"), "");
  static const char *const options[] = {"dropout", "continuing_subword_prefix", "end_of_word_suffix"};
  for (size_t i = 0; i < DN_COUNT(options); i++)
    if (yyjson_get_num(get(model, options[i])) != 0 || dn_json_text(get(model, options[i])).size)
      return unsupported(r, "BPE option", dn_str_of(options[i]), "");

  if (!read_steps(r, get(root, "normalizer"), "normalizers", read_normalizer, 0) ||
      !read_steps(r, get(root, "pre_tokenizer"), "pretokenizers", read_pre_tokenizer, 0) ||
      !read_steps(r, get(root, "post_processor"), "processors", read_post_processor, 0))
    return false;
  if (r->byte_level ? r->t->mark_spaces || r->t->prepend_space : !r->metaspace && !r->t->mark_spaces)
    return unsupported(r, "model", dn_str_of("BPE"), " unless it is either byte-level or SentencePiece");
  return true;
}

// ---- Tokens ----

static uint64_t id_of(yyjson_val *value) { return yyjson_is_uint(value) ? yyjson_get_uint(value) : UINT64_MAX; }

static uint64_t id_of_key(dn_str key) {
  uint64_t id = key.size && key.size < 10 ? 0 : UINT64_MAX;
  for (size_t i = 0; i < key.size && id != UINT64_MAX; i++)
    id = key.data[i] >= '0' && key.data[i] <= '9' ? 10 * id + (uint64_t)(key.data[i] - '0') : UINT64_MAX;
  return id;
}

// An added token from either file.
typedef struct {
  uint64_t id;
  yyjson_val *fields;
  bool from_config;
} entry;

// `transformers` also adds the tokens that only tokenizer_config.json lists.
static bool list_added_tokens(reader *r, yyjson_val *root, yyjson_val *config, dn_buf *entries) {
  yyjson_arr_iter listed = yyjson_arr_iter_with(get(root, "added_tokens"));
  for (yyjson_val *token; (token = yyjson_arr_iter_next(&listed));)
    dn_buf_add(entries, &(entry){id_of(get(token, "id")), token}, sizeof(entry));
  yyjson_obj_iter configured = yyjson_obj_iter_with(get(config, "added_tokens_decoder"));
  for (yyjson_val *key; (key = yyjson_obj_iter_next(&configured));)
    dn_buf_add(entries, &(entry){id_of_key(dn_json_text(key)), yyjson_obj_iter_get_val(key), true}, sizeof(entry));
  return !entries->failed || dn_out_of_memory(r->err);
}

static bool count_id(reader *r, uint64_t id, dn_str spelling, size_t listed, uint64_t *count) {
  if (id >= (uint64_t)listed + MAX_ID_GAPS)
    return dn_fail(r->err, DUNLIN_ERROR_FORMAT, "tokenizer.json: token \"%.*s\" has no id that fits %zu tokens",
                   DN_QUOTE(spelling), listed);
  *count = DN_MAX(*count, id + 1);
  return true;
}

// Defines the tokens. Drops the config's entries whose id or text tokenizer.json has already, by clearing their
// `fields`.
static bool read_vocab(reader *r, yyjson_val *model, entry *added, size_t added_count) {
  dn_vocab *vocab = &r->t->vocab;
  yyjson_val *ids = get(model, "vocab"), *key, *id;
  if (!yyjson_is_obj(ids)) return malformed(r, "the model has no vocab");
  size_t listed = yyjson_obj_size(ids) + added_count, i, size;
  uint64_t count = 0;
  yyjson_obj_foreach(ids, i, size, key, id) {
    if (!count_id(r, id_of(id), dn_json_text(key), listed, &count)) return false;
  }
  for (i = 0; i < added_count; i++)
    if (!count_id(r, added[i].id, dn_json_text(get(added[i].fields, "content")), listed, &count)) return false;
  if (!dn_vocab_init(vocab, r->byte_level, count, r->err)) return false;

  bool byte_fallback = flag(model, "byte_fallback", false) && !r->byte_level;
  yyjson_obj_foreach(ids, i, size, key, id) {
    dn_token_kind kind = byte_fallback && dn_spelled_byte(dn_json_text(key)) >= 0 ? DN_TOKEN_BYTE : DN_TOKEN_NORMAL;
    if (!dn_vocab_define(vocab, (uint32_t)id_of(id), dn_json_text(key), kind, r->err)) return false;
  }
  for (i = 0; i < added_count; i++) {
    entry *e = &added[i];
    dn_str content = dn_json_text(get(e->fields, "content"));
    if (!content.size) return malformed(r, "an added token has no content");
    if (e->from_config && (vocab->tokens[e->id].spelling_size || dn_vocab_find(vocab, content) != DN_NO_TOKEN))
      e->fields = NULL;
    else if (!dn_vocab_define(vocab, (uint32_t)e->id, content, DN_TOKEN_USER, r->err))
      return false;
    if (flag(e->fields, "special", false)) vocab->tokens[e->id].kind = DN_TOKEN_CONTROL; // it may be listed twice
  }
  return true;
}

static bool read_merges(reader *r, yyjson_val *model) {
  dn_bpe *bpe = &r->t->bpe;
  yyjson_val *merges = get(model, "merges");
  if (!yyjson_is_arr(merges)) return malformed(r, "the model has no merges");
  bpe->whole_words = flag(model, "ignore_merges", false);
  bpe->fuse_unknown = flag(model, "fuse_unk", false);
  if (!dn_bpe_init_merges(bpe, yyjson_arr_size(merges), r->err)) return false;
  yyjson_arr_iter all = yyjson_arr_iter_with(merges);
  for (yyjson_val *merge; (merge = yyjson_arr_iter_next(&all));) {
    dn_str left = dn_json_text(yyjson_arr_get(merge, 0)), right = dn_json_text(yyjson_arr_get(merge, 1));
    if (!(yyjson_arr_size(merge) == 2 ? dn_bpe_add_merge(bpe, &r->t->vocab, left, right, r->err)
                                      : dn_bpe_add_merge_line(bpe, &r->t->vocab, dn_json_text(merge), r->err)))
      return false;
  }
  return true;
}

// Leaves `*id` alone if the name is empty.
static bool find_named(reader *r, const char *role, dn_str name, uint32_t *id) {
  if (!name.size || (*id = dn_vocab_find(&r->t->vocab, name)) != DN_NO_TOKEN) return true;
  return dn_fail(r->err, DUNLIN_ERROR_FORMAT, "the tokenizer's %s, \"%.*s\", is not in its vocabulary", role,
                 DN_QUOTE(name));
}

// A token is named by its text, or by an object with its "content".
static bool find_field(reader *r, yyjson_val *object, const char *key, uint32_t *id) {
  yyjson_val *value = get(object, key);
  return find_named(r, key, dn_json_text(yyjson_is_obj(value) ? get(value, "content") : value), id);
}

static bool read_special_ids(reader *r, yyjson_val *model, yyjson_val *config) {
  dn_tokenizer *t = r->t;
  if (!find_field(r, model, "unk_token", &t->bpe.unknown) || !find_field(r, config, "eos_token", &t->eos) ||
      !find_field(r, config, "bos_token", &t->bos) || !find_named(r, "first token", r->first_token, &t->bos))
    return false;
  t->add_bos = flag(config, "add_bos_token", r->first_token.size) && t->bos != DN_NO_TOKEN;
  if (flag(config, "add_eos_token", false)) t->closing = t->eos;
  if (r->last_token.size) t->closing = dn_vocab_find(&t->vocab, r->last_token);
  dn_tokenizer_end_replies_at(t, t->eos);
  return true;
}

static bool read_added_token(reader *r, const entry *e) {
  dn_added token = {
      .id = (uint32_t)e->id,
      .lstrip = flag(e->fields, "lstrip", false),
      .rstrip = flag(e->fields, "rstrip", false),
      .single_word = flag(e->fields, "single_word", false),
  };
  return !e->fields || dn_tokenizer_add_token(r->t, token, flag(e->fields, "normalized", true), r->err);
}

static bool read_tokenizer(reader *r, yyjson_val *root, yyjson_val *config) {
  yyjson_val *model = get(root, "model");
  dn_buf entries = {0};
  bool ok = read_pipeline(r, root) && list_added_tokens(r, root, config, &entries);
  entry *added = (entry *)entries.data;
  size_t count = entries.size / sizeof *added;
  ok = ok && read_vocab(r, model, added, count) && read_merges(r, model) && read_special_ids(r, model, config);
  for (size_t i = 0; ok && i < count; i++) ok = read_added_token(r, &added[i]);
  dn_buf_free(&entries);
  return ok && dn_tokenizer_finish(r->t, r->err);
}

static yyjson_doc *parse(const char *name, dn_str json, dunlin_error *err) {
  dunlin_error cause;
  yyjson_doc *doc = dn_json_parse(dn_unmarked(json), &cause);
  if (!doc) dn_error_set(err, cause.status, "%s: %s", name, cause.message);
  return doc;
}

dn_tokenizer *dn_tokenizer_from_json(dn_str json, dn_str config, dunlin_error *err) {
  yyjson_doc *doc = parse("tokenizer.json", json, err);
  yyjson_doc *settings = doc ? parse("tokenizer_config.json", config.size ? config : dn_str_of("{}"), err) : NULL;
  reader r = {settings ? dn_tokenizer_new(err) : NULL, .err = err};
  bool ok = r.t && read_tokenizer(&r, yyjson_doc_get_root(doc), yyjson_doc_get_root(settings));
  yyjson_doc_free(doc);
  yyjson_doc_free(settings);
  if (ok) return r.t;
  dn_tokenizer_free(r.t);
  return NULL;
}
