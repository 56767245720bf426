// Sorts a chat reply into reasoning, content and tool calls as it grows. What it has sorted never changes, and how the
// text is cut into pieces makes no difference.
#pragma once

#include "chat/tools.h"
#include "openai/json.h"
#include "text/tokenizer.h"

typedef struct {
  const char *open, *close;
} dn_thought_markers;

// The markers of the thought that a prompt ends by opening, or NULL.
const dn_thought_markers *dn_thought_opened_by(dn_str prompt);

// What a request's replies may hold.
typedef struct {
  const dn_thought_markers *thought; // if they start inside one
  const dn_tool_format *format;      // NULL: no calls
  const dn_str *tools;               // a call of any other name is content
  size_t tool_count;
} dn_reply_syntax;

typedef struct {
  dn_str name;
  dn_span arguments; // in dn_parser.arguments
} dn_tool_call;

typedef enum {
  DN_AT_START,
  DN_IN_THOUGHT,
  DN_IN_CONTENT,
  // The rest are inside calls.
  DN_BEFORE_CALL,  // after the marker that opens calls
  DN_IN_OBJECT,    // that may be a call
  DN_IN_ARGUMENTS, // of a call
  DN_IN_CALL_END,  // the rest of its object
  DN_AFTER_CALL,
} dn_parser_state;

// Start it as {.syntax}.
typedef struct {
  const dn_reply_syntax *syntax;
  dn_buf reasoning, content, arguments;
  dn_buf calls; // of dn_tool_call

  dn_parser_state state;
  const dn_thought_markers *thought;
  dn_buf held; // not sorted yet: `lead` bytes that go if a marker or a call follows, then what may be one
  size_t lead;
  bool trim;  // white space that comes next is dropped
  bool tried; // the held object did not look like a call where its first inner object began
  dn_json_scan scan;
} dn_parser;

// Takes whole UTF-8 characters.
void dn_parser_add(dn_parser *parser, dn_str text);
void dn_parser_end(dn_parser *parser);
// Whether all that has come is sorted, but for white space.
bool dn_parser_at_rest(const dn_parser *parser);
// If the reply has just opened a call, forgets that opening and returns true.
bool dn_parser_take_back_call(dn_parser *parser);
// Whether the text of a control token means something to the parser, and should be added.
bool dn_parser_wants(const dn_parser *parser, dn_str control);
bool dn_parser_failed(const dn_parser *parser);
void dn_parser_free(dn_parser *parser);

static inline size_t dn_call_count(const dn_parser *parser) { return parser->calls.size / sizeof(dn_tool_call); }
