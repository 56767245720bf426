// MatMulNBits, and preparing its weights.
#include "onnx/nbits.h"

#include <stdlib.h>
#include <string.h>

#include "ops/linear.h"
#include "ops/upload.h"
#include "wait/wait.h"

enum { A, B, SCALES, ZERO_POINTS, GROUP_INDEX, BIAS };
enum { K, N, BITS, BLOCK_SIZE, ACCURACY_LEVEL };
enum { ACCURACY_F16 = 2, ACCURACY_INT8 = 4 };
enum { MAX_COLUMNS = 1 << 19 }; // 16 such rows fit a piece of an upload

typedef struct {
  dn_nbits nbits;
  uint32_t rows, cols;
} product;

bool dn_measure_nbits(double bits, double block, dn_nbits *nbits, dunlin_error *err) {
  if (bits != 2 && bits != 4 && bits != 8) return dn_unsupported(err, "bits must be 2, 4 or 8, not %g", bits);
  if (block < 16 || block > MAX_COLUMNS || ((uint32_t)block & ((uint32_t)block - 1)))
    return dn_unsupported(err, "block_size must be a power of two from 16 to %d, not %g", MAX_COLUMNS, block);
  *nbits = (dn_nbits){(uint32_t)bits, (uint32_t)block};
  return true;
}

static bool measure_weights(const dn_node *node, product *p, dunlin_error *err) {
  const double *a = node->attributes;
  if (!dn_measure_nbits(a[BITS], a[BLOCK_SIZE], &p->nbits, err)) return false;
  if (a[K] < 1 || a[N] < 1) return dn_invalid(err, "K and N must be positive, not %g and %g", a[K], a[N]);
  if (a[K] > MAX_COLUMNS) return dn_unsupported(err, "K = %g is above %d", a[K], MAX_COLUMNS);
  p->nbits.scale_bytes = node->floats == DUNLIN_F16 ? 2 : 4;
  p->nbits.zero_points = node->in[ZERO_POINTS].type != DUNLIN_ABSENT;
  p->rows = (uint32_t)a[N];
  p->cols = (uint32_t)a[K];
  uint64_t blocks = DN_CEIL_DIV(p->cols, p->nbits.block);
  return dn_counted(&node->in[B], DUNLIN_U8, p->rows * blocks * p->nbits.block * p->nbits.bits / 8, err) &&
         dn_counted(&node->in[SCALES], node->floats, p->rows * blocks, err) &&
         dn_counted(&node->in[ZERO_POINTS], DUNLIN_U8, p->rows * DN_CEIL_DIV(blocks * p->nbits.bits, 8), err);
}

static bool measure(dn_node *node, dunlin_error *err) {
  product *p = node->state;
  const dn_value *input = &node->in[A];
  double level = node->attributes[ACCURACY_LEVEL];
  if (level < 0 || level > ACCURACY_INT8) return dn_invalid(err, "accuracy_level must be from 0 to 4, not %g", level);
  if (!measure_weights(node, p, err) || !dn_ranked(input, 1, DUNLIN_MAX_RANK, err) ||
      !dn_shaped_like(input, input, p->cols, err) || !dn_shaped_like(node->out, input, p->rows, err) ||
      !dn_counted(&node->in[BIAS], node->floats, p->rows, err))
    return false;
  uint32_t tokens = input->count / p->cols;
  if (tokens > 16 * DN_MAX_WORKGROUPS) return dn_unsupported(err, "A has more than %d rows", 16 * DN_MAX_WORKGROUPS);
  node->sizes.tokens = node->shape.counts[DN_TOKENS] = tokens;
  node->shape.counts[DN_ROWS] = DN_MAX(DN_MIN(tokens, DN_MAX_WORKGROUPS), dn_workgroups(node->sizes.count));
  return true;
}

const dn_matrix *dn_node_matrix(dn_node *node, dn_nbits nbits, uint32_t rows, uint32_t cols) {
  dn_recorder *recorder = node->recorder;
  const dunlin_weights *weights = node->given.weights;
  if (!recorder->binds) {
    dn_matrix *matrix = dn_ops_alloc(&recorder->sizing, 1, sizeof *matrix);
    if (matrix) *matrix = dn_matrix_create_nbits(&recorder->sizing, nbits, rows, cols);
    return dn_ops_check(&recorder->sizing, NULL) ? matrix : NULL;
  }
  dunlin_error *err = dn_ops_failure(&recorder->sizing);
  if (!weights || weights->memory.gpu != recorder->device->ops.gpu)
    return (void)dn_invalid(err, "it needs weights that were prepared on this device"), NULL;
  dn_nbits have = weights->matrix.nbits;
  if (weights->rows != rows || weights->matrix.cols != cols || have.bits != nbits.bits || have.block != nbits.block ||
      have.scale_bytes != nbits.scale_bytes || have.zero_points != nbits.zero_points)
    return (void)dn_invalid(err, "its weights were prepared for another shape, type, bits or block_size"), NULL;
  return &weights->matrix;
}

// The fastest form that loses no more than the node allows.
static dn_form form_for(const dn_node *node, uint32_t tokens) {
  double level = node->attributes[ACCURACY_LEVEL];
  dn_form form = dn_choose_form(&node->recorder->sizing.caps, tokens, level == ACCURACY_INT8);
  bool halves = level ? level >= ACCURACY_F16 : node->floats == DUNLIN_F16;
  return form == DN_FORM_F16 && !halves ? DN_FORM_F32 : form;
}

