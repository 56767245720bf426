// What stands behind the public dunlin_model.
#pragma once

#include "format/checkpoint.h"
#include "text/tokenizer.h"

struct dunlin_model {
  dn_description description;
  dn_tokenizer *tokenizer; // NULL: the model runs from ids alone
  dn_str chat_template;    // empty if there is none
  struct dn_files *files;  // the host's: where the weights are read from

  dunlin_error no_tokenizer; // why, if there is none
  dn_census census;
  uint32_t stops[DN_MAX_STOPS];
  size_t stop_count;
  dn_arena arena; // holds the layers, their experts and the template
};

// Makes the tokenizer and copies the rest, so that the checkpoint's loader can go. The host then sets `files`.
dunlin_model *dn_model_from_checkpoint(const dn_checkpoint *checkpoint, dunlin_error *err);
// Leaves `files` to the host.
void dn_model_release(dunlin_model *model);

// What dunlin_chat_prompt does, at the Unix time `now`.
bool dn_model_chat_prompt(const dunlin_model *model, const dunlin_message *messages, size_t count, int64_t now,
                          dunlin_tokens *out, dunlin_error *err);

// Whether generation stops at this token.
bool dn_model_stops_at(const dunlin_model *model, uint32_t id);
