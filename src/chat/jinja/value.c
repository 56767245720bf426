// Metering, and the storage of strings, lists and dicts.
#include <inttypes.h>
#include <stdalign.h>
#include <stdio.h>
#include <string.h>

#include "chat/jinja/operators.h"
#include "text/unicode.h"

jj_value jj_fail(jj *j, dunlin_status status, const char *format, ...) {
  if (j->failed) return JJ_EMPTY(JJ_UNDEFINED);
  j->failed = true;
  char message[sizeof j->err->message];
  va_list args;
  va_start(args, format);
  (void)vsnprintf(message, sizeof message, format, args);
  va_end(args);
  int size = (int)dn_utf8_valid_size(dn_str_of(message)); // JJ_QUOTE may have cut a character
  if (j->line)
    dn_error_set(j->err, status, "chat template, line %" PRIu32 ": %.*s", j->line, size, message);
  else
    dn_error_set(j->err, status, "%.*s", size, message);
  return JJ_EMPTY(JJ_UNDEFINED);
}

bool jj_spend(jj *j, uint64_t steps) {
  uint64_t limit = DN_MIN(JJ_BASE_STEPS + JJ_STEPS_PER_INPUT_BYTE * j->input_bytes, JJ_MAX_STEPS);
  if ((j->steps += steps) > limit) jj_fail(j, DUNLIN_ERROR_UNSUPPORTED, "over the limit of %" PRIu64 " steps", limit);
  return !j->failed;
}

void *jj_alloc(jj *j, size_t count, size_t size) {
  uint64_t limit = DN_MIN(JJ_BASE_MEMORY + JJ_MEMORY_PER_INPUT_BYTE * j->input_bytes, JJ_MAX_MEMORY);
  if (count > limit / size || j->arena.total + (uint64_t)count * size > limit)
    jj_fail(j, DUNLIN_ERROR_UNSUPPORTED, "over the limit of %" PRIu64 " bytes of memory", limit);
  void *memory = j->failed ? NULL : dn_arena_alloc(&j->arena, count, size);
  if (!memory) jj_fail(j, DUNLIN_ERROR_MEMORY, "out of host memory");
  return memory;
}

bool jj_descend(jj *j) {
  if (j->depth == JJ_MAX_DEPTH)
    jj_fail(j, j->line ? DUNLIN_ERROR_UNSUPPORTED : DUNLIN_ERROR_ARGUMENT, "nested more than %d deep", JJ_MAX_DEPTH);
  if (!jj_spend(j, 1)) return false;
  j->depth++;
  return true;
}

// Values are windows on blocks. The window that ends where its block's contents end can grow in place, unseen by the
// others, so that `set ns.text = ns.text + more` in a loop takes linear time and memory.
// A string's block is twice `capacity` long: the mark of data[i] is data[capacity + i].
typedef struct jj_block {
  size_t used, capacity; // bytes
  alignas(jj_value) char data[];
} jj_block;

static size_t unit_of(jj_value v) { return v.kind == JJ_STRING ? 1 : sizeof(jj_value) * (v.kind == JJ_DICT ? 2 : 1); }

static const char *marks_of(jj_value string) { return string.block ? string.text + string.block->capacity : NULL; }

bool jj_marked(jj_value string, size_t offset) { return string.block && marks_of(string)[offset]; }

jj_value jj_view(jj_value v, size_t start, size_t end) {
  if (start) v.text += start * unit_of(v);
  v.size = end - start;
  return v;
}

// Copies `count` units to the end of `v`. Returns where they went, or NULL if none did. New bytes are unmarked.
static char *extend(jj *j, jj_value *v, const void *data, size_t count) {
  size_t used = v->size * unit_of(*v), more = count * unit_of(*v);
  if (!count || !jj_spend(j, 1)) return NULL;
  jj_block *block = v->block;
  if (!block || v->text + used != block->data + block->used || block->capacity - block->used < more) {
    size_t capacity = used + more + (used ? (used + more) / 2 : 0);
    bool string = v->kind == JJ_STRING;
    if (!(block = jj_alloc(j, sizeof *block + capacity, string ? 2 : 1))) return NULL;
    if (used) memcpy(block->data, v->text, used);
    if (used && string && v->block) memcpy(block->data + capacity, marks_of(*v), used);
    block->used = used;
    block->capacity = capacity;
    v->text = block->data;
    v->block = block;
  }
  char *to = memcpy(block->data + block->used, data, more);
  block->used += more;
  v->size += count;
  return to;
}

