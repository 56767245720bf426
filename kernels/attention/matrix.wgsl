// The products of attention/tiled.wgsl on subgroup matrices. LANES subgroups share some rows, and each takes every
// LANES-th fragment of keys, and of channels. With HOLD, they keep their queries in registers.

#include matrices.wgsl

#let MY_ROWS = ROWS * LANES / SUBGROUPS
#let ROW_FRAGMENTS = MY_ROWS / MATRIX_M
#let PIECE_FRAGMENTS = KEYS / MATRIX_N / LANES
#let SUM_FRAGMENTS = ceil_div(HEAD_SIZE / MATRIX_N, LANES)
#let DEPTH_FRAGMENTS = HEAD_SIZE / MATRIX_K
#require ROW_FRAGMENTS > 0 && PIECE_FRAGMENTS > 0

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
  let my_row = subgroup_index(subgroup) / LANES * MY_ROWS;
  let my_column = subgroup_index(subgroup) % LANES * MATRIX_N;
  var acc: array<array<Sums, SUM_FRAGMENTS>, ROW_FRAGMENTS>;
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
      let keys = subgroupMatrixLoad<Right, col_major>(&staged, (my_column + n * LANES * MATRIX_N) * STAGED_STRIDE + d * MATRIX_K / 8, STAGED_STRIDE);
      #unroll r ROW_FRAGMENTS
        products[r][n] = subgroupMatrixMultiplyAccumulate(q[r], keys, products[r][n]);
      #end
    #end
  #end
  #unroll r ROW_FRAGMENTS
    #unroll n PIECE_FRAGMENTS
      subgroupMatrixStore<row_major>(&scores, scores_at(my_row, r, my_column + n * LANES * MATRIX_N), products[r][n], SCORES_STRIDE);
    #end
  #end
#end

fn scores_at(my_row: u32, row_fragment: u32, column: u32) -> u32 {
  return (my_row + row_fragment * MATRIX_M) * SCORES_STRIDE + column / 4;
}

#macro accumulate()
  #unroll k KEYS / MATRIX_K
    #let OCTET = k * MATRIX_K / 8
    #let WORD = OCTET / (SEGMENT_QUADS / 2) * SEGMENT_QUADS + OCTET % (SEGMENT_QUADS / 2)
    var weights: array<Left, ROW_FRAGMENTS>;
    #unroll r ROW_FRAGMENTS
      weights[r] = subgroupMatrixLoad<Left, row_major>(&scores, scores_at(my_row, r, 0) + WORD, SCORES_STRIDE);
    #end
    #unroll n SUM_FRAGMENTS
      let column = min(my_column + n * LANES * MATRIX_N, HEAD_SIZE - MATRIX_N); // past the head, nothing reads the sums
      let v = subgroupMatrixLoad<Right, row_major>(&staged, VALUES_AT + k * MATRIX_K * STAGED_STRIDE + column / 8, STAGED_STRIDE);
      #unroll r ROW_FRAGMENTS
        acc[r][n] = subgroupMatrixMultiplyAccumulate(weights[r], v, acc[r][n]);
      #end
    #end
  #end
#end

#macro spill(piece)
  #unroll r ROW_FRAGMENTS
    #unroll n min(PIECE_FRAGMENTS, SUM_FRAGMENTS - piece * PIECE_FRAGMENTS)
      subgroupMatrixStore<row_major>(&scores, scores_at(my_row, r, my_column + n * LANES * MATRIX_N), acc[r][piece * PIECE_FRAGMENTS + n], SCORES_STRIDE);
    #end
  #end
#end

#macro fill(piece)
  #unroll r ROW_FRAGMENTS
    #unroll n min(PIECE_FRAGMENTS, SUM_FRAGMENTS - piece * PIECE_FRAGMENTS)
      acc[r][piece * PIECE_FRAGMENTS + n] = subgroupMatrixLoad<Sums, row_major>(&scores, scores_at(my_row, r, my_column + n * LANES * MATRIX_N), SCORES_STRIDE);
    #end
  #end
#end
