// The products of attention/tiled.wgsl on subgroup matrices. Each subgroup takes some rows, and all keys and channels.
// With HOLD, it keeps its queries in registers.

#include matrices.wgsl

#let MY_ROWS = ROWS / SUBGROUPS
#let ROW_FRAGMENTS = MY_ROWS / MATRIX_M
#let PIECE_FRAGMENTS = KEYS / MATRIX_N
#let DEPTH_FRAGMENTS = HEAD_SIZE / MATRIX_K
#require SEGMENT_QUADS * 4 % MATRIX_K == 0

fn key_slot(key: u32) -> u32 {
  return key;
}

// A segment's f16 weights replace the first half of its scores, which no other thread reads.
fn put_weights(at: u32, i: u32, weights: mat2x4f) {
  scores[at + i] = pack_halves(weights[0], weights[1]);
}

#macro load_queries(to, depth)
  #unroll r ROW_FRAGMENTS
    #if FUSED
      let at = (my_row + r * MATRIX_M) * STAGED_STRIDE + depth * MATRIX_K / 8;
      to[r] = subgroupMatrixLoad<Left, row_major>(&staged, at, STAGED_STRIDE);
    #else
      let at = first_query + (my_row + r * MATRIX_M) * OCTETS + depth * MATRIX_K / 8;
      to[r] = subgroupMatrixLoad<Left, row_major>(&queries, at, OCTETS);
    #end
  #end
#end

#macro start_products()
  let my_row = subgroup_index(subgroup) * MY_ROWS;
  var acc: array<array<Sums, HEAD_SIZE / MATRIX_N>, ROW_FRAGMENTS>;
  #if HOLD
    var held: array<array<Left, ROW_FRAGMENTS>, DEPTH_FRAGMENTS>;
    #unroll d DEPTH_FRAGMENTS
      #use load_queries(held[d], d)
    #end
  #end
#end

#macro score()
  var products: array<array<Sums, PIECE_FRAGMENTS>, ROW_FRAGMENTS>;
  #unroll d DEPTH_FRAGMENTS
    #if HOLD
      let q = held[d];
    #else
      var q: array<Left, ROW_FRAGMENTS>;
      #use load_queries(q, d)
    #end
    #unroll n PIECE_FRAGMENTS
      let keys = subgroupMatrixLoad<Right, col_major>(&staged, n * MATRIX_N * STAGED_STRIDE + d * MATRIX_K / 8, STAGED_STRIDE);
      #unroll r ROW_FRAGMENTS
        products[r][n] = subgroupMatrixMultiplyAccumulate(q[r], keys, products[r][n]);
      #end
    #end
  #end
  #unroll r ROW_FRAGMENTS
    #unroll n PIECE_FRAGMENTS
      subgroupMatrixStore<row_major>(&scores, scores_at(my_row, r, n), products[r][n], SCORES_STRIDE);
    #end
  #end
#end

fn scores_at(my_row: u32, row_fragment: u32, column_fragment: u32) -> u32 {
  return (my_row + row_fragment * MATRIX_M) * SCORES_STRIDE + column_fragment * MATRIX_N / 4;
}

#macro accumulate()
  #unroll k KEYS / MATRIX_K
    #let OCTET = k * MATRIX_K / 8
    #let WORD = OCTET / (SEGMENT_QUADS / 2) * SEGMENT_QUADS + OCTET % (SEGMENT_QUADS / 2)
    var weights: array<Left, ROW_FRAGMENTS>;
    #unroll r ROW_FRAGMENTS
      weights[r] = subgroupMatrixLoad<Left, row_major>(&scores, scores_at(my_row, r, 0) + WORD, SCORES_STRIDE);
    #end
    #unroll n HEAD_SIZE / MATRIX_N
      let values = subgroupMatrixLoad<Right, row_major>(&staged, k * MATRIX_K * STAGED_STRIDE + n * MATRIX_N / 8, STAGED_STRIDE);
      #unroll r ROW_FRAGMENTS
        acc[r][n] = subgroupMatrixMultiplyAccumulate(weights[r], values, acc[r][n]);
      #end
    #end
  #end
#end

#macro spill(piece)
  #unroll r ROW_FRAGMENTS
    #unroll n min(KEYS, HEAD_SIZE - piece * KEYS) / MATRIX_N
      subgroupMatrixStore<row_major>(&scores, scores_at(my_row, r, n), acc[r][piece * PIECE_FRAGMENTS + n], SCORES_STRIDE);
    #end
  #end
#end

#macro fill(piece)
  #unroll r ROW_FRAGMENTS
    #unroll n min(KEYS, HEAD_SIZE - piece * KEYS) / MATRIX_N
      acc[r][piece * PIECE_FRAGMENTS + n] = subgroupMatrixLoad<Sums, row_major>(&scores, scores_at(my_row, r, n), SCORES_STRIDE);
    #end
  #end
#end
