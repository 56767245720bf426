// What a JSON schema demands of one value: a list of schema objects that must all hold. "$ref" and "allOf" add to the
// list, and so does each branch of an "anyOf" in turn, so every keyword is read in one way wherever it stands.
#pragma once

#include "format/json.h"
#include "grammar/grammar.h"

typedef enum {
  DN_JSON_NULL = 1,
  DN_JSON_BOOLEAN = 2,
  DN_JSON_INTEGER = 4,
  DN_JSON_FRACTION = 8,
  DN_JSON_NUMBER = DN_JSON_INTEGER | DN_JSON_FRACTION,
  DN_JSON_STRING = 16,
  DN_JSON_ARRAY = 32,
  DN_JSON_OBJECT = 64,
  DN_JSON_ANY = 127,
} dn_json_type;

enum { DN_MAX_DEMANDS = 16, DN_MAX_SCHEMA_BYTES = 1 << 20, DN_MAX_SCHEMA_DEPTH = 128 };

typedef struct {
  dn_grammar *g;
  yyjson_val *root;
  bool lenient; // keywords that cannot be enforced are let pass
} dn_document;

// Parses a schema within the limits on size and depth, or fails and returns NULL.
yyjson_doc *dn_read_schema(dn_grammar *g, dn_str text);

// Start it as {0}, which demands nothing. Its objects' keywords have been checked.
typedef struct {
  yyjson_val *schemas[DN_MAX_DEMANDS];
  uint32_t count;
  uint32_t branched;  // bit 2i: a branch of schema i's "anyOf" is in the list; bit 2i + 1: of its "oneOf"
  unsigned forbidden; // types
  unsigned hinted;    // types that its keywords speak of
  bool typed, refers; // it has "type"; it came through a "$ref"
} dn_demands;

// `schema` may be NULL.
void dn_demand(const dn_document *doc, dn_demands *d, yyjson_val *schema);
// dn_spend, for looking up a few keywords: each takes a pass over the schemas.
bool dn_spend_on(const dn_document *doc, const dn_demands *d);
// A keyword's value in the first schema from `*at` on that has it, or NULL. It moves `*at` past that schema.
yyjson_val *dn_next_keyword(const dn_demands *d, const char *keyword, uint32_t *at);
#define DN_EACH_KEYWORD(value, d, keyword)                                                                             \
  for (uint32_t value##_at = 0, value##_once = 1; value##_once; value##_once = 0)                                      \
    for (yyjson_val * value; ((value) = dn_next_keyword(d, keyword, &value##_at));) /* NOLINT(*-parentheses) */
static inline yyjson_val *dn_keyword(const dn_demands *d, const char *keyword) {
  return dn_next_keyword(d, keyword, &(uint32_t){0});
}

// The list of an "anyOf" or "oneOf" of which no branch has been demanded, or NULL. It marks that list as branched.
yyjson_val *dn_next_branches(dn_demands *d, bool *exactly_one);

unsigned dn_json_type_of(yyjson_val *value);
// Whoever writes "properties" without "type" means an object.
static inline unsigned dn_written_types(const dn_demands *d) {
  return (d->typed || !d->hinted ? DN_JSON_ANY : d->hinted) & ~d->forbidden;
}

// The tightest of the keywords for one end of a range: "minLength", ..., and the four for numbers.
uint32_t dn_count_limit(const dn_demands *d, const char *keyword, bool upper);
dn_bound dn_number_limit(const dn_demands *d, bool upper);

// What is demanded of an object's member, or of any that no "properties" names if `name` is NULL; and of an item.
dn_demands dn_member_demands(const dn_document *doc, const dn_demands *d, yyjson_val *name);
dn_demands dn_item_demands(const dn_document *doc, const dn_demands *d, size_t index);
bool dn_is_required(const dn_document *doc, const dn_demands *d, yyjson_val *name);

// The values of the first "const" or "enum", appended as pointers. False if there is none.
bool dn_listed_values(const dn_demands *d, dn_buf *values);
// Whether one of those meets the other demands.
bool dn_admits(const dn_document *doc, const dn_demands *d, yyjson_val *value);
// True only if no value meets both.
bool dn_disjoint(const dn_document *doc, const dn_demands *a, const dn_demands *b);
