// A step is a ragged batch: runs of consecutive tokens from any sequences, over a paged KV cache, and the rows of
// logits that are wanted. This is what the host tells the kernels about one.
#pragma once

#include "ops/plan.h"

enum { DN_PAGE_TOKENS = 64 };

// As a token's id, DN_FED + slot stands for the token last sampled in that slot, which never left the GPU.
#define DN_FED 0x80000000U

// Mirrors `Token` in kernels/step.wgsl.
typedef struct {
  uint32_t id, position, rotary, sequence, first_key, end_key, splits, bias, bias_stride;
} dn_step_token;

// Mirrors `Row` in kernels/sample/rows.wgsl.
typedef struct {
  uint32_t token, slot, seed[2], position;
  float inverse_temperature;
  uint32_t top_k;
  float top_p, floor, repeat_penalty, presence_penalty, frequency_penalty;
} dn_step_row;

// A run's rows for tiled attention; a row is a token and one head of a group.
typedef struct {
  uint32_t first, end;
} dn_step_tile;

typedef struct {
  uint32_t tokens, sequences, rows, context;
  uint32_t tiles;
} dn_step_limits;

typedef struct {
  dn_ops *ops;
  dn_step_limits limits;
  dn_step_shape shape;
  uint32_t sequence_count;
  // The host's copies. The first three lie in one block in this order, so that one short write sends them.
  dn_step_row *rows;
  uint32_t *pages; // [page of the sequence][sequence]
  dn_step_token *tokens;
  dn_step_tile *tiles;
  struct {
    dn_slice rows, pages, tokens, tiles;
  } on_gpu;
} dn_step;

void dn_step_create(dn_step *step, dn_ops *ops, dn_step_limits limits);
void dn_step_clear(dn_step *step);
// Adds a run of `count` causal tokens from `position` on; `pages` covers the sequence up to their end.
// Unless `window` is zero, a token sees only so many. Returns the tokens, for the caller to give them ids.
dn_step_token *dn_step_add_run(dn_step *step, const uint32_t *pages, uint32_t position, uint32_t count,
                               uint32_t window);
// Makes `step`, which has room for one sequence, hold just the token of another with this index.
void dn_step_single_out(dn_step *step, const dn_step *from, uint32_t token);
// Asks for the logits after the step's token with this index, and for a sample of them.
void dn_step_add_row(dn_step *step, uint32_t token, uint32_t slot, const dunlin_sampling *sampling);
void dn_step_send(const dn_step *step);
