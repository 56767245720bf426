// Conversations to tokens.
#pragma once

#include <yyjson.h>

#include "text/tokenizer.h"

// Renders `messages` with the Jinja template `source`, up to where the assistant speaks next, and appends the tokens.
// Control tokens come from the template alone, never from a message. `now` is Unix time, for templates that date.
bool dn_chat_prompt(dn_str source, const dn_tokenizer *tokenizer, const dunlin_message *messages, size_t count,
                    int64_t now, dunlin_tokens *out, dunlin_error *err);

typedef struct {
  dn_str source;
  dn_str bos, eos; // the text of those tokens; empty if the model has none
  int64_t now;
} dn_chat_template;

dn_chat_template dn_chat_template_for(dn_str source, const dn_tokenizer *tokenizer, int64_t now);

// A rendered conversation. Start it as {0}.
typedef struct {
  dn_buf text;
  dn_buf plain; // the dn_spans of `text` that came from the conversation, for dn_encode
} dn_chat_text;

// Renders a JSON object of template variables: "messages" in OpenAI's shape, and perhaps "tools",
// "add_generation_prompt" (true if left out) or a template's own, such as "enable_thinking".
bool dn_chat_render(const dn_chat_template *chat, yyjson_val *conversation, dn_chat_text *out, dunlin_error *err);

// A client's fields, checked. All but `messages` may be NULL.
typedef struct {
  yyjson_val *messages, *tools, *effort;
  yyjson_val *more; // an object of the template's own variables
} dn_chat_request;

// Tools, calls and roles that the template does not know are rewritten: see chat/tools.h.
bool dn_chat_render_request(const dn_chat_template *chat, const dn_chat_request *request, dn_chat_text *out,
                            dunlin_error *err);
bool dn_chat_encode(const dn_chat_text *text, const dn_tokenizer *tokenizer, dunlin_tokens *out, dunlin_error *err);
void dn_chat_text_free(dn_chat_text *text);
