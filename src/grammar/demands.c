#include "grammar/demands.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

enum { SCHEMA = DN_JSON_OBJECT | DN_JSON_BOOLEAN, MAX_REFERENCES = 32, MAX_DISCRIMINATOR_DEPTH = 2 };

// These two lists hold the keywords of drafts 7 to 2020-12 that restrict a value. Any other is a mere note.
static const struct {
  const char *name;
  unsigned takes;    // the types of its own value
  unsigned concerns; // the types of value that it restricts, if not all
} keywords[] = {
    {"type", DN_JSON_STRING | DN_JSON_ARRAY},
    {"enum", DN_JSON_ARRAY},
    {"const", DN_JSON_ANY},
    {"$ref", DN_JSON_STRING},
    {"allOf", DN_JSON_ARRAY},
    {"anyOf", DN_JSON_ARRAY},
    {"oneOf", DN_JSON_ARRAY},
    {"minimum", DN_JSON_NUMBER, DN_JSON_NUMBER},
    {"maximum", DN_JSON_NUMBER, DN_JSON_NUMBER},
    {"exclusiveMinimum", DN_JSON_NUMBER, DN_JSON_NUMBER},
    {"exclusiveMaximum", DN_JSON_NUMBER, DN_JSON_NUMBER},
    {"minLength", DN_JSON_INTEGER, DN_JSON_STRING},
    {"maxLength", DN_JSON_INTEGER, DN_JSON_STRING},
    {"pattern", DN_JSON_STRING, DN_JSON_STRING},
    {"format", DN_JSON_STRING, DN_JSON_STRING},
    {"items", SCHEMA, DN_JSON_ARRAY},
    {"prefixItems", DN_JSON_ARRAY, DN_JSON_ARRAY},
    {"minItems", DN_JSON_INTEGER, DN_JSON_ARRAY},
    {"maxItems", DN_JSON_INTEGER, DN_JSON_ARRAY},
    {"properties", DN_JSON_OBJECT, DN_JSON_OBJECT},
    {"required", DN_JSON_ARRAY, DN_JSON_OBJECT},
    {"additionalProperties", SCHEMA, DN_JSON_OBJECT},
    {"propertyNames", SCHEMA, DN_JSON_OBJECT},
};

static const char *const unenforced[] = {
    "not",
    "if",
    "multipleOf",
    "uniqueItems",
    "contains",
    "additionalItems",
    "unevaluatedItems",
    "patternProperties",
    "minProperties",
    "maxProperties",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "unevaluatedProperties",
    "$dynamicRef",
    "$recursiveRef",
    "$id",
};

static bool shallow(yyjson_val *json, int room) {
  yyjson_arr_iter items = yyjson_arr_iter_with(json);
  yyjson_obj_iter keys = yyjson_obj_iter_with(json);
  for (yyjson_val *next; (next = yyjson_is_obj(json) ? yyjson_obj_iter_get_val(yyjson_obj_iter_next(&keys))
                                                     : yyjson_arr_iter_next(&items));)
    if (!room || !shallow(next, room - 1)) return false;
  return true;
}

yyjson_doc *dn_read_schema(dn_grammar *g, dn_str text) {
  if (text.size > DN_MAX_SCHEMA_BYTES)
    return dn_refuse(g, "the schema has %zu bytes, past the limit of %d", text.size, DN_MAX_SCHEMA_BYTES), NULL;
  yyjson_read_err fault;
  yyjson_doc *doc = yyjson_read_opts((char *)text.data, text.size, YYJSON_READ_BIGNUM_AS_RAW, NULL, &fault);
  dn_grammar_release(g, &(dn_buf){.failed = fault.code == YYJSON_READ_ERROR_MEMORY_ALLOCATION});
  if (!doc) return dn_refuse(g, "the schema is not JSON: %s at byte %zu", fault.msg, fault.pos), NULL;
  if (shallow(yyjson_doc_get_root(doc), DN_MAX_SCHEMA_DEPTH)) return doc;
  yyjson_doc_free(doc);
  return dn_refuse(g, "the schema is nested more than %d deep", DN_MAX_SCHEMA_DEPTH), NULL;
}

unsigned dn_json_type_of(yyjson_val *value) {
  switch (yyjson_get_type(value)) {
  case YYJSON_TYPE_NULL: return DN_JSON_NULL;
  case YYJSON_TYPE_BOOL: return DN_JSON_BOOLEAN;
  case YYJSON_TYPE_NUM:
    return floor(yyjson_get_num(value)) == yyjson_get_num(value) ? DN_JSON_INTEGER : DN_JSON_FRACTION;
  case YYJSON_TYPE_STR: return DN_JSON_STRING;
  case YYJSON_TYPE_ARR: return DN_JSON_ARRAY;
  case YYJSON_TYPE_OBJ: return DN_JSON_OBJECT;
  default: return 0; // a number that no 64 bits hold
  }
}

