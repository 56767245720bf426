// What shape a request wants of its replies: calls of tools, or JSON.
#include <string.h>

#include "openai/order.h"
#include "openai/put.h"

#define ANY_OBJECT "{\"type\":\"object\"}"

typedef enum { AUTO, NONE, REQUIRED } tool_mode;

typedef struct {
  dn_str name;
  yyjson_val *parameters;
  bool strict, allowed;
} tool;

typedef struct {
  dn_order *order;
  dn_fault *fault;
  tool *tools;
  size_t count;
  bool any_strict; // among those allowed
} reader;

// ---- Tools ----

static tool *find_tool(const reader *r, dn_str name) {
  for (size_t i = 0; i < r->count; i++)
    if (dn_str_equal(r->tools[i].name, name)) return &r->tools[i];
  return NULL;
}

// The `function` of {"type": "function", "function": {...}}.
static dn_field function_of(const dn_field *item) {
  dn_field type = dn_get(item, "type"), function = dn_get(item, "function");
  dn_need(item, YYJSON_TYPE_OBJ);
  dn_one_of(&type, (const char *[]){"function", NULL});
  dn_need(&function, YYJSON_TYPE_OBJ);
  return function;
}

// A name needs no escaping in JSON, and can spell no marker.
static void add_tool(reader *r, const dn_field *item) {
  static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.:/";
  dn_field function = function_of(item), name = dn_get(&function, "name");
  dn_field parameters = dn_get(&function, "parameters"), type = dn_get(&parameters, "type");
  dn_str text = dn_need_text(&name);
  if (!text.size || text.size > DN_MAX_TOOL_NAME || strspn(text.data, letters) != text.size)
    dn_reject(&name, "must have 1 to %d of a-z A-Z 0-9 _ - . : /", DN_MAX_TOOL_NAME);
  if (find_tool(r, text)) dn_reject(&name, "is the name of an earlier tool");
  if (dn_has(&parameters, YYJSON_TYPE_OBJ)) dn_one_of(&type, (const char *[]){"object", NULL});
  r->tools[r->count++] = (tool){text, parameters.value, dn_get_flag(&function, "strict", false), true};
}

static void read_tools(reader *r, const dn_field *tools) {
  if (!dn_has(tools, YYJSON_TYPE_ARR)) return;
  if (yyjson_arr_size(tools->value) > DN_MAX_TOOLS) dn_reject(tools, "has more than %d items", DN_MAX_TOOLS);
  r->tools = dn_order_alloc(r->order, r->fault, DN_MIN(yyjson_arr_size(tools->value), DN_MAX_TOOLS), sizeof(tool));
  for (dn_items i = {tools}; r->tools && dn_next(&i);) add_tool(r, &i.item);
}

static void allow(reader *r, const dn_field *item) {
  dn_field function = function_of(item), name = dn_get(&function, "name");
  tool *found = find_tool(r, dn_need_text(&name));
  if (found)
    found->allowed = true;
  else
    dn_reject(&name, "is not among the tools");
}

static tool_mode read_choice(reader *r, const dn_field *choice) {
  if (!yyjson_is_obj(choice->value))
    return (tool_mode)dn_one_of(choice, (const char *[]){"auto", "none", "required", NULL});
  for (size_t i = 0; i < r->count; i++) r->tools[i].allowed = false;
  if (!yyjson_equals_str(dn_get(choice, "type").value, "allowed_tools")) {
    allow(r, choice);
    r->order->single_call = true;
    return REQUIRED;
  }
  dn_field allowed = dn_get(choice, "allowed_tools");
  dn_field mode = dn_get(&allowed, "mode"), list = dn_get(&allowed, "tools");
  for (dn_items i = {&list}; dn_need(&list, YYJSON_TYPE_ARR) && dn_next(&i);) allow(r, &i.item);
  return dn_one_of(&mode, (const char *[]){"auto", "required", NULL}) ? REQUIRED : AUTO;
}

static const char *arguments_schema(reader *r, yyjson_val *parameters) {
  if (!yyjson_obj_size(parameters)) return "{\"type\":\"object\",\"properties\":{},\"additionalProperties\":false}";
  dn_buf text = {0};
  dn_put_value(&text, parameters);
  if (!yyjson_obj_get(parameters, "type") && !yyjson_obj_get(parameters, "$ref")) {
    dn_buf_truncate(&text, text.size - 1);
    dn_put(&text, ",\"type\":\"object\"}");
  }
  return dn_order_keep(r->order, r->fault, &text);
}

// Drops the tools that may not be called, and tells the parser of the rest.
static void keep_allowed(reader *r, tool_mode mode) {
  dn_reply_syntax *syntax = &r->order->syntax;
  dn_tool *kept = dn_order_alloc(r->order, r->fault, r->count, sizeof *kept);
  for (size_t i = 0; kept && mode != NONE && i < r->count; i++) {
    const tool *t = &r->tools[i];
    if (!t->allowed) continue;
    const char *name = dn_arena_copy(&r->order->arena, t->name.data, t->name.size);
    const char *schema = arguments_schema(r, t->parameters);
    if (!name) dn_lack_memory(r->fault);
    if (!name || !schema) break;
    kept[syntax->tool_count] = (dn_tool){dn_str_of(name), dn_str_of(schema)};
    r->any_strict |= t->strict;
    r->tools[syntax->tool_count++] = *t;
  }
  syntax->tools = kept;
  r->count = syntax->tool_count;
  const dn_tool_format *format = dn_tool_format_of(r->order->model->chat_template);
  syntax->format = r->count ? format : NULL;
  syntax->channels = format->channels;
}

