// Follows one reply through its constraint, and says which tokens can come next.
#pragma once

#include "grammar/lexicon.h"

typedef struct dn_guide dn_guide;

// The lexicon must outlive it. A constraint that cannot be enforced, or met, is refused here.
dn_guide *dn_guide_create(const dn_lexicon *lexicon, const dunlin_constraint *constraint, dunlin_error *err);
void dn_guide_free(dn_guide *guide);

// Bit i % 32 of word i / 32 allows token i. Valid until the next call.
const uint32_t *dn_guide_mask(dn_guide *guide, dunlin_error *err);
// Moves past a token. One that the mask rules out is an error.
bool dn_guide_accept(dn_guide *guide, uint32_t id, dunlin_error *err);
