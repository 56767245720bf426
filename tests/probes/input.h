// How the probes read their cases.
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "format/json.h"

// Reads a file to its end into `buf`, and closes it. A file that did not open ends the probe.
static inline dn_str read_all(FILE *file, dn_buf *buf) {
  char block[65536];
  if (!file) abort();
  while (!feof(file) && !ferror(file)) dn_buf_add(buf, block, fread(block, 1, sizeof block, file));
  if (fclose(file) || buf->failed) abort();
  return (dn_str){buf->data, buf->size};
}

static inline dn_str string_of(yyjson_val *object, const char *key) {
  return dn_json_text(yyjson_obj_get(object, key));
}

static inline uint32_t number_of(yyjson_val *object, const char *key) {
  return (uint32_t)yyjson_get_uint(yyjson_obj_get(object, key));
}
