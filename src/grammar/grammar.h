// A context-free grammar over bytes and control tokens, as a graph of small nodes.
// Failure is sticky: build freely, then ask dn_grammar_finish.
#pragma once

#include "base/base.h"

typedef uint32_t dn_rule;      // a node's index
enum { DN_NOTHING, DN_EMPTY }; // the rules that match no text at all, and only the empty one
#define DN_UNBOUNDED UINT32_MAX

typedef struct {
  enum {
    DN_NODE_NOTHING,
    DN_NODE_EMPTY,
    DN_NODE_BYTE,   // from a to b
    DN_NODE_TEXT,   // b bytes at offset a of the grammar's text
    DN_NODE_TOKEN,  // the control token a
    DN_NODE_THEN,   // rule a, then rule b
    DN_NODE_EITHER, // rule a or rule b
    DN_NODE_REPEAT, // rule a, from b to c times
  } kind;
  uint32_t a, b, c;
  bool productive; // it matches some text. Matching enters no other, so it never meets a dead end
} dn_node;

typedef struct {
  dn_buf nodes, text;
  dn_rule character, raw_character; // any one of a JSON string, and of a string that has no escapes
  // What ends the latter: a text or a token, or DN_NOTHING. No other rule can match `fence_text`, even in part with
  // its neighbours. That text ends in '>', and has its first byte once.
  dn_rule fence;
  const char *fence_text;
  size_t work;
  dunlin_error failure;
} dn_grammar;

void dn_grammar_start(dn_grammar *g);
// Settles which recursive rules are productive, and reports any failure.
bool dn_grammar_finish(dn_grammar *g, dunlin_error *err);
void dn_grammar_free(dn_grammar *g);

static inline dn_node *dn_node_at(const dn_grammar *g, dn_rule rule) { return (dn_node *)(void *)g->nodes.data + rule; }

// Fails for a fault in the caller's input, and returns DN_NOTHING.
dn_rule dn_refuse(dn_grammar *g, const char *format, ...) DN_PRINTF(2, 3);
// Counts small steps against a limit, which keeps hostile input quick. False once anything has failed.
bool dn_spend(dn_grammar *g, size_t steps);
// Fails if `buffer` has, and frees it.
void dn_grammar_release(dn_grammar *g, dn_buf *buffer);

dn_rule dn_byte(dn_grammar *g, uint8_t low, uint8_t high);
dn_rule dn_bytes(dn_grammar *g, dn_str text);
static inline dn_rule dn_text(dn_grammar *g, const char *text) { return dn_bytes(g, dn_str_of(text)); }
dn_rule dn_control(dn_grammar *g, uint32_t token);
dn_rule dn_then(dn_grammar *g, dn_rule first, dn_rule second);
static inline dn_rule dn_then3(dn_grammar *g, dn_rule a, dn_rule b, dn_rule c) {
  return dn_then(g, a, dn_then(g, b, c));
}
dn_rule dn_either(dn_grammar *g, dn_rule a, dn_rule b);
dn_rule dn_repeat(dn_grammar *g, dn_rule rule, uint32_t least, uint32_t most);
// The rules in a buffer one after the other. It frees the buffer.
dn_rule dn_sequence(dn_grammar *g, dn_buf *rules);
// A rule that can be used before it is defined, and so within itself.
dn_rule dn_declare(dn_grammar *g);
void dn_define(dn_grammar *g, dn_rule declared, dn_rule definition);

// ---- JSON ----

// The inside of the JSON strings, or of the `raw` ones, in which a regular expression finds a match.
dn_rule dn_pattern(dn_grammar *g, dn_str pattern, bool raw);
// Makes `g->character` and `g->raw_character`.
void dn_make_characters(dn_grammar *g);

typedef struct {
  double value; // infinite if there is none
  bool exclusive;
} dn_bound;

dn_rule dn_number(dn_grammar *g, dn_bound low, dn_bound high, bool fractions);
// Values that this schema accepts: see docs/structured-output.md. The grammar must have the notation's fence.
dn_rule dn_schema(dn_grammar *g, dn_str schema, dunlin_notation notation);
