#include "grammar/automaton.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_STATES = 1 << 15, MAX_STACKS = 1 << 21, MAX_WORK = 1 << 23 };

// Stack zero is the empty one.
typedef struct {
  dn_rule rule;
  uint32_t done; // bytes of a text, or turns of a repeat
  uint32_t rest;
  uint32_t round; // in which it was last met
} stack;

static stack *stack_at(const dn_automaton *a, uint32_t i) { return (stack *)(void *)a->stacks.data + i; }
static uint32_t *words(const dn_buf *buffer) { return (uint32_t *)(void *)buffer->data; }
static uint32_t word_count(const dn_buf *buffer) { return (uint32_t)(buffer->size / sizeof(uint32_t)); }

static bool sound(dn_automaton *a) {
  if (a->failure.status) return false;
  if (a->stacks.failed || a->states.failed || a->members.failed || a->waiting.failed)
    return dn_out_of_memory(&a->failure);
  return (a->work < MAX_WORK && dn_state_count(a) < MAX_STATES && a->stack_index.used < MAX_STACKS) ||
         dn_fail(&a->failure, DUNLIN_ERROR_ARGUMENT, "the schema leaves too many ways open to be enforced");
}

// ---- Numbering ----

static uint32_t hash_words(const uint32_t *items, size_t count) {
  uint64_t hash = 0;
  for (size_t i = 0; i < count; i++) hash = (hash ^ hash >> 29 ^ items[i]) * 0x9e3779b97f4a7c15;
  return (uint32_t)(hash >> 32);
}

typedef struct {
  const uint32_t *items;
  size_t count;
} key;

static key stack_key(const dn_automaton *a, uint32_t i) { return (key){(const void *)stack_at(a, i), 3}; }

static key state_key(const dn_automaton *a, uint32_t i) {
  return (key){words(&a->members) + dn_state_at(a, i)->first, dn_state_at(a, i)->count + 1};
}

static uint32_t fenced_size(const dn_automaton *a, uint32_t i) {
  return words(&a->members)[dn_state_at(a, i)->first + dn_state_at(a, i)->count];
}

typedef key key_fn(const dn_automaton *a, uint32_t i);

static uint32_t *find(const dn_automaton *a, const dn_index *index, key_fn *key_of, key wanted) {
  for (uint32_t at = hash_words(wanted.items, wanted.count);; at++) {
    uint32_t *slot = &index->slots[at & (index->size - 1)];
    if (!*slot) return slot;
    key k = key_of(a, *slot);
    if (k.count == wanted.count && memcmp(k.items, wanted.items, k.count * sizeof *k.items) == 0) return slot;
  }
}

// The slot that holds the key's number, or is to. NULL once anything has failed.
static uint32_t *look_up(dn_automaton *a, dn_index *index, key_fn *key_of, key wanted) {
  if (!sound(a)) return NULL;
  if (index->used >= index->size / 2) {
    dn_index larger = {NULL, DN_MAX(2 * index->size, 256), index->used};
    if (!(larger.slots = calloc(larger.size, sizeof *larger.slots))) return (void)dn_out_of_memory(&a->failure), NULL;
    for (uint32_t i = 0; i < index->size; i++)
      if (index->slots[i]) *find(a, &larger, key_of, key_of(a, index->slots[i])) = index->slots[i];
    free(index->slots);
    *index = larger;
  }
  uint32_t *slot = find(a, index, key_of, wanted);
  index->used += !*slot;
  return slot;
}

static uint32_t push(dn_automaton *a, dn_rule rule, uint32_t done, uint32_t rest) {
  uint32_t *slot = look_up(a, &a->stack_index, stack_key, (key){(uint32_t[]){rule, done, rest}, 3});
  if (!slot || *slot) return slot ? *slot : 0;
  dn_buf_add(&a->stacks, &(stack){rule, done, rest}, sizeof(stack));
  return sound(a) ? *slot = a->stack_index.used : 0;
}

// Numbers the state whose stacks are the last of `members`, from `first` on.
static uint32_t number_state(dn_automaton *a, uint32_t first, uint32_t fenced, bool accepts, uint32_t free_run) {
  uint32_t count = word_count(&a->members) - first;
  dn_buf_add(&a->members, &fenced, sizeof fenced);
  uint32_t *slot =
      count && sound(a) ? look_up(a, &a->state_index, state_key, (key){words(&a->members) + first, count + 1}) : NULL;
  if (!slot || *slot) {
    dn_buf_truncate(&a->members, first * sizeof first);
    return slot ? *slot : DN_DEAD;
  }
  dn_buf_add(&a->states, &(dn_state){{0}, first, count, accepts, free_run}, sizeof(dn_state));
  return sound(a) ? *slot = (uint32_t)dn_state_count(a) - 1 : DN_DEAD;
}

// ---- Stepping ----

static void defer(dn_automaton *a, uint32_t i) { dn_buf_add(&a->waiting, &i, sizeof i); }

static void enter(dn_automaton *a, dn_rule rule, uint32_t rest) {
  if (dn_node_at(a->grammar, rule)->productive) defer(a, push(a, rule, 0, rest));
}

static int ascending(const void *a, const void *b) {
  return (*(const uint32_t *)a > *(const uint32_t *)b) - (*(const uint32_t *)a < *(const uint32_t *)b);
}

