// Tokens to a tree, by recursive descent. After a failure no token matches, so every rule returns at once.
#include "chat/jinja/syntax.h"

typedef struct {
  jj *j;
  const jj_token *token;
  bool in_loop;
  jj_node *spare; // stands in for the nodes that are made after a failure
} parser;

static bool is_word(const jj_token *token, const char *word) {
  return token->kind >= JJ_TOKEN_NAME && dn_str_is(jj_bytes(token->value), word);
}

static bool next_is(const parser *p, const char *word) { return !p->j->failed && is_word(p->token, word); }
static bool next_kind_is(const parser *p, unsigned kind) { return !p->j->failed && p->token->kind == kind; }

static jj_value take(parser *p) {
  p->j->line = p->token[1].line;
  return p->token++->value;
}

static bool accept(parser *p, const char *word) {
  bool found = next_is(p, word);
  if (found) take(p);
  return found;
}

static void unexpected(parser *p, const char *wanted) {
  if (p->token->kind >= JJ_TOKEN_NAME)
    jj_syntax_error(p->j, "expected %s, found '%.*s'", wanted, JJ_QUOTE(p->token->value));
  else
    jj_syntax_error(p->j, "expected %s, found %s", wanted, p->token->kind == JJ_TOKEN_END ? "the end" : "a literal");
}

static void expect(parser *p, const char *word) {
  if (!accept(p, word)) unexpected(p, word);
}

static jj_value expect_name(parser *p) {
  if (next_kind_is(p, JJ_TOKEN_NAME)) return take(p);
  unexpected(p, "a name");
  return JJ_EMPTY(JJ_STRING);
}

static jj_node *make(parser *p, jj_node_kind kind, jj_node *a) {
  jj_node *node = jj_alloc(p->j, 1, sizeof *node);
  if (!node) node = p->spare;
  *node = (jj_node){kind, p->j->line, .a = a};
  return node;
}

static jj_node *make_value(parser *p, jj_node_kind kind, jj_node *a, jj_value value) {
  jj_node *node = make(p, kind, a);
  node->value = value;
  return node;
}

// Puts a node at the end of a list, and returns the new end.
static jj_node **chain(jj_node **end, jj_node *node) {
  *end = node;
  return &node->next;
}

// Drives a loop over items that have commas between them, and perhaps one after them, up to a closing bracket.
static bool more_items(parser *p, const char *closing, bool first) {
  if (first || accept(p, ",")) return !accept(p, closing) && !p->j->failed;
  expect(p, closing);
  return false;
}

// Applies a rule one level deeper.
static jj_node *nested(parser *p, jj_node *(*rule)(parser *)) {
  if (!jj_descend(p->j)) return p->spare;
  jj_node *node = rule(p);
  p->j->depth--;
  return node;
}

// ---- Expressions ----

static jj_node *expression(parser *p);

// One item, or a tuple without its brackets.
static jj_node *tuple_of(parser *p, jj_node *(*rule)(parser *)) {
  jj_node *first = rule(p);
  if (!next_is(p, ",")) return first;
  for (jj_node **end = &first->next;
       accept(p, ",") && !next_is(p, ")") && !next_is(p, "}}") && !next_is(p, "%}") && !next_is(p, "in");)
    end = chain(end, rule(p));
  return make_value(p, JJ_NODE_COLLECTION, first, JJ_EMPTY(JJ_TUPLE));
}

static jj_node *collection(parser *p, jj_kind kind, const char *closing) {
  jj_node *node = make_value(p, JJ_NODE_COLLECTION, NULL, JJ_EMPTY(kind));
  for (jj_node **end = &node->a; more_items(p, closing, end == &node->a);) {
    end = chain(end, expression(p));
    if (kind != JJ_DICT) continue;
    expect(p, ":");
    end = chain(end, expression(p));
  }
  return node;
}