static unsigned named_type(dn_grammar *g, yyjson_val *name) {
  static const char *const names[] = {"null", "boolean", "integer", "number", "string", "array", "object"};
  for (unsigned i = 0; i < DN_COUNT(names); i++)
    if (yyjson_equals_str(name, names[i])) return 1U << i == DN_JSON_FRACTION ? DN_JSON_NUMBER : 1U << i;
  dn_refuse(g, "the schema's \"type\" names no JSON type: %s",
            yyjson_is_str(name) ? yyjson_get_str(name) : "not a string");
  return 0;
}

static unsigned named_types(dn_grammar *g, yyjson_val *names) {
  unsigned types = yyjson_is_str(names) ? named_type(g, names) : 0;
  yyjson_arr_iter each = yyjson_arr_iter_with(names);
  for (yyjson_val *name; (name = yyjson_arr_iter_next(&each));) types |= named_type(g, name);
  return types;
}

// Returns whether the schema says more than its "$ref" and "allOf" do.
static bool read_keywords(const dn_document *doc, dn_demands *d, yyjson_val *schema) {
  bool restricts = false;
  yyjson_obj_iter each = yyjson_obj_iter_with(schema);
  dn_spend(doc->g, DN_COUNT(keywords) * yyjson_obj_size(schema));
  for (yyjson_val *key; (key = yyjson_obj_iter_next(&each));) {
    if (doc->g->failure.status) break;
    yyjson_val *value = yyjson_obj_iter_get_val(key);
    bool harmless = doc->lenient || (yyjson_equals_str(key, "$id") && schema == doc->root) ||
                    (yyjson_equals_str(key, "uniqueItems") && yyjson_is_false(value));
    for (size_t i = 0; i < DN_COUNT(unenforced) && !harmless; i++)
      if (yyjson_equals_str(key, unenforced[i]))
        dn_refuse(doc->g, "the schema keyword \"%s\" cannot be enforced", unenforced[i]);
    for (size_t i = 0; i < DN_COUNT(keywords); i++) {
      if (!yyjson_equals_str(key, keywords[i].name)) continue;
      bool negative = keywords[i].takes == DN_JSON_INTEGER && yyjson_get_num(value) < 0;
      if (!doc->lenient && (negative || !(dn_json_type_of(value) & keywords[i].takes)))
        dn_refuse(doc->g, "the schema's \"%s\" has the wrong kind of value", keywords[i].name);
      if (value != yyjson_obj_get(schema, keywords[i].name))
        dn_refuse(doc->g, "the schema has \"%s\" twice in one object", keywords[i].name);
      d->hinted |= keywords[i].concerns;
      restricts |= !yyjson_equals_str(key, "$ref") && !yyjson_equals_str(key, "allOf");
    }
  }
  return restricts;
}

// The reference is a URI fragment that holds a JSON pointer.
static yyjson_val *resolve(const dn_document *doc, dn_str uri) {
  dn_buf pointer = {0};
  for (size_t i = 1; i < uri.size; i++) {
    char c = uri.data[i];
    if (c == '%' && isxdigit((uint8_t)uri.data[i + 1]) && isxdigit((uint8_t)uri.data[i + 2])) {
      c = (char)strtol((char[]){uri.data[i + 1], uri.data[i + 2], 0}, NULL, 16);
      i += 2;
    }
    dn_buf_add(&pointer, &c, 1);
  }
  yyjson_val *target =
      *uri.data == '#' ? yyjson_ptr_getn(doc->root, pointer.size ? pointer.data : "", pointer.size) : NULL;
  dn_grammar_release(doc->g, &pointer);
  if (!target)
    dn_refuse(doc->g, "the schema's \"$ref\" points to nothing within it: %.200s", uri.data);
  else
    dn_spend(doc->g, uri.size + (size_t)(target - doc->root) / 16); // the search passed over what lies before it
  return target;
}

