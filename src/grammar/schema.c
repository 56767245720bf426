// A JSON schema as rules. They match only values that it accepts, though not every way of writing one.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "grammar/demands.h"

enum { MAX_BYTES = 1 << 20, MAX_DEPTH = 128, MAX_INDENT = 24 };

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
  dn_rule rule;
} known_rule;

typedef struct {
  dn_document doc;
  dn_buf known; // rules that may be met again, within themselves too
  dn_rule space, comma, colon, quote, any_number[2];
  int depth;
} compiler;

static dn_rule compile(compiler *c, const dn_demands *d);

static dn_rule literal(dn_grammar *g, yyjson_val *value) {
  size_t size = 0;
  char *text = yyjson_val_write(value, 0, &size);
  dn_grammar_release(g, &(dn_buf){.failed = !text});
  dn_rule rule = dn_bytes(g, (dn_str){text, size});
  free(text);
  return rule;
}

static dn_rule format(dn_grammar *g, yyjson_val *name) {
  for (size_t i = 0; i < DN_COUNT(formats); i++)
    if (yyjson_equals_str(name, formats[i].name)) return dn_pattern(g, dn_str_of(formats[i].pattern));
  return dn_refuse(g, "the schema's \"format\" cannot be enforced: %.100s", yyjson_get_str(name));
}

static dn_rule string(compiler *c, const dn_demands *d) {
  dn_grammar *g = c->doc.g;
  uint32_t least = dn_count_limit(d, "minLength", false), most = dn_count_limit(d, "maxLength", true);
  dn_rule inside = dn_repeat(g, g->character, least, most);
  const char *first = least ? "minLength" : most != DN_UNBOUNDED ? "maxLength" : NULL;
  for (int is_format = 0; is_format < 2; is_format++) {
    const char *keyword = is_format ? "format" : "pattern";
    DN_EACH_KEYWORD(value, d, keyword) {
      if (first) return dn_refuse(g, "the schema keyword \"%s\" cannot be enforced beside \"%s\"", keyword, first);
      inside = is_format ? format(g, value) : dn_pattern(g, dn_json_text(value));
      first = keyword;
    }
  }
  return dn_then3(g, c->quote, inside, c->quote);
}

static dn_rule number(compiler *c, const dn_demands *d, bool fractions) {
  dn_bound low = dn_number_limit(d, false), high = dn_number_limit(d, true);
  if (isfinite(low.value) || isfinite(high.value)) return dn_number(c->doc.g, low, high, fractions);
  if (!c->any_number[fractions]) c->any_number[fractions] = dn_number(c->doc.g, low, high, fractions);
  return c->any_number[fractions];
}

static dn_rule enclose(compiler *c, const char *brackets, dn_rule some, bool or_none) {
  dn_grammar *g = c->doc.g;
  dn_rule inside = dn_either(g, dn_then3(g, c->space, some, c->space), or_none ? DN_EMPTY : DN_NOTHING);
  return dn_then3(g, dn_bytes(g, (dn_str){brackets, 1}), inside, dn_text(g, brackets + 1));
}

static dn_rule item(compiler *c, const dn_demands *d, size_t index) {
  dn_demands demands = dn_item_demands(&c->doc, d, index);
  return compile(c, &demands);
}

