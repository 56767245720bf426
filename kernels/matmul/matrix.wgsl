// Tiled matmul on subgroup matrices, with f16 operands and f32 sums.
//
// Weights and activations come into registers AHEAD steps before they are needed. From there weights are decoded once
// into workgroup memory; with two STAGES, that overlaps the products of the step before. Activations go the same way,
// unless DIRECT: then subgroups load their fragments straight from the operand, whose layout keeps each together.

#let SUBGROUPS = ACROSS_TOKENS * ACROSS_ROWS
#let PIECE = ACROSS_TOKENS * MATRIX_M
#include matrices.wgsl
#include matmul/tile.wgsl

#let TOKEN_FRAGMENTS = TILE_TOKENS / ACROSS_TOKENS / MATRIX_M
#let ROW_FRAGMENTS = TILE_ROWS / ACROSS_ROWS / MATRIX_N
#let DEPTH_FRAGMENTS = STEP * 32 / MATRIX_K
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

#macro fetch(slot, step)
  let next = min(step, last);
  #use fetch_weights(blocks[slot], next)
  #unroll i INPUT_LOADS
    let task = input_task(place, i);
    words[slot][i] = input[input_at(place.token + task.x, task.y) + next * STEP * 4 * IN_TILE];
  #end
#end

#macro fetch_fragments(slot, step, k)
  #unroll t TOKEN_FRAGMENTS
    let at = input_at(place.token + my_token + t * MATRIX_M, k * MATRIX_K / 8) + min(step, last) * STEP * 4 * IN_TILE;
    fragments[slot][k][t] = subgroupMatrixLoad<Left, row_major>(&input, at, 2);
  #end
#end

// Moves a slot's step into workgroup memory, and sends for the one that takes its place.
#macro stage(slot, half, step)
  #unroll i WEIGHT_LOADS
    let task = weight_task(place, i);
    if has_weight_task(place, i) {
      #unroll word 4
        tile[task.x * STRIDE + ((half) * STEP + task.y) * 4 + word] =
            vec4u(block_halves(blocks[slot][i], 2 * word), block_halves(blocks[slot][i], 2 * word + 1));
      #end
    }
  #end
  #unroll i INPUT_LOADS
    let task = input_task(place, i);
    tile[INPUT_AT + task.x * STRIDE + (half) * STEP * 4 + task.y] = words[slot][i];
  #end
  {
    #use fetch(slot, step + AHEAD)
  }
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
  var blocks: array<array<Block, WEIGHT_LOADS>, AHEAD>;
  var words: array<array<vec4u, max(INPUT_LOADS, 1)>, AHEAD>;
  #if DIRECT
    var fragments: array<array<array<Left, TOKEN_FRAGMENTS>, DEPTH_FRAGMENTS>, AHEAD>;
  #end
  #unroll a AHEAD
    #use fetch(a, first + a)
    #unroll d DIRECT * DEPTH_FRAGMENTS
      #use fetch_fragments(a, first + a, d)
    #end
  #end
  #if STAGES == 2
    #use stage(0, 0, first)
  #end

  for (var base = first; base <= last; base += AHEAD) {
    #unroll a AHEAD
      let step = base + a;
      if step > last {
        break;
      }
      let half = (step - first) % STAGES;
      workgroupBarrier();
      #if STAGES == 2
        #let NEXT = (a + 1) % AHEAD
        #use stage(NEXT, 1 - half, step + 1)
      #else
        #use stage(a, 0, step)
        workgroupBarrier();
      #end
      #unroll d DEPTH_FRAGMENTS
        let word = half * STEP * 4 + d * MATRIX_K / 8;
        #if DIRECT
          let x = fragments[a][d];
        #else
          var x: array<Left, TOKEN_FRAGMENTS>;
          #unroll t TOKEN_FRAGMENTS
            x[t] = subgroupMatrixLoad<Left, row_major>(&tile, INPUT_AT + (my_token + t * MATRIX_M) * STRIDE + word, STRIDE);
          #end
        #end
        #unroll r ROW_FRAGMENTS
          let w = subgroupMatrixLoad<Right, col_major>(&tile, (my_row + r * MATRIX_N) * STRIDE + word, STRIDE);
          #unroll t TOKEN_FRAGMENTS
            acc[t][r] = subgroupMatrixMultiplyAccumulate(x[t], w, acc[t][r]);
          #end
        #end
        #if DIRECT
          #use fetch_fragments(a, step + AHEAD, d)
        #end
      #end
    #end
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
