// A model's settings, read the same way from GGUF metadata and from config.json.
#pragma once

#include <math.h>

#include "format/gguf.h"
#include "format/json.h"

// What GGUF and `transformers` call one thing. NULL: that form does not have it.
typedef struct {
  const char *gguf, *json;
} dn_name;

// A key of config.json, and what one family calls it. Lists of these end with {0}.
typedef struct {
  const char *usual, *own;
} dn_alias;

// Failure is sticky: read freely, then look at `err->status`. A failed read gives a value within its bounds.
typedef struct {
  const dn_gguf *gguf; // with `prefix`, the architecture that its keys start with; or else...
  const char *prefix;
  yyjson_val *json; // ...an object, or NULL for an empty one
  dunlin_error *err;
  const dn_alias *aliases; // optional, and tried first
  yyjson_val *defaults;    // optional: an object with the values of keys that are left out, as either form spells them
  uint32_t item;           // see dn_settings_at
} dn_settings;

#define DN_REQUIRED NAN // as a fallback

// Keeps the first failure, and is false.
#define dn_settings_fail(settings, ...) (!(settings)->err->status && dn_fail((settings)->err, __VA_ARGS__))

static inline const char *dn_spelling(const dn_settings *s, dn_name name) { return s->gguf ? name.gguf : name.json; }

// The same settings, but a list stands for its item `index`. Without this, a list is refused.
static inline dn_settings dn_settings_at(const dn_settings *s, uint32_t index) {
  dn_settings at = *s;
  at.item = index + 1;
  return at;
}

// The settings of an object within config.json.
static inline dn_settings dn_settings_in(const dn_settings *s, yyjson_val *object) {
  return (dn_settings){.json = object, .err = s->err};
}

// A JSON null counts as absent, and a boolean as 0 or 1.
bool dn_setting_exists(const dn_settings *s, dn_name key);
double dn_setting_number(const dn_settings *s, dn_name key, double fallback, double min, double max);
uint32_t dn_setting_count(const dn_settings *s, dn_name key, double fallback, uint32_t min, uint32_t max);
dn_str dn_setting_text(const dn_settings *s, dn_name key, const char *fallback);
bool dn_setting_flag(const dn_settings *s, dn_name key, bool fallback);
// How many items a list has, at most `max`. Zero for anything else.
uint32_t dn_setting_length(const dn_settings *s, dn_name key, uint32_t max);
// NULL unless config.json, or the defaults, have an object there that is not empty.
yyjson_val *dn_setting_object(const dn_settings *s, const char *key);
// Fails, naming the setting, if one of `keys` is there and is not zero.
void dn_settings_refuse(const dn_settings *s, const dn_name *keys, size_t count);
