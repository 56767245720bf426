#include "ops/step.h"

#include <math.h>

// Decode attention loads a tile before it knows whether the sequence reaches that far, so the table has spare entries.
// Like stale ones, they name pages that exist.
enum { SPARE_PAGES = 4 };

void dn_step_create(dn_step *step, dn_ops *ops, dn_step_limits limits) {
  size_t page_count = (size_t)(DN_CEIL_DIV(limits.context, DN_PAGE_TOKENS) + SPARE_PAGES) * limits.sequences;
  size_t rows = DN_ROUND_UP(limits.rows * sizeof(dn_step_row), DN_BINDING_ALIGNMENT);
  size_t pages = DN_ROUND_UP(page_count * sizeof(uint32_t), DN_BINDING_ALIGNMENT);
  size_t tokens = limits.tokens * sizeof(dn_step_token);
  *step = (dn_step){ops, limits};
  char *block = dn_ops_alloc(ops, 1, rows + pages + tokens);
  step->tiles = dn_ops_alloc(ops, limits.tiles, sizeof *step->tiles);
  if (!block) return;
  step->rows = (void *)block;
  step->pages = (void *)(block + rows);
  step->tokens = (void *)(block + rows + pages);
  dn_buffer *buffer = dn_ops_buffer(ops, rows + pages + tokens).buffer;
  step->on_gpu.rows = (dn_slice){buffer, 0, rows};
  step->on_gpu.pages = (dn_slice){buffer, rows, pages};
  step->on_gpu.tokens = (dn_slice){buffer, rows + pages, tokens};
  step->on_gpu.tiles = dn_ops_buffer(ops, limits.tiles * sizeof *step->tiles);
}

void dn_step_clear(dn_step *step) {
  step->shape = (dn_step_shape){0};
  step->sequence_count = 0;
}

dn_step_token *dn_step_add_run(dn_step *step, const uint32_t *pages, uint32_t position, uint32_t count,
                               uint32_t window) {
  uint32_t sequence = step->sequence_count++;
  dn_step_token *tokens = step->tokens + step->shape.counts[DN_TOKENS];
  for (uint32_t i = 0, at = position; i < count; i++, at++) {
    tokens[i] = (dn_step_token){0, at, at, sequence, window && at >= window ? at + 1 - window : 0, at + 1};
    step->shape.pairs += tokens[i].end_key - tokens[i].first_key;
  }
  for (uint32_t i = tokens->first_key / DN_PAGE_TOKENS; i < DN_CEIL_DIV(position + count, DN_PAGE_TOKENS); i++)
    step->pages[i * step->limits.sequences + sequence] = pages[i];
  step->shape.counts[DN_TOKENS] += count;
  step->shape.keys += position + count - tokens->first_key;
  return tokens;
}

void dn_step_single_out(dn_step *step, const dn_step *from, uint32_t token) {
  const dn_step_token *t = &from->tokens[token];
  for (uint32_t i = t->first_key / DN_PAGE_TOKENS; i <= t->position / DN_PAGE_TOKENS; i++)
    step->pages[i] = from->pages[i * from->limits.sequences + t->sequence];
  *step->tokens = *t;
  step->tokens->sequence = 0;
  step->sequence_count = 1;
  step->shape = (dn_step_shape){{[DN_TOKENS] = 1}, 0, t->end_key - t->first_key, t->end_key - t->first_key};
}

void dn_step_add_row(dn_step *step, uint32_t token, uint32_t slot, const dunlin_sampling *s) {
  dn_step_row row = {
      .token = token,
      .slot = slot,
      .seed = {(uint32_t)s->seed, (uint32_t)(s->seed >> 32)},
      .position = step->tokens[token].position,
      .inverse_temperature = s->temperature > 1e-6F ? 1 / s->temperature : 0,
      .top_k = s->top_k,
      .top_p = s->top_p > 0 ? s->top_p : 1,
      .floor = s->min_p > 0 ? logf(s->min_p) : -100,
      .repeat_penalty = s->repeat_penalty > 0 ? s->repeat_penalty : 1,
      .presence_penalty = s->presence_penalty,
      .frequency_penalty = s->frequency_penalty,
  };
  step->rows[step->shape.counts[DN_ROWS]++] = row;
  if (row.inverse_temperature > 0)
    step->shape.conditions |= DN_WHEN_DRAW | (row.top_k ? DN_WHEN_TOP_K : 0) | (row.top_p < 1 ? DN_WHEN_TOP_P : 0);
}

void dn_step_send(const dn_step *step) {
  const uint32_t *counts = step->shape.counts;
  dn_gpu *gpu = step->ops->gpu;
  dn_gpu_write(gpu, step->on_gpu.rows, step->rows,
               (size_t)step->on_gpu.tokens.offset + counts[DN_TOKENS] * sizeof *step->tokens);
  if (counts[DN_TILES]) dn_gpu_write(gpu, step->on_gpu.tiles, step->tiles, counts[DN_TILES] * sizeof *step->tiles);
}
