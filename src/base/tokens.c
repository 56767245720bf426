// Apart from base.c, which the programs link to as well: they take dunlin_tokens_free from the library.
#include <stdlib.h>

#include "base/base.h"

bool dn_tokens_add(dunlin_tokens *tokens, uint32_t id) {
  if (tokens->count == tokens->capacity) {
    size_t capacity = DN_MAX(2 * tokens->capacity, (size_t)64);
    uint32_t *ids = capacity < SIZE_MAX / 8 ? realloc(tokens->ids, capacity * sizeof *ids) : NULL;
    if (!ids) return false;
    tokens->ids = ids;
    tokens->capacity = capacity;
  }
  tokens->ids[tokens->count++] = id;
  return true;
}

void dunlin_tokens_free(dunlin_tokens *tokens) {
  if (!tokens) return;
  free(tokens->ids);
  *tokens = (dunlin_tokens){0};
}
