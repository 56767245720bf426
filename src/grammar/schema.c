// A JSON schema as rules. They match only values that it accepts, though not every way of writing one.
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "grammar/notation.h"

#define DATE                                                                                                           \
  "([12]\\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|"                   \
  "([12]\\d(0[48]|[2468][048]|[13579][26])|2000)-02-29)"
#define HOUR "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR ":[0-5]\\d(\\.\\d{1,6})?(Z|[-+]" HOUR ")"
#define CLOCK "T(\\d{1,6}H(\\d{1,6}M(\\d{1,6}S)?)?|\\d{1,6}M(\\d{1,6}S)?|\\d{1,6}S)"
#define LABEL "[a-zA-Z0-9](-?[a-zA-Z0-9]){0,19}"
#define HOST LABEL "(\\." LABEL "){0,5}"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define HEX "[0-9a-fA-F]"
#define IN_URI "([-\\w.~!$&'()*+,;=:@/?]|%" HEX "{2})*"

static const struct {
  const char *name, *pattern;
} formats[] = {
    {"date", "^" DATE "$"},
    {"time", "^" TIME "$"},
    {"date-time", "^" DATE "T" TIME "$"},
    {"duration",
     "^P((\\d{1,6}Y(\\d{1,6}M(\\d{1,6}D)?)?|\\d{1,6}M(\\d{1,6}D)?|\\d{1,6}D)(" CLOCK ")?|" CLOCK "|\\d{1,6}W)$"},
    {"email", "^[-\\w+]{1,20}(\\.[-\\w+]{1,20}){0,2}@" HOST "$"},
    {"hostname", "^" HOST "$"},
    {"ipv4", "^" OCTET "(\\." OCTET "){3}$"},
    {"ipv6", "^" HEX "{1,4}(:" HEX "{1,4}){7}$"},
    {"uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$"},
    {"uri", "^[a-z][a-z0-9]{0,15}://" HOST "(:\\d{1,5})?([/?]" IN_URI ")?(#" IN_URI ")?$"},
};

typedef struct {
  dn_demands demands;
  dn_style_name style;
  dn_rule rule;
} known_rule;

typedef struct {
  dn_writer w;
  dn_buf known; // rules that may be met again, within themselves too
  dn_rule any_number[2];
  dn_style_name style; // of the value at hand
  int depth;
} compiler;

static dn_rule compile(compiler *c, const dn_demands *d, dn_style_name style);

static const dn_style *style_of(const compiler *c) { return &c->w.styles[c->style]; }
static dn_demands only(dn_json_type type) { return (dn_demands){.forbidden = DN_JSON_ANY & ~type, .typed = true}; }

static dn_rule format(dn_grammar *g, yyjson_val *name) {
  for (size_t i = 0; i < DN_COUNT(formats); i++) // none has a character that needs an escape
    if (yyjson_equals_str(name, formats[i].name)) return dn_pattern(g, dn_str_of(formats[i].pattern), false);
  return dn_refuse(g, "the schema's \"format\" cannot be enforced: %.100s", yyjson_get_str(name));
}

static dn_rule string(compiler *c, const dn_demands *d) {
  dn_grammar *g = c->w.doc.g;
  uint32_t least = dn_count_limit(d, "minLength", false), most = dn_count_limit(d, "maxLength", true);
  const dn_style *style = style_of(c);
  dn_rule inside = dn_repeat(g, style->raw ? g->raw_character : g->character, least, most);
  const char *first = least ? "minLength" : most != DN_UNBOUNDED ? "maxLength" : NULL;
  for (int is_format = 0; is_format < 2; is_format++) {
    const char *keyword = is_format ? "format" : "pattern";
    DN_EACH_KEYWORD(value, d, keyword) {
      if (first) return dn_refuse(g, "the schema keyword \"%s\" cannot be enforced beside \"%s\"", keyword, first);
      inside = is_format ? format(g, value) : dn_pattern(g, dn_json_text(value), style->raw);
      first = keyword;
    }
  }
  return dn_then3(g, style->quote, inside, style->quote);
}

