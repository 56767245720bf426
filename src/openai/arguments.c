#include "openai/arguments.h"

#include <ctype.h>

#include "base/strings.h"
#include "openai/put.h"

// ---- Writing ----

// Part of a string, which may end within a character.
static void put_text(dn_buf *json, dn_str text) {
  static const char codes[] = "\"\\\n\r\t", letters[] = "\"\\nrt";
  for (const char *c = text.data; c < text.data + text.size; c++) {
    if (dn_among(*c, codes))
      dn_buf_printf(json, "\\%c", letters[strchr(codes, *c) - codes]);
    else if ((uint8_t)*c < ' ')
      dn_buf_printf(json, "\\u%04x", *c);
    else
      dn_buf_add(json, c, 1);
  }
}

static bool is_null(dn_str text) { return dn_str_is(text, "null") || dn_str_is(text, "None"); }

// JSON, Python's three words, or else a string.
static void put_value(dn_buf *json, dn_str text) {
  dn_str word = dn_trimmed(text);
  yyjson_read_err error;
  yyjson_doc *doc = yyjson_read_opts((char *)word.data, word.size, 0, NULL, &error);
  json->failed |= error.code == YYJSON_READ_ERROR_MEMORY_ALLOCATION;
  if (doc)
    dn_buf_add(json, word.data, word.size);
  else if (is_null(word) || dn_str_is(word, "True") || dn_str_is(word, "False"))
    dn_put(json, is_null(word) ? "null" : *word.data == 'T' ? "true" : "false");
  else
    dn_put_string(json, "", text);
  yyjson_doc_free(doc);
}

static char closer(const dn_arguments *a) { return a->closers.data[a->closers.size - 1]; }
static bool in_object(const dn_arguments *a) { return a->closers.size == 1 || closer(a) == '}'; }
static bool expects_key(const dn_arguments *a) { return in_object(a) && a->place != DN_AFTER_KEY; }

// Punctuation is written for what comes, not copied, so none can be missing or left over.
static void begin_item(dn_arguments *a, dn_buf *json) {
  dn_put(json, a->place == DN_AFTER_KEY ? ":" : a->place == DN_AFTER_VALUE ? "," : "");
  a->place = expects_key(a) ? DN_AFTER_KEY : DN_AFTER_VALUE;
}

static void open_container(dn_arguments *a, char bracket, dn_buf *json) {
  if (expects_key(a)) begin_item(a, json), dn_put(json, "\"\"");
  begin_item(a, json);
  dn_put(json, bracket == '{' ? "{" : "[");
  dn_put(&a->closers, bracket == '{' ? "}" : bracket == '[' ? "]" : ")");
  a->place = DN_AT_FIRST;
}

static void close_container(dn_arguments *a, dn_buf *json) {
  dn_put(json, a->place == DN_AFTER_KEY ? ":null}" : in_object(a) ? "}" : "]");
  dn_buf_truncate(&a->closers, a->closers.size - 1);
  a->place = DN_AFTER_VALUE;
}

// ---- Reading ----
// Each function finds its byte at the end of `held`. Those that return a bool say whether it is to be read again.

static dn_str before_latest(const dn_arguments *a) { return (dn_str){a->held.data, a->held.size - 1}; }
static void forget(dn_arguments *a) { dn_buf_truncate(&a->held, 0); }

static void begin_text(dn_arguments *a, dn_reading reading, dn_buf *json) {
  begin_item(a, json);
  if ((a->reading = reading) == DN_READ_TEXT) dn_put(json, "\"");
  a->state = a->notation == DUNLIN_NOTATION_XML ? DN_BEFORE_TEXT : DN_IN_TEXT;
  forget(a);
}

// How much of the held text is no part of the fence, or of the newline that XML has before it.
static size_t certain_size(const dn_arguments *a, const char *fence) {
  size_t size = a->held.size - DN_MIN(a->held.size, strlen(fence));
  while (memcmp(a->held.data + size, fence, a->held.size - size) != 0) size++;
  return size - (a->notation == DUNLIN_NOTATION_XML && size && a->held.data[size - 1] == '\n');
}

static void in_text(dn_arguments *a, dn_buf *json) {
  const char *fence = dn_fence_of(a->notation);
  dn_str text = {a->held.data, certain_size(a, fence)};
  bool ends = dn_has_suffix(dn_buf_text(&a->held), fence);
  if (a->reading == DN_READ_TEXT_OR_NULL && (ends || text.size > strlen("null")) && !is_null(text)) {
    a->reading = DN_READ_TEXT;
    dn_put(json, "\"");
  }
  if (a->reading == DN_READ_TEXT) {
    put_text(json, text);
    memmove(a->held.data, a->held.data + text.size, a->held.size - text.size);
    dn_buf_truncate(&a->held, a->held.size - text.size);
  }
  if (!ends) return;
  if (a->reading == DN_READ_TEXT)
    dn_put(json, "\"");
  else
    put_value(json, text);
  a->state = DN_BETWEEN;
  forget(a);
}

