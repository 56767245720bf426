#include "format/settings.h"

#include <stdio.h>
#include <string.h>

typedef struct {
  enum { ABSENT, NUMBER, TEXT, LIST, OTHER } kind;
  double number;
  dn_str text;
  size_t length;    // of a list
  yyjson_val *json; // if it came from there
  char key[96];     // in full
} setting;

static void from_json(const dn_settings *s, yyjson_val *value, setting *found) {
  found->length = yyjson_arr_size(value);
  if (s->item && s->item <= found->length) value = yyjson_arr_get(value, s->item - 1);
  if (value && !yyjson_is_null(value)) found->kind = yyjson_is_arr(value) ? LIST : OTHER;
  if (yyjson_is_num(value) || yyjson_is_bool(value)) found->kind = NUMBER;
  if (yyjson_is_str(value)) found->kind = TEXT;
  found->number = yyjson_is_true(value) ? 1 : yyjson_get_num(value);
  found->text = dn_json_text(value);
  found->json = value;
}

static void from_gguf(const dn_settings *s, setting *found) {
  dn_gguf_array list;
  if (dn_gguf_array_of(s->gguf, found->key, &list)) {
    found->length = list.left;
    found->kind = s->item && s->item <= list.left ? NUMBER : LIST;
    for (uint32_t i = 0; found->kind == NUMBER && i < s->item; i++)
      if (!dn_gguf_next_number(&list, &found->number)) found->kind = OTHER;
  } else if (dn_gguf_number(s->gguf, found->key, &found->number)) {
    found->kind = NUMBER;
  } else if (dn_gguf_string(s->gguf, found->key, &found->text)) {
    found->kind = TEXT;
  }
}

static setting look_up(const dn_settings *s, dn_name key) {
  setting found = {ABSENT};
  const char *spelled = dn_spelling(s, key);
  if (!spelled) return found;
  for (const dn_alias *alias = s->aliases; alias && alias->usual; alias++)
    if (strcmp(alias->usual, spelled) == 0 && yyjson_obj_get(s->json, alias->own)) spelled = alias->own;
  (void)snprintf(found.key, sizeof found.key, "%s%s%s", s->gguf ? s->prefix : "", s->gguf ? "." : "", spelled);
  yyjson_val *stated = yyjson_obj_get(s->json, spelled); // a null too, which does not take the default
  if (s->gguf && dn_gguf_has(s->gguf, found.key))
    from_gguf(s, &found);
  else
    from_json(s, stated ? stated : yyjson_obj_get(s->defaults, spelled), &found);
  if (found.kind == LIST && s->item > found.length)
    (void)dn_settings_fail(s, DUNLIN_ERROR_FORMAT, "%s has only %zu items", found.key, found.length);
  return found;
}

bool dn_setting_exists(const dn_settings *s, dn_name key) { return look_up(s, key).kind != ABSENT; }

double dn_setting_number(const dn_settings *s, dn_name key, double fallback, double min, double max) {
  setting found = look_up(s, key);
  if (found.kind == ABSENT) found.number = fallback;
  if (found.kind == ABSENT && isnan(fallback))
    (void)dn_settings_fail(s, DUNLIN_ERROR_FORMAT, "%s is missing", found.key);
  else if (found.kind == LIST)
    (void)dn_settings_fail(s, DUNLIN_ERROR_UNSUPPORTED, "a list for %s is not supported", found.key);
  else if (found.kind != ABSENT && found.kind != NUMBER)
    (void)dn_settings_fail(s, DUNLIN_ERROR_FORMAT, "%s is not a number", found.key);
  else if (found.number >= min && found.number <= max)
    return found.number;
  else
    (void)dn_settings_fail(s, found.number > max ? DUNLIN_ERROR_UNSUPPORTED : DUNLIN_ERROR_FORMAT,
                           "%s is %.10g, outside %.10g to %.10g", found.key, found.number, min, max);
  return min;
}

uint32_t dn_setting_count(const dn_settings *s, dn_name key, double fallback, uint32_t min, uint32_t max) {
  double number = dn_setting_number(s, key, fallback, min, max);
  if (number != floor(number))
    (void)dn_settings_fail(s, DUNLIN_ERROR_FORMAT, "%s is not a whole number", look_up(s, key).key);
  return (uint32_t)number;
}

dn_str dn_setting_text(const dn_settings *s, dn_name key, const char *fallback) {
  setting found = look_up(s, key);
  if (found.kind == TEXT) return found.text;
  if (found.kind != ABSENT) (void)dn_settings_fail(s, DUNLIN_ERROR_FORMAT, "%s is not a string", found.key);
  return dn_str_of(fallback);
}

bool dn_setting_flag(const dn_settings *s, dn_name key, bool fallback) {
  return dn_setting_count(s, key, fallback, 0, 1);
}

uint32_t dn_setting_length(const dn_settings *s, dn_name key, uint32_t max) {
  setting found = look_up(s, key);
  if (found.length <= max) return (uint32_t)found.length;
  (void)dn_settings_fail(s, DUNLIN_ERROR_FORMAT, "%s has %zu items, more than %u", found.key, found.length, max);
  return 0;
}

yyjson_val *dn_setting_object(const dn_settings *s, const char *key) {
  yyjson_val *value = look_up(s, (dn_name){NULL, key}).json;
  return yyjson_obj_size(value) ? value : NULL;
}

void dn_settings_refuse(const dn_settings *s, const dn_name *keys, size_t count) {
  for (size_t i = 0; i < count; i++) {
    setting found = look_up(s, keys[i]);
    if (found.kind != ABSENT && (found.kind != NUMBER || found.number != 0))
      (void)dn_settings_fail(s, DUNLIN_ERROR_UNSUPPORTED, "models with %s are not supported", found.key);
  }
}