static void demand(const dn_document *doc, dn_demands *d, yyjson_val *schema, int depth) {
  if (yyjson_is_false(schema)) d->forbidden = DN_JSON_ANY;
  if (!schema || yyjson_is_bool(schema) || !dn_spend(doc->g, DN_MAX_DEMANDS)) return;
  if (!yyjson_is_obj(schema)) dn_refuse(doc->g, "a schema must be an object, true or false");
  if (depth == MAX_REFERENCES) dn_refuse(doc->g, "the schema's \"$ref\" or \"allOf\" goes round in a circle");
  for (uint32_t i = 0; i < d->count; i++)
    if (d->schemas[i] == schema) return;
  bool restricts = read_keywords(doc, d, schema);
  if (restricts && d->count == DN_MAX_DEMANDS)
    dn_refuse(doc->g, "the schema's \"allOf\", \"anyOf\" and \"$ref\" put more than %d schemas on one value",
              DN_MAX_DEMANDS);
  if (doc->g->failure.status) return;
  if (restricts && d->count < DN_MAX_DEMANDS) d->schemas[d->count++] = schema;

  yyjson_val *type = yyjson_obj_get(schema, "type"), *reference = yyjson_obj_get(schema, "$ref");
  if (type) d->forbidden |= DN_JSON_ANY & ~named_types(doc->g, type);
  d->typed |= type != NULL;
  d->refers |= reference != NULL;
  if (reference) demand(doc, d, resolve(doc, dn_json_text(reference)), depth + 1);
  yyjson_arr_iter each = yyjson_arr_iter_with(yyjson_obj_get(schema, "allOf"));
  for (yyjson_val *part; (part = yyjson_arr_iter_next(&each));) demand(doc, d, part, depth + 1);
}

void dn_demand(const dn_document *doc, dn_demands *d, yyjson_val *schema) { demand(doc, d, schema, 0); }

bool dn_spend_on(const dn_document *doc, const dn_demands *d) {
  size_t keys = 1;
  for (uint32_t i = 0; i < d->count; i++) keys += yyjson_obj_size(d->schemas[i]);
  return dn_spend(doc->g, 8 * keys);
}

yyjson_val *dn_next_keyword(const dn_demands *d, const char *keyword, uint32_t *at) {
  yyjson_val *value = NULL;
  while (!value && *at < d->count) value = yyjson_obj_get(d->schemas[(*at)++], keyword);
  return value;
}

yyjson_val *dn_next_branches(dn_demands *d, bool *exactly_one) {
  for (uint32_t i = 0; i < 2 * d->count; i++) {
    yyjson_val *list = d->branched >> i & 1 ? NULL : yyjson_obj_get(d->schemas[i / 2], i % 2 ? "oneOf" : "anyOf");
    d->branched |= 1U << i;
    *exactly_one = i % 2;
    if (list) return list;
  }
  return NULL;
}

uint32_t dn_count_limit(const dn_demands *d, const char *keyword, bool upper) {
  double limit = upper ? DN_UNBOUNDED : 0;
  DN_EACH_KEYWORD(value, d, keyword) limit = (upper ? fmin : fmax)(limit, yyjson_get_num(value));
  return (uint32_t)fmin(limit, DN_UNBOUNDED);
}

dn_bound dn_number_limit(const dn_demands *d, bool upper) {
  static const char *const names[2][2] = {{"minimum", "exclusiveMinimum"}, {"maximum", "exclusiveMaximum"}};
  dn_bound bound = {upper ? INFINITY : -INFINITY};
  for (int exclusive = 0; exclusive < 2; exclusive++) {
    DN_EACH_KEYWORD(value, d, names[upper][exclusive]) {
      double limit = yyjson_get_num(value);
      if (upper ? limit <= bound.value : limit >= bound.value) bound = (dn_bound){limit, exclusive};
    }
  }
  return bound;
}

dn_demands dn_member_demands(const dn_document *doc, const dn_demands *d, yyjson_val *name) {
  dn_demands member = {0};
  for (uint32_t i = 0; i < d->count; i++) {
    yyjson_val *named = yyjson_obj_get(d->schemas[i], "properties");
    dn_spend(doc->g, yyjson_obj_size(named) + yyjson_obj_size(d->schemas[i]));
    yyjson_val *schema = yyjson_obj_getn(named, yyjson_get_str(name), yyjson_get_len(name));
    dn_demand(doc, &member, schema ? schema : yyjson_obj_get(d->schemas[i], "additionalProperties"));
  }
  return member;
}

dn_demands dn_item_demands(const dn_document *doc, const dn_demands *d, size_t index) {
  dn_demands item = {0};
  for (uint32_t i = 0; i < d->count && dn_spend(doc->g, index + yyjson_obj_size(d->schemas[i])); i++) {
    yyjson_val *schema = yyjson_arr_get(yyjson_obj_get(d->schemas[i], "prefixItems"), index);
    dn_demand(doc, &item, schema ? schema : yyjson_obj_get(d->schemas[i], "items"));
  }
  return item;
}

// Two arrays or objects count as different. That only loses values, and keeps comparing quick.
static bool equal(yyjson_val *a, yyjson_val *b) {
  if (a == b || yyjson_is_ctn(a)) return a == b;
  return yyjson_is_real(a) != yyjson_is_real(b) && yyjson_is_num(a) && yyjson_is_num(b)
             ? yyjson_get_num(a) == yyjson_get_num(b)
             : yyjson_equals(a, b);
}

