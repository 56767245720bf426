#include "model/decoder.h"

#include <string.h>

#include "model/forward.h"

enum { MAX_CHUNK = 8192 };

// The most tokens, up to what was asked for, whose widest activations fit one binding.
static uint32_t fit_chunk(const dn_decoder *decoder) {
  const dn_description *d = decoder->description;
  uint32_t widest = DN_MAX(DN_MAX(2 * d->width, d->ffn_width), 2 * dn_mixer_width(decoder));
  widest = DN_MAX(widest, d->layer_count * dn_padded(d->extra.width)) + 64;
  uint64_t fits = decoder->ops.caps.max_binding / (4ULL * widest) / 256 * 256;
  fits -= DN_MIN(fits, 256); // see dn_token_room
  uint32_t wanted = decoder->ops.tuning.chunk;
  if (d->routing.count) {
    fits = DN_MIN(fits, dn_experts_most_tokens(&decoder->ops.caps, &d->routing, d->width));
    wanted = dn_experts_chunk(&decoder->ops.tuning, &d->routing);
  }
  if (decoder->options.chunk) wanted = decoder->options.chunk;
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

  dn_upload_start(&decoder->uploader, ops, dn_upload_batch_for(&d->head));
  dn_weights_create(&decoder->weights, &decoder->uploader, d, options->quant);
  if (!dn_ops_check(ops, err)) return false;
  decoder->memory.weights = ops->allocated;

  for (uint32_t i = 0; i < d->layer_count; i++)
    if (d->layers[i].mixer != DN_ATTENTION || d->layers[i].kv_layer == i) decoder->tail = i;
  decoder->options.chunk = fit_chunk(decoder);
  dn_step_limits limits = {decoder->options.chunk, options->sequences, DN_MAX(options->sequences, DN_VECTOR_TOKENS),
                           options->context};
  dn_mixers_create(decoder, limits);
  if (!dn_ops_check(ops, err)) return false;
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

void dn_decoder_begin_step(dn_decoder *decoder) { dn_mixers_begin_step(decoder); }

void dn_decoder_add_run(dn_decoder *decoder, const dn_past *past, uint32_t position, const uint32_t *ids,
                        uint32_t count, size_t length) {
  dn_step_token *tokens = decoder->step.tokens + decoder->step.shape.counts[DN_TOKENS];
  dn_mixers_add_run(decoder, past, position, count, length);
  for (uint32_t i = 0; i < count; i++) tokens[i].id = ids[i];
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
  dn_mixers_send(decoder);
  const dn_plan *plan = dn_plan_for(&decoder->body, shape->counts[DN_TOKENS]);
  if (!dn_plan_size(plan)) dn_record_body(decoder, range_of(&decoder->body, shape->counts[DN_TOKENS]));
  dn_plan_encode(plan, shape);
}

void dn_decoder_run_head(const dn_decoder *decoder) {
  const dn_step_shape *shape = &decoder->step.shape;
  dn_plan_encode(dn_plan_for(&decoder->head, shape->counts[DN_ROWS]), shape);
}
