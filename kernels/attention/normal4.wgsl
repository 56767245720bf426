// TurboQuant's coding: the nearest of 16 levels that suit a standard normal distribution, which is what the channels of
// a rotated head follow once they are divided by their root mean square.
//
// The best levels, Lloyd and Max's, need a look-up for each code, which costs more time than 4 bits save. These lie on
// a curve instead, y (A + B |y|) for y = (code - 7.5) / 8. Their squared error is 0.0100 against 0.0095; that of evenly
// spaced ones is 0.0115.

const normal4_a = 1.669;
const normal4_b = 1.233;

fn normal4_scale(spread: Spread, count: f32) -> f32 {
  return sqrt(spread.squares / count);
}

// Halfway between two levels is B / 256 above the curve at the y between theirs.
fn normal4_encode(v: vec4f) -> u32 {
  let y = (sqrt(normal4_a * normal4_a + 4 * normal4_b * (abs(v) - normal4_b / 256)) - normal4_a) / (2 * normal4_b);
  let rank = clamp(floor(8 * y), vec4f(0), vec4f(7));
  return pack_codes(select(8 + rank, 7 - rank, v < vec4f()));
}

fn normal4_levels(codes: u32) -> vec4f {
  let y = (floats_plus_1024(codes) - 1031.5) / 8;
  return y * (normal4_a + normal4_b * abs(y));
}

#if HALF_MATH
  // The values of the high nibbles of four bytes, in the order 0 2 1 3.
  fn normal4_halves(bytes: u32, scale: f32) -> vec4h {
    let y = fma(bitcast<vec4h>(masked_pairs(bytes, 0x00f000f0)), vec4h(1.0 / 128), vec4h(-8.9375));
    return y * fma(abs(y), vec4h(f16(normal4_b * scale)), vec4h(f16(normal4_a * scale)));
  }
#end
