// Tiled matmul on subgroup matrices, with f16 operands and f32 sums.
//
// Each step, weights are decoded once into one half of `tile` while the products read the other. Activations skip
// workgroup memory, which is what limits how many workgroups share a core: subgroups load their fragments straight
// from the operand, whose layout keeps each together, a step before they need them.
//
// Waiting for one load can mean waiting for all that are under way, and weights come from further off than
// activations. So weights are fetched for AHEAD steps at once, during the last of the steps before. A tile with few
// tokens has registers to spare and little work to wait behind: it fetches both for AHEAD steps, during the first.

#let SUBGROUPS = ACROSS_TOKENS * ACROSS_ROWS * ACROSS_DEPTH
#let PIECE = ACROSS_TOKENS * MATRIX_M
#include matrices.wgsl
#include matmul/tile.wgsl

#let TOKEN_FRAGMENTS = TILE_TOKENS / ACROSS_TOKENS / MATRIX_M
#let ROW_FRAGMENTS = TILE_ROWS / ACROSS_ROWS / MATRIX_N
#let DEPTH_FRAGMENTS = STEP * 32 / MATRIX_K / ACROSS_DEPTH
#let EARLY = TILE_TOKENS <= 32
#let INPUT_AHEAD = EARLY ? AHEAD : 1
#let STRIDE = 2 * STEP * 4 + 1 // odd, against bank conflicts
#require DEPTH_FRAGMENTS > 0 && TURN % 2 == 0 && TURN % AHEAD == 0

alias Blocks = array<Block, WEIGHT_LOADS>;
alias Fragments = array<array<Left, TOKEN_FRAGMENTS>, DEPTH_FRAGMENTS>;

var<workgroup> tile: array<vec4u, max(TILE_ROWS * STRIDE, ACROSS_DEPTH * PIECE * SUMS_STRIDE)>;

fn piece_token(piece: u32, slot: u32) -> u32 {
  return (slot / MATRIX_M * TOKEN_FRAGMENTS + piece) * MATRIX_M + slot % MATRIX_M;
}

fn stage(place: Place, half: u32, blocks: Blocks) {
  #unroll i WEIGHT_LOADS
    let task = weight_task(place, i);
    if has_weight_task(place, i) {
      let block = opened(blocks[i]);
      #unroll word 4
        tile[task.x * STRIDE + (half * STEP + task.y) * 4 + word] =
            vec4u(block_halves(block, 2 * word), block_halves(block, 2 * word + 1));
      #end
    }
  #end
}

#macro fetch_blocks(step)
  #unroll s AHEAD
    #use fetch_weights(next_blocks[s], min(step + s, last))
  #end
#end

#macro fetch_fragments(step)
  #unroll s INPUT_AHEAD
    #unroll d DEPTH_FRAGMENTS
      #unroll t TOKEN_FRAGMENTS
        let at = input_at(place.token + my_token + t * MATRIX_M, my_word + d * MATRIX_K / 8);
        next_fragments[s][d][t] = subgroupMatrixLoad<Left, row_major>(&input, at + min(step + s, last) * STEP * 4 * IN_TILE, 2);
      #end
    #end
  #end
#end

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32,
        @builtin(subgroup_id) subgroup: u32) {
  #use take_place()
  let corner = subgroup_index(subgroup) / vec3u(ACROSS_ROWS, 1, ACROSS_TOKENS * ACROSS_ROWS) %
               vec3u(ACROSS_TOKENS, ACROSS_ROWS, ACROSS_DEPTH);
  let my_token = corner.x * TOKEN_FRAGMENTS * MATRIX_M;
  let my_row = corner.y * ROW_FRAGMENTS * MATRIX_N;
  let my_word = corner.z * DEPTH_FRAGMENTS * MATRIX_K / 8;
  let first = first_step(group.z);
  let last = first_step(group.z + 1) - 1;
  hide_1024(group.z);

  var acc: array<array<Sums, ROW_FRAGMENTS>, TOKEN_FRAGMENTS>;
  var first_blocks: Blocks;
  var next_blocks: array<Blocks, AHEAD>;
  var next_fragments: array<Fragments, INPUT_AHEAD>;
  #use fetch_weights(first_blocks, first)
  #use fetch_blocks(first + 1)
  #use fetch_fragments(first)
  stage(place, 0, first_blocks);

  // An even TURN lets the halves and the fragments swap places without a copy. A long one is scheduled better, but
  // every dispatch starts with a cold instruction cache; and NVIDIA's compiler unrolls a short one eightfold.
  var blocks = next_blocks;
  var fragments = next_fragments;
  for (var base = first; base <= last; base += TURN) {
    #unroll a TURN
      if base + a > last {
        break;
      }
      #let HALF = a % 2
      #let SLOT = a % INPUT_AHEAD
      workgroupBarrier();
      #if !SLOT
        fragments = next_fragments;
        #use fetch_fragments(base + a + INPUT_AHEAD)
      #end
      #if a % AHEAD == 0
        blocks = next_blocks;
      #end
      #if a % AHEAD == (EARLY ? 0 : AHEAD - 1)
        #use fetch_blocks(base + (a / AHEAD + 1) * AHEAD + 1)
      #end
      #unroll d DEPTH_FRAGMENTS
        #unroll r ROW_FRAGMENTS
          let at = (my_row + r * MATRIX_N) * STRIDE + HALF * STEP * 4 + my_word + d * MATRIX_K / 8;
          let w = subgroupMatrixLoad<Right, col_major>(&tile, at, STRIDE);
          #unroll t TOKEN_FRAGMENTS
            acc[t][r] = subgroupMatrixMultiplyAccumulate(fragments[SLOT][d][t], w, acc[t][r]);
          #end
        #end
      #end
      stage(place, 1 - HALF, blocks[a % AHEAD]);
    #end
  }

  workgroupBarrier();
  for (var piece = 0u; piece < TOKEN_FRAGMENTS; piece += 1 + hidden_zero(group.z)) {
    #unroll t TOKEN_FRAGMENTS
      if piece == t {
        #unroll r ROW_FRAGMENTS
          let at = (corner.z * PIECE + corner.x * MATRIX_M) * SUMS_STRIDE + (my_row + r * MATRIX_N) / 4;
          subgroupMatrixStore<row_major>(&tile, at, acc[t][r], SUMS_STRIDE);
        #end
      }
    #end
    finish_piece(place, piece);
  }
}
