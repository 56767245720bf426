#include "openai/parser.h"

#include "base/strings.h"
#include "openai/put.h"

// No marker, here or among the tool formats, holds its own first byte twice. So where a match fails, only the latest
// byte can start another.
static const dn_thought_markers thoughts[] = {
    {"<think>", "</think>"}, {"[THINK]", "[/THINK]"}, {"<|channel>thought", "<channel|>", "<|channel>"}};

enum { MAX_BARE_NAME = 256 }; // bytes from the opening marker to the arguments

const dn_thought_markers *dn_thought_opened_by(dn_str prompt) {
  for (size_t i = 0; i < DN_COUNT(thoughts); i++)
    if (dn_has_suffix(dn_trimmed(prompt), thoughts[i].open)) return &thoughts[i];
  return NULL;
}

// ---- What is held ----

static dn_str tail(const dn_parser *p) { return (dn_str){p->held.data + p->lead, p->held.size - p->lead}; }

static void drop(dn_parser *p, dn_parser_state next) {
  dn_buf_truncate(&p->held, p->lead = 0);
  p->state = next;
  p->trim = true;
}

// It was only text.
static void release(dn_parser *p) {
  size_t start = 0;
  while (p->trim && start < p->held.size && dn_is_blank(p->held.data[start])) start++;
  bool thinking = p->state == DN_IN_THOUGHT, empty = start == p->held.size;
  if (!empty) dn_buf_add(thinking ? &p->reasoning : &p->content, p->held.data + start, p->held.size - start);
  bool trim = p->trim && empty;
  drop(p, thinking ? DN_IN_THOUGHT : DN_IN_CONTENT);
  p->trim = trim;
}

static void step(dn_parser *p, char c);

static void release_and_retry(dn_parser *p, char latest) {
  dn_buf_truncate(&p->held, p->held.size - 1);
  release(p);
  step(p, latest);
}

// ---- Calls ----

bool dn_parser_begin_call(dn_parser *p, dn_str name, dn_str arguments, dn_parser_state next) {
  for (size_t i = 0; i < p->syntax->tool_count; i++) {
    if (!dn_str_equal(name, p->syntax->tools[i].name)) continue;
    dn_tool_call call = {&p->syntax->tools[i], {p->arguments.size, p->arguments.size + arguments.size}};
    dn_buf_add(&p->arguments, arguments.data, arguments.size);
    dn_buf_add(&p->calls, &call, sizeof call);
    if (p->calls.failed) return false;
    drop(p, next);
    return true;
  }
  return false;
}

// Reads the held object as a call. One that is `open` has just begun an inner object, and is closed for the reading: if
// it has its name by then and that object is its arguments, these can stream.
static bool read_call(dn_parser *p, bool open) {
  if (open) dn_put(&p->held, "}}");
  yyjson_read_err error;
  yyjson_doc *doc = yyjson_read_opts(p->held.data + p->lead, p->held.size - p->lead, 0, NULL, &error);
  p->held.failed |= !doc && error.code == YYJSON_READ_ERROR_MEMORY_ALLOCATION;
  if (open && !p->held.failed) dn_buf_truncate(&p->held, p->held.size - 2);
  yyjson_val *call = yyjson_doc_get_root(doc), *arguments = yyjson_obj_get(call, "arguments");
  if (!arguments) arguments = yyjson_obj_get(call, "parameters");
  dn_str name = dn_json_text(yyjson_obj_get(call, "name"));
  dn_buf json = {0};
  if (yyjson_is_obj(arguments))
    dn_put_value(&json, arguments);
  else if (yyjson_is_str(arguments))
    dn_buf_add(&json, yyjson_get_str(arguments), yyjson_get_len(arguments));
  else if (yyjson_obj_size(call) == 1)
    dn_put(&json, "{}");
  bool ok = open ? yyjson_is_obj(arguments) && dn_parser_begin_call(p, name, dn_str_of("{"), DN_IN_ARGUMENTS)
                 : json.size && dn_parser_begin_call(p, name, (dn_str){json.data, json.size}, DN_AFTER_CALL);
  p->held.failed |= json.failed;
  dn_buf_free(&json);
  yyjson_doc_free(doc);
  return ok;
}

static void begin_object(dn_parser *p) {
  p->state = DN_IN_OBJECT;
  p->scan = (dn_json_scan){.depth = 1};
  p->tried = p->bare = false;
}

