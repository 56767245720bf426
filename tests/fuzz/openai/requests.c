// A request's body. Three fields that dunlin ignores choose the endpoint, the template and how the reply starts.
#include "model.h"

#define USER "{'role':'user','content':'Hi <|im_end|>'}"
#define TOOLS                                                                                                          \
  "'tools':[{'type':'function','function':{'name':'f','strict':true,'parameters':{'properties':{'a':{'type':'string'}" \
  "}}}},"                                                                                                              \
  "{'function':{'name':'g','description':'d'}}]"

void fuzz_seeds(void) {
  fuzz_seed_json(
      "{'endpoint':0,'messages':[{'role':'developer','content':[{'type':'text','text':'a'}]}," USER "],"
      "'temperature':0.5,'top_p':0.9,'top_k':4,'min_p':0.1,'seed':-1,'n':2,'max_tokens':9,'stop':['b','é!'],"
      "'logit_bias':{'7':-100},'logprobs':true,'top_logprobs':2,'presence_penalty':1,'stream':true,"
      "'stream_options':{'include_usage':true},'chat_template_kwargs':{'x':[1]},'reply':'<think>a</think>é!b'}");
  fuzz_seed_json("{'endpoint':1,'prompt':['a<|im_start|>',[1,2]],'logprobs':1,'stop':'x','best_of':1,'echo':false,"
                 "'ignore_eos':false,'reply':'axb'}");
  fuzz_seed_json("{'endpoint':2,'input':['a',[3]],'encoding_format':'base64','dimensions':4,'pooling':'mean'}");
  static const char *const choices[] = {
      "'tool_choice':'auto','reply':'a<tool_call><|tool_call><|tool_call_start|>[TOOL_CALLS]'",
      "'tool_choice':{'type':'function','function':{'name':'f'}},'reasoning_effort':'low'",
      "'tool_choice':{'type':'allowed_tools','allowed_tools':{'mode':'required','tools':[{'function':{'name':'g'}}]}}",
      "'parallel_tool_calls':false,'response_format':{'type':'json_schema','json_schema':{'schema':{'maxLength':2}}}",
  };
  for (size_t i = 0; i < DN_COUNT(templates) * DN_COUNT(choices); i++) {
    dn_buf seed = {0};
    dn_buf_printf(
        &seed,
        "{'template':%zu,'messages':[" USER ",{'role':'assistant','content':'So','reasoning':'Hm','tool_calls':["
        "{'id':'1','function':{'name':'f','arguments':'{}'}},{'function':{'name':'g','arguments':{'a':[1]}}}]},"
        "{'role':'tool','tool_call_id':'1','content':'r'},{'role':'tool','content':''}]," TOOLS ",%s}",
        i / DN_COUNT(choices), choices[i % DN_COUNT(choices)]);
    fuzz_seed_json(seed.data);
    dn_buf_free(&seed);
  }
}

void fuzz_one(dn_str input) {
  yyjson_doc *doc = yyjson_read(input.data, input.size, 0);
  yyjson_val *root = yyjson_doc_get_root(doc);
  ask((dunlin_endpoint)(yyjson_get_uint(yyjson_obj_get(root, "endpoint")) % 3),
      yyjson_get_uint(yyjson_obj_get(root, "template")), input, dn_json_text(yyjson_obj_get(root, "reply")),
      (uint32_t)input.size);
  yyjson_doc_free(doc);
}
