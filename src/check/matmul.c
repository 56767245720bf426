#include <math.h>
#include <string.h>

#include "check/blocks.h"
#include "check/check.h"

#define EPSILON 1e-5F
enum { RESIDUAL = 1, GAINS, WEIGHTS, BIAS, BASE, NEXT_GAINS }; // seeds

typedef struct {
  const dn_matmul_case *c;
  uint64_t seed;
  dn_ops ops;
  dn_tensor tensor; // for a gate, its rows and then those of up
  uint8_t *file;
  float *residual, *gains, *bias, *base, *next_gains;
  uint32_t result_width;
  dn_operand input, output;
} trial;

void dn_trial_start(const dn_trial *given, dn_ops *ops) {
  dn_ops_start(ops, given->gpu, dn_gpu_caps(given->gpu));
  ops->shard_rows = given->shard_rows;
}

// [rows][padded width], with zeros for padding.
static float *normal_floats(trial *t, uint64_t seed, uint32_t rows, uint32_t width, double mean) {
  float *values = dn_ops_alloc(&t->ops, (size_t)rows * dn_padded(width), sizeof *values);
  for (size_t row = 0; values && row < rows; row++)
    for (uint32_t i = 0; i < width; i++)
      values[row * dn_padded(width) + i] = (float)(mean + dn_normal(t->seed + seed, row * width + i) / (1 + 2 * mean));
  return values;
}

static bool make_data(trial *t) {
  const dn_matmul_case *c = t->c;
  double magnitude = c->magnitude ? c->magnitude : 1;
  uint32_t room = dn_token_room(c->tokens);
  t->tensor = (dn_tensor){c->type, c->rows * (c->epilogue == DN_EPILOGUE_GATE ? 2 : 1), c->cols};
  size_t bytes = dn_types[c->type].bytes, blocks = t->tensor.rows * (size_t)dn_row_bytes(&t->tensor) / bytes;
  t->file = dn_ops_alloc(&t->ops, blocks, bytes);
  t->residual = normal_floats(t, RESIDUAL, room, c->cols, 0);
  t->gains = normal_floats(t, GAINS, 1, c->cols, 1);
  t->bias = normal_floats(t, BIAS, 1, c->rows, 0);
  t->base = normal_floats(t, BASE, room, c->rows, 0);
  t->next_gains = normal_floats(t, NEXT_GAINS, 1, c->rows, 1);
  if (!dn_ops_check(&t->ops, NULL)) return false;
  for (size_t i = 0; i < blocks; i++)
    dn_random_block(c->type, t->file + i * bytes, dn_noise(t->seed + WEIGHTS, i), sqrt(magnitude / c->cols));
  for (size_t token = 0; token < c->tokens; token++)
    t->residual[token * dn_padded(c->cols) + token * 7 % c->cols] *= (float)magnitude;
  return true;
}

// The weights that the kernel should see. A float that was quantized on the way is rounded as GGUF's writers round,
// except that a tie may go either way, which its slack says.
static void weight_row(const trial *t, uint32_t row, dn_rounded *weights) {
  const dn_matmul_case *c = t->c;
  for (uint32_t i = 0; i < c->cols; i++)
    weights[i] = (dn_rounded){dn_stored_value(c->type, t->file + row * dn_row_bytes(&t->tensor), i)};
  for (uint32_t first = 0; c->quant != DN_F32 && first < c->cols; first += 32) {
    uint32_t end = DN_MIN(first + 32, c->cols);
    double least = 0, greatest = 0;
    for (uint32_t i = first; i < end; i++) {
      least = fmin(least, weights[i].value);
      greatest = fmax(greatest, weights[i].value);
    }
    double scale = c->quant == DN_Q4_0 ? (greatest > -least ? greatest : least) / -8 : fmax(greatest, -least) / 127;
    double stored = dn_from_half(dn_to_half(scale));
    for (uint32_t i = first; i < end; i++) {
      double level = fmin(weights[i].value / scale, c->quant == DN_Q4_0 ? 7 : 127);
      weights[i] = (dn_rounded){stored * round(level), fabs(level - round(level)) > 0.4999 ? fabs(stored) : 0};
    }
  }
}

static double inverse_rms(double squares, uint32_t width) { return 1 / sqrt(squares / width + EPSILON); }

