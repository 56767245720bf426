#include "shader/compose.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shader/expression.h"

enum { MAX_DEPTH = 32 };

// A place in a file: the next line to read, and where the last one came from.
typedef struct {
  const char *at;
  dn_origin origin;
} cursor;

typedef struct {
  dn_str name, parameters;
  cursor body;
} macro;

typedef struct {
  const dn_source_file *files;
  dn_shader *shader;
  dn_scope scope;
  macro macros[32];
  size_t macro_count;
  int depth;
  bool located; // the error has its file and line
  dunlin_error *err;
} composer;

#define fail(c, ...) dn_fail((c)->err, DUNLIN_ERROR_GPU, __VA_ARGS__)
#define QUOTE(text) (int)(text).size, (text).data

// The next line, without its comment and outer spaces.
static bool next_line(cursor *cur, dn_str *line) {
  if (!*cur->at) return false;
  size_t size = strcspn(cur->at, "\n");
  *line = (dn_str){cur->at, 0};
  while (line->size < size && strncmp(cur->at + line->size, "//", 2) != 0) line->size++;
  while (line->size && isspace((unsigned char)line->data[line->size - 1])) line->size--;
  dn_take(line, "");
  cur->at += size + (cur->at[size] != 0);
  cur->origin.line++;
  return true;
}

static bool closes(dn_str word) { return dn_str_is(word, "end") || dn_str_is(word, "else") || dn_str_is(word, "elif"); }

// Passes over a block, up to the #elif, #else or #end that closes it, and gives that line without its '#'.
static bool skip_block(composer *c, cursor *cur, dn_str *closer) {
  for (int depth = 0; next_line(cur, closer);) {
    if (!dn_take(closer, "#")) continue;
    dn_str rest = *closer, word = dn_take_word(&rest);
    if (!depth && closes(word)) return true;
    depth += dn_str_is(word, "if") || dn_str_is(word, "unroll") || dn_str_is(word, "macro");
    depth -= dn_str_is(word, "end");
  }
  return fail(c, "a block lacks its #end");
}

static bool define(composer *c, dn_symbol symbol) {
  if (!symbol.name.size) return fail(c, "expected a name");
  if (c->scope.count == DN_COUNT(c->scope.symbols)) return fail(c, "too many constants");
  c->scope.symbols[c->scope.count++] = symbol;
  return true;
}

// A symbol for text, which can be used in expressions if it is an integer.
static dn_symbol text_symbol(dn_str name, dn_str text) {
  char *end;
  int64_t number = strtoll(text.data, &end, 10);
  return end == text.data + text.size ? (dn_symbol){name, .number = number} : (dn_symbol){name, text};
}

static void substitute(const composer *c, dn_str text, dn_buf *out) {
  for (char before = 0; text.size;) {
    dn_str word = text.data[0] == ' ' ? (dn_str){0} : dn_take_word(&text);
    const dn_symbol *symbol = before == '.' ? NULL : dn_scope_find(&c->scope, word);
    if (!symbol)
      dn_buf_add(out, word.data, word.size);
    else if (symbol->text.size)
      dn_buf_add(out, symbol->text.data, symbol->text.size);
    else
      dn_buf_printf(out, symbol->number < 0 ? "(%lld)" : "%lld", (long long)symbol->number);
    if (!text.size) break;
    before = text.data[0];
    if (before == '#' && dn_take(&text, "##")) continue;
    dn_buf_add(out, text.data, 1);
    text = (dn_str){text.data + 1, text.size - 1};
  }
  c->shader->text.failed |= out->failed;
}

// WGSL zeroes `var name: Type;` each time that it is reached, but Tint's SPIR-V does so once for each call of the
// function, so in a loop the old value survives. Such a line is written as `var name = Type();`.
static void emit(composer *c, dn_str line, dn_origin origin) {
  dn_str rest = line;
  dn_str name = dn_take(&rest, "var ") ? dn_take_word(&rest) : (dn_str){0};
  if (name.size && dn_take(&rest, ":") && rest.size && rest.data[rest.size - 1] == ';' &&
      !memchr(rest.data, '=', rest.size)) {
    dn_buf_printf(&c->shader->text, "var %.*s =", QUOTE(name));
    substitute(c, (dn_str){rest.data, rest.size - 1}, &c->shader->text);
    line = dn_str_of("();");
  }
  substitute(c, line, &c->shader->text);
  dn_buf_add(&c->shader->text, "\n", 1);
  dn_buf_add(&c->shader->origins, &origin, sizeof origin);
}

static bool run_block(composer *c, cursor cur, bool whole_file);