static void between_elements(dn_arguments *a, char c, dn_buf *json) {
  static const char parameter[] = "<parameter=";
  dn_str tag = before_latest(a);
  if (c != '>') {
    if (c == '<') forget(a), dn_put(&a->held, "<");
  } else if (dn_has_prefix(tag, parameter)) {
    dn_str name = dn_str_from(tag, strlen(parameter));
    dn_reading reading;
    json->failed |= !dn_parameter_reading(a->schema, name, &reading);
    begin_item(a, json);
    dn_put_string(json, "", name);
    begin_text(a, reading, json);
  } else {
    if (dn_str_is(tag, "</function") || dn_str_is(tag, "</tool_call")) close_container(a, json);
    forget(a);
  }
}

// A backslash that starts no escape stands for itself, as in Python.
static bool in_escape(dn_arguments *a, char c, dn_buf *json) {
  if (a->held.size == 1) return false;
  char letter = a->held.data[1];
  size_t size = letter == 'u' ? 6 : letter == 'x' ? 4 : 2;
  if (a->held.size == 2 ? !dn_among(c, "\"'\\/bfnrtux") : !isxdigit((uint8_t)c))
    return put_text(json, before_latest(a)), true;
  if (a->held.size < size) return false;
  if (letter == 'x')
    dn_buf_printf(json, "\\u00%s", a->held.data + 2);
  else
    dn_put(json, a->held.data + (letter == '\''));
  return forget(a), false;
}

// Some templates leave quotes in a string unescaped, so one ends it only before punctuation.
static bool in_quotes(dn_arguments *a, char c, dn_buf *json) {
  if (*a->held.data == '\\') return in_escape(a, c, json);
  if (*a->held.data != a->quote) return put_text(json, dn_buf_text(&a->held)), forget(a), false;
  if (a->held.size == 1 || dn_is_blank(c)) return false;
  if (dn_among(c, ",:=)]}"))
    dn_put(json, "\""), a->state = DN_BETWEEN;
  else
    put_text(json, before_latest(a));
  return true;
}

static bool in_word(dn_arguments *a, char c, dn_buf *json) {
  const char *fence = dn_fence_of(a->notation);
  if (fence && dn_has_suffix(dn_buf_text(&a->held), fence)) return begin_text(a, DN_READ_TEXT, json), false;
  bool key = expects_key(a);
  if (c != ',' && c != closer(a) && !(key && c == (closer(a) == '}' ? ':' : '='))) return false;
  dn_str word = dn_trimmed(before_latest(a));
  begin_item(a, json);
  if (key)
    dn_put_string(json, "", word);
  else
    put_value(json, word);
  a->state = DN_BETWEEN;
  return true;
}

static void between_values(dn_arguments *a, char c, dn_buf *json) {
  if (dn_among(c, "{[(")) {
    open_container(a, c, json);
  } else if (dn_among(c, "}])")) {
    close_container(a, json);
  } else if (dn_among(c, "\"'")) {
    begin_item(a, json);
    dn_put(json, "\"");
    a->quote = c;
    a->state = DN_IN_QUOTES;
  } else if (!dn_is_blank(c) && !dn_among(c, ",:=")) {
    a->state = DN_IN_WORD;
    return;
  }
  forget(a);
}

static bool read_byte(dn_arguments *a, char c, dn_buf *json) {
  switch (a->state) {
  case DN_BETWEEN: (a->notation == DUNLIN_NOTATION_XML ? between_elements : between_values)(a, c, json); return false;
  case DN_IN_WORD: return in_word(a, c, json);
  case DN_IN_QUOTES: return in_quotes(a, c, json);
  case DN_BEFORE_TEXT: a->state = DN_IN_TEXT; return forget(a), c != '\n';
  default: return in_text(a, json), false;
  }
}

bool dn_arguments_add(dn_arguments *a, char c, dn_buf *json) {
  for (;; forget(a)) {
    dn_buf_add(&a->held, &c, 1);
    if (a->held.failed || a->closers.failed || !read_byte(a, c, json)) break;
  }
  json->failed |= a->held.failed || a->closers.failed;
  return !a->closers.size;
}

char dn_arguments_opener(dunlin_notation notation) {
  return (char)(notation == DUNLIN_NOTATION_PYTHON ? '(' : notation == DUNLIN_NOTATION_XML ? '>' : '{');
}

void dn_arguments_start(dn_arguments *a, dunlin_notation notation, dn_str schema) {
  dn_arguments_free(a);
  *a = (dn_arguments){notation, schema};
  dn_put(&a->closers, notation == DUNLIN_NOTATION_PYTHON ? ")" : "}");
}

void dn_arguments_free(dn_arguments *a) {
  dn_buf_free(&a->closers);
  dn_buf_free(&a->held);
}