static jj_node *primary(parser *p) {
  if (accept(p, "[")) return collection(p, JJ_LIST, "]");
  if (accept(p, "{")) return collection(p, JJ_DICT, "}");
  if (accept(p, "(")) {
    jj_node *inner =
        next_is(p, ")") ? make_value(p, JJ_NODE_LITERAL, NULL, JJ_EMPTY(JJ_TUPLE)) : tuple_of(p, expression);
    expect(p, ")");
    return inner;
  }
  jj_node *node = make(p, JJ_NODE_LITERAL, NULL);
  if (accept(p, "true") || accept(p, "True")) {
    node->value = jj_bool(true);
  } else if (accept(p, "false") || accept(p, "False")) {
    node->value = jj_bool(false);
  } else if (accept(p, "none") || accept(p, "None")) {
    node->value = JJ_EMPTY(JJ_NONE);
  } else if (next_kind_is(p, JJ_TOKEN_NAME)) {
    node->kind = JJ_NODE_NAME;
    node->value = take(p);
  } else if (next_kind_is(p, JJ_TOKEN_LITERAL)) {
    node->value = take(p);
    while (node->value.kind == JJ_STRING && next_kind_is(p, JJ_TOKEN_LITERAL) && p->token->value.kind == JJ_STRING)
      jj_append(p->j, &node->value, take(p));
  } else {
    unexpected(p, "an expression");
  }
  return node;
}

static jj_node *keyword(parser *p) {
  jj_node *node = make_value(p, JJ_NODE_KEYWORD, NULL, expect_name(p));
  if (accept(p, "=")) node->a = expression(p);
  return node;
}

static jj_node *argument(parser *p) {
  return next_kind_is(p, JJ_TOKEN_NAME) && is_word(p->token + 1, "=") ? keyword(p) : expression(p);
}

// The list in round brackets, if one comes next.
static jj_node *bracketed(parser *p, jj_node *(*rule)(parser *)) {
  jj_node *first = NULL;
  if (accept(p, "("))
    for (jj_node **end = &first; more_items(p, ")", end == &first);) end = chain(end, rule(p));
  return first;
}

static jj_node *subscript(parser *p, jj_node *of) {
  jj_node *node = make(p, JJ_NODE_ITEM, of);
  if (!next_is(p, ":")) node->b = expression(p);
  if (accept(p, ":")) {
    node->kind = JJ_NODE_SLICE;
    if (!next_is(p, ":") && !next_is(p, "]")) node->c = expression(p);
    if (accept(p, ":") && !next_is(p, "]")) node->d = expression(p);
  }
  expect(p, "]");
  return node;
}

static jj_node *postfix(parser *p) {
  for (jj_node *node = primary(p);;) {
    if (accept(p, ".")) {
      node = make_value(p, JJ_NODE_ATTRIBUTE, node, next_kind_is(p, JJ_TOKEN_LITERAL) ? take(p) : expect_name(p));
    } else if (accept(p, "[")) {
      node = subscript(p, node);
    } else if (next_is(p, "(")) {
      node = make(p, JJ_NODE_CALL, node);
      node->b = bracketed(p, argument);
    } else {
      return node;
    }
  }
}

static jj_node *filter(parser *p, jj_node *of) {
  jj_node *node = make_value(p, JJ_NODE_FILTER, of, expect_name(p));
  node->builtin = jj_find_builtin(p->j, JJ_FILTER, node->value);
  node->b = bracketed(p, argument);
  return node;
}

static jj_node *test(parser *p, jj_node *of) {
  bool negated = accept(p, "not");
  jj_node *node = make_value(p, JJ_NODE_TEST, of, expect_name(p));
  node->builtin = jj_find_builtin(p->j, JJ_TEST, node->value);
  bool bare_argument =
      next_kind_is(p, JJ_TOKEN_LITERAL) || next_is(p, "[") || next_is(p, "{") ||
      (next_kind_is(p, JJ_TOKEN_NAME) && !next_is(p, "else") && !next_is(p, "or") && !next_is(p, "and"));
  node->b = bare_argument ? postfix(p) : bracketed(p, argument);
  return negated ? make(p, JJ_NODE_NOT, node) : node;
}

static jj_node *signed_operand(parser *p) {
  int sign = accept(p, "-") ? -1 : accept(p, "+");
  return sign ? make_value(p, JJ_NODE_SIGN, nested(p, signed_operand), jj_int(sign)) : postfix(p);
}

static jj_node *operand(parser *p) {
  jj_node *node = signed_operand(p);
  while (next_is(p, "|") || next_is(p, "is")) node = *take(p).text == '|' ? filter(p, node) : test(p, node);
  return node;
}

