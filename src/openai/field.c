#include "openai/field.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

static dn_field child(const dn_field *parent, yyjson_val *value, const char *format, ...) DN_PRINTF(3, 4);
static dn_field child(const dn_field *parent, yyjson_val *value, const char *format, ...) {
  dn_field field = *parent;
  size_t used = strlen(field.path);
  va_list args;
  va_start(args, format);
  (void)vsnprintf(field.path + used, sizeof field.path - used, format, args);
  va_end(args);
  field.value = yyjson_is_null(value) ? NULL : value;
  return field;
}

dn_field dn_get(const dn_field *object, const char *key) {
  return child(object, yyjson_obj_get(object->value, key), "%s%s", *object->path ? "." : "", key);
}

bool dn_next(dn_items *items) {
  if (!items->count) items->iterator = yyjson_arr_iter_with(items->list->value);
  yyjson_val *value = items->list->fault->err.status ? NULL : yyjson_arr_iter_next(&items->iterator);
  if (value) items->item = child(items->list, value, "[%zu]", items->count++);
  return value;
}

static bool record(const dn_field *field, dunlin_status status, const char *gap, const char *text) {
  dn_fault *fault = field->fault;
  if (fault->err.status) return false;
  memcpy(fault->param, field->path, sizeof fault->param);
  return dn_fail(&fault->err, status, "%s%s%s", *field->path ? field->path : "the body", gap, text);
}

bool dn_reject(const dn_field *field, const char *complaint, ...) {
  char text[sizeof field->fault->err.message];
  va_list args;
  va_start(args, complaint);
  (void)vsnprintf(text, sizeof text, complaint, args);
  va_end(args);
  return record(field, DUNLIN_ERROR_ARGUMENT, " ", text);
}

bool dn_blame(const dn_field *field, const dunlin_error *err) { return record(field, err->status, ": ", err->message); }

bool dn_lack_memory(dn_fault *fault) { return !fault->err.status && dn_out_of_memory(&fault->err); }

bool dn_need(const dn_field *field, yyjson_type type) {
  static const char *const names[] = {
      [YYJSON_TYPE_BOOL] = "true or false", [YYJSON_TYPE_NUM] = "a number",  [YYJSON_TYPE_STR] = "a string",
      [YYJSON_TYPE_ARR] = "an array",       [YYJSON_TYPE_OBJ] = "an object",
  };
  if (yyjson_get_type(field->value) == type) return true;
  return dn_reject(field, "%smust be %s", field->value ? "" : "is required, and ", names[type]);
}

bool dn_has(const dn_field *field, yyjson_type type) { return field->value && dn_need(field, type); }

dn_str dn_need_text(const dn_field *field) {
  dn_need(field, YYJSON_TYPE_STR);
  return dn_json_text(field->value);
}

bool dn_get_flag(const dn_field *object, const char *key, bool fallback) {
  dn_field field = dn_get(object, key);
  return dn_has(&field, YYJSON_TYPE_BOOL) ? yyjson_get_bool(field.value) : fallback;
}

static double in_range(const dn_field *object, const char *key, double least, double most, double fallback,
                       bool whole) {
  dn_field field = dn_get(object, key);
  if (!field.value) return fallback;
  double number = yyjson_get_num(field.value);
  if (yyjson_is_num(field.value) && number >= least && number <= most && (!whole || number == floor(number)))
    return number;
  dn_reject(&field, "must be %s from %.10g to %.10g", whole ? "an integer" : "a number", least, most);
  return fallback;
}

double dn_get_number(const dn_field *object, const char *key, double least, double most, double fallback) {
  return in_range(object, key, least, most, fallback, false);
}

int32_t dn_get_integer(const dn_field *object, const char *key, int32_t least, int32_t most, int32_t fallback) {
  return (int32_t)in_range(object, key, least, most, fallback, true);
}

size_t dn_one_of(const dn_field *field, const char *const *names) {
  char list[128] = "";
  for (size_t i = 0; names[i]; i++) {
    if (!field->value || yyjson_equals_str(field->value, names[i])) return i;
    size_t used = strlen(list);
    (void)snprintf(list + used, sizeof list - used, "%s\"%s\"", !i ? "" : names[i + 1] ? ", " : " or ", names[i]);
  }
  return dn_reject(field, "must be %s", list);
}
