#include "model/decoder.h"

#include <math.h>
#include <string.h>

#include "model/forward.h"
#include "model/rotary.h"

enum { MAX_CHUNK = 8192 };

// The most tokens, up to what was asked for, whose widest activations fit one binding.
static uint32_t fit_chunk(const dn_decoder *decoder) {
  const dn_description *d = decoder->description;
  uint32_t widest = DN_MAX(DN_MAX(2 * d->width, d->ffn_width), 2 * decoder->weights.qkv_width) + 64;
  uint64_t fits = decoder->ops.caps.max_binding / (4ULL * widest) / 256 * 256;
  fits -= DN_MIN(fits, 256); // see dn_token_room
  uint32_t wanted = decoder->options.chunk ? decoder->options.chunk : decoder->ops.tuning.chunk;
  return (uint32_t)DN_MIN(DN_MIN(wanted, DN_MIN(decoder->options.context, MAX_CHUNK)), DN_MAX(fits, DN_VECTOR_TOKENS));
}

bool dn_decoder_create(dn_decoder *decoder, dn_gpu *gpu, const dn_caps *caps, const dn_description *d,
                       const dn_decoder_options *options, dunlin_error *err) {
  *decoder = (dn_decoder){d, *options};
  dn_ops *ops = &decoder->ops;
  dn_ops_start(ops, gpu, caps);
  ops->shaders = options->shaders;
  dn_winner *winners = dn_ops_alloc(ops, options->winners.count + 1, sizeof *winners);
  if (!(decoder->options.winners.list = winners)) return dn_ops_check(ops, err);
  if (options->winners.count) memcpy(winners, options->winners.list, options->winners.count * sizeof *winners);
  uint32_t kv_bytes = dn_kv_bytes(options->k_type, d->head_size) + dn_kv_bytes(options->v_type, d->head_size);
  dn_attention_choice choice;
  if (d->head_size % 16 ||
      !dn_tuned_attention(caps, options->winners, (dn_heads){d->head_size, d->heads / d->kv_heads}, kv_bytes, &choice))
    return dn_fail(err, DUNLIN_ERROR_UNSUPPORTED,
                   "a head size of %u is not supported: it must be a multiple of 16, up to 512", d->head_size);

  dn_upload_start(&decoder->uploader, ops);
  dn_weights *weights = &decoder->weights;
  dn_weights_create(weights, &decoder->uploader, d, options->quant);
  if (!dn_ops_check(ops, err)) return false;
  decoder->memory.weights = ops->allocated;

  dn_attention_shape shape = {
      .heads = d->heads,
      .kv_heads = d->kv_heads,
      .head_size = d->head_size,
      .scale = 1 / sqrtf((float)d->head_size),
      .k_type = options->k_type,
      .v_type = options->v_type,
      .qkv_width = weights->qkv_width,
      .k_at = weights->k_at,
      .v_at = weights->v_at,
      .rotary_quads = dn_rotary_quads(&d->rotary),
      .epsilon = d->norm_epsilon,
  };
  if (!(decoder->caches = dn_ops_alloc(ops, d->layer_count, sizeof *decoder->caches))) return dn_ops_check(ops, err);
  for (uint32_t i = 0; i < d->layer_count; i++)
    decoder->caches[i] = dn_kv_cache_create(ops, &shape, DN_CEIL_DIV(options->context, DN_PAGE_TOKENS));
  decoder->memory.cache = ops->allocated - decoder->memory.weights;
  if (!dn_ops_check(ops, err)) return false;

  decoder->options.chunk = fit_chunk(decoder);
  dn_step_limits limits = {decoder->options.chunk, options->sequences, DN_MAX(options->sequences, DN_VECTOR_TOKENS),
                           options->context};
  limits.tiles = dn_attention_tiles(&shape, &choice, limits);
  dn_step_create(&decoder->step, ops, limits);
  shape.rotary = dn_rotary_table(ops, &d->rotary, options->context);
  decoder->attention = dn_attention_create(ops, &shape, &choice, &decoder->step);
  dn_sampler_create(&decoder->sampler, &decoder->step, d->vocabulary, dn_head_room(decoder, limits.rows));
  dn_record_forward(decoder);
  decoder->memory.scratch = ops->allocated - decoder->memory.weights - decoder->memory.cache;
  return dn_ops_check(ops, err);
}

void dn_decoder_free(dn_decoder *decoder) {
  for (size_t i = 0; i < decoder->body.count; i++) dn_plan_free(&decoder->body.ranges[i].plan);
  for (size_t i = 0; i < decoder->head.count; i++) dn_plan_free(&decoder->head.ranges[i].plan);
  dn_sampler_free(&decoder->sampler);
  dn_upload_end(&decoder->uploader);
  dn_ops_end(&decoder->ops);
}

void dn_decoder_add_run(dn_decoder *decoder, const uint32_t *pages, uint32_t position, const uint32_t *ids,
                        uint32_t count, size_t length) {
  dn_step_token *tokens = dn_step_add_run(&decoder->step, pages, position, count);
  for (uint32_t i = 0; i < count; i++) {
    tokens[i].id = ids[i];
    tokens[i].rotary += dn_rotary_base(&decoder->description->rotary, length);
  }
}

static size_t range_of(const dn_plans *plans, uint32_t tokens) {
  size_t i = 0;
  while (plans->ranges[i].max_tokens < tokens) i++;
  return i;
}

const dn_plan *dn_plan_for(const dn_plans *plans, uint32_t tokens) {
  return &plans->ranges[range_of(plans, tokens)].plan;
}

void dn_decoder_run_body(dn_decoder *decoder, bool whole) {
  dn_step_shape *shape = &decoder->step.shape;
  shape->conditions |= whole || shape->counts[DN_ROWS] > 1 ? DN_WHEN_ALL_TOKENS : DN_WHEN_ROWS_ONLY;
  dn_attention_prepare(&decoder->attention);
  dn_step_send(&decoder->step);
  const dn_plan *plan = dn_plan_for(&decoder->body, shape->counts[DN_TOKENS]);
  if (!dn_plan_size(plan)) dn_record_body(decoder, range_of(&decoder->body, shape->counts[DN_TOKENS]));
  dn_plan_encode(plan, shape);
}

void dn_decoder_run_head(const dn_decoder *decoder) {
  const dn_step_shape *shape = &decoder->step.shape;
  dn_plan_encode(dn_plan_for(&decoder->head, shape->counts[DN_ROWS]), shape);
}
