// Methods and filters of strings. They return pieces of their input wherever they can, which keeps its marks.
#include <string.h>
#include <utf8proc.h>

#include "chat/jinja/builtins.h"
#include "text/unicode.h"

#define LEFT 1u
#define RIGHT 2u

static jj_value from(jj_value s, size_t start) { return jj_view(s, start, s.size); }
static dn_char first_char(jj_value s) { return dn_char_at(jj_bytes(s), 0); }
static dn_char end_char(jj_value s, unsigned side) {
  return side == LEFT ? first_char(s) : dn_char_before(jj_bytes(s), s.size);
}

// The `size` bytes at one end, and the string without them.
static jj_value end_of(jj_value s, unsigned side, size_t size) {
  return side == LEFT ? jj_view(s, 0, size) : from(s, s.size - size);
}
static jj_value without(jj_value s, unsigned side, size_t size) {
  return side == LEFT ? from(s, size) : jj_view(s, 0, s.size - size);
}

bool jj_is_space(int32_t code) { return dn_is_space(code) || (code >= 0x1c && code <= 0x1f); }

// ---- Searching ----

size_t jj_search(jj *j, jj_value string, jj_value needle, bool last) {
  if (needle.size > string.size || j->failed) return SIZE_MAX;
  if (!needle.size) return last ? string.size : 0;
  size_t places = string.size - needle.size + 1;
  for (size_t i = 0; i < places; i++) {
    size_t at = last ? places - 1 - i : i;
    if (i % 16 == 0 && !jj_spend(j, 1)) break;
    if (string.text[at] != *needle.text) continue;
    if (!jj_spend(j, 1 + needle.size / 32)) break;
    if (memcmp(string.text + at, needle.text, needle.size) == 0) return at;
  }
  return SIZE_MAX;
}

static jj_value find(jj_call *c) {
  size_t at = jj_search(c->j, c->self, jj_need_string(c->j, c->arg[0]), c->variant == RIGHT);
  return jj_int(at == SIZE_MAX ? -1 : (int64_t)jj_length(c->j, jj_view(c->self, 0, at)));
}

static bool has_affix(jj_call *c, jj_value affix) {
  affix = jj_need_string(c->j, affix);
  return affix.size <= c->self.size && jj_equal(c->j, end_of(c->self, c->variant, affix.size), affix);
}

static jj_value test_affix(jj_call *c) {
  if (c->arg[0].kind != JJ_TUPLE) return jj_bool(has_affix(c, c->arg[0]));
  for (size_t i = 0; i < c->arg[0].size && jj_spend(c->j, 1); i++)
    if (has_affix(c, c->arg[0].items[i])) return jj_bool(true);
  return jj_bool(false);
}

static jj_value remove_affix(jj_call *c) {
  return has_affix(c, c->arg[0]) ? without(c->self, c->variant, c->arg[0].size) : c->self;
}

// ---- Stripping and splitting ----

// Removes `characters`, or white space if they are not given, from one end.
static jj_value strip_end(jj *j, jj_value s, unsigned side, jj_value characters) {
  while (s.size && jj_spend(j, 1)) {
    dn_char c = end_char(s, side);
    if (jj_given(characters) ? jj_search(j, jj_need_string(j, characters), end_of(s, side, c.size), false) == SIZE_MAX
                             : !jj_is_space(c.code))
      break;
    s = without(s, side, c.size);
  }
  return s;
}

static jj_value strip(jj_call *c) {
  jj_value s = jj_str(c->j, c->self);
  if (c->variant & LEFT) s = strip_end(c->j, s, LEFT, c->arg[0]);
  return c->variant & RIGHT ? strip_end(c->j, s, RIGHT, c->arg[0]) : s;
}

jj_value jj_trim(jj *j, jj_value string) { return strip(&(jj_call){j, string, .variant = LEFT | RIGHT}); }

// How many bytes lie between one end and the nearest separator, or white space if that is not given.
static size_t field_size(jj *j, jj_value s, unsigned side, jj_value separator) {
  if (jj_given(separator)) {
    size_t at = jj_search(j, s, separator, side == RIGHT);
    return at == SIZE_MAX ? s.size : side == LEFT ? at : s.size - at - separator.size;
  }
  jj_value rest = s;
  for (dn_char c; rest.size && jj_spend(j, 1) && !jj_is_space((c = end_char(rest, side)).code);)
    rest = without(rest, side, c.size);
  return s.size - rest.size;
}

// Cuts at most `cuts` times, or without limit if that is negative, starting from `side`.
static jj_value split_from(jj *j, jj_value s, unsigned side, jj_value separator, int64_t cuts) {
  jj_value fields = JJ_EMPTY(JJ_LIST), none = JJ_EMPTY(JJ_NONE);
  bool at_spaces = !jj_given(separator);
  if (!at_spaces && !jj_need_string(j, separator).size) jj_raise(j, "a separator is empty");
  while (!j->failed) {
    if (at_spaces && !(s = strip_end(j, s, side, none)).size) break;
    size_t size = (int64_t)fields.size == cuts ? s.size : field_size(j, s, side, separator);
    jj_push(j, &fields, end_of(s, side, size));
    if (size == s.size) break;
    s = without(s, side, size + (at_spaces ? 0 : separator.size));
  }
  return side == LEFT ? fields : jj_slice(j, fields, none, none, jj_int(-1));
}

