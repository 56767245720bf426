#include "complain.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_set(dunlin_error *err, const char *format, ...) {
  va_list args;
  va_start(args, format);
  (void)vsnprintf(err->message, sizeof err->message, format, args);
  va_end(args);
  for (char *at = err->message; (at = strpbrk(at, "\r\n"));) *at = ' ';
  err->status = DUNLIN_ERROR_IO;
}
