// Whole heads in workgroup memory, where threads can work on them together.

// The kernel declares `head_words`, an array of at least STAGED_HEADS * HEAD_QUADS vec4u, which may have other uses too.

fn head_quad(at: u32) -> vec4f {
  return bitcast<vec4f>(head_words[at]);
}

fn set_head_quad(at: u32, v: vec4f) {
  head_words[at] = bitcast<vec4u>(v);
}

// A Walsh-Hadamard transform spreads a few large channels over all, which suits 4-bit codes. It works on blocks of the
// largest power of two that divides the head, and is its own inverse. Random signs before it make it a random rotation.
#let SPIN_QUADS = gcd(HEAD_QUADS, 128)

fn spin_signs(quad: u32) -> vec4f {
  let bits = ((quad + 1) * 0x9e3779b9) * (quad * 2 + 0x85ebca6b);
  return select(vec4f(1), vec4f(-1), (vec4u(bits) & vec4u(0x10000000, 0x2000000, 0x400000, 0x80000)) != vec4u());
}

// Rotates heads `first` to before `end`, or rotates them back. Every thread calls it, after a barrier; it ends with one.
fn spin(thread: u32, first: u32, end: u32, back: bool) {
  for (var span = 1u; span < SPIN_QUADS; span *= 2) {
    for (var pair = first * HEAD_QUADS / 2 + thread; pair < end * HEAD_QUADS / 2; pair += THREADS) {
      let at = vec2u(pair / span * 2 * span + pair % span) + vec2u(0, span);
      var a = head_quad(at.x);
      var b = head_quad(at.y);
      if span == 1 && !back {
        a *= spin_signs(at.x % HEAD_QUADS);
        b *= spin_signs(at.y % HEAD_QUADS);
      }
      var both = mat2x4f(a + b, a - b);
      if 2 * span == SPIN_QUADS {
        #unroll i 2
          let halves = both[i].xxzz + both[i].yyww * vec4f(1, -1, 1, -1);
          both[i] = (halves.xyxy + halves.zwzw * vec4f(1, 1, -1, -1)) * inverseSqrt(4.0 * SPIN_QUADS);
          both[i] *= select(vec4f(1), spin_signs(at[i] % HEAD_QUADS), back);
        #end
      }
      set_head_quad(at.x, both[0]);
      set_head_quad(at.y, both[1]);
    }
    workgroupBarrier();
  }
}
