// What every reader of JSON needs beyond yyjson.
#pragma once

#include <yyjson.h>

#include "base/base.h"

// A string's bytes, with a NUL after them. Empty for NULL and for any other kind of value.
static inline dn_str dn_json_text(yyjson_val *value) {
  return yyjson_is_str(value) ? (dn_str){yyjson_get_str(value), yyjson_get_len(value)} : (dn_str){"", 0};
}
