#include "model/forward.h"

#include "ops/linear.h"

// What a layer's four matmuls read.
typedef struct {
  dn_operand qkv, out, up, down;
} operands;

// It lasts as long as the decoder, since plans can be recorded late.
typedef struct dn_recorder {
  dn_decoder *decoder;
  const dn_description *d;
  uint32_t qkv_room, parts_room;       // tokens times parts that `qkv` and `parts` hold
  dn_slice residual, qkv, gate, parts; // f32
  operands few, many;                  // for the vector kernel, and for tiles
  // Of the plan being recorded:
  dn_plan *plan;
  dn_axis axis;
  uint32_t min_tokens, max_tokens;
  const operands *in;
} recorder;

// An operand's padding must stay zero, so each role keeps one form, which must suit its matrix in every layer.
static operands create_operands(dn_decoder *decoder, uint32_t tokens) {
  const dn_description *d = decoder->description;
  bool qkv = true, out = true, up = true, down = true;
  for (const dn_layer_weights *layer = decoder->weights.layers; layer < decoder->weights.layers + d->layer_count;
       layer++) {
    for (uint32_t i = 0; i < layer->qkv_count; i++) qkv &= dn_quantized(layer->qkv[i].matrix.type);
    out &= dn_quantized(layer->out.type);
    up &= dn_quantized(layer->up.type) && (!layer->gate.rows || dn_quantized(layer->gate.type));
    down &= dn_quantized(layer->down.type);
  }
  dn_ops *ops = &decoder->ops;
  const dn_caps *caps = &ops->caps;
  operands in = {
      dn_operand_create(ops, dn_choose_form(caps, tokens, qkv), tokens, d->width, true),
      dn_operand_create(ops, dn_choose_form(caps, tokens, out), tokens, d->heads * d->head_size, false),
      .down =
          dn_operand_create(ops, dn_choose_gated_form(caps, tokens, down, d->ffn_width), tokens, d->ffn_width, false),
  };
  dn_form form = dn_choose_form(caps, tokens, up);
  in.up = form == in.qkv.form ? in.qkv : dn_operand_create(ops, form, tokens, d->width, true);
  return in;
}

// A matmul of the plan's tokens. With `room`, it may leave its result in parts.
static dn_matmul_call matmul(const recorder *r, const char *label, const dn_matrix *matrix, const dn_operand *input,
                             uint32_t room) {
  dn_matmul_shape shape = {r->max_tokens, matrix->rows, matrix->cols, matrix->type, input->form, room};
  const dn_decoder_options *options = &r->decoder->options;
  if (options->matmul_shapes) dn_buf_add(options->matmul_shapes, &shape, sizeof shape);
  return (dn_matmul_call){label,
                          r->axis,
                          matrix,
                          input,
                          input->deferred ? r->d->norm_epsilon : 0,
                          dn_tuned_matmul(&r->decoder->ops.caps, options->winners, shape)};
}

static dn_norm_call norm(const recorder *r, dn_slice gains, const dn_operand *output) {
  return (dn_norm_call){r->residual, gains, r->d->width, r->d->norm_epsilon, r->parts, .output = output};
}

// residual += matrix * input + bias; next = norm(residual) * gains
static void add_and_norm(const recorder *r, dn_matmul_call call, dn_slice gains, const dn_operand *next) {
  bool split = call.choice.parts > 1;
  call.epilogue = split ? DN_EPILOGUE_STORE : DN_EPILOGUE_ADD;
  call.result = split ? r->parts : r->residual;
  call.result_width = dn_padded(r->d->width);
  if (next->deferred) {
    call.gains = gains;
    call.output = next;
  }
  dn_matmul(r->plan, &call);
  if (next->deferred) return;
  dn_norm_call rest = norm(r, gains, next);
  rest.part_count = split ? call.choice.parts : 0;
  dn_norm(r->plan, &rest);
}

