// Conversations to tokens.
#pragma once

#include "text/tokenizer.h"

// Renders `messages` with the Jinja template `source`, up to where the assistant speaks next, and appends the tokens.
// Control tokens come from the template alone, never from a message. `now` is Unix time, for templates that date.
bool dn_chat_prompt(dn_str source, const dn_tokenizer *tokenizer, const dunlin_message *messages, size_t count,
                    int64_t now, dunlin_tokens *out, dunlin_error *err);
