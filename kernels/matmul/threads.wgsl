// Tiled matmul in which each thread keeps a small tile of sums. A thread takes every ACROSS_TOKENS-th token, and every
// ACROSS_ROWS-th group of four rows. Its products are
//   DOTS       packed int8 dot products, where both sides are codes
//   HALF_MATH  f16, for an operand of that form. Only a block's sum is: its activations are scaled to at most 4, so
//              weights up to 500 cannot overflow it
//   or else f32.

#let HALF_MATH = IN == "f16"
#if HALF_MATH
  enable f16;
#end

#let PIECE = ACROSS_TOKENS
#include matmul/tile.wgsl

#let MY_TOKENS = TILE_TOKENS / ACROSS_TOKENS
#let MY_ROWS = TILE_ROWS / ACROSS_ROWS
#let DOTS = CODED && QUANTIZED
#let WORDS = DOTS ? 3 : HALF_MATH ? 4 : 8 // of a block, staged
#let TASK_WORDS = HALF_MATH ? WORDS : 1   // that one thread brings in together
#let INPUT_AT = STEP * WORDS * TILE_ROWS
#let INPUT_TASKS = TILE_TOKENS * STEP * WORDS / TASK_WORDS
#let INPUT_LOADS = ceil_div(INPUT_TASKS, THREADS)
#require MY_ROWS % 4 == 0 && ACROSS_TOKENS % 2 == 0

// [word of the step][row], then [word of the step][token].
var<workgroup> tile: array<vec4u, max(INPUT_AT + STEP * WORDS * TILE_TOKENS, PIECE * SUMS_STRIDE)>;

fn piece_token(piece: u32, slot: u32) -> u32 {
  return piece * ACROSS_TOKENS + slot;
}

// Rows are stored so that neighbouring threads read neighbouring words.
fn row_slot(row: u32) -> u32 {
  return row % 4 * (TILE_ROWS / 4) + row / 4;
}

fn input_task(place: Place, i: u32) -> u32 {
  return (i * THREADS + place.thread) % INPUT_TASKS;
}

fn input_word(token: u32, block: u32, word: u32) -> vec4u {
  #if DOTS
    let first = input[input_at(token, 2 * block + select(word, IN_TAIL, word == 2))];
    let second = input[input_at(token, 2 * block + select(word, IN_TAIL + 1, word == 2))];
    return select(first, vec4u(first.xy, second.xy), word == 2);
  #elif CODED
    let unit = 2 * block + word / 4;
    let scale = bitcast<f32>(input[input_at(token, IN_TAIL + unit)].x);
    return bitcast<vec4u>(code_values(input[input_at(token, unit)][word % 4]) * scale);
  #else
    return input[input_at(token, WORDS * block + word)];
  #end
}

#macro fetch(step)
  #use fetch_weights(blocks, step)
  #unroll i INPUT_LOADS
    let task = input_task(place, i);
    #unroll j TASK_WORDS
      let word = task / TILE_TOKENS * TASK_WORDS + j;
      words[i][j] = input_word(place.token + task % TILE_TOKENS, (step) * STEP + word / WORDS, word % WORDS);
    #end
  #end
#end

#if DOTS
  fn staged(at: u32, stride: u32) -> Coded {
    return Coded(array(tile[at], tile[at + stride]), bitcast<vec4f>(tile[at + 2 * stride]));
  }

  fn add_coded(sum: f32, w: Coded, x: Coded) -> f32 {
    return add_scaled(sum, w.scales, x.scales, vec2i(dot_word(w.codes[0], x.codes[0]), dot_word(w.codes[1], x.codes[1])));
  }
#elif HALF_MATH
  var<workgroup> input_scales: array<f32, STEP * TILE_TOKENS>;

  struct Octet { low: vec4h, high: vec4h }

  fn octet_of(word: vec4u) -> Octet {
    return Octet(bitcast<vec4h>(word.xy), bitcast<vec4h>(word.zw));
  }

  fn stage_input(task: u32, words: array<vec4u, 4>) {
    var most = vec4h(0x1p-14);
    #unroll i 4
      most = max(most, max(abs(octet_of(words[i]).low), abs(octet_of(words[i]).high)));
    #end
    // A power of two, so that scaling is exact.
    let exponent = frexp(f32(max(max(most.x, most.y), max(most.z, most.w)))).exp;
    let factor = f16(ldexp(1f, -min(exponent, 14)));
    input_scales[task] = ldexp(1f, min(exponent, 14));
    #unroll i 4
      let x = octet_of(words[i]);
      tile[INPUT_AT + (task / TILE_TOKENS * WORDS + i) * TILE_TOKENS + task % TILE_TOKENS] =
          vec4u(bitcast<vec2u>(x.low * factor), bitcast<vec2u>(x.high * factor));
    #end
  }

  fn add_octets(sums: vec2h, w: Octet, x: Octet) -> vec2h {
    return fma(w.high.zw, x.high.zw, fma(w.high.xy, x.high.xy, fma(w.low.zw, x.low.zw, fma(w.low.xy, x.low.xy, sums))));
  }