static dn_rule number(compiler *c, const dn_demands *d, bool fractions) {
  dn_bound low = dn_number_limit(d, false), high = dn_number_limit(d, true);
  if (isfinite(low.value) || isfinite(high.value)) return dn_number(c->w.doc.g, low, high, fractions);
  if (!c->any_number[fractions]) c->any_number[fractions] = dn_number(c->w.doc.g, low, high, fractions);
  return c->any_number[fractions];
}

static dn_rule enclose(compiler *c, const dn_rule brackets[2], dn_rule some, bool or_none) {
  dn_grammar *g = c->w.doc.g;
  dn_rule space = style_of(c)->space;
  return dn_then3(g, brackets[0], dn_either(g, dn_then3(g, space, some, space), or_none ? DN_EMPTY : DN_NOTHING),
                  brackets[1]);
}

static dn_rule item(compiler *c, const dn_demands *d, size_t index) {
  dn_demands demands = dn_item_demands(&c->w.doc, d, index);
  return compile(c, &demands, style_of(c)->inner);
}

// Built from the end: `rest` is what may follow so many items.
static dn_rule array(compiler *c, const dn_demands *d) {
  dn_grammar *g = c->w.doc.g;
  uint32_t least = dn_count_limit(d, "minItems", false), most = dn_count_limit(d, "maxItems", true), prefix = 0;
  DN_EACH_KEYWORD(list, d, "prefixItems") prefix = (uint32_t)DN_MAX(prefix, yyjson_arr_size(list));
  dn_rule brackets[] = {dn_text(g, "["), dn_text(g, "]")}, comma = style_of(c)->comma;
  if (least > most || !most) return enclose(c, brackets, DN_NOTHING, !least);
  uint32_t count = DN_MIN(DN_MAX(prefix, 1), most);
  dn_rule other = item(c, d, prefix);
  dn_rule rest =
      dn_repeat(g, dn_then(g, comma, other), least - DN_MIN(least, count), most == DN_UNBOUNDED ? most : most - count);
  while (--count && !g->failure.status)
    rest = dn_either(g, dn_then3(g, comma, item(c, d, count), rest), count >= least ? DN_EMPTY : DN_NOTHING);
  return enclose(c, brackets, dn_then(g, prefix ? item(c, d, 0) : other, rest), !least);
}

static void add_name(dn_grammar *g, dn_buf *names, yyjson_val *name) {
  size_t count = names->size / sizeof(yyjson_val *);
  if (!yyjson_is_str(name)) dn_refuse(g, "the schema's \"required\" must list strings");
  if (!dn_spend(g, count)) return;
  for (size_t i = 0; i < count; i++)
    if (yyjson_equals(((yyjson_val **)(void *)names->data)[i], name)) return;
  dn_buf_add(names, (void *)&name, sizeof(yyjson_val *));
}

static dn_rule member(compiler *c, const dn_demands *d, dn_rule key, yyjson_val *name) {
  dn_demands value = dn_member_demands(&c->w.doc, d, name);
  dn_style_name style = dn_member_style(&c->w, c->style, name);
  if (c->style == DN_STYLE_ELEMENTS && !value.count && !value.forbidden) { // any text will do, however it is read
    value = only(DN_JSON_STRING);
    style = DN_STYLE_ELEMENT_TEXT;
  }
  return dn_member(&c->w, c->style, key, compile(c, &value, style));
}

// A member that no "properties" names.
static dn_rule other_member(compiler *c, const dn_demands *d) {
  bool restricted = dn_keyword(d, "propertyNames");
  // XML has no quoted keys, and reads a value by its name, which another branch may know.
  if (c->style == DN_STYLE_ELEMENTS && (restricted || c->depth > 1)) return DN_NOTHING;
  if (style_of(c)->bare_keys && !restricted)
    return member(c, d, dn_pattern(c->w.doc.g, dn_str_of("^[A-Za-z_][-\\w]{0,63}$"), false), NULL);
  dn_demands keys = only(DN_JSON_STRING);
  DN_EACH_KEYWORD(schema, d, "propertyNames") dn_demand(&c->w.doc, &keys, schema);
  return member(c, d, compile(c, &keys, style_of(c)->inner), NULL);
}

