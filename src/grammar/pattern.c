// Regular expressions (ECMA-262, as JSON Schema asks) as rules for the inside of a string. A regex library can
// only test a whole text, while a mask needs to know what may come next.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "grammar/grammar.h"

enum { LAST_CODE = 0x10ffff, MAX_RANGES = 64, MAX_GROUP_DEPTH = 32, MAX_COUNT = 100000, NO_CODE = -1 };

typedef struct {
  int32_t low, high;
} range;

typedef struct {
  range ranges[MAX_RANGES + 1]; // a complement can have one more
  size_t count;
} set;

typedef struct {
  dn_grammar *g;
  dn_str pattern;
  const char *at, *end;
  bool raw;
} parser;

// ---- Sets of characters ----

static dn_rule utf8_range(dn_grammar *g, int32_t low, int32_t high) {
  if (low > high || (low >= 0xd800 && high <= 0xdfff)) return DN_NOTHING;
  // Cut it until each byte of the encoding ranges freely.
  static const int32_t edges[] = {0x80, 0x800, 0xd800, 0xe000, 0x10000};
  int32_t cut = 0;
  for (size_t i = 0; i < DN_COUNT(edges); i++)
    if (low < edges[i] && edges[i] <= high) cut = edges[i];
  for (int32_t tail = 0x3f; !cut && low >= 0x80 && (low | tail) != (high | tail); tail = tail << 6 | 0x3f)
    cut = low & tail ? (low | tail) + 1 : (high & tail) != tail ? high & ~tail : 0;
  if (cut) return dn_either(g, utf8_range(g, low, cut - 1), utf8_range(g, cut, high));
  uint8_t first[4], last[4];
  utf8proc_encode_char(low, first);
  dn_rule rest = DN_EMPTY;
  for (utf8proc_ssize_t i = utf8proc_encode_char(high, last); i--;)
    rest = dn_then(g, dn_byte(g, first[i], last[i]), rest);
  return rest;
}

