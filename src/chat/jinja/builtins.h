// Filters, tests, global functions and methods. Each is one row in the table of the file that implements it.
#pragma once

#include "chat/jinja/operators.h"

// How a builtin is reached.
#define JJ_FILTER 1u
#define JJ_TEST 2u
#define JJ_GLOBAL 4u
#define JJ_STRING_METHOD 8u
#define JJ_DICT_METHOD 16u

typedef struct {
  jj_value positional, named; // a list and a dict
} jj_arguments;

typedef struct {
  jj *j;
  jj_value self;     // what is filtered or tested, or whose method this is
  jj_value arg[4];   // in the order of `parameters`; undefined where left out
  jj_arguments rest; // all the arguments, if `parameters` is NULL
  unsigned variant;
} jj_call;

typedef struct jj_builtin {
  const char *names; // with a space between them; NULL ends a table
  unsigned roles;
  jj_value (*run)(jj_call *call);
  const char *parameters; // their names, likewise
  unsigned variant;       // tells apart the rows that share a function
} jj_builtin;

extern const jj_builtin jj_scalar_builtins[], jj_string_builtins[], jj_collection_builtins[];

// NULL if there is none.
const jj_builtin *jj_find_builtin(jj *j, unsigned role, jj_value name);
// The same for a filter or test, failing if there is none.
const jj_builtin *jj_need_builtin(jj *j, unsigned role, jj_value name);
jj_value jj_invoke(jj *j, const jj_builtin *builtin, jj_value self, jj_arguments arguments);
