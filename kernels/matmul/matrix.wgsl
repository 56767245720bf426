// Tiled matmul on subgroup matrices, with f16 operands and f32 sums.
//
// Each step, weights are decoded once into workgroup memory while the next are on their way to registers. With two
// STAGES, decoding overlaps the products of the step before. Activations go the same way, unless DIRECT: then
// subgroups load them straight from the operand, whose layout keeps each fragment together.

#let SUBGROUPS = ACROSS_TOKENS * ACROSS_ROWS
#let PIECE = ACROSS_TOKENS * MATRIX_M
#include matrices.wgsl
#include matmul/tile.wgsl

#let TOKEN_FRAGMENTS = TILE_TOKENS / ACROSS_TOKENS / MATRIX_M
#let ROW_FRAGMENTS = TILE_ROWS / ACROSS_ROWS / MATRIX_N
#let STRIDE = STAGES * STEP * 4 + 1 // odd, against bank conflicts
#let INPUT_AT = TILE_ROWS * STRIDE
#let INPUT_LOADS = DIRECT ? 0 : ceil_div(TILE_TOKENS * STEP * 4, THREADS)

var<workgroup> tile: array<vec4u, max(INPUT_AT + (1 - DIRECT) * TILE_TOKENS * STRIDE, PIECE * SUMS_STRIDE)>;

fn piece_token(piece: u32, slot: u32) -> u32 {
  return (slot / MATRIX_M * TOKEN_FRAGMENTS + piece) * MATRIX_M + slot % MATRIX_M;
}

// Four weights in the order of an f16 operand.
fn block_halves(block: Block, quad: u32) -> vec2u {
  #if QUANTIZED
    let map = vec4h(block_affine(block));
    let levels = bitcast<vec4h>(plus_1024(block_codes(block, quad) ^ SIGN)) - (1024 + ZERO);
    #if OFFSETS
      return bitcast<vec2u>(fma(levels, vec4h(map[quad / 4]), vec4h(map[2 + quad / 4])));
    #else
      return bitcast<vec2u>(levels * map[quad / 4]);
    #end
  #else
    return bitcast<vec2u>(vec4h(block_values(block, quad).xzyw));
  #end
}

// The i-th word of activations that this thread brings in: its token of the tile, and its word of the step.
// Eight neighbours store the same word of eight tokens, and a subgroup loads consecutive bytes.
fn input_task(place: Place, i: u32) -> vec2u {
  let task = (i * THREADS + place.thread) % (TILE_TOKENS * STEP * 4);
  return vec2u(task / (STEP * 64) * 16 + task % 16, task / 16 % (STEP * 4));
}

#macro fetch(step)
  #use fetch_weights(step)
  #unroll i INPUT_LOADS
    let task = input_task(place, i);
    words[i] = input[input_at(place.token + task.x, task.y) + (step) * STEP * 4 * IN_TILE];
  #end
#end

#macro stage(half)
  #unroll i WEIGHT_LOADS
    let task = weight_task(place, i);
    if has_weight_task(place, i) {
      #unroll word 4
        tile[task.x * STRIDE + ((half) * STEP + task.y) * 4 + word] =
            vec4u(block_halves(blocks[i], 2 * word), block_halves(blocks[i], 2 * word + 1));
      #end
    }
  #end
  #unroll i INPUT_LOADS
    let task = input_task(place, i);
    tile[INPUT_AT + task.x * STRIDE + (half) * STEP * 4 + task.y] = words[i];
  #end
#end

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32,
        @builtin(subgroup_id) subgroup: u32) {
  let place = Place(thread, group.x * TILE_TOKENS, group.y * TILE_ROWS, group.z);
  let corner = vec2u(subgroup_index(subgroup) / ACROSS_ROWS, subgroup_index(subgroup) % ACROSS_ROWS);
  let my_token = corner.x * TOKEN_FRAGMENTS * MATRIX_M;
  let my_row = corner.y * ROW_FRAGMENTS * MATRIX_N;
  let first = first_step(group.z);
  let last = first_step(group.z + 1) - 1;

  var acc: array<array<Sums, ROW_FRAGMENTS>, TOKEN_FRAGMENTS>;
  var blocks: array<Block, WEIGHT_LOADS>;
  var words: array<vec4u, max(INPUT_LOADS, 1)>;
  #use fetch(first)
  #use stage(0)
  for (var step = first; step <= last; step++) {
    let half = (step - first) % STAGES;
    workgroupBarrier();
    #use fetch(min(step + 1, last))
    #unroll k STEP * 32 / MATRIX_K
      #let WORD = k * MATRIX_K / 8
      var x: array<Left, TOKEN_FRAGMENTS>;
      #unroll t TOKEN_FRAGMENTS
        #if DIRECT
          let at = input_at(place.token + my_token + t * MATRIX_M, WORD) + step * STEP * 4 * IN_TILE;
          x[t] = subgroupMatrixLoad<Left, row_major>(&input, at, 2);
        #else
          let at = INPUT_AT + (my_token + t * MATRIX_M) * STRIDE + half * STEP * 4 + WORD;
          x[t] = subgroupMatrixLoad<Left, row_major>(&tile, at, STRIDE);
        #end
      #end
      #unroll r ROW_FRAGMENTS
        let at = (my_row + r * MATRIX_N) * STRIDE + half * STEP * 4 + WORD;
        let w = subgroupMatrixLoad<Right, col_major>(&tile, at, STRIDE);
        #unroll t TOKEN_FRAGMENTS
          acc[t][r] = subgroupMatrixMultiplyAccumulate(x[t], w, acc[t][r]);
        #end
      #end
    #end
    #if STAGES == 1
      workgroupBarrier();
    #end
    #use stage((half + 1) % STAGES)
  }

  workgroupBarrier();
  #unroll t TOKEN_FRAGMENTS
    #unroll r ROW_FRAGMENTS
      let at = corner.x * MATRIX_M * SUMS_STRIDE + (my_row + r * MATRIX_N) / 4;
      subgroupMatrixStore<row_major>(&tile, at, acc[t][r], SUMS_STRIDE);
    #end
    finish_piece(place, t);
  #end
}
