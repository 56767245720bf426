// One object that serves as both tokenizer.json and tokenizer_config.json, and holds a "text" to encode.
#include "exercise.h"

#define BYTE_LEVEL "{'type':'ByteLevel','add_prefix_space':false,'use_regex':true}"
#define ADDED                                                                                                          \
  "'added_tokens':[{'id':5,'content':'<s>','special':true},{'id':6,'content':'<|e|>','lstrip':true,'rstrip':true},"    \
  "{'id':7,'content':'12','single_word':true,'normalized':true}],'text':" SAMPLE

void fuzz_seeds(void) {
  fuzz_seed_json(
      "{'model':{'type':'BPE','vocab':{'a':0,'b':1,'ab':2,'Ġ':3,'Ġab':4},'merges':[['a','b'],'Ġ ab'],"
      "'ignore_merges':true},'normalizer':{'type':'NFC'},'pre_tokenizer':{'type':'Sequence','pretokenizers':["
      "{'type':'Digits','individual_digits':true},{'type':'Split','pattern':{'Regex':'\\\\s+(?!\\\\S)|\\\\p{L}{1,3}'},"
      "'behavior':'Removed','invert':true}," BYTE_LEVEL "]},'post_processor':{'type':'TemplateProcessing','single':["
      "{'SpecialToken':{'id':'s'}},{'Sequence':{}},{'SpecialToken':{'id':'s'}}],'special_tokens':{'s':{'tokens':['<s>']"
      "}}},"
      "'bos_token':{'content':'<s>'},'eos_token':'<|e|>','add_eos_token':true," ADDED "}");
  fuzz_seed_json("{'model':{'vocab':{'a':0,'<0x62>':1,'▁':2,'▁a':3,'<unk>':4},'merges':['▁ "
                 "a'],'byte_fallback':true,'fuse_unk':true,"
                 "'unk_token':'<unk>'},'normalizer':{'type':'Sequence','normalizers':[{'type':'Prepend','prepend':'▁'},"
                 "{'type':'Replace','pattern':{'String':' '},'content':'▁'}]},'add_bos_token':true,'bos_token':'<s>',"
                 "'added_tokens_decoder':{'9':{'content':'</s>','special':true}}," ADDED "}");
  fuzz_seed_json("{'model':{'type':'BPE','vocab':{'a':0,'b':1,'ab':2,'▁':3,'b▁':4},'merges':['a b','b ▁']},"
                 "'pre_tokenizer':{'type':'Metaspace','replacement':'▁','prepend_scheme':'first','split':false}," ADDED
                 "}");
}

void fuzz_one(dn_str input) {
  yyjson_doc *doc = yyjson_read(input.data, input.size, YYJSON_READ_ALLOW_INVALID_UNICODE);
  dunlin_error err = {0};
  exercise(dn_tokenizer_from_json(input, input, &err), dn_json_text(yyjson_obj_get(yyjson_doc_get_root(doc), "text")),
           &err);
  yyjson_doc_free(doc);
}
