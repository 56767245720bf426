// Applies each row's mask and biases to its logits, as bits, since floats here may not be infinite.

#include sample/common.wgsl
#include sample/extras.wgsl

#let WORDS = ceil_div(VOCABULARY, 32)

#write logits: array<u32>
#read masks: array<u32>    // [row][WORDS]
#read biases: array<vec2u> // [slot][MAX_BIASES]: a token and its bias, sorted

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let extra = extras[group.y];
  let first = extra.bias_slot * MAX_BIASES;
  for (var id = group.x * THREADS + thread; id < VOCABULARY; id += GROUPS * THREADS) {
    let at = group.y * STRIDE + id;
    if extra.masked != 0 && ((masks[group.y * WORDS + id / 32] >> (id % 32)) & 1) == 0 {
      logits[at] = MINUS_INFINITY;
    } else if extra.bias_count != 0 && is_finite(logits[at]) {
      var low = first;
      for (var left = extra.bias_count; left > 1; left -= left / 2) {
        low += select(0, left / 2, biases[low + left / 2].x <= id);
      }
      let bias = biases[low];
      if bias.x == id {
        let sum = bitcast<f32>(logits[at]) + bitcast<f32>(select(0, bias.y, is_finite(bias.y)));
        logits[at] = select(MINUS_INFINITY, bitcast<u32>(sum), is_finite(bias.y));
      }
    }
  }
}
