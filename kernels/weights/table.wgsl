// For formats whose 4-bit codes stand for the 16 bytes of LEVELS, four to a row.
//
// WGSL has no byte permute, so the table is evaluated as logic, on all 32 codes of a block at once. The low word is
// bit-sliced: its u32 p holds bit p of each code, that of value 4 * quad + i in bit `quad` of byte i. Each bit of the
// levels is then three instructions of a GPU that has three-input logic, and a transposition turns bits into bytes.

#let TABLED = 1

fn pick_bits(unset: u32, given: u32, mask: u32) -> u32 {
  return (unset & ~mask) | (given & mask);
}

// The levels of each quad.
fn look_up(code: vec4u) -> array<u32, 8> {
  // Every function of the two low bits, by its truth table.
  let x = code.x;
  let y = code.y;
  let logic = array(0u, ~(x | y), x & ~y, ~y, ~x & y, ~x, x ^ y, ~(x & y),
                    x & y, ~(x ^ y), x, x | ~y, y, ~x | y, x | y, ~0u);
  var bits: array<u32, 8>;
  #unroll p 8
    var rows: vec4u;
    #unroll r 4
      rows[r] = logic[dot((LEVELS[r] >> vec4u(p)) & vec4i(1), vec4i(1, 2, 4, 8))];
    #end
    bits[p] = pick_bits(pick_bits(rows[0], rows[1], code.z), pick_bits(rows[2], rows[3], code.z), code.w);
  #end
  // Four matrices of 8 by 8 bits, one in each byte, swap ever larger corners.
  #unroll stage 3
    #let SPAN = stage ? 2 * stage : 1
    #let UPPER = stage == 0 ? 0xaaaaaaaa : stage == 1 ? 0xcccccccc : 0xf0f0f0f0
    #unroll pair 4
      #let FIRST = pair / SPAN * 2 * SPAN + pair % SPAN
      let change = (bits[FIRST] ^ (bits[FIRST + SPAN] << SPAN)) & UPPER;
      bits[FIRST] ^= change;
      bits[FIRST + SPAN] ^= change >> SPAN;
    #end
  #end
  return bits;
}
