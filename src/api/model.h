// What stands behind the public dunlin_model.
#pragma once

#include "format/description.h"
#include "text/tokenizer.h"

struct dunlin_model {
  dn_description description;
  dn_tokenizer *tokenizer; // NULL: the model runs from ids alone
  dn_str chat_template;    // empty if there is none
  struct dn_files *files;  // the host's: where the weights are read from
};

// Whether generation stops at this token.
bool dn_model_stops_at(const dunlin_model *model, uint32_t id);
