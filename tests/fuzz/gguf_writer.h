// Writes GGUF's metadata from JSON, so that changes to the tree reach past the reader.
#pragma once

#include <string.h>

#include "format/json.h"

enum { GGUF_BOOL = 7, GGUF_STRING = 8, GGUF_ARRAY = 9, GGUF_INT64 = 11, GGUF_FLOAT64 = 12 };

static inline void gguf_number(dn_buf *out, uint64_t number, size_t size) { dn_buf_add(out, &number, size); }

static inline void gguf_string(dn_buf *out, const char *prefix, dn_str text) {
  gguf_number(out, strlen(prefix) + text.size, 8);
  dn_put(out, prefix);
  dn_buf_add(out, text.data, text.size);
}

static inline void gguf_value(dn_buf *out, uint32_t type, yyjson_val *value) {
  if (type == GGUF_STRING) gguf_string(out, "", dn_json_text(value));
  if (type == GGUF_FLOAT64) dn_buf_add(out, &(double){yyjson_get_num(value)}, 8);
  if (type == GGUF_INT64) gguf_number(out, yyjson_get_uint(value), 8);
  if (type == GGUF_BOOL) gguf_number(out, yyjson_get_bool(value), 1);
}

// An array takes the type of its first item.
static inline void gguf_typed_value(dn_buf *out, yyjson_val *value) {
  yyjson_val *v = yyjson_is_arr(value) ? yyjson_arr_get_first(value) : value;
  uint32_t type = yyjson_is_str(v)    ? GGUF_STRING
                  : yyjson_is_real(v) ? GGUF_FLOAT64
                  : yyjson_is_int(v)  ? GGUF_INT64
                                      : GGUF_BOOL;
  if (v != value) gguf_number(out, GGUF_ARRAY, 4);
  gguf_number(out, type, 4);
  if (v == value)
    gguf_value(out, type, value);
  else
    gguf_number(out, yyjson_arr_size(value), 8);
  yyjson_arr_iter items = yyjson_arr_iter_with(value);
  while ((v = yyjson_arr_iter_next(&items))) gguf_value(out, type, v);
}

// A header up to its tensors. Its keys are those of an object, each after `prefix`.
static inline void gguf_metadata(dn_buf *out, const char *prefix, yyjson_val *object, size_t tensors) {
  dn_buf_add(out, "GGUF", 4);
  gguf_number(out, 3, 4);
  gguf_number(out, tensors, 8);
  gguf_number(out, yyjson_obj_size(object), 8);
  yyjson_obj_iter keys = yyjson_obj_iter_with(object);
  for (yyjson_val *key; (key = yyjson_obj_iter_next(&keys));) {
    gguf_string(out, prefix, dn_json_text(key));
    gguf_typed_value(out, yyjson_obj_iter_get_val(key));
  }
}

// `dims` has the outermost first.
static inline void gguf_tensor(dn_buf *out, dn_str name, const uint64_t *dims, uint32_t rank, uint32_t type,
                               uint64_t offset) {
  gguf_string(out, "", name);
  gguf_number(out, rank, 4);
  while (rank) gguf_number(out, dims[--rank], 8);
  gguf_number(out, type, 4);
  gguf_number(out, offset, 8);
}
