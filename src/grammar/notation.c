#include "grammar/notation.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/strings.h"

enum { MAX_INDENT = 24, MAX_BRANCH_DEPTH = 32 };

// ---- Parameters in XML ----

// The types that a value can have, or more; but null just if it can be that.
static unsigned own_types(const dn_document *doc, const dn_demands *d) {
  dn_buf values = {0};
  unsigned types = dn_listed_values(d, &values) ? 0 : dn_written_types(d);
  for (size_t i = 0; i < values.size / sizeof(yyjson_val *) && dn_spend(doc->g, 1); i++) {
    yyjson_val *value = ((yyjson_val **)(void *)values.data)[i];
    if (!yyjson_is_null(value) || dn_admits(doc, d, value)) types |= dn_json_type_of(value) & ~d->forbidden;
  }
  dn_grammar_release(doc->g, &values);
  return types;
}

// Those of every branch together: of the value or, if `member`, of its member `name`.
static unsigned types_of(const dn_document *doc, dn_demands d, bool member, yyjson_val *name, int depth) {
  if (depth == MAX_BRANCH_DEPTH || !dn_spend_on(doc, &d)) return DN_JSON_ANY;
  yyjson_val *branches = dn_next_branches(&d, &(bool){0});
  if (!branches) return member ? types_of(doc, dn_member_demands(doc, &d, name), false, NULL, 0) : own_types(doc, &d);
  unsigned types = 0;
  yyjson_arr_iter each = yyjson_arr_iter_with(branches);
  while (yyjson_arr_iter_has_next(&each) && !doc->g->failure.status) {
    dn_demands branch = d;
    dn_demand(doc, &branch, yyjson_arr_iter_next(&each));
    types |= types_of(doc, branch, member, name, depth + 1);
  }
  // One branch's string "null" must not be read as another's null.
  return member && types & DN_JSON_NULL ? DN_JSON_ANY : types;
}

static dn_reading reading_of(const dn_document *doc, yyjson_val *name) {
  dn_demands root = {0};
  dn_demand(doc, &root, doc->root);
  unsigned types = types_of(doc, root, true, name, 0);
  if (doc->g->failure.status || (types & ~DN_JSON_NULL) != DN_JSON_STRING) return DN_READ_VALUE;
  return types & DN_JSON_NULL ? DN_READ_TEXT_OR_NULL : DN_READ_TEXT;
}

bool dn_parameter_reading(dn_str schema, dn_str name, dn_reading *reading) {
  dn_grammar g = {0};
  yyjson_doc *doc = dn_read_schema(&g, schema);
  yyjson_val key = {0};
  yyjson_set_strn(&key, name.data, name.size);
  *reading = reading_of(&(dn_document){&g, yyjson_doc_get_root(doc), .lenient = true}, &key);
  yyjson_doc_free(doc);
  return g.failure.status != DUNLIN_ERROR_MEMORY;
}

// ---- Styles ----

static dn_rule either_text(dn_grammar *g, const char *a, const char *b) {
  return dn_either(g, dn_text(g, a), dn_text(g, b));
}

// Room for the usual layouts, but none for a model to get lost in.
static dn_style json_style(dn_grammar *g) {
  dn_rule blank = dn_repeat(g, dn_text(g, " "), 0, 1), indent = dn_repeat(g, either_text(g, " ", "\t"), 0, MAX_INDENT);
  dn_rule space = dn_either(g, blank, dn_then(g, dn_text(g, "\n"), indent));
  return (dn_style){.quote = dn_text(g, "\""),
                    .space = space,
                    .comma = dn_then(g, dn_text(g, ","), space),
                    .null = dn_text(g, "null"),
                    .truths = {dn_text(g, "false"), dn_text(g, "true")},
                    .braces = {dn_text(g, "{"), dn_text(g, "}")},
                    .before_key = DN_EMPTY,
                    .after_key = dn_then(g, dn_text(g, ":"), blank),
                    .after_value = DN_EMPTY};
}

static void punctuate(dn_grammar *g, dn_style *s, const char *open, const char *after_key, const char *close) {
  s->space = DN_EMPTY;
  s->braces[0] = dn_text(g, open);
  s->after_key = dn_text(g, after_key);
  s->braces[1] = dn_text(g, close);
  s->bare_keys = true;
}

