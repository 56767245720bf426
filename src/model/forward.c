#include "model/forward.h"

#include "model/recorder.h"

// A layer from its feed-forward block on. The last one leaves its result in `last`.
static void finish_layer(dn_recorder *r, uint32_t i, const dn_operand *last) {
  const dn_layer_weights *layer = &r->weights->layers[i];
  dn_block_end end = {layer->feed_forward_gains.after, layer->scale, r->weights->output_gains, last};
  if (i + 1 < r->d->layer_count) {
    end.next_gains = layer[1].mixer_gains.before;
    end.next = dn_mixer_input(r, i + 1);
  }
  if (!r->d->extra.width) {
    dn_record_feed_forward(r, i, end);
    return;
  }
  dn_record_feed_forward(r, i, (dn_block_end){end.own_gains, .next = dn_extra_input(r, i)});
  end.own_gains = layer->extra_gains.after;
  dn_record_extra(r, i, end);
}

static void start_layer(dn_recorder *r, uint32_t i) {
  const dn_layer_weights *layer = &r->weights->layers[i];
  dn_block_end end = {layer->mixer_gains.after, {0}, layer->feed_forward_gains.before, dn_feed_forward_input(r, i)};
  dn_record_mixer(r, i, end);
}

static void record_tail(dn_recorder *r, const dn_operand *last) {
  for (uint32_t i = r->decoder->tail; i < r->d->layer_count; i++) {
    if (i > r->decoder->tail) start_layer(r, i);
    finish_layer(r, i, last);
  }
}

static void record_body(dn_recorder *r) {
  const dn_decoder *decoder = r->decoder;
  dn_embed(r->plan, &decoder->step, &r->weights->embedding, r->d->embedding_scale, decoder->sampler.latest,
           r->residual);
  if (r->d->extra.width) dn_record_extra_embedding(r);
  dn_norm_call first = dn_norm_for(r, r->weights->layers->mixer_gains.before, dn_mixer_input(r, 0));
  dn_norm(r->plan, &first);
  for (uint32_t i = 0; i <= decoder->tail; i++) {
    start_layer(r, i);
    if (i < decoder->tail) finish_layer(r, i, NULL);
  }
  r->plan->when = DN_WHEN_ALL_TOKENS;
  record_tail(r, first.output); // which nothing reads
}

static void record_head(dn_recorder *r) {
  dn_decoder *decoder = r->decoder;
  const dn_operand *input = dn_operand_for(r, &r->weights->head, DN_NORMED);
  dn_norm_call gather = dn_norm_for(r, r->weights->output_gains, input);
  gather.gather = &decoder->step;
  r->plan->when = DN_WHEN_ALL_TOKENS;
  dn_norm(r->plan, &gather);
  if (r->max_tokens == 1) {
    r->plan->when = DN_WHEN_ROWS_ONLY;
    gather.gains = r->weights->layers[decoder->tail].feed_forward_gains.before;
    gather.output = dn_feed_forward_input(r, decoder->tail);
    r->residual = gather.gathered = r->tail_residual;
    dn_norm(r->plan, &gather);
    if (r->d->extra.width) dn_record_extra_shares(r);
    record_tail(r, input);
  }
  r->plan->when = 0;
  dn_matmul_call head = dn_matmul_for(r, "head", &r->weights->head, input, 0);
  head.result = decoder->sampler.logits;
  head.result_width = decoder->sampler.stride;
  head.scale = r->d->logit_scale;
  head.softcap = r->d->logit_softcap;
  dn_matmul(r->plan, &head);
}

static void list_ranges(dn_ops *ops, dn_plans *plans, uint32_t most) {
  for (uint32_t last = 0; last < most; plans->count++) {
    plans->ranges[plans->count].max_tokens = last = dn_next_range(&ops->tuning, last, most);
    plans->ranges[plans->count].plan = (dn_plan){ops};
  }
}

