// RotaryEmbedding of [sequence][token][head][channel] or, with HEADS_FIRST, [sequence][head][token][channel].
// With START, the one position id is that of each sequence's first token.

#include onnx/tensor.wgsl
#include onnx/turn.wgsl

#use read_floats(input)
#use read_indices(position_ids, WIDE_IDS)

fn rotated(i: u32) -> f32 {
  let channel = i % SIZE;
  if channel >= 2 * PAIRS {
    return input_at(i);
  }
  let token = select(i / SIZE / HEADS, i / SIZE, HEADS_FIRST == 1) % sizes.length;
  #if START
    let position = min(position_ids_at(0), i32(sizes.positions)) + i32(token);
  #else
    let position = position_ids_at(i / SIZE / HEADS / sizes.length * sizes.length + token);
  #end
  return turned(channel, position, input_at(i), input_at(i - channel + partner(channel)));
}

#use fill_output(rotated)