// Built from the end: `rest` is what may follow so many items.
static dn_rule array(compiler *c, const dn_demands *d) {
  dn_grammar *g = c->doc.g;
  uint32_t least = dn_count_limit(d, "minItems", false), most = dn_count_limit(d, "maxItems", true), prefix = 0;
  DN_EACH_KEYWORD(list, d, "prefixItems") prefix = (uint32_t)DN_MAX(prefix, yyjson_arr_size(list));
  if (least > most || !most) return enclose(c, "[]", DN_NOTHING, !least);
  uint32_t count = DN_MIN(DN_MAX(prefix, 1), most);
  dn_rule other = item(c, d, prefix);
  dn_rule rest = dn_repeat(g, dn_then(g, c->comma, other), least - DN_MIN(least, count),
                           most == DN_UNBOUNDED ? most : most - count);
  while (--count && !g->failure.status)
    rest = dn_either(g, dn_then3(g, c->comma, item(c, d, count), rest), count >= least ? DN_EMPTY : DN_NOTHING);
  return enclose(c, "[]", dn_then(g, prefix ? item(c, d, 0) : other, rest), !least);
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
  dn_demands value = dn_member_demands(&c->doc, d, name);
  return dn_then3(c->doc.g, key, c->colon, compile(c, &value));
}

// Members come in the order of "properties". Others are written only if that names none, as they could repeat a name.
static dn_rule object(compiler *c, const dn_demands *d) {
  dn_grammar *g = c->doc.g;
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
  dn_demands keys = {.forbidden = DN_JSON_ANY & ~DN_JSON_STRING, .typed = true};
  DN_EACH_KEYWORD(schema, d, "propertyNames") dn_demand(&c->doc, &keys, schema);
  if (names.size && dn_keyword(d, "propertyNames"))
    dn_refuse(g, "the schema keyword \"propertyNames\" cannot be enforced beside \"properties\" or \"required\"");

  // From the end: the members from here on where none has been written yet, and where one has.
  dn_rule other = open ? member(c, d, compile(c, &keys), NULL) : DN_NOTHING;
  dn_rule rest = dn_repeat(g, dn_then(g, c->comma, other), 0, DN_UNBOUNDED), first = dn_then(g, other, rest);
  bool none_required = true;
  for (size_t i = names.size / sizeof(yyjson_val *); i-- && !g->failure.status;) {
    yyjson_val *name = ((yyjson_val **)(void *)names.data)[i];
    bool required = dn_is_required(&c->doc, d, name);
    dn_rule from_here = dn_then(g, member(c, d, literal(g, name), name), rest);
    first = dn_either(g, from_here, required ? DN_NOTHING : first);
    rest = dn_either(g, dn_then(g, c->comma, from_here), required ? DN_NOTHING : rest);
    none_required &= !required;
  }
  dn_grammar_release(g, &names);
  return enclose(c, "{}", first, none_required);
}

static dn_rule branches(compiler *c, dn_demands d, yyjson_val *list, bool exactly_one) {
  dn_rule rule = DN_NOTHING;
  yyjson_arr_iter each = yyjson_arr_iter_with(list);
  while (yyjson_arr_iter_has_next(&each) && dn_spend(c->doc.g, 1)) {
    dn_demands branch = d;
    dn_demand(&c->doc, &branch, yyjson_arr_iter_next(&each));
    yyjson_arr_iter later = each;
    while (exactly_one && yyjson_arr_iter_has_next(&later) && dn_spend(c->doc.g, 1)) {
      dn_demands other = {.forbidden = d.forbidden};
      dn_demand(&c->doc, &other, yyjson_arr_iter_next(&later));
      if (!dn_disjoint(&c->doc, &branch, &other))
        dn_refuse(c->doc.g, "the schema keyword \"oneOf\" cannot be enforced where a value might fit two of its "
                            "schemas: use \"anyOf\"");
    }
    rule = dn_either(c->doc.g, rule, compile(c, &branch));
  }
  return rule;
}

