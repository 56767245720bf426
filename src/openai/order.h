// A request's body, checked and turned into prompts and options.
#pragma once

#include "api/model.h"
#include "dunlin_openai.h"
#include "openai/parser.h"

enum {
  DN_MAX_NESTING = 64,
  DN_MAX_CHOICES = 128, // prompts times n
  DN_MAX_INPUTS = 2048, // to embed
  DN_MAX_STOP_STRINGS = 64,
  DN_MAX_STOP_BYTES = 256,
  DN_MAX_TOOLS = 512,
  DN_MAX_TOOL_NAME = 128,
};

// The caller fills in the first four.
typedef struct {
  const dunlin_model *model;
  uint32_t context;
  dunlin_endpoint endpoint;
  int64_t now;

  dunlin_tokens *prompts;
  size_t prompt_count;
  uint32_t n; // replies to each prompt
  dunlin_request_options options;
  bool seeded;
  dn_str *stops;
  size_t stop_count;
  bool stream, stream_usage;
  dn_reply_syntax syntax;
  bool single_call;               // a reply ends with its first call
  const char *constraint_field;   // to blame if the engine refuses the constraint
  dunlin_constraint strict_calls; // takes over a free reply once that opens a call

  dunlin_pooling pooling;
  uint32_t dimensions;
  bool base64;

  dn_arena arena; // all but the prompts' ids
} dn_order;

// Free the order whether or not this succeeds.
bool dn_order_read(dn_order *order, dn_str body, dn_fault *fault);
void dn_order_free(dn_order *order);

// ---- Between the readers ----

// These two record a failure, and then return NULL.
void *dn_order_alloc(dn_order *order, dn_fault *fault, size_t count, size_t size);
// Moves the buffer's text into the order.
const char *dn_order_keep(dn_order *order, dn_fault *fault, dn_buf *text);
// Refuses a text that is too long whatever its tokens are, so that tokenizing costs no more than the context allows.
bool dn_text_may_fit(const dn_order *order, size_t size, dunlin_error *err);

// conversation.c: checks `messages`, and renders them with `tools`, which may be NULL.
void dn_read_conversation(dn_order *order, const dn_field *body, yyjson_val *tools, dunlin_tokens *prompt);
// constraint.c: reads `tools`, `tool_choice` and `response_format`. Returns the tools to show the model, or NULL.
yyjson_val *dn_read_constraint(dn_order *order, const dn_field *body);