static void record_range(dn_node *node, const dn_matrix *matrix, uint32_t tokens) {
  const product *p = node->state;
  dn_ops *sizing = &node->recorder->sizing;
  dn_plan *plan = dn_node_plan(node, tokens);
  if (!plan) return;
  dn_operand operand = dn_operand_create(sizing, form_for(node, tokens), tokens, p->cols, false);
  operand.buffer = dn_scratch(node, operand.buffer.size);
  uint32_t room = dn_token_room(tokens);
  dn_matmul_choice choice = dn_choose_matmul(
      &sizing->caps, (dn_matmul_shape){tokens, matrix->rows, p->cols, matrix->type, operand.form, room});
  if (!choice.variant) {
    (void)dn_unsupported(dn_ops_failure(sizing), "no matmul kernel fits this device");
    return;
  }
  dn_slice results = dn_scratch(node, 4ULL * room * matrix->rows);

  dn_plan_set(plan, "WIDTH=%u", p->cols);
  dn_offer(node, plan, "input", &node->in[A]);
  dn_plan_output(plan, &operand);
  dn_node_add(node, plan, "onnx/activations.wgsl", DN_ROWS);
  dn_matmul(plan, &(dn_matmul_call){node->op->name, DN_TOKENS, matrix, &operand, .choice = choice, .result = results,
                                    .result_width = matrix->rows});
  dn_export from = {results, choice.parts, matrix->rows, p->rows, p->rows, p->rows, &node->in[BIAS]};
  dn_node_export(node, plan, from, DN_ROWS);
}

static void record(dn_node *node) {
  const product *p = node->state;
  const dn_value *input = &node->in[A];
  const dn_matrix *matrix = dn_node_matrix(node, p->nbits, p->rows, p->cols);
  uint32_t most = node->sizes.tokens;
  bool varies = !dn_fixed(input, 0, input->rank - 1, NULL);
  for (uint32_t tokens = 0; matrix && tokens < most;) {
    tokens = dn_next_range(&node->recorder->sizing.tuning, tokens, most);
    if (varies || tokens >= most) record_range(node, matrix, tokens);
  }
}

const dn_operator dn_matmul_nbits = {
    "MatMulNBits",
    {"A", "B", "scales", "?zero_points", "-g_idx", "?bias"},
    {"Y"},
    {[K] = {"K"},
     [N] = {"N"},
     [BITS] = {"bits", 4},
     [BLOCK_SIZE] = {"block_size"},
     [ACCURACY_LEVEL] = {"accuracy_level"},
     {"weight_prepacked", 0, DN_ONLY_FALLBACK}},
    .takes_weights = true,
    .state_size = sizeof(product),
    .measure = measure,
    .record = record,
};

// ---- Weights ----

static bool upload(dunlin_device *device, const dn_node *node, const dunlin_weights *weights, dunlin_error *err) {
  const dn_matrix *matrix = &weights->matrix;
  dn_uploader uploader;
  // The node's inputs stand for files.
  dn_tensor source = {matrix->type, weights->rows, matrix->cols, B, .nbits = matrix->nbits, {SCALES}, {ZERO_POINTS}};
  dn_upload_start(&uploader, &device->ops, DN_MIN(dn_tensor_bytes(&source), DN_UPLOAD_BATCH));
  dn_upload_add(&uploader, &(dn_upload){source, matrix});
  const void *files[DUNLIN_MAX_INPUTS] = {0};
  for (int i = B; i <= ZERO_POINTS; i++) files[i] = node->in[i].given ? node->in[i].given->data : NULL;
  dn_wait_uploaded(&uploader, files);
  dn_unbind(&uploader.plan);
  dn_upload_end(&uploader);
  return dn_ops_check(&device->ops, err);
}

static bool take_weights(dn_node *node, const dunlin_node *given, product *p, dunlin_error *err) {
  if (!dn_node_start(node, given, err)) return false;
  if (node->op != &dn_matmul_nbits) return dn_invalid(err, "only MatMulNBits has weights to prepare");
  node->in[A].rank = node->out->rank = 0; // they can have lengths, which play no part here
  if (!dn_node_resolve(node, NULL, 0, err) || !measure_weights(node, p, err)) return false;
  for (size_t i = B; i <= ZERO_POINTS; i++)
    if (node->in[i].type && !given->inputs[i].data) return dn_invalid(err, "%s has no data", node->in[i].name);
  return true;
}

dunlin_weights *dunlin_weights_prepare(dunlin_device *device, const dunlin_node *given, dunlin_error *err) {
  dn_node node;
  product p;
  if (!take_weights(&node, given, &p, err)) return NULL;
  dunlin_weights *weights = malloc(sizeof *weights);
  if (!weights) return (void)dn_out_of_memory(err), NULL;
  dn_ops_start(&weights->memory, device->ops.gpu, &device->ops.caps);
  weights->memory.shard_rows = device->ops.shard_rows;
  weights->matrix = dn_matrix_create_nbits(&weights->memory, p.nbits, p.rows, p.cols);
  weights->rows = p.rows;
  if (dn_ops_check(&weights->memory, err) && upload(device, &node, weights, err)) return weights;
  dunlin_weights_free(weights);
  return NULL;
}

void dunlin_weights_free(dunlin_weights *weights) {
  if (weights) dn_ops_end(&weights->memory);
  free(weights);
}
