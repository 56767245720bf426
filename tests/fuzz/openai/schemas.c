// A JSON schema, as a reply's or as a forced call's in one of the notations, and a random reply through its masks.
#include "model.h"

void fuzz_seeds(void) {
  static const char *const schemas[] = {
      "{'properties':{'a':{'type':['string','null'],'minLength':1,'maxLength':3},'b "
      "c':{'enum':[1,'x',[null],{'d':true}]}},"
      "'required':['a'],'additionalProperties':false}",
      "{'properties':{'n':{'type':'number','minimum':-2.5,'exclusiveMaximum':1e3},'i':{'type':'integer','maximum':7}}}",
      "{'properties':{'p':{'pattern':'^(?:[^a-c\\\\d]|\\\\u00e9){2,3}?\\\\w*\\\\x01.$|b+'},'f':{'format':'date-time'}}"
      "}",
      "{'additionalProperties':{'prefixItems':[{'const':1}],'items':{'$ref':'#'},'minItems':1,'maxItems':2},"
      "'propertyNames':{'maxLength':1}}",
      "{'oneOf':[{'required':['k'],'type':'object','properties':{'k':{'const':'a'}}},{'$ref':'#/$defs/b%20c'}],"
      "'$defs':{'b c':{'allOf':[{'type':'object'},{'properties':{'k':{'anyOf':[{'enum':['b']}],'const':'b'}}}]}}}",
  };
  for (size_t i = 0; i < DN_COUNT(schemas); i++) fuzz_seed_json(schemas[i]);
}

void fuzz_one(dn_str input) {
  uint32_t seed = 0;
  for (size_t i = 0; i < input.size; i++) seed = seed * 31 + (uint8_t)input.data[i];
  size_t notation = seed % 4; // those of templates 2 to 4 are not JSON
  dn_buf body = {0};
  dn_put(&body, "{\"messages\":[{\"role\":\"user\",\"content\":\"a\"}],");
  dn_put(&body, notation ? "\"tool_choice\":\"required\",\"tools\":[{\"function\":{\"name\":\"f\",\"parameters\":"
                         : "\"response_format\":{\"type\":\"json_schema\",\"schema\":");
  dn_buf_add(&body, input.data, input.size);
  dn_put(&body, notation ? "}}]}" : "}}");
  ask(DUNLIN_CHAT_COMPLETIONS, notation ? notation + 1 : 0, dn_buf_text(&body), dn_str_of(""), seed);
  dn_buf_free(&body);
}
