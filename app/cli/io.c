// Errors, output and input.
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

void print_error(cli *c) {
  if (c->err.status != DUNLIN_OK) note("dunlin: %s", c->err.message);
  c->err.status = DUNLIN_OK;
}

void note(const char *format, ...) {
  char line[1024];
  va_list args;
  va_start(args, format);
  (void)vsnprintf(line, sizeof line, format, args);
  va_end(args);
  write_untrusted(stderr, line, strlen(line));
  (void)fputc('\n', stderr);
}

void write_untrusted(FILE *to, const char *text, size_t size) {
  const unsigned char *code = (const unsigned char *)text;
  size_t written = 0;
  for (size_t i = dn_os_is_terminal(to) ? 0 : size; i < size; i++) {
    bool c0 = (code[i] < ' ' && code[i] != '\n' && code[i] != '\t') || code[i] == 0x7f;
    bool c1 = code[i] == 0xc2 && i + 1 < size && code[i + 1] < 0xa0; // U+0080 to U+009F
    if (!c0 && !c1) continue;
    (void)fwrite(text + written, 1, i - written, to);
    if (code[i] != '\r') (void)fputs("\xef\xbf\xbd", to); // U+FFFD
    i += c1;
    written = i + 1;
  }
  (void)fwrite(text + written, 1, size - written, to);
}

bool flush_output(cli *c) {
  return (fflush(stdout) == 0 && !ferror(stdout)) || fail(c, "cannot write to stdout: %s", strerror(errno));
}

void show_progress(void *user, const char *what, uint64_t done, uint64_t total) {
  (void)user;
  static double drawn_at;
  if (!dn_os_is_terminal(stderr) || (done != total && dn_os_seconds() - drawn_at < 0.1)) return;
  drawn_at = dn_os_seconds();
  (void)fputs("\r\033[K", stderr);
  if (done == total) return;
  static const char full[] = "====================";
  int width = (int)strlen(full), filled = done < total ? (int)(width * done / total) : 0;
  (void)fprintf(stderr, "[%-*.*s] %.0f/%.0f MB ", width, filled, full, (double)done / 1e6, (double)total / 1e6);
  write_untrusted(stderr, what, strnlen(what, 40));
  (void)fputc('\r', stderr);
}

static const char *input_name(const char *path) { return strcmp(path, "-") == 0 ? "stdin" : path; }

bool read_bytes(cli *c, const char *path) {
  bool named = strcmp(path, "-") != 0;
  FILE *file = named ? dn_os_stream(path, "rb") : stdin;
  if (!file) return fail(c, "cannot open %s: %s", path, strerror(errno));
  do {
    char block[65536];
    dn_buf_add(&c->input, block, fread(block, 1, sizeof block, file));
  } while (!c->input.failed && !feof(file) && !ferror(file));
  bool ok = !ferror(file) || fail(c, "cannot read %s: %s", input_name(path), strerror(errno));
  if (named) (void)fclose(file);
  return ok && (!c->input.failed || out_of_memory(c));
}

bool read_text(cli *c, const char *path) { return read_bytes(c, path) && clean_text(c, input_name(path), &c->input); }

bool clean_text(cli *c, const char *name, dn_buf *text) {
  if (strlen(text->data) != text->size) return fail(c, "%s is not UTF-8 text: it holds a NUL byte", name);
  dn_buf_clean_text(text);
  return true;
}
