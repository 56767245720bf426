// The ways of writing a value: JSON, and the notations in which models write the arguments of a call.
#pragma once

#include "grammar/demands.h"

// The text that ends a string in a notation that has no escapes, or NULL.
static inline const char *dn_fence_of(dunlin_notation notation) {
  return notation == DUNLIN_NOTATION_GEMMA ? "<|\"|>" : notation == DUNLIN_NOTATION_XML ? "</parameter>" : NULL;
}

// XML does not say whether 12 is a string, so the tool's schema decides, for the masks and the reader alike.
typedef enum {
  DN_READ_VALUE, // JSON, or else a string
  DN_READ_TEXT,
  DN_READ_TEXT_OR_NULL,
} dn_reading;

// For any schema, even one that cannot be enforced. False: out of memory.
bool dn_parameter_reading(dn_str schema, dn_str name, dn_reading *reading);

// ---- For compiling schemas ----

// How one value is written. The first four are the outermost values of the notations.
typedef enum {
  DN_STYLE_JSON = DUNLIN_NOTATION_JSON,
  DN_STYLE_GEMMA = DUNLIN_NOTATION_GEMMA,
  DN_STYLE_KEYWORDS = DUNLIN_NOTATION_PYTHON,
  DN_STYLE_ELEMENTS = DUNLIN_NOTATION_XML,
  DN_STYLE_PYTHON, // JSON, or True, False and None
  DN_STYLE_ELEMENT_VALUE,
  DN_STYLE_ELEMENT_TEXT,
  DN_STYLE_COUNT,
} dn_style_name;

typedef struct dn_style {
  dn_rule quote, space, comma, null, truths[2];
  dn_rule braces[2], before_key, after_key, after_value; // of an object
  bool raw;                                              // strings have no escapes
  bool bare_keys, sorted_keys;
  dn_style_name inner; // of items and members, except in DN_STYLE_ELEMENTS
} dn_style;

typedef struct {
  dn_document doc;
  dn_style styles[DN_STYLE_COUNT];
} dn_writer;

// The grammar must have the notation's fence.
void dn_writer_start(dn_writer *w, dunlin_notation notation);
// `name` is NULL for a member that no "properties" names.
dn_style_name dn_member_style(const dn_writer *w, dn_style_name object, yyjson_val *name);
dn_rule dn_key(const dn_writer *w, dn_style_name object, yyjson_val *name);
dn_rule dn_member(const dn_writer *w, dn_style_name object, dn_rule key, dn_rule value);
dn_rule dn_literal(const dn_writer *w, dn_style_name name, yyjson_val *value);