// Checks the norm, and gives what the matmul read for the tokens that are compared.
static double *compare_input(trial *t, const void *input, dn_verdict *verdict) {
  const dn_matmul_case *c = t->c;
  double *x = dn_ops_alloc(&t->ops, (size_t)c->tokens * c->cols, sizeof *x);
  for (uint32_t token = 0; x && token < c->tokens; token++) {
    if (!dn_sampled(token, c->tokens, 100)) continue;
    const float *residual = t->residual + (size_t)token * dn_padded(c->cols);
    double squares = 0;
    for (uint32_t i = 0; i < c->cols; i++) squares += (double)residual[i] * residual[i];
    double factor = inverse_rms(squares, c->cols);
    double late = t->input.deferred ? inverse_rms(dn_operand_squares(&t->input, input, token, c->cols), c->cols) : 1;
    for (uint32_t i = 0; i < c->cols; i++) {
      dn_rounded got = dn_operand_value(&t->input, input, token, i);
      double expected = residual[i] * factor * t->gains[i];
      dn_compare(verdict, (dn_rounded){got.value * late, got.slack * late}, expected, 1e-5 * fabs(expected) + 1e-9);
      x[(size_t)token * c->cols + i] = got.value * late;
    }
  }
  return x;
}

// A sum of products, each of which is off by a rounding of f32, or of f16 where the weights pass through that.
static dn_rounded product(const trial *t, const dn_rounded *weights, const double *x) {
  double sum = 0, ties = 0, squares = 0, w_squares = 0, x_squares = 0;
  for (uint32_t i = 0; i < t->c->cols; i++) {
    double w = weights[i].value;
    sum += w * x[i];
    ties += weights[i].slack * fabs(x[i]);
    squares += w * x[i] * w * x[i];
    w_squares += w * w;
    x_squares += x[i] * x[i];
  }
  // An offset is rounded apart from the codes, so a weight near zero can be as far off as a typical one.
  double size = sqrt(squares + w_squares * x_squares / t->c->cols);
  return (dn_rounded){sum, ties + size * (t->c->form == DN_FORM_F16 ? 3e-3 : 5e-5)};
}

static void compare_output(trial *t, const double *x, const float *result, const void *output, dn_verdict *verdict) {
  const dn_matmul_case *c = t->c;
  dn_rounded *w = dn_ops_alloc(&t->ops, 2 * (size_t)c->cols, sizeof *w), *up = w + c->cols;
  for (uint32_t row = 0; w && row < c->rows; row++) {
    if (!dn_sampled(row, c->rows, 200)) continue;
    weight_row(t, row, w);
    if (c->epilogue == DN_EPILOGUE_GATE) weight_row(t, c->rows + row, up);
    for (uint32_t token = 0; token < c->tokens; token++) {
      if (!dn_sampled(token, c->tokens, 100)) continue;
      dn_rounded sum = product(t, w, x + (size_t)token * c->cols), got = {0};
      if (c->epilogue == DN_EPILOGUE_GATE) {
        dn_rounded u = product(t, up, x + (size_t)token * c->cols);
        double gate = sum.value / (1 + exp(-sum.value));
        dn_compare(verdict, dn_operand_value(&t->output, output, token, row), gate * u.value,
                   1.1 * sum.slack * (fabs(u.value) + u.slack) + fabs(gate) * u.slack);
        continue;
      }
      double expected = sum.value + (c->bias ? t->bias[row] : 0);
      if (c->epilogue == DN_EPILOGUE_ADD) expected += t->base[(size_t)token * t->result_width + row];
      for (size_t part = 0; part < c->parts; part++)
        got.value += result[((size_t)token * c->parts + part) * t->result_width + row];
      dn_compare(verdict, got, expected, sum.slack + 1e-6 * fabs(expected));
      if (t->output.deferred)
        dn_compare(verdict, dn_operand_value(&t->output, output, token, row), got.value * t->next_gains[row],
                   1e-6 * fabs(got.value));
    }
  }
  for (uint32_t token = 0; t->output.deferred && token < c->tokens; token++) {
    double squares = 0;
    for (uint32_t row = 0; row < c->rows; row++) squares += pow(result[(size_t)token * t->result_width + row], 2);
    dn_compare(verdict, (dn_rounded){dn_operand_squares(&t->output, output, token, c->rows)}, squares, 1e-5 * squares);
  }
}

