// Turns the arguments of a call, in a notation other than JSON, into JSON as they come. Whatever the model writes,
// arguments that it ends are a JSON object.
#pragma once

#include "grammar/notation.h"

// Start it as {0}. It can be used for one call after another.
typedef struct {
  dunlin_notation notation;
  dn_str schema;
  enum { DN_BETWEEN, DN_IN_WORD, DN_IN_QUOTES, DN_BEFORE_TEXT, DN_IN_TEXT } state;
  enum { DN_AT_FIRST, DN_AFTER_KEY, DN_AFTER_VALUE } place; // in the innermost object or array
  dn_buf closers;                                           // the brackets that are awaited
  dn_buf held;
  dn_reading reading; // of the text that runs up to the fence
  char quote;
} dn_arguments;

// The byte after a tool's name that opens its arguments.
char dn_arguments_opener(dunlin_notation notation);
// Comes after that byte, for which the caller writes "{". `schema` is the tool's, and is borrowed.
void dn_arguments_start(dn_arguments *a, dunlin_notation notation, dn_str schema);
// Returns whether the arguments have ended. Running out of memory fails `json`.
bool dn_arguments_add(dn_arguments *a, char c, dn_buf *json);
void dn_arguments_free(dn_arguments *a);
