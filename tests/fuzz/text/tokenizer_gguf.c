// A JSON object whose members become the tokenizer.ggml.* keys of a GGUF file, so that changes reach past its reader.
#include "exercise.h"

enum { FLOAT64 = 12, STRING = 8, ARRAY = 9, INT64 = 11, BOOL = 7 };

#define IDS                                                                                                            \
  "'bos_token_id':4,'eos_token_id':5,'eot_token_id':-1,'add_bos_token':true,'add_eos_token':true,'text':" SAMPLE

void fuzz_seeds(void) {
  fuzz_seed_json("{'model':'gpt2','pre':'qwen35','tokens':['a','b','ab','Ġ','<s>','<|e|>','Ġab'],"
                 "'token_type':[1,1,1,1,3,4,5],'merges':['a b','Ġ ab']," IDS "}");
  fuzz_seed_json("{'model':'gpt2','pre':'llama3','tokens':['a','b','ab','Ã','<s>','<|e|>'],'merges':['a b']," IDS "}");
  fuzz_seed_json(
      "{'model':'llama','tokens':['<unk>','a','▁','▁a','<s>','</s>','<0x62>','▁▁'],'unknown_token_id':0,"
      "'token_type':[2,1,1,1,3,3,6,4],'scores':[0.0,-1.5,-2.0,3.0,0.0,0.0,0.0,0.5],'add_space_prefix':true," IDS "}");
  fuzz_seed_json("{'model':'gemma4','tokens':['a','b','ab','▁','<eos>','<turn|>','b▁','<0x0A>'],"
                 "'token_type':[1,1,1,1,3,4,1,6],'merges':['a b','b ▁']," IDS "}");
}

static void put(dn_buf *out, uint64_t number, size_t size) { dn_buf_add(out, &number, size); }

static uint32_t type_of(yyjson_val *v) {
  return yyjson_is_str(v) ? STRING : yyjson_is_real(v) ? FLOAT64 : yyjson_is_int(v) ? INT64 : BOOL;
}

static void put_as(dn_buf *out, uint32_t type, yyjson_val *value) {
  dn_str text = dn_json_text(value);
  if (type == STRING) put(out, text.size, 8), dn_buf_add(out, text.data, text.size);
  if (type == FLOAT64) dn_buf_add(out, &(double){yyjson_get_num(value)}, 8);
  if (type == INT64) put(out, yyjson_get_uint(value), 8);
  if (type == BOOL) put(out, yyjson_get_bool(value), 1);
}

static void put_pair(dn_buf *out, dn_str key, yyjson_val *value) {
  static const char prefix[] = "tokenizer.ggml.";
  put(out, strlen(prefix) + key.size, 8);
  dn_buf_add(out, prefix, strlen(prefix));
  dn_buf_add(out, key.data, key.size);
  uint32_t type = type_of(yyjson_is_arr(value) ? yyjson_arr_get_first(value) : value);
  if (!yyjson_is_arr(value)) {
    put(out, type, 4), put_as(out, type, value);
    return;
  }
  put(out, ARRAY, 4), put(out, type, 4), put(out, yyjson_arr_size(value), 8);
  yyjson_arr_iter items = yyjson_arr_iter_with(value);
  while ((value = yyjson_arr_iter_next(&items))) put_as(out, type, value);
}

void fuzz_one(dn_str input) {
  yyjson_doc *doc =
      yyjson_read(input.data, input.size, YYJSON_READ_ALLOW_INVALID_UNICODE | YYJSON_READ_ALLOW_INF_AND_NAN);
  yyjson_val *root = yyjson_doc_get_root(doc);
  dn_buf file = {0};
  dn_buf_add(&file, "GGUF", 4);
  put(&file, 3, 4), put(&file, 0, 8), put(&file, yyjson_obj_size(root), 8);
  yyjson_obj_iter keys = yyjson_obj_iter_with(root);
  for (yyjson_val *key; (key = yyjson_obj_iter_next(&keys));)
    put_pair(&file, dn_json_text(key), yyjson_obj_iter_get_val(key));
  size_t needed;
  dunlin_error err = {0};
  dn_gguf *gguf = dn_gguf_parse(dn_buf_text(&file), file.size, &needed, &err);
  exercise(gguf ? dn_tokenizer_from_gguf(gguf, &err) : NULL, dn_json_text(yyjson_obj_get(root, "text")), &err);
  dn_gguf_free(gguf);
  dn_buf_free(&file);
  yyjson_doc_free(doc);
}