// As Jinja's dictsort, for ASCII.
static int by_name(const void *first, const void *second) {
  const uint8_t *a = (const uint8_t *)yyjson_get_str(*(yyjson_val *const *)first);
  const uint8_t *b = (const uint8_t *)yyjson_get_str(*(yyjson_val *const *)second);
  while (*a && tolower(*a) == tolower(*b)) a++, b++;
  return tolower(*a) - tolower(*b);
}

// Members come in the order of "properties". Others are written only if that names none, as they could repeat a name.
static dn_rule object(compiler *c, const dn_demands *d) {
  dn_grammar *g = c->w.doc.g;
  dn_buf names = {0};
  DN_EACH_KEYWORD(properties, d, "properties") {
    yyjson_obj_iter each = yyjson_obj_iter_with(properties);
    for (yyjson_val *name; (name = yyjson_obj_iter_next(&each));) add_name(g, &names, name);
  }
  bool open = !names.size && (!dn_keyword(d, "properties") || dn_keyword(d, "additionalProperties"));
  DN_EACH_KEYWORD(required, d, "required") {
    yyjson_arr_iter each = yyjson_arr_iter_with(required);
    for (yyjson_val *name; (name = yyjson_arr_iter_next(&each));) add_name(g, &names, name);
  }
  if (names.size && dn_keyword(d, "propertyNames"))
    dn_refuse(g, "the schema keyword \"propertyNames\" cannot be enforced beside \"properties\" or \"required\"");
  if (style_of(c)->sorted_keys && names.size && !g->failure.status)
    qsort(names.data, names.size / sizeof(yyjson_val *), sizeof(yyjson_val *), by_name);

  // From the end: the members from here on where none has been written yet, and where one has.
  dn_rule other = open ? other_member(c, d) : DN_NOTHING, comma = style_of(c)->comma;
  dn_rule rest = dn_repeat(g, dn_then(g, comma, other), 0, DN_UNBOUNDED), first = dn_then(g, other, rest);
  bool none_required = true;
  for (size_t i = names.size / sizeof(yyjson_val *); i-- && !g->failure.status;) {
    yyjson_val *name = ((yyjson_val **)(void *)names.data)[i];
    bool required = dn_is_required(&c->w.doc, d, name);
    dn_rule from_here = dn_then(g, member(c, d, dn_key(&c->w, c->style, name), name), rest);
    first = dn_either(g, from_here, required ? DN_NOTHING : first);
    rest = dn_either(g, dn_then(g, comma, from_here), required ? DN_NOTHING : rest);
    none_required &= !required;
  }
  dn_grammar_release(g, &names);
  return enclose(c, style_of(c)->braces, first, none_required);
}

static dn_rule branches(compiler *c, dn_demands d, yyjson_val *list, bool exactly_one) {
  dn_rule rule = DN_NOTHING;
  yyjson_arr_iter each = yyjson_arr_iter_with(list);
  while (yyjson_arr_iter_has_next(&each) && dn_spend(c->w.doc.g, 1)) {
    dn_demands branch = d;
    dn_demand(&c->w.doc, &branch, yyjson_arr_iter_next(&each));
    yyjson_arr_iter later = each;
    while (exactly_one && yyjson_arr_iter_has_next(&later) && dn_spend(c->w.doc.g, 1)) {
      dn_demands other = {.forbidden = d.forbidden};
      dn_demand(&c->w.doc, &other, yyjson_arr_iter_next(&later));
      if (!dn_disjoint(&c->w.doc, &branch, &other))
        dn_refuse(c->w.doc.g, "the schema keyword \"oneOf\" cannot be enforced where a value might fit two of its "
                              "schemas: use \"anyOf\"");
    }
    rule = dn_either(c->w.doc.g, rule, compile(c, &branch, c->style));
  }
  return rule;
}

