// The composer's names and integer expressions.
#pragma once

#include "base/base.h"

typedef struct {
  dn_str name;
  dn_str text; // empty: the value is `number`
  int64_t number;
} dn_symbol;

// Later symbols hide earlier ones.
typedef struct {
  dn_symbol symbols[256];
  size_t count;
} dn_scope;

const dn_symbol *dn_scope_find(const dn_scope *scope, dn_str name);

// These take from the front of `text`, after any spaces. A word is letters, digits and underscores, and may be empty.
dn_str dn_take_word(dn_str *text);
bool dn_take(dn_str *text, const char *token);

// Evaluates the whole of `text`.
bool dn_evaluate(const dn_scope *scope, dn_str text, int64_t *value, dunlin_error *err);
