// Writes OpenAI's objects.
#pragma once

#include "openai/choice.h"

typedef struct {
  dn_order order;
  const char *model; // its name
  uint64_t nonce;
  dn_choice *choices; // [prompt][n]
  size_t count;
} dn_reply;

// Writes a chunk with what is new in a choice, or else one with its finish reason. False: there is neither.
bool dn_write_chunk(dn_reply *reply, size_t index, dn_buf *out);
void dn_write_usage_chunk(const dn_reply *reply, dn_buf *out);
// Once every choice has finished.
void dn_write_whole(dn_reply *reply, dn_buf *out);
// The first `dimensions` values, scaled to length 1.
void dn_write_embedding(const dn_order *order, const float *values, dn_buf *out);
// `param` and `code` may be NULL.
void dn_write_error(int http_status, const char *param, const char *code, const char *message, dn_buf *out);
