// How arguments, results and errors cross to JavaScript.
#include <stdlib.h>

#include "web/web.h"

struct dn_web dn_web;

DN_EXPORT(void *, allocate, size_t size) { return malloc(size); }
DN_EXPORT(void, release, void *memory) { free(memory); }
DN_EXPORT(dunlin_status, errorStatus, void) { return dn_web.error.status; }
DN_EXPORT(const char *, errorMessage, void) { return dn_web.error.message; }

void dn_reply_start(const char *format, ...) {
  dn_web.reply.failed = false;
  dn_buf_truncate(&dn_web.reply, 0);
  va_list args;
  va_start(args, format);
  dn_buf_vprintf(&dn_web.reply, format, args);
  va_end(args);
}

void dn_reply_text(const char *key, dn_str text) {
  yyjson_mut_val value = {0};
  yyjson_mut_set_strn(&value, text.data, text.size);
  char *json = yyjson_mut_val_write(&value, YYJSON_WRITE_ALLOW_INVALID_UNICODE, NULL);
  dn_web.reply.failed |= !json;
  if (json) dn_reply_add("\"%s\":%s,", key, json);
  free(json);
}

const char *dn_reply_end(void) {
  if (dn_web.reply.failed) return (void)dn_out_of_memory(&dn_web.error), NULL;
  return dn_web.reply.data;
}
