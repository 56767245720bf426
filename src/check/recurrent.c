#include "check/recurrent.h"

#include <math.h>
#include <string.h>

#define EPSILON 1e-6
enum { INPUTS = 1, WEIGHTS, SEQUEL = 5 }; // so many tokens follow a run
enum { FIRST_STATE, MOVED_STATE, CHECKPOINT, STATES_EACH };
enum { Q, K, V, Z, BETA, ALPHA };

typedef struct {
  const dn_recurrent_case *c;
  uint64_t seed;
  dn_ops ops;
  uint32_t width; // of the result
  float *file;    // the weights
  dn_tensor tensors[DN_ROLE_COUNT];
  dn_rounded *expected[DN_CASE_RUNS]; // [position][column]; with no slack where nothing was computed
  dn_step step;
  dn_recurrent recurrent;
  dn_recurrent_call call;
  dn_operand output;
  dn_plan plan;
  float *staging;
  const dn_rounded **rows; // what each token of the step should give
} trial;

static bool is_delta(const trial *t) { return t->c->shape.mixer == DN_DELTA_NET; }

static uint32_t end_of(const trial *t, uint32_t sequence) {
  return t->c->runs[sequence].position + t->c->runs[sequence].count;
}

// ---- Data ----

// What the matmuls gave. One token is repeated, since equal keys are the hardest for a chunk's triangular system.
static double projected(const trial *t, uint32_t sequence, uint32_t position, int role, uint32_t i) {
  if (position > 20 && position < 32) position = 20;
  const dn_mixer_inputs *inputs = &t->call.inputs;
  uint64_t at = ((uint64_t)position * DN_CASE_RUNS + sequence) * inputs->width + inputs->columns[role] + i;
  double scale = t->c->magnitude && position % 19 == 5 ? t->c->magnitude : 1;
  return (float)(dn_normal(t->seed + INPUTS, at) * scale * (role >= BETA ? 2 : 1));
}

static double weight(const trial *t, dn_role role, size_t i) {
  return t->tensors[role].rows ? t->file[t->tensors[role].offset / sizeof(float) + i] : 0;
}

// Heads forget at rates from once in a thousand tokens to many times in each. Roles leave gaps between their columns.
static void make_data(trial *t) {
  const dn_recurrence *d = &t->c->shape.sizes;
  uint32_t keys = is_delta(t) ? d->key_heads * d->key_size : t->width, heads = is_delta(t) * d->value_heads;
  uint32_t channels = is_delta(t) ? 2 * keys + t->width : t->width, floats = 0;
  const uint32_t widths[] = {keys, keys, t->width, is_delta(t) * t->width, heads, heads};
  for (int role = Q; role <= ALPHA; role++) {
    t->call.inputs.columns[role] = t->call.inputs.width;
    t->call.inputs.width += DN_ROUND_UP(widths[role], 4) + 4;
  }
  bool biased = !is_delta(t) && t->seed / 16 % 2;
  const uint32_t sizes[] = {channels * d->taps, biased * channels, heads, heads, is_delta(t) * d->value_size};
  for (size_t i = 0; i < DN_COUNT(sizes); floats += sizes[i++])
    t->tensors[DN_CONV + i] = (dn_tensor){DN_F32, sizes[i] != 0, sizes[i], .offset = floats * sizeof(float)};
  if (!(t->file = dn_ops_alloc(&t->ops, floats, sizeof(float)))) return;
  for (uint32_t i = 0; i < floats; i++) t->file[i] = (float)dn_normal(t->seed + WEIGHTS, i) / 2;
  for (uint32_t head = 0; head < heads; head++) {
    float logarithm = (const float[]){-7, 3, -3, -1}[head % 4];
    t->file[t->tensors[DN_DECAY].offset / sizeof(float) + head] = d->rates ? -expf(logarithm) : logarithm;
  }
}

// ---- The references ----

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }

static dn_rounded convolution(const trial *t, uint32_t sequence, uint32_t position, int role, uint32_t i) {
  const dn_recurrence *d = &t->c->shape.sizes;
  size_t channel = (size_t)role * d->key_heads * d->key_size + i;
  dn_rounded sum = {weight(t, DN_CONV_BIAS, channel), 1e-6};
  for (uint32_t back = 0; back < d->taps && back <= position; back++) {
    double term =
        projected(t, sequence, position - back, role, i) * weight(t, DN_CONV, (channel + 1) * d->taps - 1 - back);
    if (!is_delta(t)) term *= projected(t, sequence, position - back, V, i);
    sum.value += term;
    sum.slack += 1e-6 * fabs(term);
  }
  return sum;
}

