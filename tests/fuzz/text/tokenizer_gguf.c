// A JSON object whose members become the tokenizer.ggml.* keys of a GGUF file, so that changes reach past its reader.
#include "../gguf_writer.h"
#include "exercise.h"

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

void fuzz_one(dn_str input) {
  yyjson_doc *doc =
      yyjson_read(input.data, input.size, YYJSON_READ_ALLOW_INVALID_UNICODE | YYJSON_READ_ALLOW_INF_AND_NAN);
  yyjson_val *root = yyjson_doc_get_root(doc);
  dn_buf file = {0};
  gguf_metadata(&file, "tokenizer.ggml.", root, 0);
  size_t needed;
  dunlin_error err = {0};
  dn_gguf *gguf = dn_gguf_parse(dn_buf_text(&file), file.size, &needed, &err);
  exercise(gguf ? dn_tokenizer_from_gguf(gguf, &err) : NULL, dn_json_text(yyjson_obj_get(root, "text")), &err);
  dn_gguf_free(gguf);
  dn_buf_free(&file);
  yyjson_doc_free(doc);
}
