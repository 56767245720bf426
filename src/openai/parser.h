// Sorts a chat reply into reasoning, content and tool calls as it grows. What it has sorted never changes, and how
// ordinary text is cut into pieces makes no difference.
#pragma once

#include "chat/tools.h"
#include "openai/arguments.h"
#include "openai/field.h"
#include "text/tokenizer.h"

typedef struct {
  const char *open, *close;
  const char *token; // a control token that starts `open`. Such a thought may come anywhere, and a call may end it
} dn_thought_markers;

// The markers of the thought that a prompt ends by opening, or NULL.
const dn_thought_markers *dn_thought_opened_by(dn_str prompt);

// A constrained reply of gpt-oss thinks in a message that the prompt opens, and the constraint holds the next one.
extern const dn_thought_markers dn_analysis_channel;
#define DN_NEXT_MESSAGE "<|start|>assistant"
#define DN_FINAL_CHANNEL "<|channel|>final<|message|>"

typedef struct {
  dn_str name, schema; // with a NUL after each
} dn_tool;

// What a request's replies may hold.
typedef struct {
  const dn_thought_markers *thought; // if they start inside one
  const dn_tool_format *format;      // NULL: no calls
  const dn_tool *tools;              // a call of any other name is content
  size_t tool_count;
  bool channels;    // they are in gpt-oss's format
  bool constrained; // they are calls or one JSON value, in which no marker counts
} dn_reply_syntax;

typedef struct {
  const dn_tool *tool;
  dn_span arguments; // in dn_parser.arguments
} dn_tool_call;

typedef enum {
  DN_AT_START,
  DN_IN_THOUGHT,
  DN_IN_CONTENT,
  DN_IN_HEADER, // of a message on a channel
  // The rest are inside calls.
  DN_BEFORE_CALL,  // after the marker that opens calls
  DN_IN_NAME,      // that may be a tool's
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
  bool trim;          // white space that comes next is dropped
  bool tried;         // the held object did not look like a call where its first inner object began
  bool bare;          // the call is no JSON object
  bool begun, marked; // a token has come; a marker of a channel has
  dn_json_scan scan;
  dn_arguments converter;
} dn_parser;

// Takes the whole UTF-8 characters that a token completes, and the token's own bytes. A control token has only those.
void dn_parser_add(dn_parser *parser, dn_str text, dn_str token);
void dn_parser_end(dn_parser *parser);
// Whether all that has come is sorted, but for white space.
bool dn_parser_at_rest(const dn_parser *parser);
// If the reply has just opened a call, forgets that opening and returns true.
bool dn_parser_take_back_call(dn_parser *parser);
bool dn_parser_failed(const dn_parser *parser);
void dn_parser_free(dn_parser *parser);

static inline size_t dn_call_count(const dn_parser *parser) { return parser->calls.size / sizeof(dn_tool_call); }

// ---- Between parser.c and channels.c ----

static inline dn_tool_call *dn_last_call(const dn_parser *parser) {
  return (dn_tool_call *)(void *)parser->calls.data + dn_call_count(parser) - 1;
}

// If `name` is a tool's, adds a call with the start of its arguments, drops what is held and goes to the state `next`.
bool dn_parser_begin_call(dn_parser *parser, dn_str name, dn_str arguments, dn_parser_state next);
void dn_channels_add(dn_parser *parser, dn_str text, dn_str token);
void dn_channels_end(dn_parser *parser);
