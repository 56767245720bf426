// A fuzz target is a file LAYER/NAME.c that defines the two functions below. A script LAYER/NAME.py, if there is one,
// writes more seeds into the folder that it is given. Inputs that are JSON are mostly mutated as trees.
#pragma once

#include "base/base.h"

// Calls fuzz_seed for each input to start from.
void fuzz_seeds(void);
// Tries one input, which lies in an allocation of just its size. It must free all that it allocates.
void fuzz_one(dn_str input);

void fuzz_seed(dn_str input);
// A seed that is JSON, written with ' for ".
void fuzz_seed_json(const char *json);

// Stops the run, keeping the input, unless the condition holds.
#define FUZZ_REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char *condition, const char *file, int line);
// A refusal must have a status and say why.
#define FUZZ_REFUSED(err) FUZZ_REQUIRE((err).status && *(err).message)
