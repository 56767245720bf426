#include "ops/linear.h"

void dn_embed(dn_plan *plan, const dn_step *step, const dn_matrix *table, float scale, dn_slice latest,
              dn_slice residual) {
  for (uint32_t first = 0; first < table->rows; first += table->shard_rows) {
    uint32_t rows = dn_plan_shard(plan, table, first);
    dn_plan_set(plan, "FIRST_ROW=%u ROWS=%u SCALE=%u", first, rows, dn_float_bits(scale));
    dn_plan_bind(plan, "tokens", step->on_gpu.tokens);
    dn_plan_bind(plan, "latest", latest);
    dn_plan_bind(plan, "residual", residual);
    dn_plan_add(plan, "embed.wgsl", (dn_launch){"embed", {{DN_TOKENS}}});
  }
}

void dn_norm(dn_plan *plan, const dn_norm_call *call) {
  dn_plan_set(plan, "WIDTH=%u EPSILON=%u PARTS=%u GATHER=%d COPIES=%d", call->width, dn_float_bits(call->epsilon),
              call->part_count, call->gather != NULL, call->gathered.size != 0);
  dn_plan_set(plan, "NORM=%d PART_NORM=%d SCALES=%d", call->gains.size != 0, call->part_gains.size != 0,
              call->scale.size != 0);
  dn_plan_bind(plan, "residual", call->residual);
  dn_plan_bind(plan, "part_gains", call->part_gains);
  dn_plan_bind(plan, "scale", call->scale);
  dn_plan_bind(plan, "gains", call->gains);
  dn_plan_bind(plan, "parts", call->parts);
  dn_plan_bind(plan, "gathered", call->gathered);
  if (call->gather) dn_plan_bind(plan, "rows", call->gather->on_gpu.rows);
  dn_plan_output(plan, call->output);
  dn_plan_add(plan, "norm.wgsl", (dn_launch){"norm", {{call->axis}}});
}

static void set_activation(dn_plan *plan, dn_activation activation) {
  static const char *const names[] = {[DN_SILU] = "silu", [DN_GELU] = "gelu", [DN_CLAMPED] = "clamped"};
  dn_plan_set(plan, "ACTIVATION=%s ALPHA=%u LIMIT=%u", names[activation.kind], dn_float_bits(activation.alpha),
              dn_float_bits(activation.limit));
}

void dn_plan_mixer_inputs(dn_plan *plan, const dn_mixer_inputs *inputs) {
  const uint32_t *at = inputs->columns;
  dn_plan_set(plan, "QKV_WIDTH=%u PARTS=%u K_AT=%u V_AT=%u Z_AT=%u BETA_AT=%u ALPHA_AT=%u", inputs->width,
              inputs->parts, at[1], at[2], at[3], at[4], at[5]);
  dn_plan_bind(plan, "qkv", inputs->buffer);
}

static void set_variant(dn_plan *plan, const dn_matmul_variant *v) {
  const dn_caps *caps = &plan->ops->caps;
  dn_plan_set(plan,
              "THREADS=%u TILE_TOKENS=%u TILE_ROWS=%u ACROSS_TOKENS=%u ACROSS_ROWS=%u ACROSS_DEPTH=%u DEPTH=%u "
              "AHEAD=%u TURN=%u",
              dn_matmul_threads(caps, v), v->tile_tokens, v->tile_rows, v->across_tokens, v->across_rows,
              v->across_depth, v->depth, v->ahead, v->turn);
  dn_plan_set(plan, "MATRIX_M=%u MATRIX_N=%u MATRIX_K=%u", caps->matrix.m, caps->matrix.n, caps->matrix.k);
}

dn_launch dn_matrix_work(const char *label, const dn_matrix *matrix, uint32_t rows) {
  return (dn_launch){label,
                     .flops = 2ULL * rows * matrix->cols,
                     .bytes = dn_matrix_bytes(matrix, rows),
                     .rows = rows,
                     .columns = matrix->cols,
                     .type = dn_types[matrix->type].name};
}

const char *dn_matmul_file(const dn_matmul_variant *variant) {
  static const char *const files[] = {"matmul/vector.wgsl", "matmul/matrix.wgsl", "matmul/threads.wgsl"};
  return files[variant->kernel];
}

dn_launch dn_plan_matmul(dn_plan *plan, const dn_matmul_call *call, uint32_t first_row, uint32_t rows) {
  static const char *const epilogues[] = {"store", "add", "gate"};
  const dn_matmul_variant *v = call->choice.variant;
  uint32_t panels = call->paired ? 2 : 1;
  set_variant(plan, v);
  dn_plan_set(plan, "ROWS=%u PARTS=%u EPSILON=%u FIRST_COLUMN=%u RESULT_WIDTH=%u", rows, call->choice.parts,
              dn_float_bits(call->epsilon), call->first_column + first_row / panels, call->result_width);
  dn_plan_set(plan, "EPILOGUE=%s PAIRED=%d BIAS=%d GAINS=%d FACTORS=%d", epilogues[call->epilogue], call->paired,
              call->bias.size != 0, call->gains.size != 0, call->factors.size != 0);
  dn_plan_set(plan, "GATES=%d SCALE=%u SOFTCAP=%u", call->gates, dn_float_bits(call->scale == 1 ? 0 : call->scale),
              dn_float_bits(call->softcap));
  set_activation(plan, call->activation);
  dn_plan_input(plan, call->input);
  if (call->output) dn_plan_output(plan, call->output);
  dn_plan_bind(plan, "result", call->result);
  dn_plan_bind(plan, "bias", call->bias);
  dn_plan_bind(plan, "gains", call->gains);
  dn_plan_bind(plan, "row_lengths", call->row_lengths);
  dn_plan_bind(plan, "factors", call->factors);
  dn_launch launch = dn_matrix_work(call->label, call->matrix, rows);
  uint32_t tile_rows = v->tile_rows * (v->kernel == DN_MATMUL_VECTOR ? panels : 1);
  launch.grid[0] = (dn_extent){call->axis, v->tile_tokens};
  launch.grid[1] = (dn_extent){DN_FIXED, DN_CEIL_DIV(rows, tile_rows)};
  launch.grid[2] = (dn_extent){DN_FIXED, call->choice.parts};
  return launch;
}

void dn_matmul(dn_plan *plan, const dn_matmul_call *call) {
  for (uint32_t first = 0; first < call->matrix->rows; first += call->matrix->shard_rows) {
    uint32_t rows = dn_plan_shard(plan, call->matrix, first);
    dn_plan_add(plan, dn_matmul_file(call->choice.variant), dn_plan_matmul(plan, call, first, rows));
  }
}
