#include "model/rotary.h"

#include <math.h>
#include <stdlib.h>

enum { BATCH = 512 }; // rows written at once

uint32_t dn_rotary_quads(const dn_rotary *rotary) {
  uint32_t pairs = rotary->channels / 2;
  while (pairs && rotary->gain == 1 && rotary->frequencies[0][pairs - 1] == 0 && rotary->frequencies[1][pairs - 1] == 0)
    pairs--;
  return DN_CEIL_DIV(pairs, 2);
}

// Within a batch each row is the last one turned once more, which in doubles is exact to f32 and far cheaper than sin.
static void fill(float *rows, const dn_rotary *rotary, int regime, uint32_t position, uint32_t count) {
  uint32_t pairs = 2 * dn_rotary_quads(rotary);
  for (uint32_t pair = 0; pair < pairs; pair++) {
    bool turns = pair < rotary->channels / 2;
    double frequency = turns ? rotary->frequencies[regime][pair] : 0, gain = turns ? rotary->gain : 1;
    double x = gain * cos(position * frequency), y = gain * sin(position * frequency);
    double dx = cos(frequency), dy = sin(frequency);
    for (size_t i = 0; i < count; i++) {
      rows[(i * pairs + pair) * 2] = (float)x;
      rows[(i * pairs + pair) * 2 + 1] = (float)y;
      double next = x * dx - y * dy;
      y = x * dy + y * dx;
      x = next;
    }
  }
}

dn_slice dn_rotary_table(dn_ops *ops, const dn_rotary *rotary, uint32_t context) {
  size_t row_bytes = 4 * sizeof(float) * dn_rotary_quads(rotary);
  uint32_t base = dn_rotary_base(rotary, context), counts[] = {base ? base : context, base ? context : 0};
  dn_slice table = dn_ops_buffer(ops, ((uint64_t)counts[0] + counts[1]) * row_bytes);
  if (!table.buffer || !row_bytes) return table;
  float *rows = malloc(BATCH * row_bytes);
  if (!rows) (void)dn_out_of_memory(dn_ops_failure(ops));
  dn_slice to = table;
  for (int regime = 0; rows && regime < 2; regime++)
    for (uint32_t position = 0; position < counts[regime]; position += BATCH) {
      uint32_t count = DN_MIN(BATCH, counts[regime] - position);
      fill(rows, rotary, regime, position, count);
      dn_gpu_write(ops->gpu, to, rows, count * row_bytes);
      to.offset += count * row_bytes;
    }
  free(rows);
  return table;
}
