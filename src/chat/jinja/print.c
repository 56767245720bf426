// Values as text: Python's str and repr, json.dumps and HTML escaping. An escape keeps the mark of its character.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "chat/jinja/operators.h"
#include "text/unicode.h"

static void put(jj *j, jj_value *out, const char *text) { jj_append_bytes(j, out, dn_str_of(text), false); }

// ---- Numbers. yyjson converts them, since the C library's conversions follow the host's locale. ----

jj_value jj_read_number(dn_str text) {
  char digits[64] = {0};
  size_t size = 0, at = 0;
  if (text.size > 2 * sizeof digits) return JJ_EMPTY(JJ_UNDEFINED); // skipping zeros is not metered
  if (text.size && (*text.data == '+' || *text.data == '-') && text.data[at++] == '-') digits[size++] = '-';
  while (at + 1 < text.size && text.data[at] == '0' && text.data[at + 1] >= '0' && text.data[at + 1] <= '9') at++;
  for (; at < text.size && size < sizeof digits - 1; at++)
    if (text.data[at] != '_') digits[size++] = text.data[at];
  yyjson_val number;
  if (at < text.size || yyjson_read_number(digits, &number, 0, NULL, NULL) != digits + size)
    return JJ_EMPTY(JJ_UNDEFINED);
  return jj_number_from_json(&number);
}

// The shortest digits that read back as `real`, with an exponent below 1e-4 and from 1e16 on.
static void write_float(jj *j, jj_value *out, double real, bool json) {
  if (signbit(real) && !isnan(real)) put(j, out, "-");
  if (!isfinite(real) || real == 0) {
    put(j, out, real == 0 ? "0.0" : isnan(real) ? (json ? "NaN" : "nan") : (json ? "Infinity" : "inf"));
    return;
  }
  yyjson_val number = {0};
  yyjson_alc allocator;
  char text[64], digits[40] = {0}, pool[256]; // room for any number
  yyjson_set_real(&number, fabs(real));
  yyjson_alc_pool_init(&allocator, pool, sizeof pool);
  const char *c = yyjson_val_write_opts(&number, 0, &allocator, NULL, NULL);
  int count = 0, point = (int)strcspn(c, ".e"); // the value is 0.digits times ten to the `point`
  for (; *c && *c != 'e'; c++) {
    if (*c == '0' && !count)
      point--;
    else if (*c != '.')
      digits[count++] = *c;
  }
  if (*c) point += (int)strtol(c + 1, NULL, 10);
  while (count > 1 && digits[count - 1] == '0') digits[--count] = 0;

  static const char zeros[] = "0000000000000000";
  if (point < -3 || point > 16)
    (void)snprintf(text, sizeof text, "%c%s%se%+03d", *digits, count > 1 ? "." : "", digits + 1, point - 1);
  else if (point <= 0)
    (void)snprintf(text, sizeof text, "0.%.*s%s", -point, zeros, digits);
  else if (point < count)
    (void)snprintf(text, sizeof text, "%.*s.%s", point, digits, digits + point);
  else
    (void)snprintf(text, sizeof text, "%s%.*s.0", digits, point - count, zeros);
  put(j, out, text);
}

// ---- Strings ----

typedef struct {
  char text[16]; // empty: the character stands for itself
} escape;

typedef enum { REPR_SINGLE, REPR_DOUBLE, JSON, JSON_ASCII, HTML } quoting;

static bool is_printable(uint32_t code) {
  const char *category = utf8proc_category_string((int32_t)code);
  return code == ' ' || (*category != 'C' && *category != 'Z');
}

static escape escape_of(uint32_t code, quoting how) {
  if (how == HTML) {
    static const escape entities[] = {{"&amp;"}, {"&lt;"}, {"&gt;"}, {"&#34;"}, {"&#39;"}};
    for (size_t i = 0; i < DN_COUNT(entities); i++)
      if (code == (uint32_t)"&<>\"'"[i]) return entities[i];
    return (escape){0};
  }
  bool json = how >= JSON;
  if (code == '\\' || code == (how == REPR_SINGLE ? '\'' : '"')) return (escape){{'\\', (char)code}};
  for (size_t i = 0; i < (json ? 5u : 3u); i++)
    if (code == (uint32_t)"\n\r\t\b\f"[i]) return (escape){{'\\', "nrtbf"[i]}};
  escape e = {0};
  if (json ? code >= ' ' && (code < 0x7f || how == JSON) : is_printable(code)) return e;
  if (json && code > 0xffff)
    (void)snprintf(e.text, sizeof e.text, "\\u%04x\\u%04x", (uint16_t)(0xd7c0 + code / 1024), 0xdc00 + code % 1024);
  else
    (void)snprintf(e.text, sizeof e.text,
                   code > 0xffff         ? "\\U%08x"
                   : json || code > 0xff ? "\\u%04x"
                                         : "\\x%02x",
                   code);
  return e;
}