enum { OR_LEVEL, AND_LEVEL, NOT_LEVEL, COMPARISON_LEVEL, SUM_LEVEL, CONCAT_LEVEL, PRODUCT_LEVEL, POWER_LEVEL };

static int level_of(jj_operator op) {
  if (op <= JJ_AND) return op == JJ_OR ? OR_LEVEL : AND_LEVEL;
  if (op <= JJ_SUBTRACT) return op <= JJ_NOT_IN ? COMPARISON_LEVEL : SUM_LEVEL;
  return op == JJ_CONCAT ? CONCAT_LEVEL : op == JJ_POWER ? POWER_LEVEL : PRODUCT_LEVEL;
}

// Takes the next operator if its level is at least `lowest`.
static bool accept_operator(parser *p, int lowest, jj_operator *op) {
  for (*op = JJ_OR; *op < JJ_OPERATOR_COUNT; ++*op) {
    if (level_of(*op) < lowest) continue;
    if (*op == JJ_NOT_IN && next_is(p, "not") && is_word(p->token + 1, "in"))
      return accept(p, "not") && accept(p, "in");
    if (accept(p, jj_operator_name(*op))) return true;
  }
  return false;
}

static jj_node *make_binary(parser *p, jj_operator op, jj_node *a, jj_node *b) {
  jj_node *node = make(p, JJ_NODE_BINARY, a);
  node->op = op;
  node->b = b;
  node->line = b->line;
  return node;
}

// Operators of level `lowest` and above. All of them group to the left, as ** does in Jinja.
static jj_node *binary(parser *p, int lowest) {
  if (!jj_descend(p->j)) return p->spare;
  jj_node *node = lowest <= NOT_LEVEL && accept(p, "not") ? make(p, JJ_NODE_NOT, binary(p, NOT_LEVEL)) : operand(p);
  jj_node *compared = NULL; // a < b < c is a < b and b < c
  for (jj_operator op; accept_operator(p, lowest, &op);) {
    jj_node *right = binary(p, level_of(op) + 1);
    bool comparison = level_of(op) == COMPARISON_LEVEL;
    node = comparison && compared ? make_binary(p, JJ_AND, node, make_binary(p, op, compared, right))
                                  : make_binary(p, op, node, right);
    compared = comparison ? right : NULL;
  }
  p->j->depth--;
  return node;
}

static jj_node *condition(parser *p) { return binary(p, OR_LEVEL); }

static jj_node *expression(parser *p) {
  jj_node *node = condition(p);
  while (accept(p, "if")) {
    jj_node *chosen = node;
    node = make(p, JJ_NODE_CONDITIONAL, condition(p));
    node->b = chosen;
    if (accept(p, "else")) node->c = nested(p, expression);
  }
  return node;
}

// ---- Statements. Each rule starts after its first word, and ends before the %} of its last tag. ----

static jj_node *statements(parser *p);

// The end of an opening tag, the statements after it, and the start of the tag that ends them.
static jj_node *body(parser *p) {
  expect(p, "%}");
  jj_node *list = nested(p, statements);
  accept(p, "{%");
  return list;
}

static jj_node *branch(parser *p, jj_node *guard) {
  jj_node *node = make(p, JJ_NODE_BRANCH, guard);
  node->b = body(p);
  return node;
}

// What can be assigned to: a name, a namespace's attribute, or a tuple of those.
static jj_node *target(parser *p) {
  if (accept(p, "(")) {
    if (!jj_descend(p->j)) return p->spare;
    jj_node *inner = tuple_of(p, target);
    p->j->depth--;
    expect(p, ")");
    return inner;
  }
  jj_node *name = make_value(p, JJ_NODE_NAME, NULL, expect_name(p));
  return accept(p, ".") ? make_value(p, JJ_NODE_ATTRIBUTE, name, expect_name(p)) : name;
}

static jj_node *if_statement(parser *p) {
  jj_node *node = make(p, JJ_NODE_IF, NULL), **end = &node->a;
  do end = chain(end, branch(p, condition(p)));
  while (accept(p, "elif"));
  if (accept(p, "else")) chain(end, branch(p, NULL));
  expect(p, "endif");
  return node;
}