static dn_rule value(compiler *c, dn_demands d) {
  dn_grammar *g = c->w.doc.g;
  const dn_style *style = style_of(c);
  bool exactly_one;
  yyjson_val *list = dn_next_branches(&d, &exactly_one);
  if (list) return branches(c, d, list, exactly_one);
  dn_rule rule = DN_NOTHING;
  dn_buf values = {0};
  if (dn_listed_values(&d, &values)) {
    for (size_t i = 0; i < values.size / sizeof(yyjson_val *) && !g->failure.status; i++) {
      yyjson_val *listed = ((yyjson_val **)(void *)values.data)[i];
      if (dn_admits(&c->w.doc, &d, listed)) rule = dn_either(g, rule, dn_literal(&c->w, c->style, listed));
    }
    dn_grammar_release(g, &values);
    return rule;
  }
  unsigned types = dn_written_types(&d);
  if (types & DN_JSON_NULL) rule = style->null;
  if (types & DN_JSON_BOOLEAN) rule = dn_either(g, rule, dn_either(g, style->truths[0], style->truths[1]));
  if (types & DN_JSON_NUMBER) rule = dn_either(g, rule, number(c, &d, types & DN_JSON_FRACTION));
  if (types & DN_JSON_STRING) rule = dn_either(g, rule, string(c, &d));
  if (types & DN_JSON_ARRAY) rule = dn_either(g, rule, array(c, &d));
  if (types & DN_JSON_OBJECT) rule = dn_either(g, rule, object(c, &d));
  return rule;
}

static bool same(const dn_demands *a, const dn_demands *b) {
  return a->count == b->count && a->branched == b->branched && a->forbidden == b->forbidden &&
         memcmp((const void *)a->schemas, (const void *)b->schemas, a->count * sizeof(yyjson_val *)) == 0;
}

static dn_rule compile(compiler *c, const dn_demands *d, dn_style_name style) {
  dn_grammar *g = c->w.doc.g;
  if (c->depth == DN_MAX_SCHEMA_DEPTH)
    return dn_refuse(g, "the schema is nested more than %d deep", DN_MAX_SCHEMA_DEPTH);
  bool recurs = d->refers || !d->count;
  const known_rule *known = (const void *)c->known.data;
  size_t count = recurs ? c->known.size / sizeof *known : 0;
  if (!dn_spend_on(&c->w.doc, d) || !dn_spend(g, count)) return DN_NOTHING;
  for (size_t i = 0; i < count; i++)
    if (known[i].style == style && same(&known[i].demands, d)) return known[i].rule;
  dn_rule declared = recurs ? dn_declare(g) : DN_NOTHING;
  if (recurs) dn_buf_add(&c->known, &(known_rule){*d, style, declared}, sizeof *known);
  if (c->known.failed) return dn_grammar_release(g, &c->known), DN_NOTHING;
  dn_style_name outer = c->style;
  c->style = style;
  c->depth++;
  dn_rule rule = value(c, *d);
  c->depth--;
  c->style = outer;
  if (recurs) dn_define(g, declared, rule);
  return rule;
}

dn_rule dn_schema(dn_grammar *g, dn_str text, dunlin_notation notation) {
  yyjson_doc *doc = dn_read_schema(g, text);
  if (!doc) return DN_NOTHING;
  compiler c = {{{g, yyjson_doc_get_root(doc)}}};
  dn_writer_start(&c.w, notation);
  dn_demands demands = notation == DUNLIN_NOTATION_JSON ? (dn_demands){0} : only(DN_JSON_OBJECT);
  dn_demand(&c.w.doc, &demands, c.w.doc.root);
  dn_rule rule = compile(&c, &demands, (dn_style_name)notation);
  dn_grammar_release(g, &c.known);
  yyjson_doc_free(doc);
  return rule;
}