static void in_object(dn_parser *p, char c) {
  dn_json_step(&p->scan, c);
  if (c == '{' && !p->scan.in_string && !p->tried) p->tried = !read_call(p, true);
  if (!p->scan.depth && !read_call(p, false)) release(p);
}

static void in_call(dn_parser *p, char c) {
  dunlin_notation notation = p->bare ? p->syntax->format->notation : DUNLIN_NOTATION_JSON;
  if (notation != DUNLIN_NOTATION_JSON) {
    if (dn_arguments_add(&p->converter, c, &p->arguments)) p->state = DN_AFTER_CALL;
  } else {
    dn_json_step(&p->scan, c);
    if (p->state == DN_IN_ARGUMENTS) dn_buf_add(&p->arguments, &c, 1);
    if (p->scan.depth == !p->bare) p->state = DN_IN_CALL_END;
    if (!p->scan.depth) p->state = p->bare ? DN_IN_CONTENT : DN_AFTER_CALL;
  }
  dn_last_call(p)->arguments.end = p->arguments.size;
}

// NAME[ARGS]{, NAME[CALL_ID]ID[ARGS]{, call:NAME{, <function=NAME> or NAME(
static void in_name(dn_parser *p, char c) {
  const dn_tool_format *f = p->syntax->format;
  dn_str name = tail(p);
  bool whole = c == dn_arguments_opener(f->notation);
  if (!whole && name.size < MAX_BARE_NAME && (unsigned char)c < 0x80) return;
  name = dn_trimmed((dn_str){name.data, name.size - 1});
  const char *prefix = dn_trimmed(dn_str_of(f->before_name + strlen(f->open))).data;
  if (dn_has_prefix(name, prefix)) name = dn_str_from(name, strlen(prefix));
  if (f->notation == DUNLIN_NOTATION_JSON) {
    whole &= dn_has_suffix(name, f->before_arguments);
    name.size = strcspn(name.data, "[");
  }
  if (!whole || !dn_parser_begin_call(p, name, dn_str_of("{"), DN_IN_ARGUMENTS)) {
    release(p);
    return;
  }
  p->bare = true;
  p->scan = (dn_json_scan){.depth = 1};
  dn_arguments_start(&p->converter, f->notation, dn_last_call(p)->tool->schema);
}

// Calls may stand in a list, and be JSON objects, in any format.
static void around_call(dn_parser *p, char c) {
  bool first = p->state == DN_BEFORE_CALL;
  if (dn_is_blank(c) || dn_among(c, first ? "[" : ",;]")) {
    p->lead++;
  } else if (c == '{') {
    begin_object(p);
  } else if (p->syntax->format->bare_name &&
             (first || dn_has_suffix(dn_trimmed((dn_str){p->held.data, p->lead}), ","))) {
    p->state = DN_IN_NAME;
  } else if (first) {
    release_and_retry(p, c);
  } else {
    drop(p, DN_IN_CONTENT);
    step(p, c);
  }
}

// ---- Text ----

// Whether the tail is the marker or the start of it. `whole` says which.
static bool starts(const dn_parser *p, const char *marker, bool *whole) {
  dn_str text = tail(p);
  *whole = marker && dn_str_is(text, marker);
  return marker && text.size <= strlen(marker) && memcmp(text.data, marker, text.size) == 0;
}

static bool at_thought(dn_parser *p) {
  bool whole;
  for (size_t i = 0; i < DN_COUNT(thoughts); i++) {
    if (!starts(p, thoughts[i].open, &whole)) continue;
    p->thought = &thoughts[i];
    if (whole) drop(p, DN_IN_THOUGHT);
    return true;
  }
  p->state = DN_IN_CONTENT;
  return false;
}

static bool at_marker(dn_parser *p) {
  const dn_tool_format *f = p->syntax->format;
  bool whole, thinking = p->state == DN_IN_THOUGHT;
  if (starts(p, thinking ? p->thought->close : f && dn_call_count(p) ? f->close : NULL, &whole)) {
    if (whole) drop(p, DN_IN_CONTENT);
    return true;
  }
  if (thinking || !f || (p->syntax->constrained && p->content.size)) return false;
  if (f->unmarked && !p->content.size && dn_str_is(tail(p), "{")) return begin_object(p), true;
  if (!starts(p, f->open, &whole)) return false;
  if (whole) p->state = DN_BEFORE_CALL, p->lead = p->held.size;
  return true;
}

