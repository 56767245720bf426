#include "ops/recurrent.h"

// Mirrors `Run` in kernels/recurrent/convolution.wgsl.
typedef struct dn_run {
  uint32_t first, count, from_state, to_state, checkpoint_after, checkpoint_state, first_slot, chunk;
} dn_run;

static bool is_delta(const dn_recurrent_shape *shape) { return shape->mixer == DN_DELTA_NET; }

uint32_t dn_recurrent_width(const dn_recurrent_shape *shape) {
  return is_delta(shape) ? shape->sizes.value_heads * shape->sizes.value_size : shape->width;
}

// The floats of a state that come before the convolution's: see kernels/recurrent/delta.wgsl.
static uint64_t matrix_floats(const dn_recurrent_shape *shape) {
  return is_delta(shape) ? (uint64_t)shape->sizes.key_size * dn_recurrent_width(shape) : 0;
}

uint64_t dn_state_bytes(const dn_recurrent_shape *shape) {
  const dn_recurrence *d = &shape->sizes;
  uint64_t kept =
      is_delta(shape) ? (uint64_t)d->value_heads * (d->value_size + 2 * d->key_size) : dn_padded(shape->width);
  return sizeof(float) * (matrix_floats(shape) + kept * (d->taps - 1));
}

// The float at which a role starts in a layer's weights. They end where the role after DN_VALUE_NORM would start.
static uint32_t weights_at(const dn_recurrent_shape *shape, int role) {
  const dn_recurrence *d = &shape->sizes;
  uint32_t channels = dn_padded(dn_recurrent_width(shape) + is_delta(shape) * 2 * d->key_heads * d->key_size), at = 0;
  const uint32_t sizes[] = {channels * d->taps, channels, d->value_heads, d->value_heads, d->value_size};
  _Static_assert(DN_COUNT(sizes) == DN_VALUE_NORM + 1 - DN_CONV, "a size for each role");
  for (int i = 0; i < role - DN_CONV; i++) at += dn_padded(sizes[i]);
  return at;
}

dn_slice dn_recurrent_weights(dn_uploader *uploader, const dn_recurrent_shape *shape, const dn_tensor *tensors) {
  dn_slice weights = dn_ops_buffer(uploader->plan.ops, sizeof(float) * weights_at(shape, DN_VALUE_NORM + 1));
  for (int role = DN_CONV; role <= DN_VALUE_NORM; role++)
    if (tensors[role].rows)
      dn_upload_add(uploader, &(dn_upload){tensors[role], .vector = weights, .first_row = weights_at(shape, role)});
  return weights;
}

dn_recurrent dn_recurrent_create(dn_ops *ops, const dn_recurrent_shape *shape, const dn_recurrent_variant *variant,
                                 dn_step *step) {
  const dn_recurrence *d = &shape->sizes;
  uint64_t tokens = step->limits.tokens, chunk = variant->chunk;
  // A run's last chunk can be short, and so can the one before its checkpoint.
  uint64_t chunks = DN_MIN(tokens / chunk + 2ULL * step->limits.sequences, tokens);
  dn_recurrent r = {*shape, *variant, step, dn_ops_alloc(ops, (size_t)chunks, sizeof(dn_run))};
  r.on_gpu = dn_ops_buffer(ops, chunks * sizeof(dn_run));
  r.values = dn_ops_buffer(ops, tokens * dn_padded(dn_recurrent_width(shape)) * sizeof(float));
  if (!is_delta(shape)) return r;
  uint64_t column_bytes = chunks * chunk * (variant->matrix ? 2 : 4);
  r.probes = dn_ops_buffer(ops, column_bytes * d->key_heads * 2 * d->key_size);
  r.effects = dn_ops_buffer(ops, column_bytes * d->value_heads * (d->key_size + chunk));
  r.fades = dn_ops_buffer(ops, chunks * chunk * d->value_heads * 16);
  return r;
}

void dn_recurrent_add_run(const dn_recurrent *r, const dn_past *past, uint32_t count) {
  r->runs[r->step->sequence_count - 1] = (dn_run){r->step->shape.counts[DN_TOKENS] - count,
                                                  count,
                                                  past->from_state,
                                                  past->to_state,
                                                  past->checkpoint_after,
                                                  past->checkpoint_after ? past->checkpoint_state : DN_NO_STATE};
}

void dn_recurrent_send(const dn_recurrent *r) {
  dn_step_shape *shape = &r->step->shape;
  uint32_t runs = r->step->sequence_count, chunk = r->variant.chunk, slots = 0, listed = runs;
  for (dn_run *run = r->runs; run < r->runs + runs; run++) {
    uint32_t early = is_delta(&r->shape) ? run->checkpoint_after : 0;
    uint32_t chunks = DN_CEIL_DIV(early, chunk) + DN_CEIL_DIV(run->count - early, chunk);
    run->first_slot = slots;
    slots += chunks;
    for (uint32_t i = 1; i < chunks; i++) {
      r->runs[listed] = *run;
      r->runs[listed++].chunk = i;
    }
  }
  shape->counts[DN_RUNS] = runs;
  shape->counts[DN_CHUNKS] = listed;
  shape->conditions |= shape->counts[DN_TOKENS] == runs ? DN_WHEN_DECODE : DN_WHEN_TILED;
  dn_gpu_write(r->step->ops->gpu, r->on_gpu, r->runs, listed * sizeof *r->runs);
}

