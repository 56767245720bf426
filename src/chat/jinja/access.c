// Reading the parts of a value: loops, attributes, subscripts and slices.
#include "chat/jinja/builtins.h"
#include "text/unicode.h"

jj_value jj_at(jj_value sequence, size_t index) {
  return sequence.kind == JJ_RANGE ? jj_int(sequence.start + (int64_t)index * sequence.step) : sequence.items[index];
}

jj_value jj_pair_at(jj_value dict, size_t index) {
  return (jj_value){JJ_TUPLE, .size = 2, .items = &dict.items[2 * index]};
}

jj_value jj_iterate(jj *j, jj_value v) {
  if (jj_is_sequence(v)) return v;
  jj_value list = JJ_EMPTY(JJ_LIST);
  if (v.kind == JJ_DICT) {
    for (size_t i = 0; i < v.size; i++) jj_push(j, &list, v.items[2 * i]);
  } else if (v.kind == JJ_STRING) {
    for (size_t at = 0, end; at < v.size && !j->failed; at = end)
      jj_push(j, &list, jj_view(v, at, end = at + dn_char_at(jj_bytes(v), at).size));
  } else if (v.kind != JJ_UNDEFINED) {
    jj_cannot(j, "loop over", v);
  }
  return list;
}

jj_value jj_list(jj *j, jj_value v) {
  jj_value items = jj_iterate(j, v), list = JJ_EMPTY(JJ_LIST);
  if (items.kind != JJ_RANGE) jj_append(j, &list, items);
  while (list.size < items.size && !j->failed) jj_push(j, &list, jj_at(items, list.size));
  return list;
}

static bool starts_character(char byte) { return ((unsigned char)byte & 0xc0u) != 0x80; }

size_t jj_length(jj *j, jj_value v) {
  if (v.kind != JJ_STRING) return v.kind == JJ_DICT ? v.size : jj_iterate(j, v).size;
  size_t length = 0;
  if (jj_spend(j, v.size / 16))
    for (size_t i = 0; i < v.size; i++) length += starts_character(v.text[i]);
  return length;
}

// The byte offset of a character, or the string's size if it has too few.
static size_t offset_of(jj_value string, int64_t index) {
  size_t at = 0;
  while (at < string.size && (!starts_character(string.text[at]) || index-- > 0)) at++;
  return at;
}

static jj_value find_item(jj *j, jj_value v, jj_value key) {
  if (v.kind == JJ_DICT || v.kind == JJ_NAMESPACE) {
    const jj_value *found = jj_find(j, v.kind == JJ_DICT ? v : *v.members, key);
    if (found) return *found;
  } else if ((key.kind == JJ_INT || key.kind == JJ_BOOL) && (v.kind == JJ_STRING || jj_is_sequence(v))) {
    int64_t length = (int64_t)jj_length(j, v), i = key.integer + (key.integer < 0 ? length : 0);
    if (i >= 0 && i < length)
      return v.kind == JJ_STRING ? jj_view(v, offset_of(v, i), offset_of(v, i + 1)) : jj_at(v, (size_t)i);
  }
  if (key.kind != JJ_STRING) return JJ_EMPTY(JJ_UNDEFINED);
  return (jj_value){JJ_UNDEFINED, .size = key.size, .text = key.text};
}

jj_value jj_subscript(jj *j, jj_value v, jj_value key, bool method_first) {
  if (v.kind == JJ_UNDEFINED) return jj_cannot(j, "look inside", v);
  jj_value item = find_item(j, v, key);
  if ((item.kind != JJ_UNDEFINED && !method_first) || key.kind != JJ_STRING) return item;
  if (v.kind != JJ_STRING && v.kind != JJ_DICT) return item;
  const jj_builtin *method = jj_find_builtin(j, v.kind == JJ_STRING ? JJ_STRING_METHOD : JJ_DICT_METHOD, key);
  jj_value *self = method ? jj_alloc(j, 1, sizeof *self) : NULL;
  if (!self) return item;
  *self = v;
  return (jj_value){JJ_BUILTIN, .builtin = method, .self = self};
}

static int64_t slice_bound(jj *j, jj_value bound, int64_t fallback, int64_t length, int64_t lowest) {
  if (!jj_given(bound)) return fallback;
  int64_t at = jj_need_int(j, bound, 0);
  return at < 0 ? DN_MAX(at + length, lowest) : DN_MIN(at, length + lowest);
}

jj_value jj_slice(jj *j, jj_value v, jj_value start, jj_value stop, jj_value step) {
  if (v.kind != JJ_STRING && !jj_is_sequence(v)) return jj_cannot(j, "slice", v);
  int64_t length = (int64_t)jj_length(j, v), by = jj_need_int(j, step, 1);
  if (!by) return jj_raise(j, "a slice's step is zero");
  by = DN_MAX(DN_MIN(by, length + 1), -length - 1);
  int64_t from = slice_bound(j, start, by > 0 ? 0 : length - 1, length, by > 0 ? 0 : -1);
  int64_t to = slice_bound(j, stop, by > 0 ? length : -1, length, by > 0 ? 0 : -1);
  if (by == 1 && v.kind == JJ_STRING) return jj_view(v, offset_of(v, from), offset_of(v, DN_MAX(from, to)));
  if (by == 1 && v.kind != JJ_RANGE) return jj_view(v, (size_t)from, (size_t)DN_MAX(from, to));

  jj_value items = jj_iterate(j, v), out = JJ_EMPTY(v.kind == JJ_RANGE ? JJ_LIST : v.kind);
  for (int64_t i = from; (by > 0 ? i < to : i > to) && !j->failed; i += by)
    (v.kind == JJ_STRING ? jj_append : jj_push)(j, &out, jj_at(items, (size_t)i));
  return out;
}
