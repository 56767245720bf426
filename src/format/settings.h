// A model's settings, read the same way from GGUF metadata and from config.json.
#pragma once

#include <math.h>

#include "format/gguf.h"
#include "format/json.h"

// What GGUF and `transformers` call one thing. NULL: that form does not have it.
typedef struct {
  const char *gguf, *json;
} dn_name;

// Failure is sticky: read freely, then look at `err->status`. A failed read gives a value within its bounds.
typedef struct {
  const dn_gguf *gguf; // with `prefix`, the architecture that its keys start with; or else...
  const char *prefix;
  yyjson_val *json; // ...an object, or NULL for an empty one
  dunlin_error *err;
} dn_settings;

#define DN_REQUIRED NAN // as a fallback

// Keeps the first failure, and is false.
#define dn_settings_fail(settings, ...) (!(settings)->err->status && dn_fail((settings)->err, __VA_ARGS__))

static inline const char *dn_spelling(const dn_settings *s, dn_name name) { return s->gguf ? name.gguf : name.json; }

// A JSON null counts as absent, and a boolean as 0 or 1.
bool dn_setting_exists(const dn_settings *s, dn_name key);
double dn_setting_number(const dn_settings *s, dn_name key, double fallback, double min, double max);
uint32_t dn_setting_count(const dn_settings *s, dn_name key, double fallback, uint32_t min, uint32_t max);
dn_str dn_setting_text(const dn_settings *s, dn_name key, const char *fallback);
// Fails, naming the setting, if one of `keys` is there and is not zero.
void dn_settings_refuse(const dn_settings *s, const dn_name *keys, size_t count);

// Parses a JSON object as Python writes one. Release it with yyjson_doc_free.
yyjson_doc *dn_json_parse(dn_str text, dunlin_error *err);
