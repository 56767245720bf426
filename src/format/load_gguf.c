// The steps that load a GGUF file, or the parts of one.
#include "format/loading.h"
#include "format/names.h"

static dn_load_step got_divisors;

static bool ask_divisors(dn_loader *l) {
  if (l->regime == 2 || !l->divisors[l->regime].rows) return true;
  const dn_tensor *tensor = &l->divisors[l->regime];
  dn_buf_truncate(&l->bytes, 0);
  return dn_ask_range(l, (dn_range){tensor->file, tensor->offset, (size_t)dn_row_bytes(tensor)}, got_divisors);
}

static bool got_divisors(dn_loader *l) {
  float values[DN_MAX_HEAD_SIZE / 2];
  dn_widen(l->divisors[l->regime].type, l->bytes.data, l->divisors[l->regime].cols, values);
  return dn_rotary_divide(&l->result.description.kinds->rotary, l->regime++, values, &l->err) && ask_divisors(l);
}

static int64_t integer_or(const dn_gguf *gguf, const char *key, int64_t value) {
  (void)dn_gguf_integer(gguf, key, &value);
  return value;
}

static bool finish_gguf(dn_loader *l) {
  l->name = l->files[0];
  l->settings.gguf = l->result.gguf = l->gguf;
  (void)dn_gguf_string(l->gguf, "tokenizer.chat_template", &l->result.chat_template);
  dn_add_stop(&l->result, (uint64_t)integer_or(l->gguf, "tokenizer.ggml.eos_token_id", -1));
  int64_t count = (int64_t)dn_table_size(&l->table);
  if (l->file_count > 1 && integer_or(l->gguf, "split.tensors.count", count) != count)
    return dn_fail(&l->err, DUNLIN_ERROR_FORMAT, "the parts do not add up to split.tensors.count tensors");
  if (!count)
    return dn_gguf_has(l->gguf, "tokenizer.ggml.tokens") ||
           dn_fail(&l->err, DUNLIN_ERROR_FORMAT, "the file holds neither tensors nor a vocabulary");
  l->outline = dn_describe_sizes(&l->settings, &l->arena, &l->result.description);
  return l->outline && dn_describe_table(l) && ask_divisors(l);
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
    ok = name.failed ? dn_out_of_memory(&l->err) : dn_add_file(l, dn_buf_text(&name));
  }
  dn_buf_free(&name);
  return ok;
}

static dn_load_step opened_gguf;

static bool got_gguf_start(dn_loader *l) {
  if (!dn_check_stand_in(dn_buf_text(&l->bytes), &l->err)) return false;
  size_t needed;
  dn_gguf *gguf = dn_gguf_parse(dn_buf_text(&l->bytes), l->size, &needed, &l->err);
  if (!gguf) return needed && dn_ask_start(l, needed, got_gguf_start);
  bool first = false, ok = check_part(l, gguf, &first) && dn_gguf_list(gguf, l->file, &l->table, &l->err);
  if (ok && first) {
    l->gguf = gguf;
    l->header = l->bytes;
    l->bytes = (dn_buf){0};
  } else {
    dn_gguf_free(gguf);
  }
  return ok && dn_next_file(l, opened_gguf, finish_gguf);
}

static bool opened_gguf(dn_loader *l) { return dn_check_found(l) && dn_ask_start(l, FIRST_READ, got_gguf_start); }

bool dn_start_gguf(dn_loader *l) {
  if (dn_has_suffix(dn_str_of(l->files[0]), ".safetensors"))
    return dn_fail(&l->err, DUNLIN_ERROR_ARGUMENT, "%s is only part of a model: name its folder", l->files[0]);
  return dn_ask_open(l, l->files[0], opened_gguf);
}