static jj_node *for_statement(parser *p) {
  jj_node *node = make(p, JJ_NODE_FOR, tuple_of(p, target));
  expect(p, "in");
  node->b = tuple_of(p, condition);
  if (accept(p, "if")) node->c = expression(p);
  bool was_in_loop = p->in_loop;
  p->in_loop = true;
  jj_node **end = chain(&node->d, branch(p, NULL));
  p->in_loop = was_in_loop;
  if (accept(p, "else")) chain(end, branch(p, NULL));
  expect(p, "endfor");
  return node;
}

// A block's output as an expression, passed through any filters in its opening tag.
static jj_node *captured(parser *p, bool filter_first, const char *ending) {
  jj_node *capture = make(p, JJ_NODE_CAPTURE, NULL), *node = filter_first ? filter(p, capture) : capture;
  while (accept(p, "|")) node = filter(p, node);
  capture->a = body(p);
  expect(p, ending);
  return node;
}

static jj_node *set_statement(parser *p) {
  jj_node *node = make(p, JJ_NODE_SET, tuple_of(p, target));
  node->b = accept(p, "=") ? tuple_of(p, expression) : captured(p, false, "endset");
  return node;
}

static jj_node *macro_statement(parser *p) {
  jj_node *node = make_value(p, JJ_NODE_MACRO, NULL, expect_name(p));
  node->a = bracketed(p, keyword);
  bool was_in_loop = p->in_loop;
  p->in_loop = false;
  node->b = body(p);
  p->in_loop = was_in_loop;
  expect(p, "endmacro");
  return node;
}

static jj_node *statement(parser *p) {
  if (accept(p, "if")) return if_statement(p);
  if (accept(p, "for")) return for_statement(p);
  if (accept(p, "set")) return set_statement(p);
  if (accept(p, "macro")) return macro_statement(p);
  if (accept(p, "filter")) return make(p, JJ_NODE_PRINT, captured(p, true, "endfilter"));
  if (accept(p, "generation")) return make(p, JJ_NODE_PRINT, captured(p, false, "endgeneration"));
  bool leaves = next_is(p, "break"), jumps = leaves || next_is(p, "continue");
  jj_value name = expect_name(p);
  if (!jumps) jj_fail(p->j, DUNLIN_ERROR_UNSUPPORTED, "the tag '%.*s' is not supported", JJ_QUOTE(name));
  if (!p->in_loop) jj_syntax_error(p->j, "'%.*s' is outside a loop", JJ_QUOTE(name));
  return make(p, leaves ? JJ_NODE_BREAK : JJ_NODE_CONTINUE, NULL);
}

static bool at_end_of_block(const parser *p) {
  static const char *const words[] = {"elif",   "else",     "endif",     "endfor",
                                      "endset", "endmacro", "endfilter", "endgeneration"};
  for (size_t i = 0; i < DN_COUNT(words) && next_is(p, "{%"); i++)
    if (is_word(p->token + 1, words[i])) return true;
  return p->j->failed || p->token->kind == JJ_TOKEN_END;
}

static jj_node *statements(parser *p) {
  jj_node *first = NULL;
  for (jj_node **end = &first; !at_end_of_block(p);) {
    if (accept(p, "{%")) {
      end = chain(end, statement(p));
      expect(p, "%}");
    } else if (accept(p, "{{")) {
      end = chain(end, make(p, JJ_NODE_PRINT, tuple_of(p, expression)));
      expect(p, "}}");
    } else {
      jj_node *text = make(p, JJ_NODE_LITERAL, NULL);
      end = chain(end, make(p, JJ_NODE_PRINT, text));
      text->value = take(p);
    }
  }
  return first;
}

const jj_node *jj_parse(jj *j, dn_str source) {
  dn_buf tokens = {0};
  jj_lex(j, source, &tokens);
  parser p = {j, (const jj_token *)tokens.data, .spare = jj_alloc(j, 1, sizeof(jj_node))};
  j->line = 1;
  const jj_node *tree = p.spare ? statements(&p) : NULL;
  if (accept(&p, "{%")) unexpected(&p, "a statement");
  dn_buf_free(&tokens);
  return j->failed ? NULL : tree;
}