static bool include(composer *c, dn_str path) {
  dn_buf name = {0};
  dn_take(&path, "");
  substitute(c, path, &name);
  const dn_source_file *file = c->files;
  while (file->name && !dn_str_is(dn_buf_text(&name), file->name)) file++;
  bool ok = file->name ? run_block(c, (cursor){file->text, {file->name}}, true)
                       : fail(c, "no shader file '%.*s'", QUOTE(name));
  dn_buf_free(&name);
  return ok;
}

static bool let(composer *c, dn_str rest, bool unless_set) {
  dn_symbol symbol = {dn_take_word(&rest)};
  if (!dn_take(&rest, "=")) return fail(c, "expected '='");
  if (dn_scope_find(&c->scope, symbol.name)) return unless_set || fail(c, "'%.*s' is set already", QUOTE(symbol.name));
  return dn_evaluate(&c->scope, rest, &symbol.number, c->err) && define(c, symbol);
}

static bool branch(composer *c, cursor *cur, dn_str rest) {
  bool taken = false;
  for (dn_str word = dn_str_of("if"); !dn_str_is(word, "end"); word = dn_take_word(&rest)) {
    int64_t test = !taken;
    if (test && !dn_str_is(word, "else") && !dn_evaluate(&c->scope, rest, &test, c->err)) return false;
    if (test && !run_block(c, *cur, false)) return false;
    taken |= test != 0;
    if (!skip_block(c, cur, &rest)) return false;
  }
  return true;
}

static bool unroll(composer *c, cursor *cur, dn_str rest) {
  dn_str name = dn_take_word(&rest);
  dn_str bound = {rest.data, 0};
  while (bound.size < rest.size && strncmp(rest.data + bound.size, " if ", 4) != 0) bound.size++;
  dn_str condition = {rest.data + bound.size, rest.size - bound.size};
  int64_t count, unrolled = 1;
  if (!dn_evaluate(&c->scope, bound, &count, c->err) ||
      (dn_take(&condition, "if") && !dn_evaluate(&c->scope, condition, &unrolled, c->err)))
    return false;
  for (int64_t i = 0; i < (unrolled ? count : 1); i++) {
    size_t outer = c->scope.count;
    if (!unrolled)
      dn_buf_printf(&c->shader->text, "for (var %.*s = 0u; %.*s < %lld; %.*s++) ", QUOTE(name), QUOTE(name),
                    (long long)count, QUOTE(name));
    emit(c, dn_str_of("{"), cur->origin);
    if (!define(c, (dn_symbol){name, unrolled ? (dn_str){0} : name, i}) || !run_block(c, *cur, false)) return false;
    emit(c, dn_str_of("}"), cur->origin);
    c->scope.count = outer;
  }
  return skip_block(c, cur, &rest);
}

static bool declare_macro(composer *c, cursor *cur, dn_str rest) {
  if (c->macro_count == DN_COUNT(c->macros)) return fail(c, "too many macros");
  dn_str name = dn_take_word(&rest);
  if (!dn_take(&rest, "(")) return fail(c, "expected '('");
  c->macros[c->macro_count++] = (macro){name, rest, *cur};
  return skip_block(c, cur, &rest);
}

// Up to the next comma or closing parenthesis that lies outside any others.
static dn_str take_argument(dn_str *rest) {
  dn_take(rest, "");
  dn_str argument = {rest->data, 0};
  for (int depth = 0; argument.size < rest->size; argument.size++) {
    char next = rest->data[argument.size];
    if (!depth && (next == ',' || next == ')')) break;
    depth += (next == '(') - (next == ')');
  }
  *rest = (dn_str){rest->data + argument.size, rest->size - argument.size};
  dn_take(rest, ",");
  return argument;
}

static bool use_macro(composer *c, dn_str call) {
  dn_str name = dn_take_word(&call);
  const macro *m = NULL;
  for (size_t i = 0; i < c->macro_count; i++)
    if (dn_str_equal(c->macros[i].name, name)) m = &c->macros[i];
  if (!m) return fail(c, "unknown macro '%.*s'", QUOTE(name));

  dn_buf expanded = {0}; // the arguments mean what they mean here, not inside the macro
  substitute(c, call, &expanded);
  dn_str arguments = {expanded.data, expanded.size}, parameters = m->parameters;
  size_t outer = c->scope.count;
  bool ok = dn_take(&arguments, "(") || fail(c, "expected '('");
  while (ok) {
    dn_str parameter = take_argument(&parameters), argument = take_argument(&arguments);
    if (!parameter.size && !argument.size) break;
    ok = parameter.size && argument.size ? define(c, text_symbol(parameter, argument))
                                         : fail(c, "wrong number of arguments for '%.*s'", QUOTE(name));
  }
  ok = ok && run_block(c, m->body, false);
  c->scope.count = outer;
  dn_buf_free(&expanded);
  return ok;
}

