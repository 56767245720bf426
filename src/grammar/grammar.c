#include "grammar/grammar.h"

#include <stdio.h>

enum { MAX_NODES = 400000, MAX_TEXT = 1 << 22, MAX_WORK = 20000000, MAX_PASSES = 128 };

static size_t node_count(const dn_grammar *g) { return g->nodes.size / sizeof(dn_node); }

dn_rule dn_refuse(dn_grammar *g, const char *format, ...) {
  if (g->failure.status) return DN_NOTHING;
  char message[sizeof g->failure.message];
  va_list args;
  va_start(args, format);
  (void)vsnprintf(message, sizeof message, format, args);
  va_end(args);
  dn_error_set(&g->failure, DUNLIN_ERROR_ARGUMENT, "%s", message);
  return DN_NOTHING;
}

bool dn_spend(dn_grammar *g, size_t steps) {
  if (!g->failure.status && ((g->work += steps) > MAX_WORK || node_count(g) >= MAX_NODES || g->text.size > MAX_TEXT))
    dn_refuse(g, "the schema is too large: enforcing it takes more than %d rules or %d steps", MAX_NODES, MAX_WORK);
  return !g->failure.status;
}

static bool check(dn_grammar *g, const dn_buf *buffer) {
  if (buffer->failed && !g->failure.status) (void)dn_out_of_memory(&g->failure);
  return !g->failure.status;
}

void dn_grammar_release(dn_grammar *g, dn_buf *buffer) {
  check(g, buffer);
  dn_buf_free(buffer);
}

static bool is_productive(const dn_grammar *g, const dn_node *node) {
  switch (node->kind) {
  case DN_NODE_NOTHING: return false;
  case DN_NODE_THEN: return dn_node_at(g, node->a)->productive && dn_node_at(g, node->b)->productive;
  case DN_NODE_EITHER: return dn_node_at(g, node->a)->productive || dn_node_at(g, node->b)->productive;
  case DN_NODE_REPEAT: return dn_node_at(g, node->a)->productive || !node->b;
  default: return true;
  }
}

static dn_rule add(dn_grammar *g, dn_node node) {
  if (!dn_spend(g, 1)) return DN_NOTHING;
  node.productive = is_productive(g, &node);
  dn_buf_add(&g->nodes, &node, sizeof node);
  return check(g, &g->nodes) ? (dn_rule)node_count(g) - 1 : DN_NOTHING;
}

void dn_grammar_start(dn_grammar *g) {
  *g = (dn_grammar){0};
  add(g, (dn_node){DN_NODE_NOTHING});
  add(g, (dn_node){DN_NODE_EMPTY});
  dn_make_characters(g);
}

// Only a use ahead of a definition takes another pass. A rule that is missed by the last is merely never entered.
bool dn_grammar_finish(dn_grammar *g, dunlin_error *err) {
  if (g->failure.status) return dn_fail_as(err, &g->failure);
  bool changed = true;
  for (int pass = 0; changed && pass < MAX_PASSES; pass++) {
    changed = false;
    for (dn_node *node = dn_node_at(g, 0); node < dn_node_at(g, (dn_rule)node_count(g)); node++)
      if (!node->productive && is_productive(g, node)) changed = node->productive = true;
  }
  return true;
}

void dn_grammar_free(dn_grammar *g) {
  dn_buf_free(&g->nodes);
  dn_buf_free(&g->text);
}

dn_rule dn_byte(dn_grammar *g, uint8_t low, uint8_t high) {
  return low > high ? DN_NOTHING : add(g, (dn_node){DN_NODE_BYTE, low, high});
}

dn_rule dn_bytes(dn_grammar *g, dn_str text) {
  if (!text.size) return DN_EMPTY;
  if (!dn_spend(g, text.size)) return DN_NOTHING;
  dn_node node = {DN_NODE_TEXT, (uint32_t)g->text.size, (uint32_t)text.size};
  dn_buf_add(&g->text, text.data, text.size);
  return check(g, &g->text) ? add(g, node) : DN_NOTHING;
}

dn_rule dn_control(dn_grammar *g, uint32_t token) { return add(g, (dn_node){DN_NODE_TOKEN, token}); }

dn_rule dn_then(dn_grammar *g, dn_rule first, dn_rule second) {
  if (first == DN_NOTHING || second == DN_EMPTY) return first;
  if (first == DN_EMPTY || second == DN_NOTHING) return second;
  return add(g, (dn_node){DN_NODE_THEN, first, second});
}

dn_rule dn_either(dn_grammar *g, dn_rule a, dn_rule b) {
  if (a == DN_NOTHING || b == DN_NOTHING) return a + b;
  return add(g, (dn_node){DN_NODE_EITHER, a, b});
}

dn_rule dn_repeat(dn_grammar *g, dn_rule rule, uint32_t least, uint32_t most) {
  return least > most ? DN_NOTHING : !most ? DN_EMPTY : add(g, (dn_node){DN_NODE_REPEAT, rule, least, most});
}

// Nested to the right, so that matching it keeps the stack short.
dn_rule dn_sequence(dn_grammar *g, dn_buf *rules) {
  dn_rule rest = DN_EMPTY;
  for (size_t i = rules->size / sizeof rest; i--;) rest = dn_then(g, ((dn_rule *)(void *)rules->data)[i], rest);
  dn_grammar_release(g, rules);
  return rest;
}

dn_rule dn_declare(dn_grammar *g) { return add(g, (dn_node){DN_NODE_EITHER, DN_NOTHING, DN_NOTHING}); }

void dn_define(dn_grammar *g, dn_rule declared, dn_rule definition) {
  if (g->failure.status) return;
  dn_node_at(g, declared)->a = definition;
  dn_node_at(g, declared)->productive = dn_node_at(g, definition)->productive;
}
