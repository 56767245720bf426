// gpt-oss replies in messages, HEADER <|message|> BODY <|end|>, whose headers name their channel. This shows them as
// other models' replies look: no headers, and the thought between <think> tags.
#pragma once

#include "dunlin.h"

// Start it as {0}, which passes a reply on as it is.
typedef struct {
  uint32_t message, end; // those tokens
  enum { PLAIN, IN_HEADER, IN_THOUGHT, IN_ANSWER } state;
  char header[64];
} channels;

// Looks at whether the prompt ends by opening such a message.
void channels_start(channels *ch, const dunlin_model *model, const dunlin_tokens *prompt);
// The text to show in place of a token's, or NULL to show that. Afterwards `state` says whether it is of the answer.
const char *channels_replace(channels *ch, uint32_t token, const char *text);