// Control characters with no short escape are written only where the pattern asks for nothing else.
static dn_rule json_range(dn_grammar *g, range r) {
  static const char codes[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt", digits[] = "0123456789abcdef";
  dn_rule rule = utf8_range(g, DN_MAX(r.low, ' '), DN_MIN(r.high, '"' - 1));
  rule = dn_either(g, rule, utf8_range(g, DN_MAX(r.low, '"' + 1), DN_MIN(r.high, '\\' - 1)));
  rule = dn_either(g, rule, utf8_range(g, DN_MAX(r.low, '\\' + 1), r.high));
  dn_rule escapes = DN_NOTHING;
  for (size_t i = 0; codes[i]; i++)
    if (r.low <= codes[i] && codes[i] <= r.high) escapes = dn_either(g, escapes, dn_bytes(g, (dn_str){letters + i, 1}));
  if (rule == DN_NOTHING && escapes == DN_NOTHING && r.low < ' ')
    escapes = dn_text(g, (char[]){'u', '0', '0', digits[r.low / 16], digits[r.low % 16], 0});
  return escapes == DN_NOTHING ? rule : dn_either(g, rule, dn_then(g, dn_text(g, "\\"), escapes));
}

static dn_rule raw_range(dn_grammar *g, range r) {
  dn_rule rule = utf8_range(g, DN_MAX(r.low, ' '), r.high);
  for (const char *c = "\t\n\r"; *c; c++)
    if (r.low <= *c && *c <= r.high) rule = dn_either(g, rule, dn_byte(g, (uint8_t)*c, (uint8_t)*c));
  return rule == DN_NOTHING && r.low < ' ' ? utf8_range(g, r.low, r.low) : rule;
}

static int by_low(const void *a, const void *b) { return ((const range *)a)->low - ((const range *)b)->low; }

static set complement(set s) {
  qsort(s.ranges, s.count, sizeof *s.ranges, by_low);
  set rest = {0};
  int32_t next = 0;
  for (const range *r = s.ranges; r < s.ranges + s.count; r++) {
    if (r->low > next) rest.ranges[rest.count++] = (range){next, r->low - 1};
    next = DN_MAX(next, r->high + 1);
  }
  if (next <= LAST_CODE) rest.ranges[rest.count++] = (range){next, LAST_CODE};
  return rest;
}

static dn_rule one_of(const parser *p, set s) {
  dn_rule rule = DN_NOTHING;
  for (size_t i = 0; i < s.count; i++)
    rule = dn_either(p->g, rule, (p->raw ? raw_range : json_range)(p->g, s.ranges[i]));
  return rule;
}

// ---- Parsing ----

static dn_rule refuse(parser *p, const char *what) {
  p->at = p->end;
  return dn_refuse(p->g, "the schema's \"pattern\" cannot be enforced, since it has %s: %.*s", what,
                   (int)DN_MIN(p->pattern.size, 200), p->pattern.data);
}

static bool sees(const parser *p, const char *any) { return p->at < p->end && *p->at && strchr(any, *p->at); }

static bool eat(parser *p, const char *any) { return sees(p, any) && p->at++; }

static void add(parser *p, set *s, range r) {
  if (s->count == MAX_RANGES)
    refuse(p, "too many ranges in a class");
  else
    s->ranges[s->count++] = r;
}

// Engines disagree on \d, \s and \w outside ASCII. This adds what all of them accept or, if `generous`, what any does.
static void add_shorthand(parser *p, set *to, char letter, bool generous) {
  bool negated = letter < 'a';
  set s = (letter | 32) == 'd'   ? (set){{{'0', '9'}}, 1}
          : (letter | 32) == 's' ? (set){{{'\t', '\r'}, {generous != negated ? 0x1c : ' ', ' '}}, 2}
                                 : (set){{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}, 4};
  if (generous != negated) s.ranges[s.count++] = (range){0x80, LAST_CODE};
  if (negated) s = complement(s);
  for (size_t i = 0; i < s.count; i++) add(p, to, s.ranges[i]);
}

static int32_t hexadecimal(parser *p, int digits) {
  int32_t code = 0;
  while (digits--) {
    if (!eat(p, "0123456789abcdefABCDEF")) return refuse(p, "a bad escape"), NO_CODE;
    code = code * 16 + (p->at[-1] <= '9' ? p->at[-1] - '0' : (p->at[-1] | 32) - 'a' + 10);
  }
  return code;
}

// Reads a character; or adds a shorthand to the set, and gives NO_CODE.
static int32_t character(parser *p, set *s, bool generous) {
  static const char letters[] = "fnrtv", codes[] = "\f\n\r\t\v";
  if (eat(p, "\\")) {
    if (eat(p, "dDsSwW")) return add_shorthand(p, s, p->at[-1], generous), NO_CODE;
    if (eat(p, letters)) return codes[strchr(letters, p->at[-1]) - letters];
    if (eat(p, "xu")) return hexadecimal(p, p->at[-1] == 'x' ? 2 : 4);
    if (p->at < p->end && isalnum((uint8_t)*p->at))
      return refuse(p, "a back reference, a word boundary, a Unicode property or an unknown escape"), NO_CODE;
  }
  int32_t code;
  utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)p->at, p->end - p->at, &code);
  if (size <= 0) return refuse(p, "an early end"), NO_CODE;
  p->at += size;
  return code;
}

static dn_rule class(parser *p) {
  set s = {0};
  bool negated = eat(p, "^");
  if (sees(p, "]")) return refuse(p, "an empty class");
  while (!eat(p, "]") && dn_spend(p->g, 1)) {
    range r = {character(p, &s, negated)};
    r.high = r.low;
    if (r.low == NO_CODE) continue;
    if (p->end - p->at > 1 && p->at[1] != ']' && eat(p, "-")) r.high = character(p, &s, negated);
    if (r.high < r.low) return refuse(p, "a bad range");
    add(p, &s, r);
  }
  return one_of(p, negated ? complement(s) : s);
}

