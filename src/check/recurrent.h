// The recurrent mixers against their definition, token by token. The check never reads a state: it goes on from it.
#pragma once

#include "check/check.h"
#include "ops/recurrent.h"

enum { DN_CASE_RUNS = 4 };

// A step of these runs, one for each sequence; then short steps from every state that it left.
typedef struct {
  dn_recurrent_variant variant; // fitted to the shape
  dn_recurrent_shape shape;
  struct {
    uint32_t position, count; // a run with no tokens is left out
    uint32_t checkpoint_after;
    bool moves; // it leaves its first state as that was, and writes another
  } runs[DN_CASE_RUNS];
  bool stepwise; // every step takes the plan for few tokens
  uint32_t parts;
  dn_form form;
  double magnitude; // of some tokens' inputs; zero means 1
} dn_recurrent_case;

bool dn_check_recurrent(const dn_trial *trial, const dn_recurrent_case *c, dn_verdict *verdict, dunlin_error *err);
