#include "openai/put.h"

#include <math.h>
#include <stdlib.h>

#include "text/tokenizer.h"
#include "text/unicode.h"

void dn_put_end(dn_buf *out, const char *end) {
  if (out->size && out->data[out->size - 1] == ',') dn_buf_truncate(out, out->size - 1);
  dn_put(out, end);
}

void dn_put_value(dn_buf *out, yyjson_val *value) {
  size_t size = 0;
  char *json = yyjson_val_write(value, 0, &size);
  out->failed |= !json;
  dn_buf_add(out, json, size);
  free(json);
}

void dn_put_string(dn_buf *out, const char *before, dn_str text) {
  dn_buf repaired = {0};
  if (dn_utf8_valid_size(text) < text.size) {
    dn_text_stream stream = {0};
    dn_text_stream_add_bytes(&stream, text, &repaired);
    dn_text_stream_end(&stream, &repaired);
    text = (dn_str){repaired.data, repaired.size};
    out->failed |= repaired.failed;
  }
  yyjson_val value = {0};
  yyjson_set_strn(&value, text.size ? text.data : "", text.size);
  dn_put(out, before);
  dn_put_value(out, &value);
  dn_buf_free(&repaired);
}

void dn_put_float(dn_buf *out, const char *before, float number) {
  yyjson_val value = {0};
  yyjson_set_float(&value, isfinite(number) ? number : copysignf(9999, number));
  dn_put(out, before);
  dn_put_value(out, &value);
}
