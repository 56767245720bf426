// What Python does with values: truth, order, arithmetic, subscripts and printing.
#pragma once

#include "chat/jinja/jinja.h"

// ---- operators.c ----

typedef enum {
  JJ_OR,
  JJ_AND,
  JJ_EQ,
  JJ_NE,
  JJ_LT,
  JJ_LE,
  JJ_GT,
  JJ_GE,
  JJ_IN,
  JJ_NOT_IN,
  JJ_ADD,
  JJ_SUBTRACT,
  JJ_CONCAT,
  JJ_MULTIPLY,
  JJ_DIVIDE,
  JJ_FLOOR_DIVIDE,
  JJ_MODULO,
  JJ_POWER,
  JJ_OPERATOR_COUNT,
} jj_operator;

const char *jj_operator_name(jj_operator op);
// Any but JJ_OR and JJ_AND, which may leave their second operand unevaluated.
jj_value jj_operate(jj *j, jj_operator op, jj_value a, jj_value b);

static inline bool jj_is_number(jj_value v) { return v.kind >= JJ_BOOL && v.kind <= JJ_FLOAT; }
static inline bool jj_is_sequence(jj_value v) { return v.kind >= JJ_LIST && v.kind <= JJ_RANGE; }
static inline double jj_real(jj_value number) { return number.kind == JJ_FLOAT ? number.real : (double)number.integer; }
// Whether an optional argument has a value.
static inline bool jj_given(jj_value v) { return v.kind != JJ_UNDEFINED && v.kind != JJ_NONE; }

// Fails with "cannot `action` a list", or "`name` is undefined".
jj_value jj_cannot(jj *j, const char *action, jj_value v);
// Each fails for another kind. `fallback` stands for a value that is not given.
jj_value jj_need_string(jj *j, jj_value v);
int64_t jj_need_int(jj *j, jj_value v, int64_t fallback);

bool jj_truth(jj_value v);
bool jj_equal(jj *j, jj_value a, jj_value b);
// A copy of a dict, or of any pairs held as one, stably sorted by key.
jj_value jj_sort_pairs(jj *j, jj_value pairs, bool reverse);

// ---- access.c ----

// What a loop over `v` visits, as a sequence to read with jj_at.
jj_value jj_iterate(jj *j, jj_value v);
jj_value jj_at(jj_value sequence, size_t index);
// A dict's key and value, as a tuple.
jj_value jj_pair_at(jj_value dict, size_t index);
jj_value jj_list(jj *j, jj_value v);
// In characters, for a string.
size_t jj_length(jj *j, jj_value v);
// `v.key` finds a method before an item, and `v[key]` an item before a method.
jj_value jj_subscript(jj *j, jj_value v, jj_value key, bool method_first);
jj_value jj_slice(jj *j, jj_value v, jj_value start, jj_value stop, jj_value step);

// ---- print.c ----

typedef struct {
  bool json; // else Python's repr
  bool ascii, sort_keys;
  jj_value indent; // a string, or undefined for one line
  jj_value comma, colon;
} jj_style;

void jj_write(jj *j, jj_value *out, jj_value v, const jj_style *style);
// Python's str().
jj_value jj_str(jj *j, jj_value v);
// HTML escaping, unless the value is safe already.
jj_value jj_escape(jj *j, jj_value v);
// A decimal integer or float, or an undefined value.
jj_value jj_read_number(dn_str text);

// ---- strings.c ----

// Python's str.isspace.
bool jj_is_space(int32_t code);
// The offset of the first or last `needle`, or SIZE_MAX.
size_t jj_search(jj *j, jj_value string, jj_value needle, bool last);
jj_value jj_trim(jj *j, jj_value string);
jj_value jj_join(jj *j, jj_value items, jj_value separator);
// A string as it is, or a number as that many spaces.
jj_value jj_indentation(jj *j, jj_value width);
jj_value jj_lower(jj *j, jj_value string);
// `format % values`.
jj_value jj_percent(jj *j, jj_value format, jj_value values);
