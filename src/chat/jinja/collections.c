// Filters of sequences, and methods of dicts.
#include "chat/jinja/builtins.h"

// Follows an `attribute` argument, such as "function.name" or 0. Without one, it returns the item.
static jj_value follow(jj *j, jj_value item, jj_value path) {
  if (path.kind != JJ_STRING) return jj_given(path) ? jj_subscript(j, item, path, false) : item;
  for (;;) {
    size_t dot = jj_search(j, path, jj_text("."), false);
    jj_value name = jj_view(path, 0, DN_MIN(dot, path.size)), index = jj_read_number(jj_bytes(name));
    item = jj_subscript(j, item, index.kind == JJ_INT ? index : name, false);
    if (dot == SIZE_MAX) return item;
    path = jj_view(path, dot + 1, path.size);
  }
}

// The attribute of each item, or `fallback` where it is undefined.
static jj_value pluck(jj *j, jj_value items, jj_value path, jj_value fallback) {
  jj_value out = JJ_EMPTY(JJ_GENERATOR);
  items = jj_iterate(j, items);
  for (size_t i = 0; i < items.size && !j->failed; i++) {
    jj_value v = follow(j, jj_at(items, i), path);
    jj_push(j, &out, v.kind == JJ_UNDEFINED && jj_given(fallback) ? fallback : v);
  }
  return out;
}

// Removes the first positional argument and returns it.
static jj_value shift(jj_call *c) {
  jj_value list = c->rest.positional;
  if (!list.size) return JJ_EMPTY(JJ_UNDEFINED);
  c->rest.positional = jj_view(list, 1, list.size);
  return list.items[0];
}

static jj_value length(jj_call *c) { return jj_int((int64_t)jj_length(c->j, c->self)); }
static jj_value to_list(jj_call *c) { return jj_list(c->j, c->self); }

static jj_value first_or_last(jj_call *c) {
  jj_value items = c->self.kind == JJ_STRING ? c->self : jj_iterate(c->j, c->self);
  return jj_subscript(c->j, items, jj_int(c->variant ? -1 : 0), false);
}

static jj_value reverse(jj_call *c) {
  jj_value none = JJ_EMPTY(JJ_NONE), items = c->self.kind == JJ_STRING ? c->self : jj_list(c->j, c->self);
  if (items.kind == JJ_LIST) items.kind = JJ_GENERATOR;
  return jj_slice(c->j, items, none, none, jj_int(-1));
}

static jj_value join(jj_call *c) {
  return jj_join(c->j, pluck(c->j, c->self, c->arg[1], JJ_EMPTY(JJ_NONE)), jj_str(c->j, c->arg[0]));
}

static jj_value sum(jj_call *c) {
  jj_value items = pluck(c->j, c->self, c->arg[0], JJ_EMPTY(JJ_NONE));
  jj_value total = jj_given(c->arg[1]) ? c->arg[1] : jj_int(0);
  for (size_t i = 0; i < items.size; i++) total = jj_operate(c->j, JJ_ADD, total, items.items[i]);
  return total;
}

// map and select take anything false, none included, for an empty sequence.
static jj_value items_or_nothing(jj_call *c) {
  return jj_truth(c->self) ? jj_iterate(c->j, c->self) : JJ_EMPTY(JJ_LIST);
}

static jj_value map(jj_call *c) {
  jj *j = c->j;
  jj_value items = items_or_nothing(c), out = JJ_EMPTY(JJ_GENERATOR);
  if (!c->rest.positional.size)
    return pluck(j, items, jj_subscript(j, c->rest.named, jj_text("attribute"), false),
                 jj_subscript(j, c->rest.named, jj_text("default"), false));
  const jj_builtin *filter = jj_need_builtin(j, JJ_FILTER, jj_need_string(j, shift(c)));
  for (size_t i = 0; i < items.size && !j->failed; i++)
    jj_push(j, &out, jj_invoke(j, filter, jj_at(items, i), c->rest));
  return out;
}

#define REJECT 1u
#define BY_ATTRIBUTE 2u

static jj_value select_items(jj_call *c) {
  jj *j = c->j;
  jj_value items = items_or_nothing(c), out = JJ_EMPTY(JJ_GENERATOR);
  jj_value path = c->variant & BY_ATTRIBUTE ? shift(c) : JJ_EMPTY(JJ_NONE);
  const jj_builtin *test = c->rest.positional.size ? jj_need_builtin(j, JJ_TEST, jj_need_string(j, shift(c))) : NULL;
  for (size_t i = 0; i < items.size && jj_spend(j, 1); i++) {
    jj_value v = follow(j, jj_at(items, i), path);
    if (jj_truth(test ? jj_invoke(j, test, v, c->rest) : v) == !(c->variant & REJECT))
      jj_push(j, &out, jj_at(items, i));
  }
  return out;
}

// ---- Order ----

