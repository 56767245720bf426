#include "shader/expression.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

const dn_symbol *dn_scope_find(const dn_scope *scope, dn_str name) {
  for (size_t i = scope->count; name.size && i--;)
    if (scope->symbols[i].name.data[0] == name.data[0] && dn_str_equal(scope->symbols[i].name, name))
      return &scope->symbols[i];
  return NULL;
}

static void skip(dn_str *text, size_t count) { *text = (dn_str){text->data + count, text->size - count}; }

bool dn_take(dn_str *text, const char *token) {
  while (text->size && text->data[0] == ' ') skip(text, 1);
  size_t size = strlen(token);
  if (text->size < size || memcmp(text->data, token, size) != 0) return false;
  skip(text, size);
  return true;
}

dn_str dn_take_word(dn_str *text) {
  dn_take(text, "");
  dn_str word = {text->data, 0};
  while (word.size < text->size && (isalnum((unsigned char)word.data[word.size]) || word.data[word.size] == '_'))
    word.size++;
  skip(text, word.size);
  return word;
}

typedef struct {
  const dn_scope *scope;
  dn_str rest;
  int unused; // above zero in an operand that && , || or ?: passes over, where names may be unset
  dunlin_error failure;
} parser;

static int64_t fail(parser *p, const char *what, dn_str where) {
  if (!p->failure.status) dn_error_set(&p->failure, DUNLIN_ERROR_GPU, "%s '%.*s'", what, (int)where.size, where.data);
  return 0;
}

static void expect(parser *p, const char *token) {
  if (!dn_take(&p->rest, token)) fail(p, "expected", dn_str_of(token));
}

static int64_t conditional(parser *p);

static int64_t divide(parser *p, int64_t a, int64_t b) {
  return b ? a / b : p->unused ? 0 : fail(p, "division by zero before", p->rest);
}

static int64_t call(parser *p, dn_str name) {
  int64_t a = conditional(p);
  expect(p, ",");
  int64_t b = conditional(p);
  expect(p, ")");
  if (dn_str_is(name, "min")) return DN_MIN(a, b);
  if (dn_str_is(name, "max")) return DN_MAX(a, b);
  if (dn_str_is(name, "ceil_div")) return divide(p, a + b - 1, b);
  if (!dn_str_is(name, "gcd")) return fail(p, "unknown function", name);
  for (int64_t rest; b; a = b, b = rest) rest = a % b;
  return a;
}

static int64_t compare_word(parser *p, const dn_symbol *symbol) {
  bool equal = dn_take(&p->rest, "==");
  if (!equal && !dn_take(&p->rest, "!=")) return fail(p, "no number in", symbol->name);
  expect(p, "\"");
  dn_str word = dn_take_word(&p->rest);
  expect(p, "\"");
  return dn_str_equal(symbol->text, word) == equal;
}

static int64_t primary(parser *p) {
  if (dn_take(&p->rest, "!")) return !primary(p);
  if (dn_take(&p->rest, "-")) return -primary(p);
  if (dn_take(&p->rest, "(")) {
    int64_t value = conditional(p);
    expect(p, ")");
    return value;
  }
  dn_str word = dn_take_word(&p->rest);
  if (!word.size) return fail(p, "expected a value at", p->rest);
  if (isdigit((unsigned char)word.data[0])) return strtoll(word.data, NULL, 0);
  if (dn_take(&p->rest, "(")) return call(p, word);
  const dn_symbol *symbol = dn_scope_find(p->scope, word);
  if (!symbol) return p->unused ? 0 : fail(p, "unknown name", word);
  return symbol->text.size ? compare_word(p, symbol) : symbol->number;
}

// Longer operators come before those that they start with.
static const struct {
  const char *text;
  int level;
} operators[] = {{"||", 0}, {"&&", 1}, {"==", 2}, {"!=", 2}, {"<=", 3}, {">=", 3}, {"<", 3},
                 {">", 3},  {"+", 4},  {"-", 4},  {"*", 5},  {"/", 5},  {"%", 5}};

static int64_t apply(parser *p, const char *op, int64_t a, int64_t b) {
  switch (op[0]) {
  case '|': return a || b;
  case '&': return a && b;
  case '=': return a == b;
  case '!': return a != b;
  case '<': return op[1] ? a <= b : a < b;
  case '>': return op[1] ? a >= b : a > b;
  case '+': return a + b;
  case '-': return a - b;
  case '*': return a * b;
  case '/': return divide(p, a, b);
  default: return a - divide(p, a, b) * b;
  }
}

static int64_t binary(parser *p, int level) {
  int64_t a = primary(p);
  for (size_t i = 0; i < DN_COUNT(operators);) {
    const char *op = operators[i].text;
    if (operators[i].level < level || !dn_take(&p->rest, op)) {
      i++;
      continue;
    }
    bool decided = (op[0] == '|' && a) || (op[0] == '&' && !a);
    p->unused += decided;
    int64_t b = binary(p, operators[i].level + 1);
    p->unused -= decided;
    a = apply(p, op, a, b);
    i = 0;
  }
  return a;
}

static int64_t conditional(parser *p) {
  int64_t test = binary(p, 0);
  if (!dn_take(&p->rest, "?")) return test;
  p->unused += !test;
  int64_t yes = conditional(p);
  p->unused -= !test;
  expect(p, ":");
  p->unused += !!test;
  int64_t no = conditional(p);
  p->unused -= !!test;
  return test ? yes : no;
}

bool dn_evaluate(const dn_scope *scope, dn_str text, int64_t *value, dunlin_error *err) {
  parser p = {scope, text};
  *value = conditional(&p);
  dn_take(&p.rest, "");
  if (p.rest.size) fail(&p, "unexpected", p.rest);
  return !p.failure.status || dn_fail_as(err, &p.failure);
}
