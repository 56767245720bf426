// A router's logits for TILE_TOKENS tokens and LANES * MY_ROWS of a shard's ROWS rows, which go to the columns from
// FIRST_COLUMN on of rows that are LOGIT_WIDTH wide. A flipped choice is a large error, so it norms the f32 residual
// for itself and reads no rounded operand. SLICES groups of LANES threads share the blocks.
//
// With SHARED_AT, that column is the shared expert's, and its sigmoid goes to `factors`.
// With CLEARS, it resets the counts that experts/choose.wgsl adds to.

#let THREADS = LANES * SLICES
#let TILE_ROWS = LANES * MY_ROWS
#let SUMS = TILE_TOKENS * (TILE_ROWS + 1) // the last of each token is its sum of squares
#require 32 % TILE_ROWS == 0 && 256 % SLICES == 0
#include codes.wgsl
#include sigmoid.wgsl
#include weights/read.wgsl

#read residual: array<vec4f>
#read gains: array<vec4f>
#write logits: array<f32>
#if BIAS
  #read bias: array<f32>
#end
#if SHARED_AT
  #write factors: array<f32>
#end
#if CLEARS
  #write counts: array<u32>
#end

var<workgroup> partial: array<f32, SLICES * SUMS>;

fn finish(token: u32, column: u32, product: f32, squares: f32) {
  var logit = product * inverseSqrt(squares / COLS + bitcast<f32>(u32(EPSILON)));
  #if BIAS
    logit += bias[column];
  #end
  logits[token * LOGIT_WIDTH + column] = logit;
  #if SHARED_AT
    if column == SHARED_AT {
      factors[token] = times_sigmoid(vec4f(1), vec4f(logit)).x;
    }
  #end
  #if CLEARS
    if token == 0 {
      counts[column] = 0;
    }
  #end
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let first_row = group.x * TILE_ROWS;
  let first_token = group.y * TILE_TOKENS;
  let slice = thread / LANES;
  let lane = thread % LANES;

  var acc: array<array<f32, MY_ROWS>, TILE_TOKENS>;
  var squares: array<f32, TILE_TOKENS>;
  for (var index = slice; index < BLOCKS; index += SLICES) {
    var blocks: array<Block, MY_ROWS>;
    #unroll r MY_ROWS
      blocks[r] = opened(load_block(first_row + r * LANES + lane, index));
    #end
    #unroll quad 8
      var w: array<vec4f, MY_ROWS>;
      #unroll r MY_ROWS
        w[r] = block_values(blocks[r], quad) * gains[8 * index + quad];
      #end
      #unroll t TILE_TOKENS
        let x = residual[(first_token * BLOCKS + index) * 8 + t * BLOCKS * 8 + quad];
        squares[t] += dot(x, x);
        #unroll r MY_ROWS
          acc[t][r] += dot(w[r], x);
        #end
      #end
    #end
  }

  #unroll t TILE_TOKENS
    let at = slice * SUMS + t * (TILE_ROWS + 1);
    #unroll r MY_ROWS
      partial[at + r * LANES + lane] = acc[t][r];
    #end
    if lane == 0 {
      partial[at + TILE_ROWS] = squares[t];
    }
  #end
  for (var half = SLICES * SUMS / 2u; half >= SUMS; half /= 2) {
    workgroupBarrier();
    for (var at = thread; at < half; at += THREADS) {
      partial[at] += partial[at + half];
    }
  }
  workgroupBarrier();
  for (var task = thread; task < TILE_TOKENS * TILE_ROWS; task += THREADS) {
    let at = task / TILE_ROWS * (TILE_ROWS + 1);
    finish(first_token + task / TILE_ROWS, FIRST_COLUMN + first_row + task % TILE_ROWS, partial[at + task % TILE_ROWS],
           partial[at + TILE_ROWS]);
  }
}
