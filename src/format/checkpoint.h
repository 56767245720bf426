// All that a model's files say, short of the weights themselves.
#pragma once

#include "format/description.h"
#include "format/gguf.h"

enum { DN_MAX_STOPS = 32 };

typedef struct {
  uint64_t parameters;
  dunlin_tensor_type types[DN_TYPE_COUNT]; // by dn_type
} dn_census;

// It points into the loader that made it.
typedef struct {
  dn_description description;
  dn_census census;
  const dn_gguf *gguf;                // NULL for a folder, which has instead...
  dn_str tokenizer, tokenizer_config; // ...these JSON files; empty where absent
  dn_str chat_template;               // empty if there is none
  uint32_t stops[DN_MAX_STOPS];       // the tokens that the settings end a sequence with
  size_t stop_count;
} dn_checkpoint;
