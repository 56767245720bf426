// Tiled matmul in which each thread keeps a small tile of sums: on packed int8 dot products where both sides are codes,
// else on floats. A thread takes every ACROSS_TOKENS-th token, and every ACROSS_ROWS-th group of four rows.

#let PIECE = ACROSS_TOKENS
#include matmul/tile.wgsl

#let MY_TOKENS = TILE_TOKENS / ACROSS_TOKENS
#let MY_ROWS = TILE_ROWS / ACROSS_ROWS
#let DOTS = CODED && QUANTIZED
#let WORDS = DOTS ? 3 : 8 // of a block, staged
#let INPUT_AT = STEP * WORDS * TILE_ROWS
#let INPUT_LOADS = ceil_div(TILE_TOKENS * STEP * WORDS, THREADS)
#require MY_ROWS % 4 == 0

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
  return (i * THREADS + place.thread) % (TILE_TOKENS * STEP * WORDS);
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
    return input[input_at(token, 8 * block + word)];
  #end
}

#macro fetch(step)
  #use fetch_weights(blocks, step)
  #unroll i INPUT_LOADS
    let task = input_task(place, i);
    let word = task / TILE_TOKENS;
    words[i] = input_word(place.token + task % TILE_TOKENS, (step) * STEP + word / WORDS, word % WORDS);
  #end
#end

#if DOTS
  fn staged(at: u32, stride: u32) -> Coded {
    return Coded(array(tile[at], tile[at + stride]), bitcast<vec4f>(tile[at + 2 * stride]));
  }
#end

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  #use take_place()
  let corner = vec2u(thread / ACROSS_ROWS, thread % ACROSS_ROWS);
  hide_1024(group.z);
  let last = first_step(group.z + 1) - 1;

  var acc: array<array<f32, MY_ROWS>, MY_TOKENS>;
  var blocks: array<Block, WEIGHT_LOADS>;
  var words: array<vec4u, INPUT_LOADS>;
  #use fetch(first_step(group.z))
  for (var step = first_step(group.z); step <= last; step++) {
    #unroll i WEIGHT_LOADS
      let task = weight_task(place, i);
      let at = task.y * WORDS * TILE_ROWS + row_slot(task.x);
      if has_weight_task(place, i) {
        #if DOTS
          let coded = coded_weights(blocks[i]);
          tile[at] = coded.codes[0];
          tile[at + TILE_ROWS] = coded.codes[1];
          tile[at + 2 * TILE_ROWS] = bitcast<vec4u>(coded.scales);
        #else
          #unroll quad 8
            tile[at + quad * TILE_ROWS] = bitcast<vec4u>(block_values(blocks[i], quad));
          #end
        #end
      }
    #end
    #unroll i INPUT_LOADS
      tile[INPUT_AT + input_task(place, i)] = words[i];
    #end
    workgroupBarrier();
    #use fetch(min(step + 1, last))

    #let JUMP = DOTS ? 3 : 1
    for (var word = 0u; word < STEP * WORDS; word += JUMP) {
      let rows_at = word * TILE_ROWS + corner.y;
      let tokens_at = INPUT_AT + word * TILE_TOKENS + corner.x;
      #if DOTS
        var w: array<Coded, MY_ROWS>;
      #else
        var w: array<vec4f, MY_ROWS>;
      #end
      #unroll r MY_ROWS
        let at = rows_at + row_slot(r / 4 * 4 * ACROSS_ROWS + r % 4);
        #if DOTS
          w[r] = staged(at, TILE_ROWS);
        #else
          w[r] = bitcast<vec4f>(tile[at]);
        #end
      #end
      #unroll t MY_TOKENS
        #if DOTS
          let x = staged(tokens_at + t * ACROSS_TOKENS, TILE_TOKENS);
          #unroll r MY_ROWS
            let codes = vec2i(dot_word(w[r].codes[0], x.codes[0]), dot_word(w[r].codes[1], x.codes[1]));
            acc[t][r] = add_scaled(acc[t][r], w[r].scales, x.scales, codes);
          #end
        #else
          let x = bitcast<vec4f>(tile[tokens_at + t * ACROSS_TOKENS]);
          #unroll r MY_ROWS
            acc[t][r] = fma(w[r].w, x.w, fma(w[r].z, x.z, fma(w[r].y, x.y, fma(w[r].x, x.x, acc[t][r]))));
          #end
        #end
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
