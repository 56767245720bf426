// The part of Jinja that chat templates use, set up as `transformers` sets it up. Its names start with jj_.
//
// Values behave as Python's do. They live in the interpreter's arena, are passed by value and, namespaces aside,
// never change once shared. Failure is sticky: after the first, every function returns some harmless value and every
// loop ends, so look at `failed` once.
#pragma once

#include "format/json.h"

// A template comes from a stranger, so its work is metered. A step is one node of the template or a few bytes read.
// The input is what jj_input_text and jj_from_json have taken in.
enum {
  JJ_MAX_TEMPLATE_BYTES = 262144,
  JJ_MAX_NAME_BYTES = 128,
  JJ_MAX_DEPTH = 400, // of blocks, expressions, macro calls and values, all together
  JJ_MAX_RANGE = 100000,
  JJ_BASE_STEPS = 20000000,
  JJ_STEPS_PER_INPUT_BYTE = 256,
  JJ_MAX_STEPS = 300000000,
  JJ_BASE_MEMORY = 64000000,
  JJ_MEMORY_PER_INPUT_BYTE = 64,
  JJ_MAX_MEMORY = 512000000,
};

// One rendering. Start it as {.err, .now}, and free `arena` when its values are no longer needed.
typedef struct {
  dunlin_error *err;
  int64_t now; // Unix time, for strftime_now
  bool failed;
  dn_arena arena;
  uint32_t line, depth; // line is 0 outside the template
  uint64_t steps, input_bytes;
} jj;

typedef enum {
  JJ_UNDEFINED, // `text` is the name that was missing
  JJ_NONE,
  JJ_BOOL,
  JJ_INT,
  JJ_FLOAT,
  JJ_STRING, // valid UTF-8
  JJ_LIST,
  JJ_TUPLE,
  JJ_GENERATOR, // what select and map return: a list that is true even when empty
  JJ_RANGE,
  JJ_DICT, // `items` holds key, value, key, value, in order of insertion
  JJ_NAMESPACE,
  JJ_LOOP,
  JJ_MACRO,
  JJ_BUILTIN,
} jj_kind;

typedef struct jj_value {
  jj_kind kind;
  bool safe;   // a string that went through the `safe` filter
  size_t size; // bytes of a string, items of a sequence, pairs of a dict
  union {
    int64_t integer; // of a bool too
    double real;
    struct {
      union {
        const char *text;
        struct jj_value *items;
      };
      struct jj_block *block; // the allocation that those lie in; NULL if they are borrowed
    };
    struct {
      int64_t start, step;
    };
    struct jj_value *members; // of a namespace: a dict
    struct jj_loop *loop;
    struct {
      const struct jj_node *macro;
      uint64_t scope_id; // of the scope that defined it
    };
    struct {
      const struct jj_builtin *builtin;
      const struct jj_value *self; // NULL unless it is a method
    };
  };
} jj_value;

// Renders `source` with the dict `variables`, to a string.
jj_value jj_render(jj *j, dn_str source, jj_value variables);

// ---- Failure and metering ----

// Keeps the first failure, with the template's line. Returns an undefined value.
jj_value jj_fail(jj *j, dunlin_status status, const char *format, ...) DN_PRINTF(3, 4);
// For what Python would raise at run time: the conversation does not suit the template.
#define jj_raise(j, ...) jj_fail(j, DUNLIN_ERROR_ARGUMENT, __VA_ARGS__)
// The arguments for "%.*s".
#define JJ_QUOTE(string) (int)DN_MIN((string).size, (size_t)400), (string).size ? (string).text : ""

// These three return false or NULL once anything has failed.
bool jj_spend(jj *j, uint64_t steps);
void *jj_alloc(jj *j, size_t count, size_t size);
bool jj_descend(jj *j); // if it returns true, follow it with j->depth--

// ---- Making values ----

#define JJ_EMPTY(of_kind) ((jj_value){.kind = (of_kind)})
static inline jj_value jj_bool(bool truth) { return (jj_value){JJ_BOOL, .integer = truth}; }
static inline jj_value jj_int(int64_t integer) { return (jj_value){JJ_INT, .integer = integer}; }
static inline jj_value jj_float(double real) { return (jj_value){JJ_FLOAT, .real = real}; }
static inline jj_value jj_borrow(dn_str text) { return (jj_value){JJ_STRING, .size = text.size, .text = text.data}; }
static inline jj_value jj_text(const char *text) { return jj_borrow(dn_str_of(text)); }
static inline dn_str jj_bytes(jj_value string) { return (dn_str){string.text, string.size}; }
jj_value jj_number_from_json(yyjson_val *json);

// Every byte of a string carries a mark that says whether it came from the input. These two mark all that they make.
jj_value jj_input_text(jj *j, dn_str text);
jj_value jj_from_json(jj *j, yyjson_val *json);
bool jj_marked(jj_value string, size_t offset);

// The bytes of a string, or the items of a list or tuple, from `start` up to `end`. It copies nothing.
jj_value jj_view(jj_value v, size_t start, size_t end);

// Appending leaves other copies of the value as they were, and takes time in proportion to what is added.
void jj_append(jj *j, jj_value *to, jj_value more); // string to string, or items to items
void jj_append_bytes(jj *j, jj_value *string, dn_str bytes, bool marked);
void jj_push(jj *j, jj_value *list, jj_value item);
void jj_push_pair(jj *j, jj_value *dict, jj_value key, jj_value value);
// Overwrites or adds a key, in a dict that nothing else shares.
void jj_set(jj *j, jj_value *dict, jj_value key, jj_value value);
// The value for a key, or NULL.
jj_value *jj_find(jj *j, jj_value dict, jj_value key);
// The same by name. Undefined if it is missing or `dict` is no dict.
jj_value jj_field(jj *j, jj_value dict, const char *name);
