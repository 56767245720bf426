// Small integer codes, four to a u32 with the first in the low byte: turning them into numbers, and choosing them.
// Weights and KV caches both go through here.

// Zero, but no compiler can tell. `small` is any number under 65536 that only the running kernel knows.
fn hidden_zero(small: u32) -> u32 {
  return (small + 1) >> 31;
}

// OR-ing a byte into the f16 bits of 1024 gives 1024 + byte, more cheaply than a conversion does.
var<private> twice_1024 = 0x64006400u;

// NVIDIA's compiler masks and ORs in one instruction only if it does not know both constants.
fn hide_1024(small: u32) {
  twice_1024 |= hidden_zero(small);
}

fn masked_pairs(codes: u32, mask: u32) -> vec2u {
  return (vec2u(codes, codes >> 8) & vec2u(mask)) | vec2u(twice_1024);
}

// In the order 0 2 1 3.
fn plus_1024(codes: u32) -> vec2u {
  return masked_pairs(codes, 0x00ff00ff);
}

#default HALF_MATH = 0
#if HALF_MATH
  // The low or high nibbles of four bytes, less `zero`, in the order 0 2 1 3.
  fn nibble_halves(bytes: u32, high: bool, zero: f16) -> vec4h {
    if high {
      return fma(bitcast<vec4h>(masked_pairs(bytes, 0x00f000f0)), vec4h(0.0625), vec4h(-64 - zero));
    }
    return bitcast<vec4h>(masked_pairs(bytes, 0x000f000f)) - (1024 + zero);
  }
#end

fn floats_plus_1024(codes: u32) -> vec4f {
  let pairs = plus_1024(codes);
  return vec4f(unpack2x16float(pairs.x), unpack2x16float(pairs.y)).xzyw;
}

fn pack_codes(codes: vec4f) -> u32 {
  return dot(vec4u(codes), vec4u(1, 0x100, 0x10000, 0x1000000));
}

// Adding 1.5 * 2^23 leaves the nearest integer in the low 22 bits.
fn nearest_integers(v: vec4f) -> vec4u {
  return bitcast<vec4u>(v + 12582912.0);
}

fn low_bytes(v: vec4u) -> u32 {
  let pairs = (v.xz & vec2u(0xff)) | (v.yw << vec2u(8));
  return (pairs.x & 0xffff) | (pairs.y << 16);
}

fn reciprocal(scale: f32) -> f32 {
  return select(1.0 / scale, 0.0, abs(scale) < 1e-36);
}

fn saturate_half(v: vec4f) -> vec4f {
  return clamp(v, vec4f(-65504), vec4f(65504));
}

fn pack_halves(a: vec4f, b: vec4f) -> vec4u {
  return vec4u(pack2x16float(a.xy), pack2x16float(a.zw), pack2x16float(b.xy), pack2x16float(b.zw));
}

fn unpack_halves(word: vec4u) -> mat2x4f {
  return mat2x4f(vec4f(unpack2x16float(word.x), unpack2x16float(word.y)),
                 vec4f(unpack2x16float(word.z), unpack2x16float(word.w)));
}

// What a scale is chosen from: the least and greatest value of a group, and its sum of squares.
struct Spread { least: f32, greatest: f32, squares: f32 }

fn widen_spread(spread: Spread, v: vec4f) -> Spread {
  let low = min(v.xy, v.zw);
  let high = max(v.xy, v.zw);
  return Spread(min(spread.least, min(low.x, low.y)), max(spread.greatest, max(high.x, high.y)),
                spread.squares + dot(v, v));
}

// A coding NAME has NAME_scale, NAME_encode for values already divided by the scale, and NAME_levels, its inverse.

// q8: 128 + the nearest multiple of the scale.
fn q8_scale(spread: Spread, count: f32) -> f32 {
  return max(-spread.least, spread.greatest) / 127;
}

fn q8_encode(v: vec4f) -> u32 {
  return low_bytes(nearest_integers(clamp(v, vec4f(-127), vec4f(127)))) ^ 0x80808080;
}

fn q8_levels(codes: u32) -> vec4f {
  return floats_plus_1024(codes) - 1152;
}

// q4: 8 + the nearest multiple. The scale's sign gives the extreme value the level -8, which has no opposite.
fn q4_scale(spread: Spread, count: f32) -> f32 {
  return select(spread.least, spread.greatest, spread.greatest > -spread.least) / -8;
}

fn q4_encode(v: vec4f) -> u32 {
  return pack_codes(clamp(floor(v + 8.5), vec4f(0), vec4f(15)));
}

fn q4_levels(codes: u32) -> vec4f {
  return floats_plus_1024(codes) - 1032;
}
