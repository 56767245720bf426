// FlashAttention with one row for each thread. It takes the tiles of attention/tiled.wgsl and leaves the same results.
//
// A thread keeps its query, scores and sums to itself, so only keys and values pass through workgroup memory: KEYS at
// a time, as [octet][key], so that neighbouring threads use different banks.
//   UNROLL        unrolls the loops over channels. The order of accumulation stays the same
//   LATE_VALUES   brings in values once the weights are known, 64 channels at a time
//   SHUFFLE       if not zero, so many lanes read a key each and hand them round. No subgroup may be smaller

#if SHUFFLE
  enable subgroups;
#end

#let WRITES_CACHE = 0
#include attention/cache.wgsl
#include attention/softmax.wgsl

#let CHUNK = SHUFFLE ? SHUFFLE : 4 // keys that one pass over the channels takes
#let PIECE = LATE_VALUES ? min(OCTETS, 8) : OCTETS
#require THREADS == ROWS && THREADS % KEYS == 0 && 64 % KEYS == 0 && KEYS % CHUNK == 0

#read tiles: array<vec2u>
#read queries: array<Packed>

var<workgroup> k_tile: array<Packed, OCTETS * KEYS>;
var<workgroup> v_tile: array<Packed, PIECE * KEYS>;

// Fills a tile with `count` octets from `first` on. A weight of zero would not hide a stale NaN, so zeros replace those.
#macro stage(side, first, count)
  for (var i = thread / KEYS; i < count; i += THREADS / KEYS) {
    var packed: Packed;
    if start + thread % KEYS >= first_key && start + thread % KEYS < end_key {
      packed = side##_packed(side##_load(page, group.x, start + thread % KEYS, first + i), first + i);
    }
    side##_tile[i * KEYS + thread % KEYS] = packed;
  }
#end

// Declares `octets`: one octet of each key of the chunk.
#macro read_chunk(tile, octet)
  var octets: array<mat2x4f, CHUNK>;
  #if SHUFFLE
    let mine = tile[octet * KEYS + chunk + lane % CHUNK];
  #end
  #unroll j CHUNK
    #if !SHUFFLE
      octets[j] = unpack_octet(tile[octet * KEYS + chunk + j]);
    #elif K_BITS == 32
      octets[j] = mat2x4f(subgroupShuffle(mine[0], j##u), subgroupShuffle(mine[1], j##u));
    #else
      octets[j] = unpack_octet(subgroupShuffle(mine, j##u));
    #end
  #end
#end

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
        #if SHUFFLE
          @builtin(subgroup_invocation_id) lane: u32,
        #end
        @builtin(local_invocation_index) thread: u32) {
  let rows = tiles[group.y];
  let sequence = tokens[rows.x / GROUP].sequence;
  let first_key = tokens[rows.x / GROUP].first_key * WINDOWS;
  let end_key = tokens[(rows.y - 1) / GROUP].end_key;

  let row = rows.x + thread;
  let token = tokens[min(row, rows.y - 1) / GROUP];
  let head = (FIRST_KV_HEAD + group.x) * GROUP + row % GROUP;
  var query: array<Packed, OCTETS>;
  #unroll octet OCTETS if UNROLL
    query[octet] = queries[(FIRST_KV_HEAD + group.x) * head_stride(arrayLength(&queries)) + row * OCTETS + octet];
  #end
  var sums: array<mat2x4f, OCTETS>;
  var state = vec2f(NO_SCORE, 0); // the highest score, and the sum of the weights
  hide_1024(group.z);

  for (var start = (first_key / KEYS + group.z) * KEYS; start < end_key; start += groups.z * KEYS) {
    let page = page_of(sequence, start);
    workgroupBarrier();
    #use stage(k, 0, OCTETS)
    #if !LATE_VALUES
      #use stage(v, 0, OCTETS)
    #end
    workgroupBarrier();

    var scores: array<f32, KEYS>;
    var top = state.x;
    for (var chunk = 0u; chunk < KEYS; chunk += CHUNK) {
      var products: array<f32, CHUNK>;
      #unroll octet OCTETS if UNROLL
        let q = unpack_octet(query[octet]);
        #use read_chunk(k_tile, octet)
        #unroll j CHUNK
          products[j] += dot(q[0], octets[j][0]) + dot(q[1], octets[j][1]);
        #end
      #end
      #unroll j CHUNK
        let key = start + chunk + j;
        let seen = key >= token.first_key * WINDOWS && key < token.end_key;
        scores[chunk + j] = select(MASKED, adjusted(products[j], token, head, key), seen) * score_unit();
        top = max(top, scores[chunk + j]);
      #end
    }

    let fade = exp2(state.x - top);
    state = vec2f(top, state.y * fade);
    for (var key = 0u; key < KEYS; key++) {
      scores[key] = exp2(scores[key] - top); // its weight from here on
      state.y += scores[key];
    }
    #unroll octet OCTETS if UNROLL
      sums[octet] *= fade;
    #end

    #unroll piece ceil_div(OCTETS, PIECE)
      #let FIRST = piece * PIECE
      #let COUNT = min(PIECE, OCTETS - FIRST)
      #if LATE_VALUES
        #if piece
          workgroupBarrier();
        #end
        #use stage(v, FIRST, COUNT)
        workgroupBarrier();
      #end
      for (var chunk = 0u; chunk < KEYS; chunk += CHUNK) {
        var weights: array<f32, CHUNK>;
        #unroll j CHUNK
          weights[j] = scores[chunk + j];
        #end
        #unroll octet COUNT if UNROLL
          #use read_chunk(v_tile, octet)
          var sum = sums[FIRST + octet];
          #unroll j CHUNK
            sum += octets[j] * weights[j];
          #end
          sums[FIRST + octet] = sum;
        #end
      }
    #end
  }

  if row < rows.y {
    #unroll unit OCTETS / 2 if UNROLL
      let v = mat4x4f(sums[2 * unit][0], sums[2 * unit][1], sums[2 * unit + 1][0], sums[2 * unit + 1][1]);
      #if SPLIT
        #unroll i 4
          partials[partial_at(row / GROUP, head, group.z, groups.z) + 4 * unit + i] = v[i];
        #end
      #else
        emit_average(row / GROUP, head, unit, v, state);
      #end
    #end
    #if SPLIT
      partials[partial_at(row / GROUP, head, group.z, groups.z) + HEAD_QUADS] = vec4f(state, 0, 0);
    #end
  }
}