// ---- Forms ----

// A form for each tool, and one for `schema` unless it is NULL. Unless `all`, only a strict tool's parameters count.
static dunlin_constraint forms_of(reader *r, const char *schema, bool all) {
  enum { PARTS = 3 };
  dn_order *order = r->order;
  const dn_reply_syntax *syntax = &order->syntax;
  const dn_tool_format *format = syntax->format;
  dunlin_form *forms = dn_order_alloc(order, r->fault, r->count + 1, sizeof *forms);
  dunlin_part *parts = dn_order_alloc(order, r->fault, r->count + 1, PARTS * sizeof *parts);
  if (!forms || !parts) return (dunlin_constraint){0};
  const char *start = syntax->channels && syntax->constrained ? DN_NEXT_MESSAGE : "";
  for (size_t i = 0; i < r->count; i++, parts += PARTS) {
    const dn_tool *t = &syntax->tools[i];
    dn_buf head = {0};
    dn_buf_printf(&head, "%s%s%s%s", start, format->before_name, t->name.data, format->before_arguments);
    parts[0] = (dunlin_part){dn_order_keep(order, r->fault, &head), .control = true};
    parts[1] =
        (dunlin_part){.schema = all || r->tools[i].strict ? t->schema.data : ANY_OBJECT, .notation = format->notation};
    parts[2] = (dunlin_part){format->after_arguments, .control = true};
    forms[i] = (dunlin_form){parts, *format->after_arguments ? PARTS : PARTS - 1};
  }
  parts[0] = (dunlin_part){DN_NEXT_MESSAGE DN_FINAL_CHANNEL, .control = true};
  parts[1].schema = schema;
  forms[r->count] = syntax->channels ? (dunlin_form){parts, 2} : (dunlin_form){parts + 1, 1};
  return (dunlin_constraint){NULL, forms, r->count + !!schema, schema || order->single_call ? NULL : format->separator};
}

// The schema as text, or NULL if the reply is free.
static const char *read_response_format(reader *r, const dn_field *format) {
  enum { TEXT, OBJECT, SCHEMA };
  if (!dn_has(format, YYJSON_TYPE_OBJ)) return NULL;
  dn_field type = dn_get(format, "type"), wrapper = dn_get(format, "json_schema");
  dn_need_text(&type);
  size_t kind = dn_one_of(&type, (const char *[]){"text", "json_object", "json_schema", NULL});
  if (kind == TEXT) return NULL;
  // llama-server's clients put the schema beside the type.
  dn_field schema = dn_get(format, "schema");
  if (kind == SCHEMA && !schema.value && dn_need(&wrapper, YYJSON_TYPE_OBJ)) schema = dn_get(&wrapper, "schema");
  if (!dn_has(&schema, YYJSON_TYPE_OBJ)) return ANY_OBJECT;
  dn_buf text = {0};
  dn_put_value(&text, schema.value);
  return dn_order_keep(r->order, r->fault, &text);
}

yyjson_val *dn_read_constraint(dn_order *order, const dn_field *body) {
  reader r = {order, body->fault};
  dn_field tools = dn_get(body, "tools"), choice = dn_get(body, "tool_choice");
  dn_field format = dn_get(body, "response_format"), ignore_eos = dn_get(body, "ignore_eos");
  tool_mode mode = NONE;
  if (order->endpoint == DUNLIN_CHAT_COMPLETIONS) {
    order->single_call = !dn_get_flag(body, "parallel_tool_calls", true);
    read_tools(&r, &tools);
    mode = read_choice(&r, &choice);
    keep_allowed(&r, mode);
  }
  bool calls = order->syntax.format;
  if (mode == REQUIRED && !calls) dn_reject(&choice, "requires a call, but there is no tool to call");
  const char *schema = read_response_format(&r, &format);
  if (r.fault->err.status) return NULL;

  order->syntax.constrained = mode == REQUIRED || schema;
  if (mode == REQUIRED) {
    order->options.constraint = forms_of(&r, NULL, true);
    order->constraint_field = "tools";
  } else if (schema) {
    order->options.constraint =
        calls || order->syntax.channels ? forms_of(&r, schema, false) : (dunlin_constraint){schema};
    order->constraint_field = "response_format";
  } else if (r.any_strict) {
    order->strict_calls = forms_of(&r, NULL, false);
  }
  if (order->constraint_field) {
    order->stop_count = 0; // a stop string would cut the JSON short, and call that finished
    if (order->options.ignore_eos) dn_reject(&ignore_eos, "does not go with a schema or a forced call");
  }
  return calls ? tools.value : NULL;
}