// Unfolds the waiting stacks until each is empty or has a byte or token on top.
static uint32_t settle(dn_automaton *a, uint32_t fenced) {
  uint32_t first = word_count(&a->members), free_run = 0;
  bool alone = word_count(&a->waiting) == 1, accepts = false;
  for (a->round++; a->waiting.size && sound(a); a->work += 4) {
    uint32_t i = words(&a->waiting)[word_count(&a->waiting) - 1];
    dn_buf_truncate(&a->waiting, a->waiting.size - sizeof i);
    stack top = *stack_at(a, i);
    if (top.round == a->round) continue;
    stack_at(a, i)->round = a->round;
    accepts |= !i;
    const dn_node *node = dn_node_at(a->grammar, top.rule);
    switch (node->kind) {
    case DN_NODE_EMPTY: defer(a, top.rest); break;
    case DN_NODE_THEN: enter(a, node->a, push(a, node->b, 0, top.rest)); break;
    case DN_NODE_EITHER:
      enter(a, node->a, top.rest);
      enter(a, node->b, top.rest);
      break;
    case DN_NODE_REPEAT: {
      bool endless = node->c == DN_UNBOUNDED; // then turns past the least are all alike
      if (top.done >= node->b) defer(a, top.rest);
      if (top.done < node->c)
        enter(a, node->a, push(a, top.rule, top.done + (!endless || top.done < node->b), top.rest));
      if ((node->a == a->grammar->character || node->a == a->grammar->raw_character) && (endless || alone))
        free_run = endless ? DN_UNBOUNDED : node->c - top.done;
      break;
    }
    default: dn_buf_add(&a->members, &i, sizeof i);
    }
  }
  if (!sound(a) || word_count(&a->members) == first) return DN_DEAD;
  qsort(words(&a->members) + first, word_count(&a->members) - first, sizeof first, ascending);
  return number_state(a, first, fenced, accepts, free_run);
}

static void add_basics(dn_automaton *a) {
  dn_buf_add(&a->stacks, &(stack){DN_NOTHING}, sizeof(stack));
  for (int i = 0; i <= DN_DEAD; i++) dn_buf_add(&a->states, &(dn_state){0}, sizeof(dn_state));
}

uint32_t dn_automaton_start(dn_automaton *a, dn_rule rule) {
  add_basics(a);
  enter(a, rule, 0);
  return settle(a, 0);
}

void dn_automaton_free(dn_automaton *a) {
  dn_buf_free(&a->stacks);
  dn_buf_free(&a->states);
  dn_buf_free(&a->members);
  dn_buf_free(&a->waiting);
  free(a->stack_index.slots);
  free(a->state_index.slots);
}

uint32_t dn_state_after(dn_automaton *a, uint32_t state, uint32_t symbol) {
  if (!sound(a) || state == DN_DEAD) return DN_DEAD;
  const dn_state *from = dn_state_at(a, state);
  const uint8_t *fence = (const uint8_t *)a->grammar->fence_text;
  uint32_t fenced = fence ? fenced_size(a, state) : 0;
  if (fence) fenced = symbol == fence[fenced] ? fenced + 1 : symbol == *fence;
  bool at_fence = fence && !fence[fenced];
  for (uint32_t i = from->first; i < from->first + from->count; i++) {
    stack top = *stack_at(a, words(&a->members)[i]);
    const dn_node *node = dn_node_at(a->grammar, top.rule);
    if (at_fence && top.rule != a->grammar->fence) continue;
    if (node->kind == DN_NODE_TEXT && (uint8_t)a->grammar->text.data[node->a + top.done] == symbol)
      defer(a, top.done + 1 < node->b ? push(a, top.rule, top.done + 1, top.rest) : top.rest);
    if ((node->kind == DN_NODE_BYTE && node->a <= symbol && symbol <= node->b) ||
        (node->kind == DN_NODE_TOKEN && 256 + node->a == symbol))
      defer(a, top.rest);
  }
  a->work += from->count / 4;
  uint32_t next = settle(a, at_fence ? 0 : fenced);
  if (symbol < 256) dn_state_at(a, state)->next[symbol] = next;
  return next;
}

void dn_state_allow_controls(const dn_automaton *a, uint32_t state, uint32_t *mask) {
  const dn_state *at = dn_state_at(a, state);
  for (uint32_t i = at->first; i < at->first + at->count; i++) {
    const dn_node *node = dn_node_at(a->grammar, stack_at(a, words(&a->members)[i])->rule);
    if (node->kind == DN_NODE_TOKEN) mask[node->a / 32] |= 1U << node->a % 32;
  }
}

// A stack's number is above its rest's. So one pass down finds those in use, and one pass up copies them, leaving
// their new numbers in `round`.
uint32_t dn_automaton_forget(dn_automaton *a, uint32_t state) {
  if (!sound(a) || state == DN_DEAD) return DN_DEAD;
  dn_automaton old = *a;
  key members = state_key(&old, state);
  members.count--;
  uint32_t in_use = old.round + 1;
  for (size_t i = 0; i < members.count; i++) stack_at(&old, members.items[i])->round = in_use;
  for (uint32_t i = old.stack_index.used; i; i--)
    if (stack_at(&old, i)->round == in_use) stack_at(&old, stack_at(&old, i)->rest)->round = in_use;
  stack_at(&old, 0)->round = 0;
  *a = (dn_automaton){old.grammar};
  add_basics(a);
  for (stack *s = stack_at(&old, 1); s <= stack_at(&old, old.stack_index.used); s++)
    if (s->round == in_use) s->round = push(a, s->rule, s->done, stack_at(&old, s->rest)->round);
  for (size_t i = 0; i < members.count; i++)
    dn_buf_add(&a->members, &stack_at(&old, members.items[i])->round, sizeof(uint32_t));
  state = number_state(a, 0, fenced_size(&old, state), dn_state_at(&old, state)->accepts,
                       dn_state_at(&old, state)->free_run);
  dn_automaton_free(&old);
  return state;
}
