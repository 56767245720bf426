#include "model/mixers.h"

#include "model/recorder.h"
#include "model/rotary.h"

static uint32_t window_of(const dn_decoder *decoder, uint32_t kind) {
  return decoder->description->kinds[kind].slides ? decoder->window : 0;
}

static dn_attention_shape shape_of(const dn_decoder *decoder, uint32_t kind) {
  const dn_attention_kind *k = &decoder->description->kinds[kind];
  return (dn_attention_shape){
      .heads = k->heads,
      .kv_heads = k->kv_heads,
      .head_size = k->head_size,
      .scale = k->scale,
      .k_type = decoder->options.k_type,
      .v_type = decoder->options.v_type,
      .rotary_quads = dn_rotary_quads(&k->rotary),
      .epsilon = decoder->description->norm_epsilon,
      .norms_values = k->norms_values,
      .query_growth = k->query_growth,
      .growth_period = k->growth_period,
      .softcap = k->softcap,
      .windows = window_of(decoder, kind) != 0,
  };
}

static bool choose(dn_decoder *decoder, const dn_attention_shape *shape, dn_attention_choice *choice) {
  uint32_t size = shape->head_size, kv_bytes = dn_kv_bytes(shape->k_type, size) + dn_kv_bytes(shape->v_type, size);
  dn_heads heads = dn_heads_of(size, shape->heads / shape->kv_heads, shape->k_type, shape->v_type);
  return (size % 16 == 0 &&
          dn_tuned_attention(&decoder->ops.caps, decoder->options.winners, heads, kv_bytes, choice)) ||
         dn_fail(dn_ops_failure(&decoder->ops), DUNLIN_ERROR_UNSUPPORTED,
                 "a head size of %u is not supported: it must be a multiple of 16, up to 512", size);
}

// Fills in the mixers' shapes and variants, and creates nothing.
static bool choose_all(dn_decoder *decoder, uint32_t context) {
  const dn_description *d = decoder->description;
  dn_mixers *m = &decoder->mixers;
  bool sinks[DN_MAX_KINDS] = {0};
  for (const dn_layer_description *layer = d->layers; layer < d->layers + d->layer_count; layer++) {
    if (layer->mixer != DN_ATTENTION) {
      decoder->recurs = true;
      m->recurrent.shape = dn_recurrent_shape_of(d, layer->mixer);
      continue;
    }
    if (d->kinds[layer->kind].slides && d->window < context) decoder->window = d->window;
    sinks[layer->kind] |= layer->tensors[DN_SINKS].rows != 0;
  }
  for (uint32_t kind = 0; kind < d->kind_count; kind++) {
    m->kinds[kind].shape = shape_of(decoder, kind);
    m->kinds[kind].shape.sinks = sinks[kind];
    if (!choose(decoder, &m->kinds[kind].shape, &m->kinds[kind].choice)) return false;
  }
  return !decoder->recurs || dn_choose_recurrent(&decoder->ops.caps, &m->recurrent.shape, &m->recurrent.variant,
                                                 dn_ops_failure(&decoder->ops));
}

static void create_pasts(dn_decoder *decoder, dn_step_limits limits) {
  const dn_description *d = decoder->description;
  dn_ops *ops = &decoder->ops;
  dn_mixers *m = &decoder->mixers;
  uint64_t before = ops->allocated, state_bytes = 0;
  for (uint32_t i = 0; i < d->layer_count; i++)
    if (d->layers[i].mixer != DN_ATTENTION) state_bytes += dn_state_bytes(&m->recurrent.shape);
  decoder->pools = dn_size_pools(limits.context, limits.tokens, limits.sequences, decoder->window, state_bytes);
  uint32_t pages = DN_CEIL_DIV(limits.context, DN_PAGE_TOKENS);
  m->caches = dn_ops_alloc(ops, d->layer_count, sizeof *m->caches);
  m->states = dn_ops_alloc(ops, d->layer_count, sizeof *m->states);
  for (uint32_t i = 0; m->caches && m->states && i < d->layer_count; i++) {
    const dn_layer_description *layer = &d->layers[i];
    const dn_attention_shape *shape = &m->kinds[layer->kind].shape;
    if (layer->mixer != DN_ATTENTION)
      m->states[i] = dn_ops_buffer(ops, decoder->pools.states * dn_state_bytes(&m->recurrent.shape));
    else if (layer->kv_layer == i)
      m->caches[i] = dn_kv_cache_create(ops, shape, shape->windows ? decoder->pools.window_pages : pages);
  }
  decoder->memory.cache = ops->allocated - before;
}

// Creates `step` too, or a new one if that is NULL.
static dn_attention create_kind(dn_ops *ops, const dn_attention *chosen, dn_step *step, dn_step_limits limits) {
  if (!step && !(step = dn_ops_alloc(ops, 1, sizeof *step))) return (dn_attention){0};
  limits.tiles = dn_attention_tiles(&chosen->shape, &chosen->choice, limits);
  dn_step_create(step, ops, limits);
  return dn_attention_create(ops, &chosen->shape, &chosen->choice, step);
}