static void expect_short(const trial *t, uint32_t sequence) {
  for (uint32_t position = 0; position < end_of(t, sequence) + SEQUEL; position++)
    for (uint32_t i = 0; i < t->width; i++) {
      dn_rounded sum = convolution(t, sequence, position, Q, i);
      double gate = projected(t, sequence, position, K, i);
      t->expected[sequence][(size_t)position * t->width + i] = (dn_rounded){gate * sum.value, fabs(gate) * sum.slack};
    }
}

// One head's q, k or v. The first two get the length one.
static void head_vector(const trial *t, uint32_t sequence, uint32_t position, int role, uint32_t head, double *out) {
  uint32_t size = role == V ? t->c->shape.sizes.value_size : t->c->shape.sizes.key_size;
  double squares = EPSILON;
  for (uint32_t i = 0; i < size; i++) {
    double x = convolution(t, sequence, position, role, head * size + i).value;
    out[i] = x * sigmoid(x);
    squares += out[i] * out[i];
  }
  for (uint32_t i = 0; role != V && i < size; i++) out[i] /= sqrt(squares);
}

static double fade_of(const trial *t, uint32_t sequence, uint32_t position, uint32_t head) {
  double x = projected(t, sequence, position, ALPHA, head) + weight(t, DN_DECAY_BIAS, head);
  double decay = weight(t, DN_DECAY, head), softplus = x > 40 ? x : log1p(exp(x));
  return exp((t->c->shape.sizes.rates ? decay : -exp(decay)) * softplus);
}

// Takes one column of a state through a token, and returns its product with q. Its rounding errors go by `energy`, the
// sum of squares of the terms of all writes that have not faded.
static double delta_rule(double *column, double *energy, size_t size, const double *q, const double *k, double v,
                         double fade, double beta) {
  double seen = 0, terms = 0, result = 0;
  for (size_t i = 0; i < size; i++) {
    double term = k[i] * (column[i] *= fade);
    seen += term;
    terms += term * term;
  }
  for (size_t i = 0; i < size; i++) result += q[i] * (column[i] += k[i] * beta * (v - seen));
  *energy = fade * fade * *energy + beta * beta * ((v - seen) * (v - seen) + terms);
  return result / sqrt((double)size);
}

// The norm passes on a value's own error, and its share of that of all.
static void norm_and_gate(const trial *t, uint32_t sequence, uint32_t position, uint32_t head, dn_rounded *out) {
  uint32_t size = t->c->shape.sizes.value_size;
  double squares = 0, noise = 0;
  for (uint32_t j = 0; j < size; j++) {
    squares += out[j].value * out[j].value / size;
    noise += out[j].slack * out[j].slack / size;
  }
  for (uint32_t j = 0; j < size; j++) {
    double z = projected(t, sequence, position, Z, head * size + j), factor = 1 / sqrt(squares + EPSILON);
    double gate = weight(t, DN_VALUE_NORM, j) * z * sigmoid(z) * factor;
    double slack = out[j].slack + sqrt(noise) * (0.25 + fabs(out[j].value) * factor);
    out[j] = (dn_rounded){out[j].value * gate, slack * fabs(gate) + 1e-20};
  }
}

static void expect_head(trial *t, uint32_t sequence, uint32_t head) {
  const dn_recurrence *d = &t->c->shape.sizes;
  size_t keys = d->key_size, values = d->value_size;
  uint32_t key_head = d->tiled ? head % d->key_heads : head / (d->value_heads / d->key_heads);
  double *state = dn_ops_alloc(&t->ops, (keys + 2) * (values + 2), sizeof *state); // [value][key]
  if (!state) return;
  double *q = state + keys * values, *k = q + keys, *v = k + keys, *energies = v + values;
  bool halves = t->c->variant.matrix && !t->c->stepwise;
  double tolerance = halves ? 2e-3 : 2e-5, least = (halves ? 1e-10 : 1e-20) * fmax(t->c->magnitude, 1);
  for (uint32_t position = 0; position < end_of(t, sequence) + SEQUEL; position++) {
    head_vector(t, sequence, position, Q, key_head, q);
    head_vector(t, sequence, position, K, key_head, k);
    head_vector(t, sequence, position, V, head, v);
    double fade = fade_of(t, sequence, position, head), beta = sigmoid(projected(t, sequence, position, BETA, head));
    dn_rounded *out = t->expected[sequence] + (size_t)position * t->width + head * values;
    for (size_t j = 0; j < values; j++) {
      double result = delta_rule(state + j * keys, &energies[j], keys, q, k, v[j], fade, beta);
      out[j] = (dn_rounded){result, tolerance * (2 * sqrt(energies[j]) / (double)keys + fabs(result)) + least};
    }
    norm_and_gate(t, sequence, position, head, out);
  }
}