// Uploads the weights once more, and records the matmuls that use them.
static void add_copy(trial *t, dn_plan *plan, dn_matmul_call call, dn_uploader *uploader) {
  const dn_matmul_case *c = t->c;
  dn_type type = c->quant == DN_F32 ? c->type : c->quant;
  bool gated = c->epilogue == DN_EPILOGUE_GATE;
  dn_matrix first = dn_matrix_create(&t->ops, type, (c->paired ? 2 : 1) * dn_padded(c->rows), c->cols, 32);
  dn_matrix second = gated && !c->paired ? dn_matrix_create(&t->ops, type, c->rows, c->cols, 32) : first;
  for (uint32_t i = 0; i <= gated; i++) {
    dn_tensor source = {c->type, c->rows, c->cols, 0, (uint64_t)i * c->rows * dn_row_bytes(&t->tensor)};
    dn_upload_add(uploader, &(dn_upload){source, i ? &second : &first, .first_row = 16 * i * c->paired,
                                         .alternate = c->paired, .row_lengths = call.row_lengths, .length_slot = i});
  }
  if (gated && !c->paired) {
    dn_matmul_call gate = call;
    gate.matrix = &first;
    gate.epilogue = DN_EPILOGUE_STORE;
    gate.output = NULL;
    dn_matmul(plan, &gate);
  }
  call.matrix = &second;
  dn_matmul(plan, &call);
}

static void run(trial *t, double warm_up, dn_verdict *verdict) {
  const dn_matmul_case *c = t->c;
  dn_ops *ops = &t->ops;
  size_t room = dn_token_room(c->tokens), width = t->result_width = dn_padded(c->rows);
  t->input = dn_operand_create(ops, c->form, c->tokens, c->cols, c->deferred);
  dn_plan norm = {ops}, plan = {ops};
  dn_norm(&norm,
          &(dn_norm_call){DN_TOKENS, dn_rig_floats(ops, t->residual, room * dn_padded(c->cols)),
                          dn_rig_floats(ops, t->gains, dn_padded(c->cols)), c->cols, EPSILON, .output = &t->input});

  bool adds = c->epilogue == DN_EPILOGUE_ADD, emits = c->epilogue == DN_EPILOGUE_GATE || (adds && c->deferred);
  dn_matmul_call call = {"matmul",
                         DN_TOKENS,
                         NULL,
                         &t->input,
                         EPSILON,
                         {&c->variant, c->parts},
                         c->epilogue,
                         .result_width = t->result_width,
                         .paired = c->paired};
  call.result = adds ? dn_rig_floats(ops, t->base, room * width) : dn_ops_buffer(ops, 4 * room * c->parts * width);
  call.row_lengths = dn_ops_buffer(ops, 8);
  if (!adds) dn_rig_poison(ops, call.result);
  if (c->bias) call.bias = dn_rig_floats(ops, t->bias, width);
  if (emits) {
    t->output = dn_operand_create(ops, c->form, c->tokens, c->rows, adds);
    dn_rig_poison(ops, t->output.buffer);
    call.output = &t->output;
    if (adds) call.gains = dn_rig_floats(ops, t->next_gains, width);
  }

  dn_uploader uploader;
  dn_upload_start(&uploader, ops);
  add_copy(t, &plan, call, &uploader);
  dn_rig_upload(&uploader, t->file);
  dn_step_shape shape = {{[DN_TOKENS] = c->tokens}};
  dn_rig_run(&norm, &shape);
  dn_rig_run(&plan, &shape);
  const void *input = dn_rig_read(ops, t->input.buffer), *result = dn_rig_read(ops, call.result);
  const void *output = emits ? dn_rig_read(ops, t->output.buffer) : NULL;
  const double *x = dn_ops_check(ops, NULL) ? compare_input(t, input, verdict) : NULL;
  if (x) compare_output(t, x, result, output, verdict);

  if (warm_up > 0) {
    uint32_t copies = dn_rig_copies(ops, t->tensor.rows * dn_row_bytes(&t->tensor));
    dn_upload_start(&uploader, ops);
    for (uint32_t i = 1; i < copies; i++) add_copy(t, &plan, call, &uploader);
    dn_rig_upload(&uploader, t->file);
    verdict->micros = dn_rig_time(&plan, &shape, warm_up) / copies;
  } else if (!adds) {
    dn_rig_replay(&plan, &shape, emits ? t->output.buffer : call.result, verdict);
  }
  dn_plan_free(&norm);
  dn_plan_free(&plan);
}

bool dn_check_matmul(const dn_trial *given, const dn_matmul_case *c, dn_verdict *verdict, dunlin_error *err) {
  trial t = {c, given->seed * 16};
  *verdict = (dn_verdict){0};
  dn_trial_start(given, &t.ops);
  if (make_data(&t)) run(&t, given->warm_up, verdict);
  bool ok = dn_ops_check(&t.ops, err);
  dn_ops_end(&t.ops);
  return ok;
}
