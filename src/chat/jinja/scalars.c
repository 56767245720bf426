// The builtins that work on single values: tests, conversions and global functions.
#include <math.h>
#include <string.h>
#include <time.h>

#include "chat/jinja/builtins.h"
#include "text/unicode.h"

// ---- Tests ----

#define KIND(name) (1u << (unsigned)JJ_##name)
#define SEQUENCES (KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT))

static jj_value is_kind(jj_call *c) { return jj_bool(c->variant >> (unsigned)c->self.kind & 1u); }
static jj_value is_bool(jj_call *c) { return jj_bool(c->self.kind == JJ_BOOL && c->self.integer == c->variant); }
static jj_value compare(jj_call *c) { return jj_operate(c->j, (jj_operator)c->variant, c->self, c->arg[0]); }

static jj_value is_same(jj_call *c) {
  return jj_bool(c->self.kind == c->arg[0].kind && jj_equal(c->j, c->self, c->arg[0]));
}

static jj_value has_remainder(jj_call *c) {
  jj_value remainder = jj_operate(c->j, JJ_MODULO, c->self, jj_given(c->arg[0]) ? c->arg[0] : jj_int(2));
  return jj_bool(jj_equal(c->j, remainder, jj_int(c->variant)));
}

// ---- Conversions ----

static jj_value or_default(jj_call *c) {
  if (c->self.kind != JJ_UNDEFINED && (!jj_truth(c->arg[1]) || jj_truth(c->self))) return c->self;
  return c->arg[0].kind == JJ_UNDEFINED && !c->arg[0].size ? JJ_EMPTY(JJ_STRING) : c->arg[0];
}

static jj_value to_string(jj_call *c) {
  jj_value string = jj_str(c->j, c->self);
  string.safe = string.safe || c->variant;
  return string;
}

static jj_value to_html(jj_call *c) { return jj_escape(c->j, c->self); }

static jj_value to_number(jj_call *c) {
  jj_value v = c->self;
  if (v.kind == JJ_UNDEFINED) return jj_cannot(c->j, "take a number from", v);
  if (v.kind == JJ_STRING && jj_spend(c->j, v.size)) v = jj_read_number(jj_bytes(jj_trim(c->j, v)));
  if (!jj_is_number(v) && c->arg[0].kind != JJ_UNDEFINED) return c->arg[0];
  if (!jj_is_number(v)) v = jj_int(0);
  if (c->variant == JJ_FLOAT) return jj_float(jj_real(v));
  if (v.kind != JJ_FLOAT) return jj_int(v.integer);
  return fabs(v.real) < 0x1p63 ? jj_int((int64_t)v.real) : jj_raise(c->j, "an integer passes 64 bits");
}

static jj_value absolute(jj_call *c) {
  if (!jj_is_number(c->self)) return jj_cannot(c->j, "take a number from", c->self);
  return jj_operate(c->j, JJ_MULTIPLY, c->self, jj_int(signbit(jj_real(c->self)) ? -1 : 1));
}

static jj_value to_json(jj_call *c) {
  jj *j = c->j;
  jj_value indent = c->arg[1], separators = c->arg[2], out = JJ_EMPTY(JJ_STRING);
  jj_style style = {.json = true, .ascii = jj_truth(c->arg[0]), .sort_keys = jj_truth(c->arg[3])};
  if (jj_given(indent)) style.indent = jj_indentation(j, indent);
  style.comma = jj_text(jj_given(indent) ? "," : ", ");
  style.colon = jj_text(": ");
  if (jj_given(separators)) {
    style.comma = jj_need_string(j, jj_subscript(j, separators, jj_int(0), false));
    style.colon = jj_need_string(j, jj_subscript(j, separators, jj_int(1), false));
  }
  jj_write(j, &out, c->self, &style);
  return out;
}

// ---- Global functions ----

static jj_value raise_exception(jj_call *c) {
  jj_value message = jj_str(c->j, c->arg[0]);
  return jj_raise(c->j, "%.*s", JJ_QUOTE(message));
}

static jj_value make_range(jj_call *c) {
  bool from_zero = !jj_given(c->arg[1]);
  int64_t start = from_zero ? 0 : jj_need_int(c->j, c->arg[0], 0), stop = jj_need_int(c->j, c->arg[!from_zero], 0);
  int64_t step = jj_need_int(c->j, c->arg[2], 1), span;
  if (!step) return jj_raise(c->j, "a range's step is zero");
  if (step > 0 ? start >= stop : start <= stop) return JJ_EMPTY(JJ_RANGE);
  // `span` reaches the furthest integer that the range could hold.
  if (__builtin_sub_overflow(stop - (step > 0 ? 1 : -1), start, &span) || span == INT64_MIN ||
      span / step >= JJ_MAX_RANGE)
    return jj_fail(c->j, DUNLIN_ERROR_UNSUPPORTED, "a range passes the limit of %d items", JJ_MAX_RANGE);
  return (jj_value){JJ_RANGE, .size = (size_t)(span / step) + 1, .start = start, .step = step};
}