static bool bind(composer *c, dn_str declaration, bool writable, dn_origin origin) {
  dn_shader *shader = c->shader;
  if (shader->binding_count == DN_COUNT(shader->bindings)) return fail(c, "too many buffers");
  dn_take(&declaration, "");
  dn_buf name = {0};
  substitute(c, (dn_str){declaration.data, DN_MIN(strcspn(declaration.data, ":"), declaration.size)}, &name);
  (void)snprintf(shader->bindings[shader->binding_count].name, sizeof shader->bindings->name, "%.*s", QUOTE(name));
  dn_buf_free(&name);
  shader->writable |= (uint32_t)writable << shader->binding_count;
  dn_buf_printf(&shader->text, "@group(0) @binding(%u) var<storage, %s> ", shader->binding_count++,
                writable ? "read_write" : "read");
  emit(c, declaration, origin);
  dn_buf_truncate(&shader->text, shader->text.size - 1);
  dn_buf_add(&shader->text, ";\n", 2);
  return true;
}

static bool directive(composer *c, cursor *cur, dn_str word, dn_str rest) {
  int64_t value;
  if (dn_str_is(word, "include")) return include(c, rest);
  if (dn_str_is(word, "let") || dn_str_is(word, "default")) return let(c, rest, dn_str_is(word, "default"));
  if (dn_str_is(word, "if")) return branch(c, cur, rest);
  if (dn_str_is(word, "unroll")) return unroll(c, cur, rest);
  if (dn_str_is(word, "macro")) return declare_macro(c, cur, rest);
  if (dn_str_is(word, "use")) return use_macro(c, rest);
  if (dn_str_is(word, "read") || dn_str_is(word, "write")) return bind(c, rest, dn_str_is(word, "write"), cur->origin);
  if (dn_str_is(word, "require"))
    return dn_evaluate(&c->scope, rest, &value, c->err) && (value || fail(c, "requires%.*s", QUOTE(rest)));
  return fail(c, "unexpected #%.*s", QUOTE(word));
}

// Composes lines up to the end of the file, or up to the directive that closes the block.
static bool run_block(composer *c, cursor cur, bool whole_file) {
  if (c->depth == MAX_DEPTH) return fail(c, "includes or macros nest too deeply"); // the caller's line is to blame
  c->depth++;
  bool ok = true;
  dn_origin origin = cur.origin;
  for (dn_str line; ok && next_line(&cur, &line);) {
    origin = cur.origin;
    if (dn_take(&line, "#")) {
      dn_str word = dn_take_word(&line);
      if (!whole_file && closes(word)) break;
      ok = directive(c, &cur, word, line);
    } else if (line.size) {
      emit(c, line, origin);
    }
  }
  c->depth--;
  if (!ok && !c->located)
    dn_error_set(c->err, DUNLIN_ERROR_GPU, "%s:%u: %s", origin.file, origin.line, c->err->message);
  c->located |= !ok;
  return ok;
}

bool dn_compose(const dn_source_file *files, const char *name, const char *constants, dn_shader *shader,
                dunlin_error *err) {
  *shader = (dn_shader){0};
  dunlin_error failure = {0};
  composer c = {files, shader, .err = &failure};
  bool ok = true;
  for (dn_str rest = dn_str_of(constants); ok && dn_take(&rest, "") && rest.size;) {
    dn_str constant = dn_take_word(&rest);
    ok = dn_take(&rest, "=") || fail(&c, "expected NAME=value at '%.*s'", QUOTE(rest));
    dn_str value = {rest.data, strcspn(rest.data, " ")};
    ok = ok && define(&c, text_symbol(constant, value));
    rest = (dn_str){rest.data + value.size, rest.size - value.size};
  }
  ok = ok && include(&c, dn_str_of(name));
  if (shader->text.failed || shader->origins.failed) return dn_out_of_memory(err);
  return ok || dn_fail_as(err, &failure);
}

void dn_shader_free(dn_shader *shader) {
  dn_buf_free(&shader->text);
  dn_buf_free(&shader->origins);
}

void dn_shader_locate(const dn_shader *shader, dunlin_error *err) {
  for (char *at = err->message, *end; (at = strchr(at, ':')); at++) {
    size_t line = isdigit((unsigned char)at[1]) ? strtoul(at + 1, &end, 10) : 0;
    if (!line || line > shader->origins.size / sizeof(dn_origin) || *end != ':') continue;
    dn_origin origin;
    memcpy(&origin, shader->origins.data + (line - 1) * sizeof origin, sizeof origin);
    dn_error_set(err, err->status, "%s:%u:%s", origin.file, origin.line, end + 1 + strspn(end + 1, "0123456789"));
    return;
  }
}
