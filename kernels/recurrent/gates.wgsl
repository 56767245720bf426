// A delta net's pointwise functions, which stay finite for any input.

#include sigmoid.wgsl

fn silu(x: vec4f) -> vec4f {
  return times_sigmoid(x, x);
}

// A GPU's logarithm has only an absolute accuracy near one, and heads with long memories live there.
fn softplus(x: f32) -> f32 {
  let e = exp(-abs(x));
  return max(x, 0) + select(log(1 + e), e * (1 - e * (0.5 - e * (1.0 / 3 - e / 4))), e < 0.03);
}

// What brings a key to length one, given its squared length. A query is then divided by the root of its size.
fn to_unit_length(squares: f32) -> f32 {
  return inverseSqrt(squares + 1e-6);
}

const QUERY_SCALE = 1 / sqrt(f32(KEY_SIZE));

// The factor of the RMS norm of a head's result.
fn norm_factor(squares: f32) -> f32 {
  return inverseSqrt(squares / VALUE_SIZE + bitcast<f32>(u32(EPSILON)));
}
