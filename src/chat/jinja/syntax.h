// A template as tokens, and as a tree.
#pragma once

#include "chat/jinja/builtins.h"

#define jj_syntax_error(j, ...) jj_fail(j, DUNLIN_ERROR_FORMAT, __VA_ARGS__)

typedef struct {
  enum {
    JJ_TOKEN_END,
    JJ_TOKEN_TEXT,    // between tags
    JJ_TOKEN_LITERAL, // a string or a number
    JJ_TOKEN_NAME,
    JJ_TOKEN_SYMBOL, // an operator, a bracket, or one of {{ }} {% %}
  } kind;
  uint32_t line;
  jj_value value; // the literal, or else the token's text
} jj_token;

// Appends jj_tokens, the last a JJ_TOKEN_END. Comments are gone from them, and white space control has been applied.
void jj_lex(jj *j, dn_str source, dn_buf *tokens);

// The comments say what a node holds. A *list* is nodes chained by `next`.
typedef enum {
  JJ_NODE_LITERAL,     // value
  JJ_NODE_NAME,        // value
  JJ_NODE_COLLECTION,  // value: an empty list, tuple or dict; a: list of its items, or of keys and values in turn
  JJ_NODE_ATTRIBUTE,   // a.value
  JJ_NODE_ITEM,        // a[b]
  JJ_NODE_SLICE,       // a[b:c:d]
  JJ_NODE_CALL,        // a(b), where b is a list
  JJ_NODE_KEYWORD,     // value=a, in a list of arguments or parameters
  JJ_NODE_FILTER,      // a | value(b)
  JJ_NODE_TEST,        // a is value(b)
  JJ_NODE_NOT,         // not a
  JJ_NODE_SIGN,        // a times value, which is 1 or -1
  JJ_NODE_BINARY,      // a op b
  JJ_NODE_CONDITIONAL, // b if a else c
  JJ_NODE_CAPTURE,     // what the statements a print, as a string

  JJ_NODE_PRINT,  // {{ a }}
  JJ_NODE_IF,     // a: list of branches
  JJ_NODE_BRANCH, // a: condition, NULL for else; b: statements
  JJ_NODE_FOR,    // for a in b if c; d: a branch for the body, then one for else if there is one
  JJ_NODE_SET,    // set a = b
  JJ_NODE_MACRO,  // value: name; a: list of keywords, with their defaults; b: statements
  JJ_NODE_BREAK,
  JJ_NODE_CONTINUE,
} jj_node_kind;

typedef struct jj_node {
  jj_node_kind kind;
  uint32_t line;
  jj_operator op;
  const jj_builtin *builtin; // of a filter or test; NULL if unknown, which is an error only if it is reached
  jj_value value;
  struct jj_node *a, *b, *c, *d, *next;
} jj_node;

// Returns the template's list of statements.
const jj_node *jj_parse(jj *j, dn_str source);