static void record_attention(const recorder *r, const dn_layer_weights *layer, const dn_kv_cache *cache) {
  dn_matmul_choice choice = {0}; // the first matrix is the largest, and the others must leave as many parts
  for (uint32_t i = 0; i < layer->qkv_count; i++) {
    dn_matmul_call qkv = matmul(r, "qkv", &layer->qkv[i].matrix, &r->in->qkv, r->qkv_room);
    if (!i) choice = qkv.choice;
    qkv.choice = choice;
    qkv.result = r->qkv;
    qkv.result_width = r->decoder->weights.qkv_width;
    qkv.first_column = layer->qkv[i].column;
    qkv.bias = layer->qkv_bias;
    dn_matmul(r->plan, &qkv);
  }
  dn_attend(
      r->plan, &r->decoder->attention,
      &(dn_attention_call){cache, r->qkv, choice.parts, layer->head_gains, r->min_tokens, r->max_tokens, &r->in->out});
  dn_matmul_call out = matmul(r, "out", &layer->out, &r->in->out, r->parts_room);
  out.bias = layer->out_bias;
  add_and_norm(r, out, layer->ffn_gains, &r->in->up);
}

static void record_feed_forward(const recorder *r, const dn_layer_weights *layer, dn_slice next_gains,
                                const dn_operand *next) {
  uint32_t width = dn_padded(r->d->ffn_width);
  if (layer->gate.rows) {
    dn_matmul_call gate = matmul(r, "gate", &layer->gate, &r->in->up, 0);
    gate.result = r->gate;
    gate.result_width = width;
    dn_matmul(r->plan, &gate);
  }
  dn_matmul_call up = matmul(r, layer->gate.rows ? "up" : "gate and up", &layer->up, &r->in->up, 0);
  up.epilogue = DN_EPILOGUE_GATE;
  up.paired = !layer->gate.rows;
  up.result = r->gate;
  up.result_width = width;
  up.row_lengths = layer->row_lengths;
  up.output = &r->in->down;
  dn_matmul(r->plan, &up);
  add_and_norm(r, matmul(r, "down", &layer->down, &r->in->down, r->parts_room), next_gains, next);
}

static void record_body(const recorder *r) {
  const dn_decoder *decoder = r->decoder;
  const dn_weights *weights = &decoder->weights;
  dn_embed(r->plan, &decoder->step, &weights->embedding, decoder->sampler.latest, r->residual);
  dn_norm_call first = norm(r, weights->layers->attention_gains, &r->in->qkv);
  dn_norm(r->plan, &first);
  for (uint32_t i = 0, count = r->d->layer_count; i < count; i++) {
    const dn_layer_weights *layer = &weights->layers[i];
    record_attention(r, layer, &decoder->caches[i]);
    if (i + 1 == count) r->plan->when = DN_WHEN_ALL_TOKENS;
    record_feed_forward(r, layer, i + 1 < count ? layer[1].attention_gains : weights->output_gains, &r->in->qkv);
  }
}

static dn_form head_form(const dn_decoder *decoder, uint32_t rows) {
  return dn_choose_form(&decoder->ops.caps, rows, dn_quantized(decoder->weights.head.type));
}

// The last feed-forward block for a few rows, on a copy of their residuals.
static void record_shortcut(const recorder *whole, const dn_operand *next) {
  const dn_weights *weights = &whole->decoder->weights;
  const dn_layer_weights *last = &weights->layers[whole->d->layer_count - 1];
  dn_norm_call gather = norm(whole, last->ffn_gains, &whole->in->up);
  gather.gather = &whole->decoder->step;
  gather.gathered = whole->parts;
  dn_norm(whole->plan, &gather);
  recorder r = *whole;
  r.residual = whole->parts;
  record_feed_forward(&r, last, weights->output_gains, next);
}

static void record_head(const recorder *r) {
  dn_decoder *decoder = r->decoder;
  dn_operand input =
      dn_operand_create(&decoder->ops, head_form(decoder, r->max_tokens), r->max_tokens, r->d->width, true);
  dn_norm_call gather = norm(r, decoder->weights.output_gains, &input);
  gather.gather = &decoder->step;
  r->plan->when = DN_WHEN_ALL_TOKENS;
  dn_norm(r->plan, &gather);
  r->plan->when = DN_WHEN_ROWS_ONLY;
  if (r->max_tokens == 1) record_shortcut(r, &input);
  r->plan->when = 0;
  dn_matmul_call head = matmul(r, "head", &decoder->weights.head, &input, 0);
  head.result = decoder->sampler.logits;
  head.result_width = decoder->sampler.stride;
  dn_matmul(r->plan, &head);
}