static void in_text(dn_parser *p, char c) {
  size_t size = tail(p).size;
  if (size == 1 && dn_is_blank(c) && (p->state != DN_IN_CONTENT || p->syntax->format))
    p->lead++;
  else if ((p->state == DN_AT_START && at_thought(p)) || at_marker(p))
    return;
  else if (size == 1)
    release(p);
  else
    release_and_retry(p, c);
}

static void step(dn_parser *p, char c) {
  if (p->state == DN_IN_ARGUMENTS || p->state == DN_IN_CALL_END) {
    in_call(p, c);
    return;
  }
  dn_buf_add(&p->held, &c, 1);
  if (p->held.failed) return;
  if (p->state == DN_IN_OBJECT)
    in_object(p, c);
  else if (p->state == DN_IN_NAME)
    in_name(p, c);
  else if (p->state == DN_BEFORE_CALL || p->state == DN_AFTER_CALL)
    around_call(p, c);
  else
    in_text(p, c);
}

// ---- Tokens ----

// Whether the text of a control token is a marker, or part of one.
static bool is_marker(const dn_parser *p, dn_str control) {
  const dn_tool_format *f = p->syntax->format;
  if (p->state == DN_IN_THOUGHT && p->thought) return dn_str_is(control, p->thought->close);
  for (size_t i = 0; i < DN_COUNT(thoughts) && p->state == DN_AT_START; i++)
    if (dn_str_is(control, thoughts[i].token ? thoughts[i].token : thoughts[i].open)) return true;
  if (!f) return false;
  const char *markers[] = {f->open, f->close, f->before_arguments, "[CALL_ID]", dn_fence_of(f->notation)};
  for (size_t i = 0; i < DN_COUNT(markers); i++)
    if (markers[i] && dn_str_is(control, markers[i])) return true;
  return false;
}

// Gemma 4 may think again after some text, and may open a call without closing its thought.
static void follow_loose_thoughts(dn_parser *p, dn_str token) {
  const dn_tool_format *f = p->syntax->format;
  bool loose = p->thought && p->thought->token;
  if (p->state == DN_IN_THOUGHT && loose && f && dn_str_is(token, f->open)) drop(p, DN_IN_CONTENT);
  for (size_t i = 0; i < DN_COUNT(thoughts) && p->state == DN_IN_CONTENT; i++)
    if (thoughts[i].token && dn_str_is(token, thoughts[i].token)) release(p), p->state = DN_AT_START;
}

static void begin(dn_parser *p) {
  p->begun = true;
  p->thought = p->syntax->thought;
  if (p->thought)
    drop(p, DN_IN_THOUGHT);
  else if (p->syntax->channels)
    p->state = DN_IN_HEADER;
}

void dn_parser_add(dn_parser *p, dn_str text, dn_str token) {
  if (!p->begun) begin(p);
  if (p->syntax->channels) {
    dn_channels_add(p, text, token);
    return;
  }
  if (!p->syntax->constrained) follow_loose_thoughts(p, token);
  if (!text.size && is_marker(p, token)) text = token;
  for (size_t i = 0; i < text.size && !dn_parser_failed(p); i++) step(p, text.data[i]);
}

void dn_parser_end(dn_parser *p) {
  if (p->syntax->channels)
    dn_channels_end(p);
  else if (p->state != DN_AFTER_CALL)
    release(p);
}

bool dn_parser_at_rest(const dn_parser *p) {
  if (p->state == DN_IN_HEADER) return dn_str_is(dn_buf_text(&p->held), "assistant"); // where a reply starts
  return p->state < DN_BEFORE_CALL && p->lead == p->held.size;
}

bool dn_parser_take_back_call(dn_parser *p) {
  // An object with no marker before it may be a plain answer, until it has shown a tool's name.
  bool unmarked = p->state == DN_IN_OBJECT && p->syntax->format->unmarked;
  if (unmarked || (p->state < DN_BEFORE_CALL && !dn_call_count(p))) return false;
  dn_buf_truncate(&p->calls, 0);
  dn_buf_truncate(&p->arguments, 0);
  drop(p, DN_IN_CONTENT);
  return true;
}

bool dn_parser_failed(const dn_parser *p) {
  return p->reasoning.failed || p->content.failed || p->arguments.failed || p->calls.failed || p->held.failed;
}

void dn_parser_free(dn_parser *p) {
  dn_buf_free(&p->reasoning);
  dn_buf_free(&p->content);
  dn_buf_free(&p->arguments);
  dn_buf_free(&p->calls);
  dn_buf_free(&p->held);
  dn_arguments_free(&p->converter);
}
