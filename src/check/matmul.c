#include <math.h>

#include "check/check.h"
#include "check/products.h"

enum { RESIDUAL = 1, GAINS, WEIGHTS, BIAS, BASE, NEXT_GAINS, FACTORS }; // seeds

typedef struct {
  const dn_matmul_case *c;
  uint64_t seed;
  dn_ops ops;
  dn_tensor tensor; // for a gate, its rows and then those of up
  uint8_t *file;
  float *residual, *gains, *bias, *base, *next_gains, *factors;
  uint32_t result_width;
  dn_operand input, output;
} trial;

void dn_trial_start(const dn_trial *given, dn_ops *ops) {
  dn_ops_start(ops, given->gpu, dn_gpu_caps(given->gpu));
  ops->shard_rows = given->shard_rows;
}

static bool make_data(trial *t) {
  const dn_matmul_case *c = t->c;
  double magnitude = c->magnitude ? c->magnitude : 1;
  uint32_t room = dn_token_room(c->tokens);
  t->tensor = (dn_tensor){c->type, c->rows * (c->epilogue == DN_EPILOGUE_GATE ? 2 : 1), c->cols};
  t->file = dn_ops_alloc(&t->ops, t->tensor.rows, (size_t)dn_row_bytes(&t->tensor));
  t->residual = dn_normal_floats(&t->ops, t->seed + RESIDUAL, room, c->cols, 0);
  t->gains = dn_normal_floats(&t->ops, t->seed + GAINS, 1, c->cols, 1);
  t->bias = dn_normal_floats(&t->ops, t->seed + BIAS, 1, c->rows, 0);
  t->base = dn_normal_floats(&t->ops, t->seed + BASE, room, c->rows, 0);
  t->next_gains = dn_normal_floats(&t->ops, t->seed + NEXT_GAINS, 1, c->rows, 1);
  t->factors = dn_normal_floats(&t->ops, t->seed + FACTORS, 1, room, 0);
  if (!dn_ops_check(&t->ops, NULL)) return false;
  dn_random_tensor(&t->tensor, t->file, t->seed + WEIGHTS, sqrt(magnitude / c->cols));
  for (size_t token = 0; token < c->tokens; token++)
    t->residual[token * dn_padded(c->cols) + token * 7 % c->cols] *= (float)magnitude;
  return true;
}

// Checks the norm, and gives what the matmul read for the tokens that are compared.
static double *compare_input(trial *t, const void *input, dn_verdict *verdict) {
  const dn_matmul_case *c = t->c;
  double *x = dn_ops_alloc(&t->ops, (size_t)c->tokens * c->cols, sizeof *x);
  for (uint32_t token = 0; x && token < c->tokens; token++) {
    if (!dn_sampled(token, c->tokens, 100)) continue;
    const float *residual = t->residual + (size_t)token * dn_padded(c->cols);
    double squares = 0;
    for (uint32_t i = 0; i < c->cols; i++) squares += (double)residual[i] * residual[i];
    double factor = dn_inverse_rms(squares, c->cols), late = dn_late_factor(&t->input, input, token, c->cols);
    for (uint32_t i = 0; i < c->cols; i++) {
      dn_rounded got = dn_operand_value(&t->input, input, token, i);
      double expected = residual[i] * factor * t->gains[i];
      dn_compare(verdict, (dn_rounded){got.value * late, got.slack * late}, expected, 1e-5 * fabs(expected) + 1e-9);
      x[(size_t)token * c->cols + i] = got.value * late;
    }
  }
  return x;
}

static void compare_output(trial *t, const double *x, const float *result, const void *output, dn_verdict *verdict) {
  const dn_matmul_case *c = t->c;
  dn_rounded *w = dn_ops_alloc(&t->ops, 2 * (size_t)c->cols, sizeof *w), *up = w + c->cols;
  for (uint32_t row = 0; w && row < c->rows; row++) {
    if (!dn_sampled(row, c->rows, 200)) continue;
    dn_weight_row(&t->tensor, t->file, row, c->quant, w);
    if (c->epilogue == DN_EPILOGUE_GATE) dn_weight_row(&t->tensor, t->file, c->rows + row, c->quant, up);
    for (uint32_t token = 0; token < c->tokens; token++) {
      if (!dn_sampled(token, c->tokens, 100)) continue;
      dn_rounded sum = dn_row_product(w, x + (size_t)token * c->cols, c->cols, c->form, t->ops.caps.tier), got = {0};
      if (c->epilogue == DN_EPILOGUE_GATE) {
        dn_rounded gated = dn_gated(
            c->activation, sum, dn_row_product(up, x + (size_t)token * c->cols, c->cols, c->form, t->ops.caps.tier));
        dn_compare(verdict, dn_operand_value(&t->output, output, token, row), gated.value, gated.slack);
        continue;
      }
      if (c->factors) sum = (dn_rounded){sum.value * t->factors[token], sum.slack * fabsf(t->factors[token])};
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
  dn_norm(&norm, &(dn_norm_call){DN_TOKENS, dn_rig_floats(ops, t->residual, room * dn_padded(c->cols)),
                                 dn_rig_floats(ops, t->gains, dn_padded(c->cols)), c->cols, DN_CHECK_EPSILON,
                                 .output = &t->input});

  bool adds = c->epilogue == DN_EPILOGUE_ADD, emits = c->epilogue == DN_EPILOGUE_GATE || (adds && c->deferred);
  dn_matmul_call call = {"matmul",
                         DN_TOKENS,
                         NULL,
                         &t->input,
                         DN_CHECK_EPSILON,
                         {&c->variant, c->parts},
                         c->epilogue,
                         .result_width = t->result_width,
                         .paired = c->paired,
                         .activation = c->activation};
  call.result = adds ? dn_rig_floats(ops, t->base, room * width) : dn_ops_buffer(ops, 4 * room * c->parts * width);
  call.row_lengths = dn_ops_buffer(ops, 8);
  if (!adds) dn_rig_poison(ops, call.result);
  if (c->bias) call.bias = dn_rig_floats(ops, t->bias, width);
  if (c->factors) call.factors = dn_rig_floats(ops, t->factors, room);
  if (emits) {
    t->output = dn_operand_create(ops, c->form, c->tokens, c->rows, adds);
    dn_rig_poison(ops, t->output.buffer);
    call.output = &t->output;
    if (adds) call.gains = dn_rig_floats(ops, t->next_gains, width);
  }

  dn_uploader uploader;
  dn_upload_start(&uploader, ops, DN_UPLOAD_BATCH);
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
    dn_upload_start(&uploader, ops, DN_UPLOAD_BATCH);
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