static dn_rule alternatives(parser *p, int depth);

static dn_rule atom(parser *p, int depth) {
  if (eat(p, "[")) return class(p);
  if (eat(p, ".")) return one_of(p, complement((set){{{0, '\b'}, {'\n', 0x1f}, {0x2028, 0x2029}}, 3}));
  if (sees(p, "^$")) return refuse(p, "an anchor that is not at an end");
  if (sees(p, "*+?{")) return refuse(p, "a count of nothing");
  if (eat(p, "(")) {
    if (eat(p, "?") && !eat(p, ":")) return refuse(p, "a look-around, a named group or flags");
    if (depth == MAX_GROUP_DEPTH) return refuse(p, "groups nested too deeply");
    dn_rule inner = alternatives(p, depth + 1);
    return eat(p, ")") ? inner : refuse(p, "an open group");
  }
  set s = {0};
  int32_t code = character(p, &s, false);
  if (code != NO_CODE) add(p, &s, (range){code, code});
  return one_of(p, s);
}

static uint32_t count(parser *p) {
  uint32_t value = 0;
  if (!sees(p, "0123456789")) refuse(p, "a bad count");
  while (eat(p, "0123456789"))
    if ((value = value * 10 + (uint32_t)(p->at[-1] - '0')) > MAX_COUNT) refuse(p, "too large a count");
  return value;
}

static dn_rule counted(parser *p, dn_rule rule) {
  if (!eat(p, "*+?{")) return rule;
  char sign = p->at[-1];
  uint32_t least = sign == '+', most = sign == '?' ? 1 : DN_UNBOUNDED;
  if (sign == '{') {
    least = count(p);
    most = !eat(p, ",") ? least : sees(p, "}") ? DN_UNBOUNDED : count(p);
    if (!eat(p, "}") || least > most) return refuse(p, "a bad count");
  }
  (void)eat(p, "?"); // laziness changes which match is found, not whether one is
  return dn_repeat(p->g, rule, least, most);
}

// At the top, anything may lie beyond an end that has no anchor.
static dn_rule alternatives(parser *p, int depth) {
  dn_grammar *g = p->g;
  dn_rule any = DN_NOTHING, other = p->raw ? g->raw_character : g->character;
  do {
    dn_buf rules = {0};
    bool open_start = !depth && !eat(p, "^"), open_end = !depth;
    while (p->at < p->end && !sees(p, "|)") && dn_spend(g, 1)) {
      if (!depth && *p->at == '$' && (p->at + 1 == p->end || p->at[1] == '|'))
        open_end = !eat(p, "$");
      else
        dn_buf_add(&rules, &(dn_rule){counted(p, atom(p, depth))}, sizeof(dn_rule));
    }
    dn_rule before = dn_repeat(g, other, 0, open_start ? DN_UNBOUNDED : 0);
    dn_rule after = dn_repeat(g, other, 0, open_end ? DN_UNBOUNDED : 0);
    any = dn_either(g, any, dn_then3(g, before, dn_sequence(g, &rules), after));
  } while (eat(p, "|"));
  return any;
}

dn_rule dn_pattern(dn_grammar *g, dn_str pattern, bool raw) {
  parser p = {g, pattern, pattern.data, pattern.data + pattern.size, raw};
  dn_rule rule = alternatives(&p, 0);
  return p.at == p.end ? rule : refuse(&p, "a stray parenthesis");
}

// No escape gives half of a surrogate pair, so each of these is one code point.
void dn_make_characters(dn_grammar *g) {
  dn_rule escape = dn_pattern(g, dn_str_of("^/$|^u([0-9a-cA-CefEF][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2}$"), false);
  g->character = dn_either(g, json_range(g, (range){0, LAST_CODE}), dn_then(g, dn_text(g, "\\"), escape));
  g->raw_character = raw_range(g, (range){0, LAST_CODE});
}