static void write_escaped(jj *j, jj_value *out, jj_value string, quoting how) {
  size_t written = 0;
  for (size_t at = 0; at < string.size && jj_spend(j, 1);) {
    dn_char c = dn_char_at(jj_bytes(string), at);
    escape e = escape_of((uint32_t)c.code, how);
    if (*e.text) {
      jj_append(j, out, jj_view(string, written, at));
      jj_append_bytes(j, out, dn_str_of(e.text), jj_marked(string, at));
      written = at + c.size;
    }
    at += c.size;
  }
  jj_append(j, out, jj_view(string, written, string.size));
}

static void write_quoted(jj *j, jj_value *out, jj_value s, const jj_style *style) {
  quoting how = style->ascii ? JSON_ASCII : JSON;
  if (!style->json)
    how = s.size && memchr(s.text, '\'', s.size) && !memchr(s.text, '"', s.size) ? REPR_DOUBLE : REPR_SINGLE;
  put(j, out, how == REPR_SINGLE ? "'" : "\"");
  write_escaped(j, out, s, how);
  put(j, out, how == REPR_SINGLE ? "'" : "\"");
}

jj_value jj_escape(jj *j, jj_value v) {
  if (v.safe) return v;
  jj_value out = JJ_EMPTY(JJ_STRING);
  write_escaped(j, &out, jj_str(j, v), HTML);
  out.safe = true;
  return out;
}

// ---- Any value ----

static void write_value(jj *j, jj_value *out, jj_value v, const jj_style *style, unsigned level);

static void break_line(jj *j, jj_value *out, const jj_style *style, unsigned level) {
  if (style->indent.kind != JJ_STRING) return;
  put(j, out, "\n");
  while (level-- && jj_spend(j, 1)) jj_append(j, out, style->indent);
}

static void write_container(jj *j, jj_value *out, jj_value v, const jj_style *style, unsigned level) {
  bool dict = v.kind == JJ_DICT, tuple = v.kind == JJ_TUPLE && !style->json;
  if (dict && style->sort_keys) v = jj_sort_pairs(j, v, false);
  put(j, out, dict ? "{" : tuple ? "(" : "[");
  for (size_t i = 0; i < v.size && !j->failed; i++) {
    if (i) jj_append(j, out, style->comma);
    break_line(j, out, style, level + 1);
    if (dict) {
      bool quote = style->json && v.items[2 * i].kind != JJ_STRING; // JSON's keys are strings
      put(j, out, quote ? "\"" : "");
      write_value(j, out, v.items[2 * i], style, level);
      put(j, out, quote ? "\"" : "");
      jj_append(j, out, style->colon);
    }
    write_value(j, out, dict ? v.items[2 * i + 1] : jj_at(v, i), style, level + 1);
  }
  if (v.size) break_line(j, out, style, level);
  put(j, out, dict ? "}" : !tuple ? "]" : v.size == 1 ? ",)" : ")");
}

static void write_value(jj *j, jj_value *out, jj_value v, const jj_style *style, unsigned level) {
  if (!jj_descend(j)) return;
  bool json = style->json;
  char digits[24];
  if (v.kind == JJ_NONE) {
    put(j, out, json ? "null" : "None");
  } else if (v.kind == JJ_BOOL) {
    put(j, out, v.integer ? (json ? "true" : "True") : (json ? "false" : "False"));
  } else if (v.kind == JJ_INT) {
    (void)snprintf(digits, sizeof digits, "%" PRId64, v.integer);
    put(j, out, digits);
  } else if (v.kind == JJ_FLOAT) {
    write_float(j, out, v.real, json);
  } else if (v.kind == JJ_STRING) {
    write_quoted(j, out, v, style);
  } else if (v.kind == JJ_DICT || jj_is_sequence(v)) {
    write_container(j, out, v, style, level);
  } else if (v.kind == JJ_UNDEFINED && !json) {
    put(j, out, "Undefined");
  } else {
    jj_cannot(j, "print", v);
  }
  j->depth--;
}

void jj_write(jj *j, jj_value *out, jj_value v, const jj_style *style) { write_value(j, out, v, style, 0); }

jj_value jj_str(jj *j, jj_value v) {
  if (v.kind == JJ_STRING) return v;
  jj_value out = JJ_EMPTY(JJ_STRING);
  if (v.kind != JJ_UNDEFINED) jj_write(j, &out, v, &(jj_style){.comma = jj_text(", "), .colon = jj_text(": ")});
  return out;
}