static jj_value sort_key(jj *j, jj_value item, jj_value path, jj_value case_sensitive) {
  jj_value key = follow(j, item, path);
  return key.kind == JJ_STRING && !jj_truth(case_sensitive) ? jj_lower(j, key) : key;
}

static jj_value sorted(jj *j, jj_value items, jj_value path, jj_value case_sensitive, bool descending) {
  jj_value keyed = JJ_EMPTY(JJ_DICT), out = JJ_EMPTY(JJ_LIST);
  items = jj_iterate(j, items);
  for (size_t i = 0; i < items.size && !j->failed; i++)
    jj_push_pair(j, &keyed, sort_key(j, jj_at(items, i), path, case_sensitive), jj_at(items, i));
  keyed = jj_sort_pairs(j, keyed, descending);
  for (size_t i = 0; i < keyed.size; i++) jj_push(j, &out, keyed.items[2 * i + 1]);
  return out;
}

static jj_value sort(jj_call *c) { return sorted(c->j, c->self, c->arg[2], c->arg[1], jj_truth(c->arg[0])); }

static jj_value min_or_max(jj_call *c) {
  return jj_subscript(c->j, sorted(c->j, c->self, c->arg[1], c->arg[0], c->variant), jj_int(0), false);
}

static jj_value unique(jj_call *c) {
  jj *j = c->j;
  jj_value items = jj_iterate(j, c->self), seen = JJ_EMPTY(JJ_LIST), out = JJ_EMPTY(JJ_GENERATOR);
  for (size_t i = 0; i < items.size && !j->failed; i++) {
    jj_value key = sort_key(j, jj_at(items, i), c->arg[1], c->arg[0]);
    if (jj_truth(jj_operate(j, JJ_IN, key, seen))) continue;
    jj_push(j, &seen, key);
    jj_push(j, &out, jj_at(items, i));
  }
  return out;
}

// ---- Dicts ----

enum { KEYS, VALUES, PAIRS };

static jj_value entries(jj *j, jj_value dict, unsigned part) {
  jj_value out = JJ_EMPTY(JJ_LIST);
  if (dict.kind != JJ_DICT) jj_cannot(j, "take the items of", dict);
  for (size_t i = 0; !j->failed && i < dict.size; i++)
    jj_push(j, &out, part == PAIRS ? jj_pair_at(dict, i) : dict.items[2 * i + part]);
  return out;
}

static jj_value entries_method(jj_call *c) { return entries(c->j, c->self, c->variant); }

static jj_value items_filter(jj_call *c) {
  jj_value pairs = entries(c->j, c->self.kind == JJ_UNDEFINED ? JJ_EMPTY(JJ_DICT) : c->self, PAIRS);
  pairs.kind = JJ_GENERATOR;
  return pairs;
}

static jj_value dictsort(jj_call *c) {
  jj_value by = jj_int(jj_equal(c->j, c->arg[1], jj_text("value")) ? VALUES : KEYS);
  return sorted(c->j, entries(c->j, c->self, PAIRS), by, c->arg[0], jj_truth(c->arg[2]));
}

static jj_value get(jj_call *c) {
  const jj_value *found = jj_find(c->j, c->self, c->arg[0]);
  return found ? *found : c->rest.positional.size > 1 ? c->arg[1] : JJ_EMPTY(JJ_NONE);
}

const jj_builtin jj_collection_builtins[] = {
    {"length count", JJ_FILTER, length, ""},
    {"list", JJ_FILTER, to_list, ""},
    {"first", JJ_FILTER, first_or_last, ""},
    {"last", JJ_FILTER, first_or_last, "", true},
    {"reverse", JJ_FILTER, reverse, ""},
    {"join", JJ_FILTER, join, "d attribute"},
    {"sum", JJ_FILTER, sum, "attribute start"},
    {"map", JJ_FILTER, map},
    {"select", JJ_FILTER, select_items},
    {"reject", JJ_FILTER, select_items, NULL, REJECT},
    {"selectattr", JJ_FILTER, select_items, NULL, BY_ATTRIBUTE},
    {"rejectattr", JJ_FILTER, select_items, NULL, BY_ATTRIBUTE | REJECT},
    {"sort", JJ_FILTER, sort, "reverse case_sensitive attribute"},
    {"min", JJ_FILTER, min_or_max, "case_sensitive attribute"},
    {"max", JJ_FILTER, min_or_max, "case_sensitive attribute", true},
    {"unique", JJ_FILTER, unique, "case_sensitive attribute"},
    {"items", JJ_FILTER, items_filter, ""},
    {"dictsort", JJ_FILTER, dictsort, "case_sensitive by reverse"},
    {"keys", JJ_DICT_METHOD, entries_method, "", KEYS},
    {"values", JJ_DICT_METHOD, entries_method, "", VALUES},
    {"items", JJ_DICT_METHOD, entries_method, "", PAIRS},
    {"get", JJ_DICT_METHOD, get, "key default"},
    {0},
};
