// Writes an operand: see operand.wgsl. Constants: OUT (its form), OUT_WORDS, OUT_TAIL, OUT_TILE, OUT_DEFERRED.

alias Unit = mat4x4f; // 16 consecutive values

fn output_at(token: u32, word: u32) -> u32 {
  return operand_word(token, word, OUT_WORDS, OUT_TILE);
}

#if OUT == "q8" || OUT_DEFERRED
  // Different workgroups write parts of one word.
  #write output: array<u32>

  fn put_word(token: u32, word: u32, value: vec4u) {
    #unroll i 4
      output[4 * output_at(token, word) + i] = value[i];
    #end
  }

  fn put_float(token: u32, word: u32, index: u32, value: f32) {
    output[4 * output_at(token, word + index / 4) + index % 4] = bitcast<u32>(value);
  }
#else
  #write output: array<vec4u>

  fn put_word(token: u32, word: u32, value: vec4u) {
    output[output_at(token, word)] = value;
  }
#end

fn unit_squares(v: Unit) -> f32 {
  return dot(v[0], v[0]) + dot(v[1], v[1]) + dot(v[2], v[2]) + dot(v[3], v[3]);
}

// `bound` is at least the magnitude of every value in the token's row; only f16 needs it.
fn emit(token: u32, unit: u32, v: Unit, bound: f32) {
  #if OUT == "f32"
    #unroll i 4
      put_word(token, 4 * unit + i, bitcast<vec4u>(v[i]));
    #end
  #elif OUT == "f16"
    let scaled = v * (1 / f16_factor(bound));
    #unroll i 2
      put_word(token, 2 * unit + i, pack_halves(scaled[2 * i].xzyw, scaled[2 * i + 1].xzyw));
    #end
    if unit == 0 {
      put_word(token, OUT_TAIL, bitcast<vec4u>(vec4f(f16_factor(bound), bound * bound, 0, 0)));
    }
  #else
    var spread = Spread();
    #unroll i 4
      spread = widen_spread(spread, v[i]);
    #end
    let scale = q8_scale(spread, 16);
    let levels = v * reciprocal(scale);
    let codes = vec4u(q8_encode(levels[0]), q8_encode(levels[1]), q8_encode(levels[2]), q8_encode(levels[3]));
    put_word(token, unit, codes ^ vec4u(0x80808080));
    // The sum of the rounded values, so that a format's zero point cancels exactly.
    let sum = dot(round(levels[0]) + round(levels[1]) + round(levels[2]) + round(levels[3]), vec4f(1));
    put_float(token, OUT_TAIL / 3 * 2, 2 * unit, scale);
    put_float(token, OUT_TAIL / 3 * 2, 2 * unit + 1, scale * sum);
  #end
}

// Emits `v * gain` as part of a row whose RMS norm the reader will finish.
#if OUT_DEFERRED
  fn emit_deferred(token: u32, unit: u32, v: Unit, gain: Unit) {
    emit(token, unit, Unit(v[0] * gain[0], v[1] * gain[1], v[2] * gain[2], v[3] * gain[3]), 0);
    put_float(token, OUT_TAIL, unit, unit_squares(v));
  }
#end