static void expect(trial *t) {
  uint32_t heads = t->c->shape.sizes.value_heads;
  for (uint32_t s = 0; s < DN_CASE_RUNS && t->c->runs[s].count; s++) {
    if (!(t->expected[s] = dn_ops_alloc(&t->ops, (size_t)(end_of(t, s) + SEQUEL) * t->width, sizeof(dn_rounded))))
      return;
    if (!is_delta(t)) expect_short(t, s);
    for (uint32_t head = 0; is_delta(t) && head < heads; head++)
      if (dn_sampled(head, heads, 6)) expect_head(t, s, head);
  }
}

// ---- Steps ----

// Adds a run to the step, and its inputs to `staging`, cut into parts that add up to them exactly.
static void add_run(trial *t, uint32_t sequence, uint32_t position, uint32_t count, dn_past past) {
  size_t width = t->call.inputs.width, parts = t->c->parts;
  for (uint32_t i = 0; i < count; i++) {
    size_t token = t->step.shape.counts[DN_TOKENS]++;
    t->rows[token] = t->expected[sequence] + (size_t)(position + i) * t->width;
    memset(t->staging + token * parts * width, 0, parts * width * sizeof(float));
    for (int role = Q; role <= ALPHA; role++)
      for (uint32_t first = t->call.inputs.columns[role], column = first;
           column < (role == ALPHA ? width : t->call.inputs.columns[role + 1]); column++)
        t->staging[(token * parts + column % parts) * width + column] =
            (float)projected(t, sequence, position + i, role, column - first);
  }
  t->step.sequence_count++;
  dn_recurrent_add_run(&t->recurrent, &past, count);
}

static void compare_row(const trial *t, const void *output, uint32_t token, dn_verdict *verdict) {
  const dn_rounded *row = t->rows[token];
  double least = 0; // that an f16 row can tell from zero
  for (uint32_t i = 0; t->c->form == DN_FORM_F16 && i < t->width; i++) least = fmax(least, 1e-11 * fabs(row[i].value));
  for (uint32_t i = 0; i < DN_ROUND_UP(t->width, 16); i++) {
    dn_rounded got = dn_operand_value(&t->output, output, token, i);
    if (i >= t->width)
      dn_compare(verdict, (dn_rounded){got.value}, 0, 0);
    else if (row[i].slack)
      dn_compare(verdict, got, row[i].value, row[i].slack + least);
  }
}

static void run_step(trial *t, dn_verdict *verdict) {
  size_t tokens = t->step.shape.counts[DN_TOKENS];
  if (!tokens) return;
  dn_gpu_write(t->ops.gpu, t->call.inputs.buffer, t->staging,
               tokens * t->c->parts * t->call.inputs.width * sizeof(float));
  dn_rig_poison(&t->ops, t->output.buffer);
  dn_recurrent_send(&t->recurrent);
  dn_rig_run(&t->plan, &t->step.shape);
  const void *output = dn_rig_read(&t->ops, t->output.buffer);
  for (uint32_t token = 0; output && token < tokens; token++) compare_row(t, output, token, verdict);
}

typedef enum { BEFORE, RUNS, ONE_MORE, THE_REST, AGAIN } trial_stage;

// The last stage goes back to a checkpoint, or else to a first state that was to stay, and writes no state.
static void add_stage(trial *t, trial_stage stage, uint32_t s) {
  uint32_t position = t->c->runs[s].position, after = t->c->runs[s].checkpoint_after, end = end_of(t, s);
  uint32_t first = STATES_EACH * s + FIRST_STATE, checkpoint = STATES_EACH * s + CHECKPOINT;
  uint32_t from = position ? first : DN_NO_STATE, to = t->c->runs[s].moves ? STATES_EACH * s + MOVED_STATE : first;
  if (stage == BEFORE && position) add_run(t, s, 0, position, (dn_past){.from_state = DN_NO_STATE, first});
  if (stage == RUNS) add_run(t, s, position, end - position, (dn_past){.from_state = from, to, after, checkpoint});
  if (stage == ONE_MORE) add_run(t, s, end, 1, (dn_past){.from_state = to, to});
  if (stage == THE_REST) add_run(t, s, end + 1, SEQUEL - 1, (dn_past){.from_state = to, to});
  if (stage == AGAIN && (after || to != from))
    add_run(t, s, position + after, 2, (dn_past){.from_state = after ? checkpoint : from, DN_NO_STATE});
}