static bool contains(const dn_document *doc, yyjson_val *list, yyjson_val *value) {
  yyjson_arr_iter each = yyjson_arr_iter_with(list);
  if (!dn_spend(doc->g, yyjson_arr_size(list))) return false;
  for (yyjson_val *item; (item = yyjson_arr_iter_next(&each));)
    if (equal(item, value)) return true;
  return false;
}

bool dn_is_required(const dn_document *doc, const dn_demands *d, yyjson_val *name) {
  DN_EACH_KEYWORD(names, d, "required") if (contains(doc, names, name)) return true;
  return false;
}

bool dn_listed_values(const dn_demands *d, dn_buf *values) {
  yyjson_val *value = dn_keyword(d, "const"), *list = value ? NULL : dn_keyword(d, "enum");
  if (value) return dn_buf_add(values, (void *)&value, sizeof(yyjson_val *)), true;
  yyjson_arr_iter each = yyjson_arr_iter_with(list);
  while ((value = yyjson_arr_iter_next(&each))) dn_buf_add(values, (void *)&value, sizeof(yyjson_val *));
  return list;
}

static bool within_limits(const dn_demands *d, yyjson_val *value) {
  if (yyjson_is_num(value)) {
    dn_bound low = dn_number_limit(d, false), high = dn_number_limit(d, true);
    double x = yyjson_get_num(value);
    return (low.exclusive ? x > low.value : x >= low.value) && (high.exclusive ? x < high.value : x <= high.value);
  }
  size_t length = 0;
  dn_str text = dn_json_text(value);
  for (size_t i = 0; i < text.size; i++) length += (text.data[i] & 0xc0) != 0x80;
  return !yyjson_is_str(value) ||
         (length >= dn_count_limit(d, "minLength", false) && length <= dn_count_limit(d, "maxLength", true));
}

bool dn_admits(const dn_document *doc, const dn_demands *d, yyjson_val *value) {
  unsigned type = dn_json_type_of(value);
  if (!dn_spend_on(doc, d) || !(type & ~d->forbidden) || !within_limits(d, value)) return false;
  for (size_t i = 0; type & d->hinted && i < DN_COUNT(keywords); i++) {
    bool limit = keywords[i].takes & DN_JSON_NUMBER && type != DN_JSON_ARRAY;
    if (keywords[i].concerns & type && !limit && dn_keyword(d, keywords[i].name))
      return dn_refuse(doc->g, "the schema keyword \"%s\" cannot be enforced beside \"enum\" or \"const\"",
                       keywords[i].name);
  }
  yyjson_val *source = dn_keyword(d, "const") ? NULL : dn_keyword(d, "enum");
  DN_EACH_KEYWORD(only, d, "const") if (!equal(only, value)) return false;
  DN_EACH_KEYWORD(list, d, "enum") if (list != source && !contains(doc, list, value)) return false;
  return true;
}

// Whether `a` lists its values, and each is of a type that `b` forbids or is a scalar that `b` does not list.
static bool lists_apart(const dn_document *doc, const dn_demands *a, const dn_demands *b) {
  dn_buf values = {0};
  bool apart = dn_listed_values(a, &values);
  yyjson_val *only = dn_keyword(b, "const"), *list = dn_keyword(b, "enum");
  for (size_t i = 0; apart && i < values.size / sizeof(yyjson_val *); i++) {
    yyjson_val *value = ((yyjson_val **)(void *)values.data)[i];
    bool unlisted = only ? !equal(only, value) : list && !contains(doc, list, value);
    apart = dn_spend(doc->g, 1) && (dn_json_type_of(value) & b->forbidden || (unlisted && !yyjson_is_ctn(value)));
  }
  dn_grammar_release(doc->g, &values);
  return apart;
}

// Objects are told apart by a member that one of them requires.
static bool excludes(const dn_document *doc, const dn_demands *a, const dn_demands *b, int depth) {
  unsigned common = DN_JSON_ANY & ~(a->forbidden | b->forbidden);
  if (!dn_spend_on(doc, a) || !dn_spend_on(doc, b)) return false;
  if (!common || lists_apart(doc, a, b)) return true;
  if (common != DN_JSON_OBJECT || depth == MAX_DISCRIMINATOR_DEPTH) return false;
  DN_EACH_KEYWORD(names, a, "required") {
    yyjson_arr_iter each = yyjson_arr_iter_with(names);
    for (yyjson_val *name; (name = yyjson_arr_iter_next(&each));) {
      if (!dn_spend_on(doc, a)) return false;
      dn_demands ours = dn_member_demands(doc, a, name), theirs = dn_member_demands(doc, b, name);
      if (excludes(doc, &ours, &theirs, depth + 1) || lists_apart(doc, &theirs, &ours)) return true;
    }
  }
  return false;
}

bool dn_disjoint(const dn_document *doc, const dn_demands *a, const dn_demands *b) {
  return excludes(doc, a, b, 0) || excludes(doc, b, a, 0);
}
