// TurboQuant's coding: the nearest of 16 levels that suit a standard normal distribution, which is what the channels of
// a rotated head follow once they are divided by their root mean square.
//
// A look-up for each code would cost more than the bytes that it saves, so the levels lie on a curve: y (A + B y^4) for
// y = (code - 7.5) / 8. Their squared error is 0.2% above that of the best 16, Lloyd and Max's.

const normal4_a = 2.127;
const normal4_b = 1.018;

fn normal4_curve(y: vec4f) -> vec4f {
  let square = y * y;
  return y * (normal4_a + normal4_b * square * square);
}

fn normal4_scale(spread: Spread, count: f32) -> f32 {
  return sqrt(spread.squares / count);
}

fn normal4_encode(v: vec4f) -> u32 {
  var rank: vec4f;
  #unroll i 7
    let around = normal4_curve(vec4f(i + 0.5, i + 1.5, 0, 0) / 8);
    rank += step(vec4f((around.x + around.y) / 2), abs(v));
  #end
  return pack_codes(select(8 + rank, 7 - rank, v < vec4f()));
}

fn normal4_levels(codes: u32) -> vec4f {
  return normal4_curve((floats_plus_1024(codes) - 1031.5) / 8);
}

#if HALF_MATH
  // The values of the high nibbles of four bytes, in the order 0 2 1 3.
  fn normal4_halves(bytes: u32, scale: f32) -> vec4h {
    let y = fma(bitcast<vec4h>(masked_pairs(bytes, 0x00f000f0)), vec4h(1.0 / 128), vec4h(-8.9375));
    let square = y * y;
    return y * fma(square * square, vec4h(f16(normal4_b * scale)), vec4h(f16(normal4_a * scale)));
  }
#end
