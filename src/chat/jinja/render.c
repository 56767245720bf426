// Walks a template's tree.
#include "chat/jinja/syntax.h"

typedef struct binding {
  dn_str name;
  jj_value value;
  struct binding *next;
} binding;

// The template, each pass of a loop, each macro call and each captured block has a scope, on the C stack.
typedef struct scope {
  binding *bindings;
  struct scope *outer;  // where names are looked up next
  struct scope *caller; // what was current before it
  uint64_t id;
} scope;

typedef struct {
  jj *j;
  jj_value variables;
  scope *scope;
  uint64_t scopes_made;
  binding *unused;     // from scopes that have ended, so that a loop allocates nothing for its passes
  const jj_node *jump; // the break or continue that is under way
} renderer;

// A loop's `if` is applied as items are needed, since the body may change what it tests.
typedef struct jj_loop {
  jj_value source, items; // before and after that filter
  size_t tested, index;
  const jj_node *node;
  scope *outer; // NULL without a filter, and once the loop has ended
} jj_loop;

static jj_value evaluate(renderer *r, const jj_node *node);
static void execute(renderer *r, const jj_node *statements, jj_value *out);

// ---- Scopes ----

static void enter(renderer *r, scope *s, scope *outer) {
  *s = (scope){.outer = outer, .caller = r->scope, .id = r->scopes_made++};
  r->scope = s;
}

static void leave(renderer *r, scope *s) {
  for (binding *b; (b = s->bindings); r->unused = b) {
    s->bindings = b->next;
    b->next = r->unused;
  }
  r->scope = s->caller;
}

static binding *find_binding(renderer *r, const scope *s, jj_value name) {
  binding *b = s->bindings;
  while (b && !dn_str_equal(b->name, jj_bytes(name)) && jj_spend(r->j, 1)) b = b->next;
  return b;
}

static void bind(renderer *r, jj_value name, jj_value value) {
  binding *b = find_binding(r, r->scope, name);
  if (!b) {
    if (!(b = r->unused ? r->unused : jj_alloc(r->j, 1, sizeof *b))) return;
    r->unused = b->next;
    *b = (binding){jj_bytes(name), .next = r->scope->bindings};
    r->scope->bindings = b;
  }
  b->value = value;
}

static jj_value undefined(jj_value name) { return (jj_value){JJ_UNDEFINED, .size = name.size, .text = name.text}; }

static jj_value look_up(renderer *r, jj_value name) {
  for (const scope *s = r->scope; s; s = s->outer) {
    const binding *b = find_binding(r, s, name);
    if (b) return b->value;
  }
  const jj_value *variable = jj_find(r->j, r->variables, name);
  if (variable) return *variable;
  const jj_builtin *global = jj_find_builtin(r->j, JJ_GLOBAL, name);
  return global ? (jj_value){JJ_BUILTIN, .builtin = global} : undefined(name);
}

static void assign(renderer *r, const jj_node *target, jj_value value) {
  jj *j = r->j;
  if (!jj_descend(j)) return;
  if (target->kind == JJ_NODE_NAME) {
    bind(r, target->value, value);
  } else if (target->kind == JJ_NODE_ATTRIBUTE) {
    jj_value owner = evaluate(r, target->a);
    if (owner.kind == JJ_NAMESPACE)
      jj_set(j, owner.members, target->value, value);
    else
      jj_cannot(j, "set an attribute of", owner);
  } else {
    jj_value items = jj_iterate(j, value);
    size_t i = 0;
    for (const jj_node *part = target->a; part; part = part->next, i++)
      if (i < items.size) assign(r, part, jj_at(items, i));
    if (i != items.size) jj_raise(j, "cannot unpack %zu values into %zu names", items.size, i);
  }
  j->depth--;
}

static jj_value capture(renderer *r, const jj_node *statements) {
  jj_value out = JJ_EMPTY(JJ_STRING);
  scope s;
  enter(r, &s, r->scope);
  execute(r, statements, &out);
  leave(r, &s);
  return out;
}

// ---- Loops ----

// Whether the loop has an item at `index`.
static bool loop_reaches(renderer *r, jj_loop *loop, size_t index) {
  while (loop->outer && loop->items.size <= index && loop->tested < loop->source.size && !r->j->failed) {
    jj_value item = jj_at(loop->source, loop->tested++);
    scope s;
    enter(r, &s, loop->outer);
    assign(r, loop->node->a, item);
    if (jj_truth(evaluate(r, loop->node->c))) jj_push(r->j, &loop->items, item);
    leave(r, &s);
  }
  return index < loop->items.size;
}

