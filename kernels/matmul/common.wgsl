// What every matmul kernel shares: reading the operand, and what becomes of the products.
//
// The shard has ROWS rows of COLS columns; its results start at column FIRST_COLUMN of rows that are RESULT_WIDTH wide.
// The operand has form IN: see operand.wgsl. EPILOGUE is one of
//   store  result[token][part][column] = product + bias, for each of the PARTS ranges that the columns are split into
//   add    result[token][column] += product + bias; with GAINS, also emits that sum as a deferred operand
//   gate   emits gated(gate, product). With PAIRED, gate and up panels alternate; else the gates are in `result`.
//          With GATES, the products are the gates instead, of values in `result` that are at most 1.
// Unless they are zero, SCALE multiplies product and bias, and SOFTCAP then bounds what is stored.
// With FACTORS, each token's products are multiplied by its own. With DIRECT or GROUPED, the matrix is a stack of
// experts: see experts/matmul.wgsl.
//
// The kernel gives product(slot, quad): four finished sums of the tile's rows, for the token that it keeps in `slot`.

#include codes.wgsl
#include operand.wgsl
#include weights/read.wgsl

#default DIRECT = 0
#default GROUPED = 0
#default MIXES = 0
#let ROUTED = DIRECT || GROUPED
#let WEIGHTED = FACTORS || (GROUPED && MIXES)
#let EMITS = EPILOGUE == "gate" || GAINS
#let QUADS = EMITS ? 4 : 1               // that one thread finishes: a span
#let SPAN_ROWS = PAIRED ? 32 : 4 * QUADS // of the matrix

#if PINS_LOADS
  #write input: array<vec4u>
#else
  #read input: array<vec4u>
#end
#if !PAIRED
  #write result: array<vec4f>
#end
#if BIAS
  #read bias: array<vec4f>
#end
#if GAINS
  #read gains: array<vec4f>
#end
#if FACTORS
  #read factors: array<f32>
#end
#if ROUTED
  #include experts/matmul.wgsl
#end
#if EPILOGUE == "gate"
  #include activation.wgsl
#end
#if EMITS
  #include emit.wgsl
  #if OUT == "f16" && ACTIVATION != "clamped"
    #read row_lengths: vec2f // the greatest squared length of a row of gate, and of up
  #end
#end

fn input_at(token: u32, word: u32) -> u32 {
  return operand_word(token, word, IN_WORDS, IN_TILE);
}

#let CODED = IN == "q8" || IN == "q16"
#if CODED && !QUANTIZED
  // Four activations for float weights, from the signed bytes of their codes.
  fn code_values(bytes: u32) -> vec4f {
    return vec4f(unpack4xI8(bytes));
  }
#elif CODED
  // 32 weights or activations: two words of codes, and what scales them.
  struct Coded { codes: array<vec4u, 2>, scales: vec4f }

  fn coded_weights(block: Block) -> Coded {
    var coded: Coded;
    #unroll quad 8
      coded.codes[quad / 4][quad % 4] = block_codes(block, quad);
    #end
    coded.scales = block_affine(block);
    return coded;
  }

  fn dot_word(a: vec4u, b: vec4u) -> i32 {
    return dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
  }

  // Adds a block's product to `sum`, given that of the codes of each half.
  fn add_scaled(sum: f32, w_scales: vec4f, x_scales: vec4f, codes: vec2i) -> f32 {
    var halves = vec2f(codes);
    #let ORIGIN = SIGN ? 0 : ZERO
    #if ONE_SCALE
      let x_sum = x_scales.y + x_scales.w;
      let product = fma(halves.y, x_scales.z, fma(halves.x, x_scales.x, -ORIGIN * x_sum));
      var total = fma(w_scales.x, product, sum);
      #if OFFSETS
        total = fma(w_scales.z, x_sum, total);
      #end
    #else
      halves = fma(halves, x_scales.xz, -ORIGIN * x_scales.yw);
      var total = fma(w_scales.y, halves.y, fma(w_scales.x, halves.x, sum));
      #if OFFSETS
        total = fma(w_scales.w, x_scales.w, fma(w_scales.z, x_scales.y, total));
      #end
    #end
    return total;
  }
#end

