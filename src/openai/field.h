// Reading a request's fields, with errors that name them.
#pragma once

#include "format/json.h"

enum { DN_MAX_PATH = 96 };

// Why a call failed. The first cause stays, so read freely and look at `err.status` once.
typedef struct {
  dunlin_error err;
  char param[DN_MAX_PATH]; // the field at fault, or empty
} dn_fault;

// A place in the request. `value` is NULL where it is missing or null.
typedef struct {
  dn_fault *fault;
  yyjson_val *value;
  char path[DN_MAX_PATH]; // "messages[2].content"
} dn_field;

dn_field dn_get(const dn_field *object, const char *key);

// Steps through an array, until it ends or anything has failed:  for (dn_items i = {&list}; dn_next(&i);)
typedef struct {
  const dn_field *list;
  dn_field item;
  size_t count; // of the items so far, this one included
  yyjson_arr_iter iterator;
} dn_items;

bool dn_next(dn_items *items);

// These three return false. The message is the field's path and then the complaint.
bool dn_reject(const dn_field *field, const char *complaint, ...) DN_PRINTF(2, 3);
// Passes on another layer's error about this field.
bool dn_blame(const dn_field *field, const dunlin_error *err);
bool dn_lack_memory(dn_fault *fault);

// Whether the field has this type. Another type is refused; dn_need refuses a missing field as well.
bool dn_has(const dn_field *field, yyjson_type type);
bool dn_need(const dn_field *field, yyjson_type type);
// A string that must be there; empty on failure.
dn_str dn_need_text(const dn_field *field);

// Optional fields of an object.
bool dn_get_flag(const dn_field *object, const char *key, bool fallback);
double dn_get_number(const dn_field *object, const char *key, double least, double most, double fallback);
int32_t dn_get_integer(const dn_field *object, const char *key, int32_t least, int32_t most, int32_t fallback);
// The index of the field's string among `names`, which end with NULL. A missing field gives 0.
size_t dn_one_of(const dn_field *field, const char *const *names);