static jj_value loop_attribute(renderer *r, jj_loop *loop, jj_value key) {
  dn_str name = jj_bytes(key);
  size_t i = loop->index;
  if (dn_str_is(name, "index0")) return jj_int((int64_t)i);
  if (dn_str_is(name, "index")) return jj_int((int64_t)i + 1);
  if (dn_str_is(name, "first")) return jj_bool(i == 0);
  if (dn_str_is(name, "last")) return jj_bool(!loop_reaches(r, loop, i + 1));
  if (dn_str_is(name, "previtem")) return i ? jj_at(loop->items, i - 1) : undefined(key);
  if (dn_str_is(name, "nextitem")) return loop_reaches(r, loop, i + 1) ? jj_at(loop->items, i + 1) : undefined(key);
  loop_reaches(r, loop, SIZE_MAX);
  int64_t length = (int64_t)loop->items.size;
  if (dn_str_is(name, "revindex0")) return jj_int(length - (int64_t)i - 1);
  if (dn_str_is(name, "revindex")) return jj_int(length - (int64_t)i);
  return dn_str_is(name, "length") ? jj_int(length) : undefined(key);
}

static void run_loop(renderer *r, const jj_node *node, jj_value *out) {
  jj_value source = jj_iterate(r->j, evaluate(r, node->b));
  jj_loop *loop = jj_alloc(r->j, 1, sizeof *loop); // a namespace can keep it past the loop's end
  if (!loop) return;
  *loop = (jj_loop){source, node->c ? JJ_EMPTY(JJ_LIST) : source, .node = node, .outer = node->c ? r->scope : NULL};
  for (size_t i = 0; !r->j->failed && loop_reaches(r, loop, i); i++) {
    scope s;
    enter(r, &s, r->scope);
    loop->index = i;
    bind(r, jj_text("loop"), (jj_value){JJ_LOOP, .loop = loop});
    assign(r, node->a, jj_at(loop->items, i));
    execute(r, node->d->b, out);
    leave(r, &s);
    bool ends = r->jump && r->jump->kind == JJ_NODE_BREAK;
    r->jump = NULL;
    if (ends) break;
  }
  loop->outer = NULL;
  if (!loop->items.size && node->d->next) jj_append(r->j, out, capture(r, node->d->next->b));
}

// ---- Calls ----

static jj_arguments evaluate_arguments(renderer *r, const jj_node *node) {
  jj_arguments arguments = {JJ_EMPTY(JJ_LIST), JJ_EMPTY(JJ_DICT)};
  for (; node; node = node->next) {
    if (node->kind == JJ_NODE_KEYWORD)
      jj_push_pair(r->j, &arguments.named, node->value, evaluate(r, node->a));
    else
      jj_push(r->j, &arguments.positional, evaluate(r, node));
  }
  return arguments;
}

static jj_value call_macro(renderer *r, jj_value macro, jj_arguments arguments) {
  scope s, *home = r->scope; // the template's scope stands in for one that has ended
  while (home->id != macro.scope_id && home->caller && jj_spend(r->j, 1)) home = home->caller;
  enter(r, &s, home);
  size_t i = 0, used = 0;
  for (const jj_node *parameter = macro.macro->a; parameter && jj_spend(r->j, 1); parameter = parameter->next, i++) {
    const jj_value *given = i < arguments.positional.size ? &arguments.positional.items[i]
                                                          : jj_find(r->j, arguments.named, parameter->value);
    used += given != NULL;
    bind(r, parameter->value, given ? *given : parameter->a ? evaluate(r, parameter->a) : undefined(parameter->value));
  }
  if (used < arguments.positional.size + arguments.named.size)
    jj_raise(r->j, "the macro '%.*s' is given an argument that it does not take", JJ_QUOTE(macro.macro->value));
  jj_value out = JJ_EMPTY(JJ_STRING);
  execute(r, macro.macro->b, &out);
  leave(r, &s);
  return out;
}

// A call, filter or test. `a` is what is called, filtered or tested.
static jj_value call(renderer *r, const jj_node *node, jj_value a) {
  jj *j = r->j;
  jj_arguments arguments = evaluate_arguments(r, node->b);
  if (node->kind != JJ_NODE_CALL) {
    unsigned role = node->kind == JJ_NODE_TEST ? JJ_TEST : JJ_FILTER;
    return jj_invoke(j, node->builtin ? node->builtin : jj_need_builtin(j, role, node->value), a, arguments);
  }
  if (a.kind == JJ_BUILTIN) return jj_invoke(j, a.builtin, a.self ? *a.self : JJ_EMPTY(JJ_NONE), arguments);
  return a.kind == JJ_MACRO ? call_macro(r, a, arguments) : jj_cannot(j, "call", a);
}