static void list_ranges(dn_ops *ops, dn_plans *plans, uint32_t most) {
  for (uint32_t last = 0; last < most; plans->count++) {
    plans->ranges[plans->count].max_tokens = last = dn_next_range(&ops->tuning, last, most);
    plans->ranges[plans->count].plan = (dn_plan){ops};
  }
}

static void start_range(recorder *r, dn_plans *plans, size_t range) {
  r->min_tokens = range ? plans->ranges[range - 1].max_tokens + 1 : 1;
  r->max_tokens = plans->ranges[range].max_tokens;
  r->plan = &plans->ranges[range].plan;
  r->axis = plans == &r->decoder->head ? DN_ROWS : DN_TOKENS;
  r->in = r->max_tokens <= DN_VECTOR_TOKENS ? &r->few : &r->many;
}

void dn_record_body(dn_decoder *decoder, size_t range) {
  start_range(decoder->recorder, &decoder->body, range);
  record_body(decoder->recorder);
}

uint32_t dn_head_room(const dn_decoder *decoder, uint32_t rows) {
  const dn_matrix *head = &decoder->weights.head;
  uint32_t room = 0;
  for (uint32_t tokens = 0; tokens < rows;) {
    tokens = dn_next_range(&decoder->ops.tuning, tokens, rows);
    dn_matmul_shape shape = {tokens, head->rows, head->cols, head->type, head_form(decoder, tokens)};
    uint32_t tile = dn_tuned_matmul(&decoder->ops.caps, decoder->options.winners, shape).variant->tile_tokens;
    room = DN_MAX(room, DN_ROUND_UP(tokens, tile));
  }
  return room;
}

void dn_record_forward(dn_decoder *decoder) {
  dn_ops *ops = &decoder->ops;
  uint32_t chunk = decoder->options.chunk;
  uint32_t room = dn_token_room(chunk), parts = chunk > DN_VECTOR_TOKENS ? DN_MIN(2 * ops->tuning.chunk, 4096) : 0;
  uint64_t row_bytes = 4ULL * dn_padded(decoder->description->width);
  recorder *r = decoder->recorder = dn_ops_alloc(ops, 1, sizeof *r);
  if (!r) return;
  *r = (recorder){decoder, decoder->description, DN_MAX(room, parts / 2), DN_MAX(parts, DN_VECTOR_TOKENS)};
  decoder->residual = r->residual = dn_ops_buffer(ops, room * row_bytes);
  r->parts = dn_ops_buffer(ops, r->parts_room * row_bytes);
  r->qkv = dn_ops_buffer(ops, 4ULL * r->qkv_room * decoder->weights.qkv_width);
  for (uint32_t i = 0; i < r->d->layer_count && !r->gate.size; i++)
    if (decoder->weights.layers[i].gate.rows) r->gate = dn_ops_buffer(ops, 4ULL * room * dn_padded(r->d->ffn_width));
  r->few = create_operands(decoder, DN_VECTOR_TOKENS);
  if (chunk > DN_VECTOR_TOKENS) r->many = create_operands(decoder, chunk);

  list_ranges(ops, &decoder->head, decoder->step.limits.rows);
  for (size_t i = 0; i < decoder->head.count; i++) {
    start_range(r, &decoder->head, i);
    record_head(r);
  }
  // One plan on subgroup matrices is always among the first, so that loading fails where they do not compile.
  list_ranges(ops, &decoder->body, chunk);
  for (size_t i = 0; i < decoder->body.count; i++) {
    bool on_trial =
        i && decoder->body.ranges[i - 1].max_tokens == DN_VECTOR_TOKENS && ops->caps.tier == DUNLIN_TIER_MATRIX;
    if (!i || on_trial || !decoder->options.plans_on_demand) dn_record_body(decoder, i);
  }
}
