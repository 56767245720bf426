// Finding and calling builtins.
#include "chat/jinja/builtins.h"

#include "base/strings.h"

const jj_builtin *jj_find_builtin(jj *j, unsigned role, jj_value name) {
  static const jj_builtin *const tables[] = {jj_scalar_builtins, jj_string_builtins, jj_collection_builtins};
  jj_spend(j, 8);
  bool found = false;
  for (size_t i = 0; i < DN_COUNT(tables); i++)
    for (const jj_builtin *b = tables[i]; b->names; b++) {
      if (b->roles & role) dn_word_index(b->names, jj_bytes(name), &found);
      if (found) return b;
    }
  return NULL;
}

const jj_builtin *jj_need_builtin(jj *j, unsigned role, jj_value name) {
  const jj_builtin *builtin = jj_find_builtin(j, role, name);
  if (!builtin)
    jj_fail(j, DUNLIN_ERROR_UNSUPPORTED, "the %s '%.*s' is not supported", role == JJ_TEST ? "test" : "filter",
            JJ_QUOTE(name));
  return builtin;
}

jj_value jj_invoke(jj *j, const jj_builtin *builtin, jj_value self, jj_arguments arguments) {
  if (!builtin || !jj_descend(j)) return JJ_EMPTY(JJ_UNDEFINED);
  jj_call call = {j, self, .rest = arguments, .variant = builtin->variant};
  if (builtin->parameters) {
    int name_size = (int)strcspn(builtin->names, " ");
    bool found;
    size_t most = dn_word_index(builtin->parameters, dn_str_of(""), &found);
    if (arguments.positional.size > most)
      jj_fail(j, DUNLIN_ERROR_UNSUPPORTED, "'%.*s' takes at most %zu arguments", name_size, builtin->names, most);
    for (size_t i = 0; i < arguments.positional.size && i < most; i++) call.arg[i] = arguments.positional.items[i];
    for (size_t i = 0; i < arguments.named.size; i++) {
      jj_value name = arguments.named.items[2 * i];
      size_t index = dn_word_index(builtin->parameters, jj_bytes(name), &found);
      if (found)
        call.arg[index] = arguments.named.items[2 * i + 1];
      else
        jj_fail(j, DUNLIN_ERROR_UNSUPPORTED, "'%.*s' has no argument '%.*s'", name_size, builtin->names,
                JJ_QUOTE(name));
    }
  }
  jj_value result = j->failed ? JJ_EMPTY(JJ_UNDEFINED) : builtin->run(&call);
  j->depth--;
  return result;
}