static dn_rule value(compiler *c, dn_demands d) {
  dn_grammar *g = c->doc.g;
  for (uint32_t i = 0; i < 2 * d.count; i++) {
    yyjson_val *list = d.branched >> i & 1 ? NULL : yyjson_obj_get(d.schemas[i / 2], i % 2 ? "oneOf" : "anyOf");
    d.branched |= 1U << i;
    if (list) return branches(c, d, list, i % 2);
  }
  dn_rule rule = DN_NOTHING;
  dn_buf values = {0};
  if (dn_listed_values(&d, &values)) {
    for (size_t i = 0; i < values.size / sizeof(yyjson_val *) && !g->failure.status; i++) {
      yyjson_val *listed = ((yyjson_val **)(void *)values.data)[i];
      if (dn_admits(&c->doc, &d, listed)) rule = dn_either(g, rule, literal(g, listed));
    }
    dn_grammar_release(g, &values);
    return rule;
  }
  // Whoever writes "properties" without "type" means an object.
  unsigned types = (d.typed || !d.hinted ? DN_JSON_ANY : d.hinted) & ~d.forbidden;
  if (types & DN_JSON_NULL) rule = dn_text(g, "null");
  if (types & DN_JSON_BOOLEAN) rule = dn_either(g, rule, dn_either(g, dn_text(g, "true"), dn_text(g, "false")));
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

static dn_rule compile(compiler *c, const dn_demands *d) {
  dn_grammar *g = c->doc.g;
  if (c->depth == MAX_DEPTH) return dn_refuse(g, "the schema is nested more than %d deep", MAX_DEPTH);
  bool recurs = d->refers || !d->count;
  const known_rule *known = (const void *)c->known.data;
  size_t count = recurs ? c->known.size / sizeof *known : 0;
  if (!dn_spend_on(&c->doc, d) || !dn_spend(g, count)) return DN_NOTHING;
  for (size_t i = 0; i < count; i++)
    if (same(&known[i].demands, d)) return known[i].rule;
  dn_rule declared = recurs ? dn_declare(g) : DN_NOTHING;
  if (recurs) dn_buf_add(&c->known, &(known_rule){*d, declared}, sizeof *known);
  c->depth++;
  dn_rule rule = value(c, *d);
  c->depth--;
  if (recurs) dn_define(g, declared, rule);
  return rule;
}

static bool shallow(yyjson_val *json, int room) {
  yyjson_arr_iter items = yyjson_arr_iter_with(json);
  yyjson_obj_iter keys = yyjson_obj_iter_with(json);
  for (yyjson_val *next; (next = yyjson_is_obj(json) ? yyjson_obj_iter_get_val(yyjson_obj_iter_next(&keys))
                                                     : yyjson_arr_iter_next(&items));)
    if (!room || !shallow(next, room - 1)) return false;
  return true;
}

dn_rule dn_schema(dn_grammar *g, dn_str text) {
  if (text.size > MAX_BYTES)
    return dn_refuse(g, "the schema has %zu bytes, past the limit of %d", text.size, MAX_BYTES);
  yyjson_read_err fault;
  yyjson_doc *doc = yyjson_read_opts((char *)text.data, text.size, YYJSON_READ_BIGNUM_AS_RAW, NULL, &fault);
  if (!doc) return dn_refuse(g, "the schema is not JSON: %s at byte %zu", fault.msg, fault.pos);
  compiler c = {{g, yyjson_doc_get_root(doc)}, .quote = dn_text(g, "\"")};
  if (!shallow(c.doc.root, MAX_DEPTH)) dn_refuse(g, "the schema is nested more than %d deep", MAX_DEPTH);

  // Room for the usual layouts, but none for a model to get lost in.
  dn_rule blank = dn_repeat(g, dn_text(g, " "), 0, 1);
  dn_rule indent = dn_repeat(g, dn_either(g, dn_text(g, " "), dn_text(g, "\t")), 0, MAX_INDENT);
  c.space = dn_either(g, blank, dn_then(g, dn_text(g, "\n"), indent));
  c.comma = dn_then(g, dn_text(g, ","), c.space);
  c.colon = dn_then(g, dn_text(g, ":"), blank);
  dn_demands demands = {0};
  dn_demand(&c.doc, &demands, c.doc.root);
  dn_rule rule = compile(&c, &demands);
  dn_grammar_release(g, &c.known);
  yyjson_doc_free(doc);
  return rule;
}