void jj_append(jj *j, jj_value *to, jj_value more) {
  if (!to->size) {
    *to = (jj_value){to->kind, .size = more.size, .text = more.text, .block = more.block};
    return;
  }
  char *added = extend(j, to, more.text, more.size);
  if (added && to->kind == JJ_STRING && more.block) memcpy(added + to->block->capacity, marks_of(more), more.size);
}

void jj_append_bytes(jj *j, jj_value *string, dn_str bytes, bool marked) {
  char *added = extend(j, string, bytes.data, bytes.size);
  if (added) memset(added + string->block->capacity, marked, bytes.size);
}

void jj_push(jj *j, jj_value *list, jj_value item) { extend(j, list, &item, 1); }

void jj_push_pair(jj *j, jj_value *dict, jj_value key, jj_value value) { extend(j, dict, (jj_value[]){key, value}, 1); }

// From the end, so that the later of two equal keys in a JSON object wins.
jj_value *jj_find(jj *j, jj_value dict, jj_value key) {
  for (size_t i = dict.size; i-- && !j->failed;)
    if (jj_equal(j, dict.items[2 * i], key)) return &dict.items[2 * i + 1];
  return NULL;
}

jj_value jj_field(jj *j, jj_value dict, const char *name) {
  const jj_value *found = dict.kind == JJ_DICT ? jj_find(j, dict, jj_text(name)) : NULL;
  return found ? *found : JJ_EMPTY(JJ_UNDEFINED);
}

void jj_set(jj *j, jj_value *dict, jj_value key, jj_value value) {
  jj_value *slot = jj_find(j, *dict, key);
  if (slot)
    *slot = value;
  else
    jj_push_pair(j, dict, key, value);
}

enum { INPUT_BYTES_PER_VALUE = 32 };

jj_value jj_input_text(jj *j, dn_str text) {
  jj_value string = JJ_EMPTY(JJ_STRING);
  j->input_bytes += text.size + INPUT_BYTES_PER_VALUE;
  size_t valid = dn_utf8_valid_size(text);
  if (valid < text.size) jj_raise(j, "a message is not UTF-8 text at byte %zu", valid);
  jj_append_bytes(j, &string, text, true);
  return string;
}

jj_value jj_number_from_json(yyjson_val *json) {
  bool fits = yyjson_is_sint(json) || (yyjson_is_uint(json) && yyjson_get_uint(json) <= INT64_MAX);
  return fits ? jj_int(yyjson_get_sint(json)) : jj_float(yyjson_get_num(json));
}

jj_value jj_from_json(jj *j, yyjson_val *json) {
  if (yyjson_is_str(json)) return jj_input_text(j, dn_json_text(json));
  j->input_bytes += INPUT_BYTES_PER_VALUE;
  if (yyjson_is_bool(json)) return jj_bool(yyjson_get_bool(json));
  if (yyjson_is_num(json)) return jj_number_from_json(json);
  if (!yyjson_is_ctn(json) || !jj_descend(j)) return JJ_EMPTY(JJ_NONE);

  jj_value v = JJ_EMPTY(yyjson_is_arr(json) ? JJ_LIST : JJ_DICT);
  size_t i, count;
  yyjson_val *key, *item;
  if (v.kind == JJ_LIST) yyjson_arr_foreach(json, i, count, item) jj_push(j, &v, jj_from_json(j, item));
  if (v.kind == JJ_DICT)
    yyjson_obj_foreach(json, i, count, key, item) jj_push_pair(j, &v, jj_from_json(j, key), jj_from_json(j, item));
  j->depth--;
  return v;
}
