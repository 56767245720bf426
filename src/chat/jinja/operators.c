// Truth, order and arithmetic.
#include "chat/jinja/operators.h"

#include <math.h>
#include <string.h>

const char *jj_operator_name(jj_operator op) {
  static const char *const names[JJ_OPERATOR_COUNT] = {"or",     "and", "==", "!=", "<", "<=", ">",  ">=", "in",
                                                       "not in", "+",   "-",  "~",  "*", "/",  "//", "%",  "**"};
  return names[op];
}

static const char *kind_name(jj_value v) {
  static const char *const names[] = {
      "an undefined value", "none",    "a boolean", "an integer",  "a float", "a string", "a list",    "a tuple",
      "a generator",        "a range", "a dict",    "a namespace", "a loop",  "a macro",  "a function"};
  return names[v.kind];
}

jj_value jj_cannot(jj *j, const char *action, jj_value v) {
  if (v.kind == JJ_UNDEFINED && v.size) return jj_raise(j, "'%.*s' is undefined", JJ_QUOTE(v));
  return jj_raise(j, "cannot %s %s", action, kind_name(v));
}

static jj_value mismatch(jj *j, jj_operator op, jj_value a, jj_value b) {
  if (a.kind == JJ_UNDEFINED || b.kind == JJ_UNDEFINED) return jj_cannot(j, "compute with", a.kind ? b : a);
  return jj_raise(j, "cannot apply '%s' to %s and %s", jj_operator_name(op), kind_name(a), kind_name(b));
}

jj_value jj_need_string(jj *j, jj_value v) {
  if (v.kind == JJ_STRING) return v;
  jj_cannot(j, "take a string from", v);
  return JJ_EMPTY(JJ_STRING);
}

int64_t jj_need_int(jj *j, jj_value v, int64_t fallback) {
  if (v.kind == JJ_INT || v.kind == JJ_BOOL) return v.integer;
  if (jj_given(v)) jj_cannot(j, "take an integer from", v);
  return fallback;
}

// ---- Truth and order ----

bool jj_truth(jj_value v) {
  if (jj_is_number(v)) return jj_real(v) != 0;
  return v.kind == JJ_GENERATOR || v.kind > JJ_DICT || (jj_given(v) && v.size);
}

static int order_numbers(jj_value a, jj_value b) {
  if (a.kind != JJ_FLOAT && b.kind != JJ_FLOAT) return (a.integer > b.integer) - (a.integer < b.integer);
  return jj_real(a) == jj_real(b) ? 0 : jj_real(a) < jj_real(b) ? -1 : 1;
}

// How many items at the start of two sequences are equal.
static size_t common_items(jj *j, jj_value a, jj_value b) {
  size_t i = 0;
  while (i < a.size && i < b.size && jj_equal(j, jj_at(a, i), jj_at(b, i))) i++;
  return i;
}

static bool same_contents(jj *j, jj_value a, jj_value b) {
  if (a.kind == JJ_STRING) return jj_spend(j, a.size / 32) && dn_str_equal(jj_bytes(a), jj_bytes(b));
  if (jj_is_sequence(a)) return common_items(j, a, b) == a.size;
  if (a.kind != JJ_DICT) return a.kind == JJ_NONE || (a.kind == JJ_NAMESPACE && a.members == b.members);
  for (size_t i = 0; i < a.size; i++) {
    const jj_value *other = jj_find(j, b, a.items[2 * i]);
    if (!other || !jj_equal(j, a.items[2 * i + 1], *other)) return false;
  }
  return true;
}

bool jj_equal(jj *j, jj_value a, jj_value b) {
  if (!jj_descend(j)) return false;
  bool equal = jj_is_number(a) && jj_is_number(b)
                   ? order_numbers(a, b) == 0
                   : a.kind == b.kind && (a.kind == JJ_UNDEFINED || (a.size == b.size && same_contents(j, a, b)));
  j->depth--;
  return equal;
}

// Negative, zero or positive. UTF-8 sorts as its code points do.
static int order(jj *j, jj_operator op, jj_value a, jj_value b) {
  if (!jj_descend(j)) return 0;
  size_t shorter = DN_MIN(a.size, b.size);
  int result = (a.size > b.size) - (a.size < b.size);
  if (jj_is_number(a) && jj_is_number(b)) {
    result = order_numbers(a, b);
  } else if (a.kind == b.kind && a.kind == JJ_STRING) {
    int bytes = shorter && jj_spend(j, shorter / 32) ? memcmp(a.text, b.text, shorter) : 0;
    if (bytes) result = bytes;
  } else if (a.kind == b.kind && jj_is_sequence(a)) {
    size_t i = common_items(j, a, b);
    if (i < shorter) result = order(j, op, jj_at(a, i), jj_at(b, i));
  } else {
    mismatch(j, op, a, b);
  }
  j->depth--;
  return result;
}