void dn_writer_start(dn_writer *w, dunlin_notation notation) {
  dn_grammar *g = w->doc.g;
  dn_style *all = w->styles, base = all[DN_STYLE_JSON] = json_style(g);
  if (notation == DUNLIN_NOTATION_JSON) return;
  // Templates print these three with Python's str().
  base.null = either_text(g, "null", "None");
  base.truths[0] = either_text(g, "false", "False");
  base.truths[1] = either_text(g, "true", "True");
  for (dn_style *s = all + 1; s < all + DN_STYLE_COUNT; s++) *s = base;

  dn_style *s = &all[DN_STYLE_GEMMA];
  punctuate(g, s, "{", ":", "}");
  s->quote = g->fence;
  s->raw = s->sorted_keys = true; // as its template writes them
  s->inner = DN_STYLE_GEMMA;

  punctuate(g, &all[DN_STYLE_KEYWORDS], "(", "=", ")");
  all[DN_STYLE_KEYWORDS].inner = all[DN_STYLE_PYTHON].inner = DN_STYLE_PYTHON;

  punctuate(g, s = &all[DN_STYLE_ELEMENTS], "", ">\n", "");
  s->comma = DN_EMPTY;
  s->before_key = dn_text(g, "<parameter=");
  s->after_value = dn_then3(g, dn_text(g, "\n"), g->fence, dn_text(g, "\n"));
  all[DN_STYLE_ELEMENT_TEXT].quote = DN_EMPTY;
  all[DN_STYLE_ELEMENT_TEXT].raw = true;
}

dn_style_name dn_member_style(const dn_writer *w, dn_style_name object, yyjson_val *name) {
  if (object != DN_STYLE_ELEMENTS) return w->styles[object].inner;
  return reading_of(&w->doc, name) == DN_READ_VALUE ? DN_STYLE_ELEMENT_VALUE : DN_STYLE_ELEMENT_TEXT;
}

// ---- Given values ----

static bool is_word(dn_str text) {
  for (size_t i = 0; i < text.size; i++)
    if ((uint8_t)text.data[i] < 0x80 && !isalnum(text.data[i]) && !dn_among(text.data[i], "_-.$")) return false;
  return text.size;
}

dn_rule dn_key(const dn_writer *w, dn_style_name object, yyjson_val *name) {
  dn_str text = dn_json_text(name);
  if (object == DN_STYLE_ELEMENTS && (dn_contains(text, "<") || dn_contains(text, ">")))
    return dn_refuse(w->doc.g, "the parameter \"%.100s\" cannot be enforced: XML has no < or > in a name", text.data);
  bool bare = object == DN_STYLE_ELEMENTS || (w->styles[object].bare_keys && is_word(text));
  return bare ? dn_bytes(w->doc.g, text) : dn_literal(w, w->styles[object].inner, name);
}

dn_rule dn_member(const dn_writer *w, dn_style_name object, dn_rule key, dn_rule value) {
  const dn_style *s = &w->styles[object];
  return dn_then3(w->doc.g, s->before_key, key, dn_then3(w->doc.g, s->after_key, value, s->after_value));
}

static dn_rule container(const dn_writer *w, dn_style_name name, yyjson_val *value) {
  dn_grammar *g = w->doc.g;
  const dn_style *s = &w->styles[name];
  bool object = yyjson_is_obj(value);
  yyjson_arr_iter items = yyjson_arr_iter_with(value);
  yyjson_obj_iter keys = yyjson_obj_iter_with(value);
  dn_buf rules = {0};
  for (size_t left = yyjson_get_len(value); left && dn_spend(g, 1); left--) {
    yyjson_val *at = object ? yyjson_obj_iter_next(&keys) : yyjson_arr_iter_next(&items);
    dn_rule rule =
        object ? dn_literal(w, dn_member_style(w, name, at), yyjson_obj_iter_get_val(at)) : dn_literal(w, s->inner, at);
    if (object) rule = dn_member(w, name, dn_key(w, name, at), rule);
    dn_buf_add(&rules, (dn_rule[]){rules.size ? s->comma : DN_EMPTY, rule}, 2 * sizeof rule);
  }
  dn_rule inside = dn_sequence(g, &rules);
  return object ? dn_then3(g, s->braces[0], inside, s->braces[1])
                : dn_then3(g, dn_text(g, "["), inside, dn_text(g, "]"));
}

dn_rule dn_literal(const dn_writer *w, dn_style_name name, yyjson_val *value) {
  dn_grammar *g = w->doc.g;
  const dn_style *s = &w->styles[name];
  if (yyjson_is_null(value)) return s->null;
  if (yyjson_is_bool(value)) return s->truths[yyjson_get_bool(value)];
  if (yyjson_is_ctn(value) && s->bare_keys) return container(w, name, value);
  if (yyjson_is_str(value) && g->fence && dn_contains(dn_json_text(value), g->fence_text)) return DN_NOTHING;
  if (yyjson_is_str(value) && s->raw) return dn_then3(g, s->quote, dn_bytes(g, dn_json_text(value)), s->quote);
  size_t size = 0;
  char *text = yyjson_val_write(value, 0, &size);
  dn_grammar_release(g, &(dn_buf){.failed = !text});
  dn_rule rule = dn_bytes(g, (dn_str){text, size});
  free(text);
  return rule;
}
