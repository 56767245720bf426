// One reply as it grows, and how much of it is certain.
#pragma once

#include "openai/order.h"

typedef struct {
  dunlin_logprob chosen;
  uint32_t top_count;
  dunlin_logprob top[DUNLIN_MAX_TOP_LOGPROBS];
  dn_span content; // what it added there
} dn_scored_token;

// Start it as {.parser.syntax}.
typedef struct {
  dunlin_request *request; // while it runs
  dn_parser parser;
  size_t settled; // bytes of the content that can be no part of a stop string
  dn_buf scores;  // of dn_scored_token
  size_t tokens, cached;
  const char *finish; // OpenAI's reason, or NULL
  dn_buf embedding;   // as JSON

  // For strict tools: a free reply that opens a call goes back to where it did, and on from there under masks.
  enum { DN_FREE, DN_REWOUND, DN_MASKED } phase;
  dunlin_tokens said; // while it is free; after that, up to the call
  size_t at_rest;     // how many of those had come when the parser last held nothing

  struct {
    bool role, finish;
    size_t reasoning, content, calls, arguments, scores;
    size_t text_offset, counted; // the characters in so many bytes of the content
  } sent;
} dn_choice;

// `token` is the bytes of the event's token. False: out of memory.
bool dn_choice_add(dn_choice *choice, const dn_order *order, const dunlin_event *event, dn_str token);
// How many of its scored tokens are certain to be part of the reply.
size_t dn_choice_settled_scores(const dn_choice *choice);
void dn_choice_free(dn_choice *choice);