// A span's place.
struct Span {
  token: u32, column: u32, at: u32, tail: vec2f,
  #if ROUTED
    own_column: u32, // among its expert's
  #end
  #if WEIGHTED
    weight: f32,
  #end
}

fn place_span(token: u32, row: u32, part: u32) -> Span {
  var span: Span;
  span.token = token;
  span.column = FIRST_COLUMN + row / (1 + PAIRED);
  span.at = (token * PARTS + part) * (RESULT_WIDTH / 4) + span.column / 4;
  #if IN == "f16"
    span.tail = bitcast<vec2f>(input[input_at(token, IN_TAIL)].xy);
  #end
  #if FACTORS
    span.weight = factors[token];
  #end
  #if ROUTED
    span = route_span(span);
  #end
  return span;
}

fn scaled(v: vec4f) -> vec4f {
  return select(v, v * bitcast<f32>(u32(SCALE)), SCALE != 0);
}

// What a quad reads from memory: what is added to it or gates it, and then its gains or the bias of up.
fn load_given(span: Span, quad: u32, part: u32) -> mat2x4f {
  var given: mat2x4f;
  #if EPILOGUE != "store" && !PAIRED
    given[0] = result[span.at + quad];
  #end
  #if BIAS && ROUTED
    given += expert_bias(span, quad);
  #elif BIAS
    given[0] += select(vec4f(), scaled(bias[span.column / 4 + quad]), part == 0);
  #end
  #if GAINS
    given[1] = gains[span.column / 4 + quad];
  #end
  return given;
}

// Quad `i` of the workgroup's span with this index, which it also stores.
fn finish_quad(span: Span, given: mat2x4f, slot: u32, index: u32, i: u32, deferred_factor: f32) -> vec4f {
  #if IN == "f16"
    let factor = span.tail.x;
  #else
    let factor = deferred_factor;
  #end
  var v = product(slot, index * (SPAN_ROWS / 4) + 4 * PAIRED + i) * factor;
  #if EPILOGUE == "gate"
    #if PAIRED && BIAS
      let gate = product(slot, index * 8 + i) * factor + given[0];
    #elif PAIRED
      let gate = product(slot, index * 8 + i) * factor;
    #else
      let gate = given[0];
    #end
    #if BIAS
      v += given[1];
    #end
    #if GATES
      v = gated(v, gate);
    #else
      v = gated(gate, v);
    #end
  #else
    #if WEIGHTED
      v *= span.weight;
    #end
    v = scaled(v) + given[0];
    #if SOFTCAP
      // What is not finite becomes a NaN, for the sampler to find. In bits, since compilers fold 0 * v.
      let cap = bitcast<f32>(u32(SOFTCAP));
      let capped = bitcast<vec4u>(cap * tanh(clamp(v / cap, vec4f(-15), vec4f(15))));
      v = bitcast<vec4f>(select(capped, vec4u(0x7fc00000), bitcast<vec4u>(abs(v)) >= vec4u(0x7f800000)));
    #end
    result[span.at + i] = v;
  #end
  return v;
}

#if EMITS
  // With GAINS, which only the vector kernel has, `unit` has them already and `squares` is of its values before.
  fn emit_span(span: Span, unit: Unit, squares: f32) {
    #if GAINS
      emit(span.token, span.column / 16, unit, squares);
    #elif OUT == "f16" && ACTIVATION == "clamped"
      // Below zero, |g sigmoid(alpha g)| stays under 1 / alpha.
      let limit = bitcast<f32>(u32(LIMIT));
      emit(span.token, span.column / 16, unit, (limit + 1) * max(limit, 1 / bitcast<f32>(u32(ALPHA))));
    #elif OUT == "f16" && GATES
      emit(span.token, span.column / 16, unit, sqrt(span.tail.y) * sqrt(row_lengths.x));
    #elif OUT == "f16"
      #require !BIAS
      // Cauchy-Schwarz bounds the whole row, which no workgroup sees: |gated(g, u)| <= |x|^2 |gate row| |up row|.
      emit(span.token, span.column / 16, unit, span.tail.y * sqrt(row_lengths.x) * sqrt(row_lengths.y));
    #else
      emit(span.token, span.column / 16, unit, 0);
    #end
  }
#end