// ---- Expressions ----

static jj_value collect(renderer *r, const jj_node *node) {
  jj_value collection = node->value;
  for (const jj_node *item = node->a; item; item = item->next) {
    jj_value v = evaluate(r, item);
    if (collection.kind == JJ_DICT)
      jj_set(r->j, &collection, v, evaluate(r, item = item->next));
    else
      jj_push(r->j, &collection, v);
  }
  return collection;
}

static jj_value slice(renderer *r, const jj_node *node, jj_value a) {
  jj_value start = evaluate(r, node->b), stop = evaluate(r, node->c), step = evaluate(r, node->d);
  return jj_slice(r->j, a, start, stop, step);
}

// The nodes that start by evaluating their `a`.
static jj_value apply(renderer *r, const jj_node *node, jj_value a) {
  jj *j = r->j;
  switch (node->kind) {
  case JJ_NODE_ATTRIBUTE:
  case JJ_NODE_ITEM: {
    jj_value key = node->b ? evaluate(r, node->b) : node->value;
    if (a.kind == JJ_LOOP && key.kind == JJ_STRING) return loop_attribute(r, a.loop, key);
    return jj_subscript(j, a, key, node->kind == JJ_NODE_ATTRIBUTE);
  }
  case JJ_NODE_SLICE: return slice(r, node, a);
  case JJ_NODE_NOT: return jj_bool(!jj_truth(a));
  case JJ_NODE_SIGN: return jj_is_number(a) ? jj_operate(j, JJ_MULTIPLY, a, node->value) : jj_cannot(j, "sign", a);
  case JJ_NODE_CONDITIONAL: return evaluate(r, jj_truth(a) ? node->b : node->c);
  case JJ_NODE_BINARY:
    if (node->op > JJ_AND) return jj_operate(j, node->op, a, evaluate(r, node->b));
    return jj_truth(a) == (node->op == JJ_OR) ? a : evaluate(r, node->b);
  default: return call(r, node, a);
  }
}

// A part that is left out, as NULL, is undefined.
static jj_value evaluate(renderer *r, const jj_node *node) {
  jj *j = r->j;
  if (!node || !jj_descend(j)) return JJ_EMPTY(JJ_UNDEFINED);
  uint32_t line = j->line;
  j->line = node->line;
  jj_value v;
  switch (node->kind) {
  case JJ_NODE_LITERAL: v = node->value; break;
  case JJ_NODE_NAME: v = look_up(r, node->value); break;
  case JJ_NODE_COLLECTION: v = collect(r, node); break;
  case JJ_NODE_CAPTURE: v = capture(r, node->a); break;
  default: v = apply(r, node, evaluate(r, node->a));
  }
  j->line = line;
  j->depth--;
  return v;
}

// ---- Statements ----

static void execute(renderer *r, const jj_node *statements, jj_value *out) {
  jj *j = r->j;
  if (!jj_descend(j)) return;
  uint32_t line = j->line;
  for (const jj_node *node = statements; node && !r->jump && jj_spend(j, 1); node = node->next) {
    j->line = node->line;
    switch (node->kind) {
    case JJ_NODE_PRINT:
    case JJ_NODE_SET: {
      jj_value v = evaluate(r, node->kind == JJ_NODE_SET ? node->b : node->a);
      if (r->jump) break; // out of a captured block, whose output is then dropped
      if (node->kind == JJ_NODE_SET)
        assign(r, node->a, v);
      else
        jj_append(j, out, jj_str(j, v));
      break;
    }
    case JJ_NODE_IF: {
      const jj_node *branch = node->a;
      while (branch && branch->a && !jj_truth(evaluate(r, branch->a))) branch = branch->next;
      if (branch) execute(r, branch->b, out);
      break;
    }
    case JJ_NODE_FOR: run_loop(r, node, out); break;
    case JJ_NODE_MACRO: bind(r, node->value, (jj_value){JJ_MACRO, .macro = node, .scope_id = r->scope->id}); break;
    default: r->jump = node;
    }
  }
  j->line = line;
  j->depth--;
}

jj_value jj_render(jj *j, dn_str source, jj_value variables) {
  return capture(&(renderer){j, variables}, jj_parse(j, source));
}
