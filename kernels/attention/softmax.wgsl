// Scores and results, as every attention kernel treats them. Scores are in base 2.
//
// With SPLIT, a workgroup sees only some of the keys, and leaves for each query a *partial*: HEAD_QUADS sums of
// weighted values, then a quad with the score that the weights are relative to and their sum.

// A masked product weighs nothing even against the start of a running maximum. WGSL has no infinity.
const MASKED = -1e36f;
const NO_SCORE = -1e29f;
const LOG2_E = 1.4426950409f;

// A score is adjusted(product) * score_unit(). Without a cap or a bias the first does nothing, and the second joins
// the subtraction of the maximum.
#if BIAS
  #read attention_bias: array<f32>
#end

fn adjusted(product: f32, token: Token, head: u32, key: u32) -> f32 {
  #if ADJUSTS
    var score = product * bitcast<f32>(u32(SCALE));
    #if SOFTCAP
      score = bitcast<f32>(u32(SOFTCAP)) * tanh(clamp(score / bitcast<f32>(u32(SOFTCAP)), -15, 15));
    #end
    #if BIAS
      score += attention_bias[token.bias + head * token.bias_stride + min(key, max(token.end_key, 1) - 1)];
    #end
    return max(score, MASKED);
  #else
    return product;
  #end
}

fn score_unit() -> f32 {
  return select(bitcast<f32>(u32(SCALE)), 1, ADJUSTS == 1) * LOG2_E;
}

fn partial_at(token: u32, head: u32, split: u32, splits: u32) -> u32 {
  return ((token * ALL_HEADS + head) * splits + split) * (HEAD_QUADS + 1);
}

#default PROJECTS = 0
#if PROJECTS || GATED
  #include mixer_inputs.wgsl
#end

#if SPLIT
  #write partials: array<vec4f>
#else
  #include operand.wgsl
  #include emit.wgsl

  #if GATED
    #include sigmoid.wgsl
  #end
  #if SINKS
    #read sinks: array<f32>
  #end

  // `v` holds 16 channels' weighted sums, and `state` the score and the sum of the weights.
  // Results are averages of f16 values, so they fit an f16 operand as they are.
  fn emit_average(token: u32, head: u32, unit: u32, v: Unit, state: vec2f) {
    var weight = state.y;
    #if SINKS
      weight += exp2(min(sinks[head] * LOG2_E - state.x, 120));
    #end
    var average = v * reciprocal(weight);
    #unroll i 4 * GATED
      average[i] = times_sigmoid(average[i], projected(token, Z_AT / 4 + head * HEAD_QUADS + 4 * unit + i));
    #end
    emit(token, head * (HEAD_SIZE / 16) + unit, average, 65536);
  }
#end