static void run_stage(trial *t, trial_stage stage, dn_verdict *verdict) {
  dn_step_clear(&t->step);
  for (uint32_t s = 0; s < DN_CASE_RUNS && t->c->runs[s].count; s++) add_stage(t, stage, s);
  run_step(t, verdict);
}

static double time_copies(trial *t, double warm_up) {
  dn_recurrent_call call = t->call;
  uint64_t touched = dn_state_bytes(&t->c->shape) + t->step.shape.counts[DN_TOKENS] * sizeof(float) * call.inputs.width;
  uint32_t copies = dn_rig_copies(&t->ops, touched);
  for (uint32_t i = 1; i < copies; i++) {
    call.states = dn_ops_buffer(&t->ops, call.states.size);
    dn_recur(&t->plan, &t->recurrent, &call);
  }
  return dn_rig_time(&t->plan, &t->step.shape, warm_up) / copies;
}

static void create(trial *t) {
  const dn_recurrent_case *c = t->c;
  dn_ops *ops = &t->ops;
  uint32_t tokens = 0;
  for (uint32_t s = 0; s < DN_CASE_RUNS; s++) tokens += DN_MAX(DN_MAX(c->runs[s].position, c->runs[s].count), SEQUEL);
  t->step = (dn_step){ops, {tokens, DN_CASE_RUNS}};
  t->recurrent = dn_recurrent_create(ops, &c->shape, &c->variant, &t->step);
  t->output = dn_operand_create(ops, c->form, tokens, t->width, false);
  size_t floats = (size_t)tokens * c->parts * t->call.inputs.width;
  t->staging = dn_ops_alloc(ops, floats, sizeof(float));
  t->rows = dn_ops_alloc(ops, tokens, sizeof *t->rows);

  dn_uploader uploader;
  dn_upload_start(&uploader, ops, 1 << 16);
  t->call.weights = dn_recurrent_weights(&uploader, &c->shape, t->tensors);
  dn_rig_upload(&uploader, t->file);
  t->call.states = dn_ops_buffer(ops, dn_state_bytes(&c->shape) * STATES_EACH * DN_CASE_RUNS);
  t->call.inputs.buffer = dn_ops_buffer(ops, floats * sizeof(float));
  t->call.inputs.parts = c->parts;
  t->call.min_tokens = 1;
  t->call.max_tokens = c->stepwise ? DN_VECTOR_TOKENS : tokens;
  t->call.output = &t->output;
  const dn_recurrent *r = &t->recurrent;
  const dn_slice stale[] = {t->call.states, t->call.inputs.buffer, r->values, r->probes, r->effects, r->fades};
  for (size_t i = 0; i < DN_COUNT(stale); i++) dn_rig_poison(ops, stale[i]);
  dn_recur(&t->plan, r, &t->call);
}

bool dn_check_recurrent(const dn_trial *given, const dn_recurrent_case *c, dn_verdict *verdict, dunlin_error *err) {
  trial t = {c, given->seed * 16, .width = dn_recurrent_width(&c->shape)};
  *verdict = (dn_verdict){0};
  dn_trial_start(given, &t.ops);
  t.plan = (dn_plan){&t.ops};
  make_data(&t);
  if (dn_ops_check(&t.ops, NULL)) {
    expect(&t);
    create(&t);
  }
  bool timed = given->warm_up > 0;
  for (trial_stage stage = BEFORE; stage <= (timed ? RUNS : AGAIN) && dn_ops_check(&t.ops, NULL); stage++)
    run_stage(&t, stage, verdict);
  if (timed)
    verdict->micros = time_copies(&t, given->warm_up);
  else
    dn_rig_replay(&t.plan, &t.step.shape, t.output.buffer, verdict);
  dn_plan_free(&t.plan);
  bool ok = dn_ops_check(&t.ops, err);
  dn_ops_end(&t.ops);
  return ok;
}