// Gives the next dispatch what any of the kernels needs.
static void offer(dn_plan *plan, const dn_recurrent *r, const dn_recurrent_call *call) {
  const dn_recurrent_shape *shape = &r->shape;
  const dn_recurrence *d = &shape->sizes;
  dn_plan_set(plan,
              "WIDTH=%u TAPS=%u KEY_HEADS=%u VALUE_HEADS=%u KEY_SIZE=%u VALUE_SIZE=%u TILED=%d RATES=%d EPSILON=%u",
              dn_recurrent_width(shape), d->taps, d->key_heads, d->value_heads, d->key_size, d->value_size, d->tiled,
              d->rates, dn_float_bits(shape->epsilon));
  dn_plan_set(plan, "BIAS_AT=%u DECAY_AT=%u DECAY_BIAS_AT=%u GAINS_AT=%u", weights_at(shape, DN_CONV_BIAS),
              weights_at(shape, DN_DECAY), weights_at(shape, DN_DECAY_BIAS), weights_at(shape, DN_VALUE_NORM));
  dn_plan_set(plan, "STATE_QUADS=%u HISTORY_AT=%u CHUNK=%u", (uint32_t)(dn_state_bytes(shape) / 16),
              (uint32_t)(matrix_floats(shape) / 4), r->variant.chunk);
  dn_plan_bind(plan, "runs", r->on_gpu);
  dn_plan_mixer_inputs(plan, &call->inputs);
  dn_plan_bind(plan, "states", call->states);
  dn_plan_bind(plan, "weights", call->weights);
  dn_plan_bind(plan, "values", r->values);
}

static void add_finish(dn_plan *plan, const dn_recurrent *r, const dn_recurrent_call *call, bool gates, unsigned when) {
  offer(plan, r, call);
  dn_plan_set(plan, "GATES=%d", gates);
  dn_plan_output(plan, call->output);
  dn_plan_add(plan, "recurrent/finish.wgsl", (dn_launch){"finish mixing", {{DN_TOKENS}}, when});
}

// A kernel that does all of the mixer: see kernels/recurrent/results.wgsl.
static void add_whole(dn_plan *plan, const dn_recurrent *r, const dn_recurrent_call *call, const char *kernel,
                      uint32_t threads, dn_launch launch) {
  offer(plan, r, call);
  dn_plan_set(plan, "THREADS=%u", threads);
  dn_plan_output(plan, call->output);
  dn_plan_add(plan, kernel, launch);
  if (call->output->form == DN_FORM_F16) add_finish(plan, r, call, false, launch.when);
}

static void offer_chunks(dn_plan *plan, const dn_recurrent *r, const dn_recurrent_call *call, uint32_t threads) {
  const dn_caps *caps = &plan->ops->caps;
  offer(plan, r, call);
  dn_plan_set(plan, "THREADS=%u MATRIX=%d MATRIX_M=%u MATRIX_N=%u MATRIX_K=%u", threads, r->variant.matrix,
              caps->matrix.m, caps->matrix.n, caps->matrix.k);
  dn_plan_bind(plan, "probes", r->probes);
  dn_plan_bind(plan, "effects", r->effects);
  dn_plan_bind(plan, "fades", r->fades);
}

static void add_delta_net(dn_plan *plan, const dn_recurrent *r, const dn_recurrent_call *call) {
  const dn_recurrence *d = &r->shape.sizes;
  const dn_recurrent_variant *v = &r->variant;
  dn_extent heads = {DN_FIXED, d->value_heads};
  uint64_t flops = 6 * matrix_floats(&r->shape);
  bool few = call->max_tokens <= DN_VECTOR_TOKENS;
  if (few || call->min_tokens <= r->step->limits.sequences)
    add_whole(plan, r, call, "recurrent/step.wgsl", v->step_threads,
              (dn_launch){"delta net", {heads, {DN_RUNS}}, few ? 0 : DN_WHEN_DECODE, flops});
  if (few) return;
  offer_chunks(plan, r, call, v->prepare_threads);
  dn_plan_add(plan, "recurrent/prepare.wgsl",
              (dn_launch){"prepare chunks", {{DN_FIXED, d->key_heads}, {DN_CHUNKS}}, DN_WHEN_TILED});
  offer_chunks(plan, r, call, dn_scan_threads(&plan->ops->caps, v));
  dn_plan_set(plan, "PRODUCTS=%s COLUMNS=%u SUBGROUPS=%u", v->matrix ? "matrix" : "threads", v->columns, v->workers);
  dn_extent blocks = {DN_FIXED, d->value_size / v->columns};
  dn_plan_add(plan, "recurrent/scan.wgsl",
              (dn_launch){"scan chunks", {blocks, heads, {DN_RUNS}}, DN_WHEN_TILED, flops});
  add_finish(plan, r, call, true, DN_WHEN_TILED);
}

void dn_recur(dn_plan *plan, const dn_recurrent *r, const dn_recurrent_call *call) {
  uint32_t threads = r->variant.short_threads;
  if (is_delta(&r->shape))
    add_delta_net(plan, r, call);
  else
    add_whole(plan, r, call, "recurrent/short.wgsl", threads,
              (dn_launch){"short convolution", {{DN_FIXED, DN_CEIL_DIV(r->shape.width, 4 * threads)}, {DN_CHUNKS}}});
}
