// The operators along the residual stream: embedding, norm and matmul. Each call records its dispatches in a plan.
#pragma once

#include "format/description.h"
#include "ops/matrix.h"
#include "ops/step.h"

// Writes each token's row of `table`, times `scale`, into `residual`. `latest` holds the tokens that are fed back.
void dn_embed(dn_plan *plan, const dn_step *step, const dn_matrix *table, float scale, dn_slice latest,
              dn_slice residual);

typedef struct {
  dn_axis axis; // that counts the tokens
  dn_slice residual;
  dn_slice gains; // if absent, the residual is not normed
  uint32_t width;
  float epsilon;
  dn_slice parts; // results of a split matmul, which are added to the residual first
  uint32_t part_count;
  const dn_step *gather; // if set, only the tokens of its rows
  const dn_operand *output;
  dn_slice gathered;   // optional: receives those tokens' residuals
  dn_slice part_gains; // optional: of a norm of the parts' sum
  dn_slice scale;      // optional: one f32 that multiplies the residual once it has the parts
} dn_norm_call;

void dn_norm(dn_plan *plan, const dn_norm_call *call);

// See kernels/matmul/common.wgsl.
typedef enum { DN_EPILOGUE_STORE, DN_EPILOGUE_ADD, DN_EPILOGUE_GATE } dn_epilogue;

typedef struct {
  const char *label;
  dn_axis axis; // that counts the tokens
  const dn_matrix *matrix;
  const dn_operand *input;
  float epsilon; // of a deferred input's norm
  dn_matmul_choice choice;
  dn_epilogue epilogue;
  dn_slice result;
  uint32_t result_width, first_column;
  dn_slice bias, gains, row_lengths; // optional
  bool paired;
  const dn_operand *output; // with gains, or for the gate
  dn_activation activation;
  float scale, softcap; // zero: none
  dn_slice factors;     // optional: an f32 for each token, which multiplies its products
  bool gates;           // in the gate's epilogue, the products are the gates
} dn_matmul_call;

void dn_matmul(dn_plan *plan, const dn_matmul_call *call);
// The pieces of that. This gives the next dispatch all but its shard, for so many rows of the matrix.
dn_launch dn_plan_matmul(dn_plan *plan, const dn_matmul_call *call, uint32_t first_row, uint32_t rows);
const char *dn_matmul_file(const dn_matmul_variant *variant);
// A launch, still without a grid, that multiplies by so many rows of a matrix.
dn_launch dn_matrix_work(const char *label, const dn_matrix *matrix, uint32_t rows);

enum { DN_MIXER_INPUTS = DN_ALPHA + 1 - DN_Q };

// The results of the matmuls before a mixer: f32 [token][part][width], whose parts add up to them.
typedef struct {
  dn_slice buffer;
  uint32_t parts, width;
  uint32_t columns[DN_MIXER_INPUTS]; // where DN_Q to DN_ALPHA start
} dn_mixer_inputs;

// The same for kernels/mixer_inputs.wgsl.
void dn_plan_mixer_inputs(dn_plan *plan, const dn_mixer_inputs *inputs);
