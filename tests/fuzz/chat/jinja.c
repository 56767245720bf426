// A template, rendered over a conversation that has every kind of message.
#include "../harness.h"
#include "chat/chat.h"
#include "text/unicode.h"

static const char conversation[] =
    "{\"messages\":[{\"role\":\"system\",\"content\":\" Be brief. \"},{\"role\":\"user\",\"content\":\"H\xc3\xa9 "
    "<|end|>\"},"
    "{\"role\":\"assistant\",\"reasoning_content\":\"hm\",\"tool_calls\":[{\"id\":\"1\",\"function\":{\"name\":\"f\","
    "\"arguments\":\"{\\\"a\\\":[1,2.5,null]}\"}}]},{\"role\":\"tool\",\"content\":\"3\"}],"
    "\"tools\":[{\"function\":{\"name\":\"f\",\"parameters\":{\"type\":\"object\",\"required\":[\"a\"]}}}],"
    "\"s\":\"a b,\xe2\x82\xac\\nZ\",\"n\":7,\"x\":-0.5,\"l\":[3,1,2],\"d\":{\"b\":1,\"a\":{\"c\":true}}}";

void fuzz_seeds(void) {
  static const char *const templates[] = {
      "{{ bos_token }}{% for m in messages %}{{ '<|' + m.role + '|>' ~ m['content'] | trim }}"
      "{% if loop.last and add_generation_prompt %}>{% elif loop.first %}!{% else %}{{ eos_token }}{% endif %}{% "
      "endfor %}",
      "{%- set ns = namespace(i=0, t='') -%}\n{%+ for k, v in d.items() if k != 'x' %}{% set ns.i = ns.i + loop.index0 "
      "%}"
      "{{ loop.previtem }}{{ loop.revindex }}{% continue %}{% else %}none{% endfor %}{# note #}{{ ns.i }}",
      "{% macro f(v, depth=0) %}{% if v is mapping %}{% for k, x in v | dictsort %}{{ k }}{{ f(x, depth=depth + 1) }}"
      "{% endfor %}{% else %}{{ v | tojson(indent=2, sort_keys=true) }}{% endif %}{% endmacro %}{{ f(d) }}{{ f(tools) "
      "}}",
      "{{ s[1:-1] }}{{ s[::-2] }}{{ l[-1] }}{{ l[n:] }}{{ (1, 2) }}{{ {'a': [x, none]} }}{{ range(1, n, 2) | list }}",
      "{{ n // 2 + n % 3 - x * 2 ** 3 / 4 }}{{ -n < 1 <= 2 }}{{ 'a' in s or 1 not in l }}{{ s * 2 }}{{ l * 2 + l }}{{ "
      "1e3 }}",
      "{{ s.split(',', 1) }}{{ s.split() }}{{ s.rsplit(' ') }}{{ s.lstrip('a') }}{{ s.rstrip() }}{{ s.replace('a', "
      "'é', 1) }}"
      "{{ s.startswith(('a', 'b')) }}{{ s.endswith('Z') }}{{ s.find('b') }}{{ ', '.join(['a', s]) }}{{ s.splitlines() "
      "}}",
      "{{ s | upper }}{{ s | lower | title | capitalize }}{{ s | indent(2, true) }}{{ s | length }}{{ s | safe + '<' }}"
      "{{ '12' | int }}{{ '1.5' | float }}{{ x | abs | string }}{{ y | default('none', true) }}{{ '\\u00e9\\x41\\n' }}",
      "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | join('-') }}{{ l | sort | "
      "first }}"
      "{{ l | reject('in', [1]) | map('string') | unique | list | last }}{{ l | min }}{{ l | reverse | list }}"
      "{{ d | items | list }}{{ d.get('a', 1) }}{{ d.keys() | list }}{{ d.values() | list }}",
      "{% set t %}{{ strftime_now('%d %b %Y %H:%M') }}{% endset %}{% filter upper %}{{ t }}{% endfilter %}"
      "{% generation %}{{ n is number and s is not string if l is iterable else n is divisibleby(2) }}{% endgeneration "
      "%}",
      "{% for i in range(9) %}{% if i is odd %}{% break %}{% endif %}{% endfor %}{{ raise_exception('no ' ~ dict(a=1)) "
      "}}",
  };
  for (size_t i = 0; i < DN_COUNT(templates); i++) fuzz_seed(dn_str_of(templates[i]));
}

void fuzz_one(dn_str input) {
  yyjson_doc *doc = yyjson_read(conversation, sizeof conversation - 1, 0);
  dn_chat_template chat = {input, dn_str_of("<s>"), dn_str_of("</s>"), 1700000000};
  dn_chat_text out = {0};
  dunlin_error err = {0};
  FUZZ_REQUIRE(doc);
  if (dn_chat_render(&chat, yyjson_doc_get_root(doc), &out, &err))
    FUZZ_REQUIRE(dn_utf8_valid_size((dn_str){out.text.data, out.text.size}) == out.text.size);
  else
    FUZZ_REFUSED(err);
  dn_chat_text_free(&out);
  yyjson_doc_free(doc);
}
