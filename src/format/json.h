// What every reader of JSON needs beyond yyjson.
#pragma once

#include <yyjson.h>

#include "base/base.h"

// A string's bytes, with a NUL after them. Empty for NULL and for any other kind of value.
static inline dn_str dn_json_text(yyjson_val *value) {
  return yyjson_is_str(value) ? (dn_str){yyjson_get_str(value), yyjson_get_len(value)} : (dn_str){"", 0};
}

// Parses a JSON object as Python writes one. Release it with yyjson_doc_free.
yyjson_doc *dn_json_parse(dn_str text, dunlin_error *err);

// Follows the nesting of JSON text a byte at a time. Start it as {0}.
typedef struct {
  int depth;
  bool in_string, escaped;
} dn_json_scan;

void dn_json_step(dn_json_scan *scan, char c);
