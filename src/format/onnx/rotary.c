#include "format/onnx/rotary.h"

#include <math.h>

// Each row lies this much further out than the last, whose error in BF16 then still predicts it to 0.05 radians.
enum { STRIDE = 7 };

// LongRoPE's first form: an If that picks one pair of tables or the other by the sequence's length.
static void take_branches(dn_onnx_fit *fit, const dn_onnx_match *m, const dn_onnx_node *choice,
                          const dn_onnx_heads *heads) {
  const dn_onnx_node *test = dn_onnx_expect(m, choice->inputs[0], "Greater");
  const dn_onnx_value *limit = dn_onnx_input(test, 1);
  for (uint32_t regime = 0; regime < 2; regime++) {
    const dn_onnx_attribute *branch = dn_onnx_attribute_of(choice, regime ? "then_branch" : "else_branch");
    for (uint32_t i = 0; i < 2; i++) {
      const dn_onnx_value *output = i ? heads->sin : heads->cos;
      bool given = branch && output && output->node == choice && output->output < DN_ONNX_INPUTS;
      fit->tables[regime][i] = dn_onnx_floats(m, given ? dn_onnx_input(branch->branch, output->output) : NULL);
    }
  }
  int64_t length = limit && limit->tensor ? limit->tensor->ints.at[0] : 0;
  if (length < 1 || length > fit->tables[0][0].rows || !test->bookkeeping)
    dn_onnx_refuse(m, choice, "it must switch tables at a length that the first one reaches");
  fit->description->kinds[0].rotary.long_after = (uint32_t)length;
}

bool dn_onnx_fit_start(dn_onnx_fit *fit, const dn_onnx_match *m, const dn_onnx_heads *heads) {
  dn_description *d = &m->result->description;
  *fit = (dn_onnx_fit){d, .position = 1};
  const dn_onnx_node *choice = dn_onnx_maker(heads->cos, "If");
  if (choice) take_branches(fit, m, choice, heads);
  for (uint32_t i = 0; !choice && i < 2; i++)
    fit->tables[0][i] = fit->tables[1][i] = dn_onnx_floats(m, i ? heads->sin : heads->cos);
  uint32_t pairs = fit->tables[0][0].cols, rows = fit->tables[1][0].rows;
  for (uint32_t i = 0; i < 4; i++) {
    const dn_tensor *t = &fit->tables[i / 2][i % 2];
    if (t->cols != pairs || t->rows < 2 || t->rows != fit->tables[i / 2][0].rows || 2 * pairs > heads->head_size ||
        (heads->channels && heads->channels != 2 * pairs))
      dn_onnx_refuse_value(m, heads->cos, "the rotary tables do not match the heads");
  }
  d->max_context = DN_MIN(d->max_context, rows);
  d->kinds[0].rotary.channels = 2 * pairs;
  d->kinds[0].rotary.interleaved = heads->interleaved != 0;
  // Its second form: the long table follows the short one, in rows that the context does not account for.
  fit->seeking = !choice && rows > d->max_context + 1 && d->max_context > 1;
  if (fit->seeking) fit->position = rows - d->max_context;
  return !m->err->status;
}

dn_range dn_onnx_fit_range(const dn_onnx_fit *fit, bool sines) {
  if (fit->regime == 2) return (dn_range){0};
  dn_tensor row = dn_rows_of(fit->tables[fit->regime][sines], fit->position, 1);
  return (dn_range){row.file, row.offset, (size_t)dn_tensor_bytes(&row)};
}

// A row of position zero starts a table.
static void seek(dn_onnx_fit *fit, const float *sines, uint32_t pairs) {
  bool starts = true;
  for (uint32_t i = 0; i < pairs; i++) starts &= sines[i] == 0;
  for (uint32_t i = 0; starts && i < 2; i++) {
    fit->tables[1][i] = dn_rows_of(fit->tables[1][i], fit->position, fit->description->max_context);
    fit->description->kinds[0].rotary.long_after = fit->position;
  }
  fit->seeking = false;
  fit->position = 1;
}

bool dn_onnx_fit_row(dn_onnx_fit *fit, const char *cosines, const char *sines, dunlin_error *err) {
  dn_rotary *rotary = &fit->description->kinds[0].rotary;
  uint32_t pairs = rotary->channels / 2;
  float x[DN_MAX_HEAD_SIZE / 2], y[DN_MAX_HEAD_SIZE / 2];
  dn_widen(fit->tables[fit->regime][0].type, cosines, pairs, x);
  dn_widen(fit->tables[fit->regime][1].type, sines, pairs, y);
  if (fit->seeking) return seek(fit, y, pairs), true;
  for (uint32_t i = 0; i < pairs; i++) {
    double expected = fit->position == 1 ? 0 : fit->frequencies[i] * fit->position,
           gain = sqrt((double)x[i] * x[i] + (double)y[i] * y[i]);
    double error = atan2((double)y[i], (double)x[i]) - expected;
    error -= DN_TURN * floor(error / DN_TURN + 0.5);
    fit->gains += gain;
    rotary->gain = (float)(fit->gains / ++fit->gain_count);
    // Exporters multiply position and frequency in f32.
    if (!(fabs(gain / rotary->gain - 1) < 0.01 && (fit->position == 1 || fabs(error) < 0.05 + 2e-7 * fabs(expected))))
      return dn_fail(err, DUNLIN_ERROR_UNSUPPORTED,
                     "the rotary tables are not supported: at position %u they leave a steady turn of one size",
                     fit->position);
    fit->frequencies[i] = (expected + error) / fit->position;
    rotary->frequencies[fit->regime][i] = rotary->frequencies[1][i] = (float)fit->frequencies[i];
  }
  uint32_t end = fit->regime || !rotary->long_after ? fit->description->max_context : rotary->long_after;
  if (fit->position + 1 < end) {
    fit->position = DN_MIN(fit->position * STRIDE, end - 1);
  } else {
    fit->regime += rotary->long_after ? 1 : 2;
    fit->position = 1;
  }
  return true;
}
