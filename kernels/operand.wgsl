// An operand is the activations that a matmul reads, written in that form by the kernel before it.
//
// A token's row is a list of 16-byte words: the values, by units of 16, and then a tail.
//   f32   4 words a unit.
//   f16   2 words a unit, each four values in the order 0 2 1 3, in which codes unpack most cheaply.
//         The row is scaled to fit. The tail holds the factor that undoes this, and the row's squared length.
//   q8    1 word a unit of signed codes. The tail has a word for each unit, with their scale and their scaled sum.
//   q16   the same with 2 words a unit: the high and the low signed bytes of 16-bit codes, which keep the small values
//         beside a large one.
// A *deferred* row still lacks the division of its RMS norm, since no workgroup saw the whole of it, and the matmul
// divides its results. Each unit's sum of squares is the third f32 of its word of the tail.
//
// The rows of `tile` tokens are interleaved by pairs of words, so that 16 tokens by 16 f16 values lie together.

fn operand_word(token: u32, word: u32, words: u32, tile: u32) -> u32 {
  return token / tile * tile * words + word / 2 * 2 * tile + token % tile * 2 + word % 2;
}

// No value is above its row's bound, which maps to 2^15: f16 then has 29 binades for the values below.
fn f16_factor(bound: f32) -> f32 {
  return max(bound, 1e-20) / 32768;
}