static jj_value split(jj_call *c) {
  return split_from(c->j, c->self, c->variant, c->arg[0], jj_need_int(c->j, c->arg[1], -1));
}

static jj_value count(jj_call *c) {
  jj_value needle = jj_need_string(c->j, c->arg[0]);
  if (!needle.size) return jj_int((int64_t)jj_length(c->j, c->self) + 1);
  return jj_int((int64_t)split_from(c->j, c->self, LEFT, needle, -1).size - 1);
}

static jj_value split_lines(jj_call *c) {
  jj_value lines = JJ_EMPTY(JJ_LIST), s = c->self;
  size_t start = 0;
  for (size_t at = 0, end; at < s.size && jj_spend(c->j, 1); at = end) {
    dn_char k = dn_char_at(jj_bytes(s), at);
    end = at + k.size + (k.code == '\r' && at + 1 < s.size && s.text[at + 1] == '\n');
    if ((k.code >= '\n' && k.code <= '\r') || (k.code >= 0x1c && k.code <= 0x1e) || k.code == 0x85 ||
        k.code == 0x2028 || k.code == 0x2029) {
      jj_push(c->j, &lines, jj_view(s, start, jj_truth(c->arg[0]) ? end : at));
      start = end;
    }
  }
  if (start < s.size) jj_push(c->j, &lines, from(s, start));
  return lines;
}

// ---- Building ----

jj_value jj_join(jj *j, jj_value items, jj_value separator) {
  jj_value out = JJ_EMPTY(JJ_STRING);
  items = jj_iterate(j, items);
  for (size_t i = 0; i < items.size && jj_spend(j, 1); i++) {
    if (i) jj_append(j, &out, separator);
    jj_append(j, &out, jj_str(j, jj_at(items, i)));
  }
  return out;
}

static jj_value join(jj_call *c) { return jj_join(c->j, c->arg[0], c->self); }

static jj_value replace(jj_call *c) {
  jj *j = c->j;
  jj_value s = jj_str(j, c->self), old = jj_str(j, c->arg[0]), fields = JJ_EMPTY(JJ_LIST);
  int64_t cuts = jj_need_int(j, c->arg[2], -1);
  if (old.size) return jj_join(j, split_from(j, s, LEFT, old, cuts), jj_str(j, c->arg[1]));
  // The empty string occurs before each character and after the last.
  for (size_t size = 0; (int64_t)fields.size != cuts && !j->failed; size = first_char(s).size) {
    jj_push(j, &fields, jj_view(s, 0, size));
    if (!(s = from(s, size)).size) break;
  }
  jj_push(j, &fields, s);
  return jj_join(j, fields, jj_str(j, c->arg[1]));
}

jj_value jj_indentation(jj *j, jj_value width) {
  return width.kind == JJ_STRING ? width : jj_operate(j, JJ_MULTIPLY, jj_text(" "), jj_int(jj_need_int(j, width, 4)));
}

static jj_value indent(jj_call *c) {
  jj *j = c->j;
  jj_value margin = jj_indentation(j, c->arg[0]), text = jj_need_string(j, c->self), out = JJ_EMPTY(JJ_STRING);
  jj_append(j, &text, jj_text("\n"));
  jj_value lines = split_lines(&(jj_call){j, text});
  for (size_t i = 0; i < lines.size; i++) {
    if (i) jj_append(j, &out, jj_text("\n"));
    if (i ? lines.items[i].size || jj_truth(c->arg[2]) : jj_truth(c->arg[1])) jj_append(j, &out, margin);
    jj_append(j, &out, lines.items[i]);
  }
  return out;
}

enum { LOWER, UPPER, CAPITALIZE, TITLE_METHOD, TITLE_FILTER };

// `previous` is -1 at the start. Python's words begin after any uncased character, and Jinja's after a few.
static bool wants_capital(unsigned variant, int32_t previous) {
  if (variant <= UPPER || previous < 0) return variant != LOWER;
  if (variant == TITLE_METHOD) return !utf8proc_islower(previous) && utf8proc_tolower(previous) == previous;
  return variant == TITLE_FILTER &&
         (jj_is_space(previous) || (previous > 0 && previous < 128 && strchr("-({[<", previous)));
}

static jj_value change_case(jj_call *c) {
  jj_value s = jj_str(c->j, c->self), out = JJ_EMPTY(JJ_STRING);
  int32_t previous = -1;
  for (size_t at = 0; at < s.size && !c->j->failed;) {
    dn_char k = dn_char_at(jj_bytes(s), at);
    bool capital = wants_capital(c->variant, previous);
    uint8_t bytes[4];
    size_t size = (size_t)utf8proc_encode_char(capital ? utf8proc_toupper(k.code) : utf8proc_tolower(k.code), bytes);
    dn_str changed = capital && k.code == 0xdf ? dn_str_of("SS") : (dn_str){(const char *)bytes, size}; // sharp s
    jj_append_bytes(c->j, &out, changed, jj_marked(s, at));
    previous = k.code;
    at += k.size;
  }
  return out;
}