jj_value jj_sort_pairs(jj *j, jj_value pairs, bool reverse) {
  typedef struct {
    jj_value key, value;
  } pair;
  size_t n = pairs.size;
  pair *from = n > 1 ? jj_alloc(j, 2 * n, sizeof *from) : NULL;
  if (!from) return pairs;
  memcpy(from, pairs.items, n * sizeof *from);
  pair *to = from + n;
  for (size_t run = 1; run < n; run *= 2) { // merges runs of this length
    for (size_t at = 0; at < n;) {
      size_t left = at, middle = DN_MIN(at + run, n), right = middle, end = DN_MIN(middle + run, n);
      while (at < end) {
        int sign = left < middle && right < end ? order(j, JJ_LT, from[right].key, from[left].key) : 0;
        to[at++] = from[left == middle || (reverse ? sign > 0 : sign < 0) ? right++ : left++];
      }
    }
    pair *merged = to;
    to = from;
    from = merged;
  }
  return (jj_value){JJ_DICT, .size = n, .items = &from->key};
}

static bool contains(jj *j, jj_value container, jj_value item) {
  if (container.kind == JJ_STRING) return jj_search(j, container, jj_need_string(j, item), false) != SIZE_MAX;
  if (container.kind == JJ_DICT) return jj_find(j, container, item) != NULL;
  jj_value items = jj_iterate(j, container);
  for (size_t i = 0; i < items.size && !j->failed; i++)
    if (jj_equal(j, jj_at(items, i), item)) return true;
  return false;
}

// ---- Arithmetic ----

static jj_value operate_on_floats(jj_operator op, double a, double b) {
  switch (op) {
  case JJ_ADD: return jj_float(a + b);
  case JJ_SUBTRACT: return jj_float(a - b);
  case JJ_MULTIPLY: return jj_float(a * b);
  case JJ_DIVIDE: return jj_float(a / b);
  case JJ_POWER: return jj_float(pow(a, b));
  default: {
    double rest = fmod(a, b); // Python's has the sign of the divisor
    if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
    return jj_float(op == JJ_MODULO ? copysign(rest, b) : round((a - rest) / b));
  }
  }
}

static jj_value operate_on_integers(jj *j, jj_operator op, int64_t a, int64_t b) {
  int64_t result = 1;
  bool overflow = false;
  switch (op) {
  case JJ_ADD: overflow = __builtin_add_overflow(a, b, &result); break;
  case JJ_SUBTRACT: overflow = __builtin_sub_overflow(a, b, &result); break;
  case JJ_MULTIPLY: overflow = __builtin_mul_overflow(a, b, &result); break;
  case JJ_POWER:
    while (b-- && !overflow && jj_spend(j, 1)) overflow = __builtin_mul_overflow(result, a, &result);
    break;
  default:
    if ((overflow = a == INT64_MIN && b == -1)) break;
    bool rounded_up = a % b && (a < 0) != (b < 0); // C rounds towards zero, and Python down
    result = op == JJ_MODULO ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
  }
  return overflow ? jj_fail(j, DUNLIN_ERROR_UNSUPPORTED, "an integer passes 64 bits") : jj_int(result);
}

static bool is_joinable(jj_value v) { return v.kind >= JJ_STRING && v.kind <= JJ_TUPLE; }

static jj_value calculate(jj *j, jj_operator op, jj_value a, jj_value b) {
  if (jj_is_number(a) && jj_is_number(b)) {
    if (op >= JJ_DIVIDE && op <= JJ_MODULO && !jj_truth(b)) return jj_raise(j, "division by zero");
    bool whole = a.kind != JJ_FLOAT && b.kind != JJ_FLOAT && op != JJ_DIVIDE && !(op == JJ_POWER && b.integer < 0);
    return whole ? operate_on_integers(j, op, a.integer, b.integer) : operate_on_floats(op, jj_real(a), jj_real(b));
  }
  if (op == JJ_ADD && a.kind == b.kind && is_joinable(a)) {
    bool safe = a.safe || b.safe; // Jinja then escapes the other side, even with autoescaping off
    if (safe) a = jj_escape(j, a);
    jj_append(j, &a, safe ? jj_escape(j, b) : b);
    a.safe = safe;
    return a;
  }
  if (op == JJ_MULTIPLY && is_joinable(b) && jj_is_number(a)) return calculate(j, op, b, a);
  if (op == JJ_MULTIPLY && is_joinable(a) && jj_is_number(b)) {
    jj_value repeated = JJ_EMPTY(a.kind);
    for (int64_t n = jj_need_int(j, b, 0); n > 0 && jj_spend(j, 1); n--) jj_append(j, &repeated, a);
    return repeated;
  }
  return op == JJ_MODULO && a.kind == JJ_STRING ? jj_percent(j, a, b) : mismatch(j, op, a, b);
}

jj_value jj_operate(jj *j, jj_operator op, jj_value a, jj_value b) {
  switch (op) {
  case JJ_EQ: return jj_bool(jj_equal(j, a, b));
  case JJ_NE: return jj_bool(!jj_equal(j, a, b));
  case JJ_LT: return jj_bool(order(j, op, a, b) < 0);
  case JJ_LE: return jj_bool(order(j, op, a, b) <= 0);
  case JJ_GT: return jj_bool(order(j, op, a, b) > 0);
  case JJ_GE: return jj_bool(order(j, op, a, b) >= 0);
  case JJ_IN: return jj_bool(contains(j, b, a));
  case JJ_NOT_IN: return jj_bool(!contains(j, b, a));
  case JJ_CONCAT:
    a = jj_str(j, a);
    jj_append(j, &a, jj_str(j, b));
    a.safe = false;
    return a;
  default: return calculate(j, op, a, b);
  }
}