#else
  fn add_floats(sum: f32, w: vec4f, x: vec4f) -> f32 {
    return fma(w.w, x.w, fma(w.z, x.z, fma(w.y, x.y, fma(w.x, x.x, sum))));
  }
#end

// Adds the product of each of the thread's rows and tokens to `to`. Both are read by an expression of their `slot`.
#macro each_product(Type, read_row, read_token, add, to)
  var w: array<Type, MY_ROWS>;
  #unroll r MY_ROWS
    let slot = row_slot(r / 4 * 4 * ACROSS_ROWS + r % 4);
    w[r] = read_row;
  #end
  #unroll t MY_TOKENS
    let slot = u32(t * ACROSS_TOKENS);
    let x = read_token;
    #unroll r MY_ROWS
      to[t][r] = add(to[t][r], w[r], x);
    #end
  #end
#end

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  #use take_place()
  // Every four threads read two tokens and two rows, which NVIDIA's workgroup memory serves fastest.
  let corner = vec2u(thread / (2 * ACROSS_ROWS) * 2 + thread % 2, thread / 2 % ACROSS_ROWS);
  hide_1024(group.z);
  let last = first_step(group.z + 1) - 1;

  var acc: array<array<f32, MY_ROWS>, MY_TOKENS>;
  var blocks: array<Block, WEIGHT_LOADS>;
  var words: array<array<vec4u, TASK_WORDS>, INPUT_LOADS>;
  #use fetch(first_step(group.z))
  for (var step = first_step(group.z); step <= last; step++) {
    #unroll i WEIGHT_LOADS
      let task = weight_task(place, i);
      let at = task.y * WORDS * TILE_ROWS + row_slot(task.x);
      if has_weight_task(place, i) {
        let block = opened(blocks[i]);
        #if DOTS
          let coded = coded_weights(block);
          tile[at] = coded.codes[0];
          tile[at + TILE_ROWS] = coded.codes[1];
          tile[at + 2 * TILE_ROWS] = bitcast<vec4u>(coded.scales);
        #elif HALF_MATH
          #unroll word 4
            tile[at + word * TILE_ROWS] = vec4u(block_halves(block, 2 * word), block_halves(block, 2 * word + 1));
          #end
        #else
          #unroll quad 8
            tile[at + quad * TILE_ROWS] = bitcast<vec4u>(block_values(block, quad));
          #end
        #end
      }
    #end
    #unroll i INPUT_LOADS
      #if HALF_MATH
        if i * THREADS + thread < INPUT_TASKS {
          stage_input(input_task(place, i), words[i]);
        }
      #else
        tile[INPUT_AT + input_task(place, i)] = words[i][0];
      #end
    #end
    workgroupBarrier();
    #use fetch(min(step + 1, last))

    #let JUMP = DOTS || HALF_MATH ? WORDS : 1
    for (var word = 0u; word < STEP * WORDS; word += JUMP) {
      let rows_at = word * TILE_ROWS + corner.y;
      let tokens_at = INPUT_AT + word * TILE_TOKENS + corner.x;
      #if DOTS
        #use each_product(Coded, staged(rows_at + slot, TILE_ROWS), staged(tokens_at + slot, TILE_TOKENS), add_coded, acc)
      #elif HALF_MATH
        var sums: array<array<vec2h, MY_ROWS>, MY_TOKENS>;
        #unroll i WORDS
          #use each_product(Octet, octet_of(tile[rows_at + i * TILE_ROWS + slot]), octet_of(tile[tokens_at + i * TILE_TOKENS + slot]), add_octets, sums)
        #end
        #unroll t MY_TOKENS
          let scale = input_scales[word / WORDS * TILE_TOKENS + corner.x + t * ACROSS_TOKENS];
          #unroll r MY_ROWS
            acc[t][r] = fma(f32(sums[t][r].x + sums[t][r].y), scale, acc[t][r]);
          #end
        #end
      #else
        #use each_product(vec4f, bitcast<vec4f>(tile[rows_at + slot]), bitcast<vec4f>(tile[tokens_at + slot]), add_floats, acc)
      #end
    }
    workgroupBarrier();
  }

  for (var piece = 0u; piece < MY_TOKENS; piece += 1 + hidden_zero(group.z)) {
    #unroll t MY_TOKENS
      if piece == t {
        #unroll r MY_ROWS / 4
          tile[corner.x * SUMS_STRIDE + r * ACROSS_ROWS + corner.y] =
              bitcast<vec4u>(vec4f(acc[t][4 * r], acc[t][4 * r + 1], acc[t][4 * r + 2], acc[t][4 * r + 3]));
        #end
      }
    #end
    finish_piece(place, piece);
  }
}