// From a dict or a sequence of pairs, then from the named arguments.
static jj_value make_dict(jj_call *c) {
  jj *j = c->j;
  jj_value dict = JJ_EMPTY(JJ_DICT);
  for (size_t i = 0; i <= c->rest.positional.size; i++) {
    jj_value from = i < c->rest.positional.size ? c->rest.positional.items[i] : c->rest.named;
    if (from.kind != JJ_DICT) from = jj_iterate(j, from);
    for (size_t k = 0; k < from.size && !j->failed; k++) {
      jj_value pair = from.kind == JJ_DICT ? jj_pair_at(from, k) : jj_at(from, k);
      jj_set(j, &dict, jj_subscript(j, pair, jj_int(0), false), jj_subscript(j, pair, jj_int(1), false));
    }
  }
  jj_value *members = c->variant == JJ_NAMESPACE ? jj_alloc(j, 1, sizeof *members) : NULL;
  if (!members) return dict;
  *members = dict;
  return (jj_value){JJ_NAMESPACE, .members = members};
}

// By hand, since gmtime is not thread-safe and may read the time zone's file.
static struct tm calendar(int64_t now) {
  now = DN_MAX(DN_MIN(now, INT64_C(253402300799)), 0); // years 1970 to 9999
  int day = (int)(now / 86400), second = (int)(now % 86400);
  struct tm t = {.tm_sec = second % 60, .tm_min = second / 60 % 60, .tm_hour = second / 3600};
  t.tm_wday = (day + 4) % 7;
  for (t.tm_year = 70;; t.tm_year++) {
    int year = 1900 + t.tm_year, leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    const int months[] = {31, 28 + leap, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    t.tm_yday = day;
    for (t.tm_mon = 0; t.tm_mon < 12; day -= months[t.tm_mon++]) {
      t.tm_mday = day + 1;
      if (day < months[t.tm_mon]) return t;
    }
  }
}

static jj_value strftime_now(jj_call *c) {
  jj_value pattern = jj_need_string(c->j, c->arg[0]), out = JJ_EMPTY(JJ_STRING);
  char format[128] = {0}, text[512];
  if (pattern.size >= sizeof format) return jj_raise(c->j, "a time format passes %zu bytes", sizeof format - 1);
  if (!pattern.size || !jj_spend(c->j, 256)) return out;
  memcpy(format, pattern.text, pattern.size);
  struct tm t = calendar(c->j->now);
  dn_str written = {text, strftime(text, sizeof text, format, &t)};
  written.size = dn_utf8_valid_size(written); // names of months follow the host's locale
  bool marked = false;
  for (size_t i = 0; i < pattern.size; i++) marked = marked || jj_marked(pattern, i);
  jj_append_bytes(c->j, &out, written, marked);
  return out;
}

const jj_builtin jj_scalar_builtins[] = {
    {"defined", JJ_TEST, is_kind, "", ~KIND(UNDEFINED)},
    {"undefined", JJ_TEST, is_kind, "", KIND(UNDEFINED)},
    {"none", JJ_TEST, is_kind, "", KIND(NONE)},
    {"boolean", JJ_TEST, is_kind, "", KIND(BOOL)},
    {"integer", JJ_TEST, is_kind, "", KIND(INT)},
    {"float", JJ_TEST, is_kind, "", KIND(FLOAT)},
    {"number", JJ_TEST, is_kind, "", KIND(BOOL) | KIND(INT) | KIND(FLOAT)},
    {"string", JJ_TEST, is_kind, "", KIND(STRING)},
    {"mapping", JJ_TEST, is_kind, "", KIND(DICT)},
    {"sequence", JJ_TEST, is_kind, "", SEQUENCES},
    {"iterable", JJ_TEST, is_kind, "", SEQUENCES | KIND(GENERATOR) | KIND(LOOP)},
    {"callable", JJ_TEST, is_kind, "", KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(BUILTIN)},
    {"true", JJ_TEST, is_bool, "", 1},
    {"false", JJ_TEST, is_bool, "", 0},
    {"sameas", JJ_TEST, is_same, "other"},
    {"even", JJ_TEST, has_remainder, "", 0},
    {"odd", JJ_TEST, has_remainder, "", 1},
    {"divisibleby", JJ_TEST, has_remainder, "num", 0},
    {"in", JJ_TEST, compare, "seq", JJ_IN},
    {"== eq equalto", JJ_TEST, compare, "b", JJ_EQ},
    {"!= ne", JJ_TEST, compare, "b", JJ_NE},
    {"< lt lessthan", JJ_TEST, compare, "b", JJ_LT},
    {"<= le", JJ_TEST, compare, "b", JJ_LE},
    {"> gt greaterthan", JJ_TEST, compare, "b", JJ_GT},
    {">= ge", JJ_TEST, compare, "b", JJ_GE},

    {"default d", JJ_FILTER, or_default, "default_value boolean"},
    {"string", JJ_FILTER, to_string, ""},
    {"safe", JJ_FILTER, to_string, "", true},
    {"escape e", JJ_FILTER, to_html, ""},
    {"int", JJ_FILTER, to_number, "default", JJ_INT},
    {"float", JJ_FILTER, to_number, "default", JJ_FLOAT},
    {"abs", JJ_FILTER, absolute, ""},
    {"tojson", JJ_FILTER, to_json, "ensure_ascii indent separators sort_keys"},

    {"raise_exception", JJ_GLOBAL, raise_exception, "message"},
    {"strftime_now", JJ_GLOBAL, strftime_now, "format"},
    {"range", JJ_GLOBAL, make_range, "start stop step"},
    {"dict", JJ_GLOBAL, make_dict, NULL, JJ_DICT},
    {"namespace", JJ_GLOBAL, make_dict, NULL, JJ_NAMESPACE},
    {0},
};
