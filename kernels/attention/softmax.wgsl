// Scores and results, as every attention kernel treats them. Scores are in base 2.
//
// With SPLIT, a workgroup sees only some of the keys, and leaves for each query a *partial*: HEAD_QUADS sums of
// weighted values, then a quad with the score that the weights are relative to and their sum.

// A masked score weighs nothing even against the start of a running maximum. WGSL has no infinity.
const MASKED = -1e30f;
const NO_SCORE = -1e29f;

fn score_of(product: f32) -> f32 {
  return product * (bitcast<f32>(u32(SCALE)) * 1.4426950409);
}

fn partial_at(token: u32, head: u32, split: u32, splits: u32) -> u32 {
  return ((token * ALL_HEADS + head) * splits + split) * (HEAD_QUADS + 1);
}

#if SPLIT
  #write partials: array<vec4f>
#else
  #include operand.wgsl
  #include emit.wgsl

  // `v` holds 16 channels' weighted sums, and `state` the score and the sum of the weights.
  // Results are averages of f16 values, so they fit an f16 operand as they are.
  fn emit_average(token: u32, head: u32, unit: u32, v: Unit, state: vec2f) {
    emit(token, head * (HEAD_SIZE / 16) + unit, v * reciprocal(state.y), 65536);
  }
#end