static void start_range(dn_recorder *r, dn_plans *plans, size_t range) {
  r->min_tokens = range ? plans->ranges[range - 1].max_tokens + 1 : 1;
  r->max_tokens = plans->ranges[range].max_tokens;
  r->plan = &plans->ranges[range].plan;
  r->axis = plans == &r->decoder->head ? DN_ROWS : DN_TOKENS;
  r->residual = r->decoder->residual;
}

void dn_record_body(dn_decoder *decoder, size_t range) {
  start_range(decoder->recorder, &decoder->body, range);
  record_body(decoder->recorder);
}

// Blocks create their buffers as they first need them. This has them do so for a plan that is left for later.
static void rehearse(dn_recorder *r, size_t range) {
  dn_plan muted = {&r->decoder->ops, .muted = true};
  start_range(r, &r->decoder->body, range);
  r->plan = &muted;
  record_body(r);
  r->plan = NULL;
  dn_plan_free(&muted);
}

uint32_t dn_head_room(const dn_decoder *decoder, uint32_t rows) {
  const dn_caps *caps = &decoder->ops.caps;
  const dn_matrix *head = &decoder->weights.head;
  uint32_t room = 0;
  for (uint32_t tokens = 0; tokens < rows;) {
    tokens = dn_next_range(&decoder->ops.tuning, tokens, rows);
    dn_form form = dn_choose_form(caps, tokens, dn_quantized(head->type));
    dn_matmul_shape shape = {tokens, head->rows, head->cols, head->type, form};
    uint32_t tile = dn_tuned_matmul(caps, decoder->options.winners, shape).variant->tile_tokens;
    room = DN_MAX(room, DN_ROUND_UP(tokens, tile));
  }
  return room;
}

uint32_t dn_mixer_width(const dn_decoder *decoder) {
  uint32_t width = 0;
  for (uint32_t i = 0; i < decoder->description->layer_count; i++)
    width = DN_MAX(width, decoder->weights.layers[i].mixer.layout.width);
  return width;
}

void dn_record_forward(dn_decoder *decoder) {
  dn_ops *ops = &decoder->ops;
  uint32_t chunk = decoder->options.chunk;
  uint32_t room = dn_token_room(chunk), parts = chunk > DN_VECTOR_TOKENS ? DN_MIN(2 * ops->tuning.chunk, 4096) : 0;
  uint64_t row_bytes = 4ULL * dn_padded(decoder->description->width);
  dn_recorder *r = decoder->recorder = dn_ops_alloc(ops, 1, sizeof *r);
  if (!r) return;
  *r = (dn_recorder){decoder, decoder->description,    &decoder->weights,
                     room,    DN_MAX(room, parts / 2), DN_MAX(room, parts)};
  decoder->residual = dn_ops_buffer(ops, room * row_bytes);
  r->tail_residual = dn_ops_buffer(ops, DN_VECTOR_TOKENS * row_bytes);
  r->parts = dn_ops_buffer(ops, r->parts_room * row_bytes);
  r->mixer_inputs = dn_ops_buffer(ops, 4ULL * r->mixer_room * dn_mixer_width(decoder));

  // One plan on subgroup matrices is always among the first, so that loading fails where they do not compile.
  list_ranges(ops, &decoder->body, chunk);
  for (size_t i = 0; i < decoder->body.count; i++) {
    bool on_trial =
        i && decoder->body.ranges[i - 1].max_tokens == DN_VECTOR_TOKENS && ops->caps.tier == DUNLIN_TIER_MATRIX;
    if (!i || on_trial || !decoder->options.plans_on_demand)
      dn_record_body(decoder, i);
    else if (i + 1 == decoder->body.count)
      rehearse(r, i);
  }
  list_ranges(ops, &decoder->head, decoder->step.limits.rows);
  for (size_t i = 0; i < decoder->head.count; i++) {
    start_range(r, &decoder->head, i);
    record_head(r);
  }
}