void dn_mixers_create(dn_decoder *decoder, dn_step_limits limits) {
  const dn_description *d = decoder->description;
  dn_ops *ops = &decoder->ops;
  dn_mixers *m = &decoder->mixers;
  if (!choose_all(decoder, limits.context)) return;
  create_pasts(decoder, limits);
  if (!dn_ops_check(ops, NULL)) return;
  for (uint32_t kind = 0; kind < d->kind_count; kind++) {
    m->kinds[kind].shape.rotary = dn_rotary_table(ops, &d->kinds[kind].rotary, limits.context);
    m->kinds[kind] = create_kind(ops, &m->kinds[kind], kind ? NULL : &decoder->step, limits);
  }
  for (uint32_t i = decoder->tail + 1; i < d->layer_count && dn_ops_check(ops, NULL); i++) {
    uint32_t kind = d->layers[i].kind;
    if (!m->tail_kinds[kind].step)
      m->tail_kinds[kind] = create_kind(ops, &m->kinds[kind], NULL, (dn_step_limits){1, 1, 1, limits.context});
  }
  if (decoder->recurs)
    m->recurrent = dn_recurrent_create(ops, &m->recurrent.shape, &m->recurrent.variant, &decoder->step);
}

// ---- Steps ----

void dn_mixers_begin_step(dn_decoder *decoder) {
  for (uint32_t kind = 0; kind < decoder->description->kind_count; kind++)
    dn_step_clear(decoder->mixers.kinds[kind].step);
}

void dn_mixers_add_run(dn_decoder *decoder, const dn_past *past, uint32_t position, uint32_t count, size_t length) {
  for (uint32_t kind = 0; kind < decoder->description->kind_count; kind++) {
    uint32_t window = window_of(decoder, kind),
             base = dn_rotary_base(&decoder->description->kinds[kind].rotary, length);
    dn_step_token *tokens = dn_step_add_run(decoder->mixers.kinds[kind].step, window ? past->window_pages : past->pages,
                                            position, count, window);
    for (uint32_t i = 0; i < count; i++) tokens[i].rotary += base;
  }
  if (decoder->recurs) dn_recurrent_add_run(&decoder->mixers.recurrent, past, count);
}

void dn_mixers_send(dn_decoder *decoder) {
  const dn_step *step = &decoder->step;
  for (uint32_t kind = 0; kind < decoder->description->kind_count; kind++) {
    const dn_attention *attention = &decoder->mixers.kinds[kind], *tail = &decoder->mixers.tail_kinds[kind];
    dn_attention_prepare(attention);
    dn_step_send(attention->step);
    if (!tail->step || !(step->shape.conditions & DN_WHEN_ROWS_ONLY) || !step->shape.counts[DN_ROWS]) continue;
    dn_step_single_out(tail->step, attention->step, step->rows->token);
    dn_attention_prepare(tail);
    dn_step_send(tail->step);
  }
  if (decoder->recurs) dn_recurrent_send(&decoder->mixers.recurrent);
}

// ---- Recording ----

const dn_operand *dn_mixer_input(dn_recorder *r, uint32_t layer) {
  return dn_operand_for(r, &r->weights->layers[layer].mixer.inputs->matrix, DN_NORMED);
}

// The first matrix is the largest, and the others must leave as many parts. A float one cannot share its variant.
static dn_mixer_inputs record_inputs(dn_recorder *r, uint32_t layer) {
  const dn_mixer_weights *mixer = &r->weights->layers[layer].mixer;
  uint32_t room = r->mixer_room;
  for (uint32_t i = 1; i < mixer->input_count; i++)
    if (dn_quantized(mixer->inputs[i].matrix.type) != dn_quantized(mixer->inputs->matrix.type)) room = 0;
  dn_matmul_choice first = {0};
  for (uint32_t i = 0; i < mixer->input_count; i++) {
    dn_matmul_call call = dn_matmul_for(r, "qkv", &mixer->inputs[i].matrix, dn_mixer_input(r, layer), i ? 0 : room);
    if (!i) first = call.choice;
    if (first.parts > 1) call.choice = first;
    call.result = r->mixer_inputs;
    call.result_width = mixer->layout.width;
    call.first_column = mixer->inputs[i].column;
    call.bias = mixer->bias;
    dn_matmul(r->plan, &call);
  }
  dn_mixer_inputs inputs = mixer->layout;
  inputs.buffer = r->mixer_inputs;
  inputs.parts = first.parts;
  return inputs;
}

static void record_attention(const dn_recorder *r, uint32_t layer, dn_mixer_inputs inputs, const dn_operand *output) {
  const dn_layer_description *from = &r->d->layers[layer];
  const dn_mixer_weights *mixer = &r->weights->layers[layer].mixer;
  const dn_mixers *m = &r->decoder->mixers;
  const dn_attention *attention = r->axis == DN_ROWS ? &m->tail_kinds[from->kind] : &m->kinds[from->kind];
  r->plan->shape = &attention->step->shape;
  dn_attend(r->plan, attention,
            &(dn_attention_call){&m->caches[from->kv_layer], inputs, mixer->head_gains, r->min_tokens, r->max_tokens,
                                 output, mixer->sinks, .borrows = from->kv_layer != layer,
                                 .gated = from->tensors[DN_Z].rows != 0});
  r->plan->shape = NULL;
}

void dn_record_mixer(dn_recorder *r, uint32_t layer, dn_block_end end) {
  const dn_mixer_weights *mixer = &r->weights->layers[layer].mixer;
  dn_mixer_inputs inputs = record_inputs(r, layer);
  const dn_operand *mixed = dn_operand_for(r, &mixer->out, DN_PLAIN);
  const dn_mixers *m = &r->decoder->mixers;
  if (r->d->layers[layer].mixer == DN_ATTENTION)
    record_attention(r, layer, inputs, mixed);
  else
    dn_recur(r->plan, &m->recurrent,
             &(dn_recurrent_call){mixer->recurrent, m->states[layer], inputs, r->min_tokens, r->max_tokens, mixed});
  dn_matmul_call out = dn_matmul_for(r, "out", &mixer->out, mixed, r->parts_room);
  out.bias = mixer->out_bias;
  dn_end_block(r, out, end);
}
