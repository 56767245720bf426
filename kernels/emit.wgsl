// Writes an operand: see operand.wgsl. Constants: OUT (its form), OUT_WORDS, OUT_TAIL, OUT_TILE, OUT_DEFERRED.

alias Unit = mat4x4f; // 16 consecutive values

fn output_at(token: u32, word: u32) -> u32 {
  return operand_word(token, word, OUT_WORDS, OUT_TILE);
}

#write output: array<vec4u>

fn unit_squares(v: Unit) -> f32 {
  return dot(v[0] * v[0] + v[1] * v[1] + v[2] * v[2] + v[3] * v[3], vec4f(1));
}

fn times_gains(v: Unit, gains: Unit) -> Unit {
  return Unit(v[0] * gains[0], v[1] * gains[1], v[2] * gains[2], v[3] * gains[3]);
}

// For an f16 row, `about` is at least the magnitude of its every value. For a deferred row, it is the unit's sum of
// squares before the norm's gains.
fn emit(token: u32, unit: u32, v: Unit, about: f32) {
  #if OUT == "f32"
    #unroll i 4
      output[output_at(token, 4 * unit + i)] = bitcast<vec4u>(v[i]);
    #end
    #if OUT_DEFERRED
      output[output_at(token, OUT_TAIL + unit)] = bitcast<vec4u>(vec4f(0, 0, about, 0));
    #end
  #elif OUT == "f16"
    let scaled = v * (1 / f16_factor(about));
    #unroll i 2
      output[output_at(token, 2 * unit + i)] = pack_halves(scaled[2 * i].xzyw, scaled[2 * i + 1].xzyw);
    #end
    if unit == 0 {
      output[output_at(token, OUT_TAIL)] = bitcast<vec4u>(vec4f(f16_factor(about), about * about, 0, 0));
    }
  #else
    #let TOP = OUT == "q8" ? 127 : 127 * 256
    let most = max(max(abs(v[0]), abs(v[1])), max(abs(v[2]), abs(v[3])));
    let scale = max(max(most.x, most.y), max(most.z, most.w)) / TOP;
    var low: vec4u;
    var high: vec4u;
    var sum = 0i; // of the rounded values, so that a format's zero point cancels exactly
    #unroll i 4
      let codes = nearest_integers(v[i] * reciprocal(scale));
      low[i] = low_bytes(codes);
      sum += dot4I8Packed(low[i], 0x01010101);
      #if OUT == "q16"
        high[i] = low_bytes((codes + 128) >> vec4u(8));
        sum += 256 * dot4I8Packed(high[i], 0x01010101);
      #end
    #end
    #if OUT == "q8"
      output[output_at(token, unit)] = low;
    #else
      output[output_at(token, 2 * unit)] = high;
      output[output_at(token, 2 * unit + 1)] = low;
    #end
    output[output_at(token, OUT_TAIL + unit)] = bitcast<vec4u>(vec4f(scale, scale * f32(sum), about, 0));
  #end
}
