// Writing JSON text.
#pragma once

#include "format/json.h"

// Writes `before`, then the text as a JSON string. Bytes that form no character become U+FFFD.
void dn_put_string(dn_buf *out, const char *before, dn_str text);
// The same for a number, whatever the locale. Infinities become OpenAI's 9999.
void dn_put_float(dn_buf *out, const char *before, float number);
void dn_put_value(dn_buf *out, yyjson_val *value);
// Ends a list in which each item wrote a comma after itself.
void dn_put_end(dn_buf *out, const char *end);
