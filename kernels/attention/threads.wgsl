// The products of attention/tiled.wgsl on plain floats. For scores, a thread takes four keys and some rows.
// For sums, LANES threads share SUM_ROWS rows, and each takes every LANES-th octet.

#let KEY_QUADS = KEYS / 4
#let SCORE_ROWS = ROWS * KEY_QUADS / THREADS
#let SUM_ROWS = ROWS * LANES / THREADS
#let MY_OCTETS = ceil_div(HEAD_SIZE / 8, LANES)
#require SCORE_ROWS > 0 && SUM_ROWS > 0

// Neighbouring threads read neighbouring rows of `staged`.
fn key_slot(key: u32) -> u32 {
  return key % 4 * KEY_QUADS + key / 4;
}

fn put_weights(at: u32, i: u32, weights: mat2x4f) {
  scores[at + 2 * i] = bitcast<vec4u>(weights[0]);
  scores[at + 2 * i + 1] = bitcast<vec4u>(weights[1]);
}

#macro start_products()
  var acc: array<array<mat2x4f, MY_OCTETS>, SUM_ROWS>;
#end

#macro score()
  var products: array<vec4f, SCORE_ROWS>;
  for (var octet = 0u; octet < OCTETS; octet++) {
    var keys: array<mat2x4f, 4>;
    #unroll k 4
      keys[k] = unpack_octet(staged[(k * KEY_QUADS + thread % KEY_QUADS) * STAGED_STRIDE + octet]);
    #end
    #unroll r SCORE_ROWS
      let q = unpack_octet(queries[first_query + (r * (ROWS / SCORE_ROWS) + thread / KEY_QUADS) * OCTETS + octet]);
      #unroll c 8
        let channel = vec4f(keys[0][c / 4][c % 4], keys[1][c / 4][c % 4], keys[2][c / 4][c % 4], keys[3][c / 4][c % 4]);
        products[r] = fma(channel, vec4f(q[c / 4][c % 4]), products[r]);
      #end
    #end
  }
  #unroll r SCORE_ROWS
    scores[(r * (ROWS / SCORE_ROWS) + thread / KEY_QUADS) * SCORES_STRIDE + thread % KEY_QUADS] = bitcast<vec4u>(products[r]);
  #end
#end

fn sums_at(thread: u32, row: u32) -> u32 {
  return (row * (ROWS / SUM_ROWS) + thread / LANES) * SCORES_STRIDE;
}

#macro accumulate()
  for (var quad = 0u; quad < KEY_QUADS; quad++) {
    var weights: array<vec4f, SUM_ROWS>;
    #unroll r SUM_ROWS
      weights[r] = bitcast<vec4f>(scores[sums_at(thread, r) + quad]);
    #end
    #unroll k 4
      #unroll i MY_OCTETS
        let octet = min(i * LANES + thread % LANES, OCTETS - 1);
        let v = unpack_octet(staged[VALUES_AT + (k * KEY_QUADS + quad) * STAGED_STRIDE + octet]);
        #unroll r SUM_ROWS
          acc[r][i] += v * weights[r][k];
        #end
      #end
    #end
  }
#end

#macro move_sums(piece, OUTWARDS)
  #unroll i MY_OCTETS
    let octet = i * LANES + thread % LANES;
    if octet / (KEYS / 8) == piece {
      #unroll r SUM_ROWS
        let at = sums_at(thread, r) + octet % (KEYS / 8) * 2;
        #unroll side 2
          #if OUTWARDS
            scores[at + side] = bitcast<vec4u>(acc[r][i][side]);
          #else
            acc[r][i][side] = bitcast<vec4f>(scores[at + side]);
          #end
        #end
      #end
    }
  #end
#end

#macro spill(piece)
  #use move_sums(piece, 1)
#end

#macro fill(piece)
  #use move_sums(piece, 0)
#end