jj_value jj_lower(jj *j, jj_value string) { return change_case(&(jj_call){j, string, .variant = LOWER}); }

// ---- Formatting, with no widths or precisions ----

jj_value jj_percent(jj *j, jj_value format, jj_value values) {
  jj_value out = JJ_EMPTY(JJ_STRING),
           list = values.kind == JJ_TUPLE ? values : (jj_value){JJ_TUPLE, .size = 1, .items = &values};
  size_t used = 0;
  for (size_t at; (at = jj_search(j, format, jj_text("%"), false)) != SIZE_MAX; format = from(format, at + 2)) {
    int conversion = at + 1 < format.size ? format.text[at + 1] : 0;
    jj_append(j, &out, jj_view(format, 0, at + (conversion == '%')));
    if (conversion == '%') continue;
    if (used == list.size) return jj_raise(j, "a format has too few values");
    jj_value v = list.items[used++];
    if (conversion != 's' && (conversion != 'd' || v.kind != JJ_INT))
      return jj_fail(j, DUNLIN_ERROR_UNSUPPORTED, "only the formats %%s and %%d are supported");
    jj_append(j, &out, jj_str(j, v));
  }
  jj_append(j, &out, format);
  return used < list.size ? jj_raise(j, "a format has too many values") : out;
}

static jj_value format_filter(jj_call *c) {
  c->rest.positional.kind = JJ_TUPLE;
  return jj_percent(c->j, jj_str(c->j, c->self), c->rest.positional);
}

static jj_value format_method(jj_call *c) {
  jj *j = c->j;
  jj_value s = c->self, out = JJ_EMPTY(JJ_STRING);
  int64_t used = 0;
  while (s.size && !j->failed) {
    size_t size = first_char(s).size;
    bool doubled = (*s.text == '{' || *s.text == '}') && s.size > 1 && s.text[1] == *s.text;
    size_t end = *s.text == '{' && !doubled ? jj_search(j, s, jj_text("}"), false) : SIZE_MAX;
    jj_value v = jj_view(s, 0, size);
    if (end != SIZE_MAX) {
      jj_value name = jj_view(s, 1, end), index = name.size ? jj_read_number(jj_bytes(name)) : jj_int(used++);
      v = index.kind ? jj_subscript(j, c->rest.positional, index, false) : jj_subscript(j, c->rest.named, name, false);
      if (!v.kind) jj_fail(j, DUNLIN_ERROR_UNSUPPORTED, "cannot fill the format field {%.*s}", JJ_QUOTE(name));
    }
    jj_append(j, &out, jj_str(j, v));
    s = from(s, end != SIZE_MAX ? end + 1 : size + doubled);
  }
  return out;
}

const jj_builtin jj_string_builtins[] = {
    {"find", JJ_STRING_METHOD, find, "sub", LEFT},
    {"rfind", JJ_STRING_METHOD, find, "sub", RIGHT},
    {"count", JJ_STRING_METHOD, count, "sub"},
    {"startswith", JJ_STRING_METHOD, test_affix, "prefix", LEFT},
    {"endswith", JJ_STRING_METHOD, test_affix, "suffix", RIGHT},
    {"removeprefix", JJ_STRING_METHOD, remove_affix, "prefix", LEFT},
    {"removesuffix", JJ_STRING_METHOD, remove_affix, "suffix", RIGHT},
    {"trim", JJ_FILTER, strip, "chars", LEFT | RIGHT},
    {"strip", JJ_STRING_METHOD, strip, "chars", LEFT | RIGHT},
    {"lstrip", JJ_STRING_METHOD, strip, "chars", LEFT},
    {"rstrip", JJ_STRING_METHOD, strip, "chars", RIGHT},
    {"split", JJ_STRING_METHOD, split, "sep maxsplit", LEFT},
    {"rsplit", JJ_STRING_METHOD, split, "sep maxsplit", RIGHT},
    {"splitlines", JJ_STRING_METHOD, split_lines, "keepends"},
    {"join", JJ_STRING_METHOD, join, "iterable"},
    {"replace", JJ_STRING_METHOD | JJ_FILTER, replace, "old new count"},
    {"indent", JJ_FILTER, indent, "width first blank"},
    {"lower", JJ_STRING_METHOD | JJ_FILTER, change_case, "", LOWER},
    {"upper", JJ_STRING_METHOD | JJ_FILTER, change_case, "", UPPER},
    {"capitalize", JJ_STRING_METHOD | JJ_FILTER, change_case, "", CAPITALIZE},
    {"title", JJ_STRING_METHOD, change_case, "", TITLE_METHOD},
    {"title", JJ_FILTER, change_case, "", TITLE_FILTER},
    {"format", JJ_STRING_METHOD, format_method},
    {"format", JJ_FILTER, format_filter},
    {0},
};
