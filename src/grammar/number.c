// JSON numbers between two bounds. With so many decimals they are a range of integers with a point among the digits.
#include <math.h>

#include "grammar/grammar.h"

enum { MAX_DIGITS = 15, MAX_DECIMALS = 8 }; // a double holds so many digits exactly

typedef struct {
  dn_grammar *g;
  int decimals;
  dn_rule point;
  dn_rule any[MAX_DIGITS + 1]; // [n]: the last n digits, whatever they are
} writer;

static int64_t power_of_ten(int n) { return n ? 10 * power_of_ten(n - 1) : 1; }

// One digit of a range, and `rest` for the `after` digits that follow it.
static dn_rule digit(const writer *w, int64_t low, int64_t high, int after, dn_rule rest) {
  dn_rule first = dn_byte(w->g, (uint8_t)('0' + low), (uint8_t)('0' + high));
  return dn_then3(w->g, first, after && after == w->decimals ? w->point : DN_EMPTY, rest);
}

// From `low` to `high`, padded with zeros to so many digits.
static dn_rule padded(const writer *w, int64_t low, int64_t high, int digits) {
  if (!digits) return DN_EMPTY;
  int after = digits - 1;
  int64_t unit = power_of_ten(after), first = low / unit, last = high / unit;
  if (first == last) return digit(w, first, last, after, padded(w, low % unit, high % unit, after));
  dn_rule edges = DN_NOTHING;
  if (low % unit) edges = padded(w, low, ++first * unit - 1, digits);
  if (high % unit != unit - 1) edges = dn_either(w->g, edges, padded(w, last-- * unit, high, digits));
  return dn_either(w->g, edges, digit(w, first, last, after, w->any[after]));
}

static dn_rule magnitudes(const writer *w, int64_t low, int64_t high) {
  dn_rule rule = DN_NOTHING;
  for (int digits = w->decimals + 1; digits <= MAX_DIGITS; digits++) {
    int64_t from = DN_MAX(low, digits == w->decimals + 1 ? 0 : power_of_ten(digits - 1));
    int64_t to = DN_MIN(high, power_of_ten(digits) - 1);
    if (from <= to) rule = dn_either(w->g, rule, padded(w, from, to, digits));
  }
  return rule;
}

// The least n for which n / scale passes a lower bound. That quotient is the very double that a reader parses.
static int64_t least_above(dn_bound bound, double scale) {
  double most = (double)power_of_ten(MAX_DIGITS), n = fmax(fmin(floor(bound.value * scale) - 1, most), -most);
  while (n < most && (n / scale < bound.value || (n / scale == bound.value && bound.exclusive))) n++;
  return (int64_t)n;
}

dn_rule dn_number(dn_grammar *g, dn_bound low, dn_bound high, bool fractions) {
  if (isinf(low.value) && isinf(high.value))
    return dn_pattern(
        g, dn_str_of(fractions ? "^-?(0|[1-9]\\d{0,17})(\\.\\d{1,17})?([eE][-+]?\\d\\d?)?$" : "^-?(0|[1-9]\\d{0,17})$"),
        false);
  writer w = {g, 0, dn_text(g, "."), {DN_EMPTY}};
  dn_rule positive = DN_NOTHING, negative = DN_NOTHING;
  for (; w.decimals <= (fractions ? MAX_DECIMALS : 0); w.decimals++) {
    for (int n = 0; n < MAX_DIGITS; n++) w.any[n + 1] = digit(&w, 0, 9, n, w.any[n]);
    double scale = (double)power_of_ten(w.decimals);
    int64_t from = least_above(low, scale), to = -least_above((dn_bound){-high.value, high.exclusive}, scale);
    positive = dn_either(g, positive, magnitudes(&w, DN_MAX(from, 0), to));
    negative = dn_either(g, negative, magnitudes(&w, DN_MAX(-to, 1), -from));
  }
  return dn_either(g, positive, dn_then(g, dn_text(g, "-"), negative));
}
