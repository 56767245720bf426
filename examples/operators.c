// Records a 4-bit matrix product for up to 512 rows, and runs it on three.
#include <stdio.h>
#include <string.h>

#include "dunlin_ops.h"

enum { K = 64, N = 2, LONGEST = 512, ROWS = 3 };

int main(void) {
  // Codes count from 8, so each weight is 1 times its row's scale.
  uint8_t codes[N * K / 2];
  memset(codes, 0x99, sizeof codes);
  float scales[N][K / 32] = {{1, 1}, {0.5F, 0.5F}}, x[ROWS][K], y[ROWS][N];
  for (int row = 0; row < ROWS; row++)
    for (int i = 0; i < K; i++) x[row][i] = (float)row;

  dunlin_error err;
  dunlin_device *device = dunlin_device_open(NULL, &err);
  struct WGPUBufferImpl *input = device ? dunlin_buffer_create(device, LONGEST * sizeof *x, &err) : NULL;
  struct WGPUBufferImpl *output = input ? dunlin_buffer_create(device, LONGEST * sizeof *y, &err) : NULL;

  dunlin_attribute attributes[] = {{"K", K}, {"N", N}, {"bits", 4}, {"block_size", 32}};
  dunlin_node node = {
      "MatMulNBits",
      attributes,
      4,
      .inputs = {{DUNLIN_F32, 2, {DUNLIN_LENGTH(0), K}, input},
                 {DUNLIN_U8, 3, {N, K / 32, 16}, .data = codes},
                 {DUNLIN_F32, 2, {N, K / 32}, .data = scales}},
      .outputs = {{DUNLIN_F32, 2, {DUNLIN_LENGTH(0), N}, output}},
  };
  dunlin_weights *weights = output ? dunlin_weights_prepare(device, &node, &err) : NULL;
  node.weights = weights;
  dunlin_graph graph = {&node, 1, (uint32_t[]){LONGEST}, 1};
  dunlin_program *program = weights ? dunlin_program_record(device, &graph, &err) : NULL;

  bool ok = program && dunlin_buffer_write(device, input, 0, x, sizeof x, &err) &&
            dunlin_program_run(program, (uint32_t[]){ROWS}, &err) &&
            dunlin_buffer_read(device, output, 0, y, sizeof y, &err);
  for (int row = 0; ok && row < ROWS; row++) printf("%g %g\n", y[row][0], y[row][1]);
  if (!ok) (void)fprintf(stderr, "%s\n", err.message);

  dunlin_program_free(program);
  dunlin_weights_free(weights);
  dunlin_buffer_free(output);
  dunlin_buffer_free(input);
  dunlin_device_close(device);
  return !ok;
}
