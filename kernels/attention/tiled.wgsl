// FlashAttention for steps with many tokens.
//
// A workgroup takes one KV head and a tile of up to ROWS *rows* of one sequence: a row is a token and one head of the
// group, so that all of them share each key. It walks the keys, KEYS at a time. Keys and values come into
// registers a step ahead, and pass through `staged`: together, or with LATE_VALUES one after the other in half the
// room. Scores and weights pass through `scores`, where the first threads take one segment of a row each.
//
// Weights are relative to a score that is raised only once some row has outgrown it by 2^HEADROOM, because the sums
// may live in opaque matrices that can be rescaled only through `scores`.
//
// With FUSED it serves steps in which each sequence has one token: a tile is that token, and the kernel does the work
// of attention/append.wgsl too. Over a long context, matrices pay even when most of their rows are empty.
//
// attention/PRODUCTS.wgsl gives the two matrix products:
//   key_slot(key)               the row of `staged` that a key takes
//   put_weights(at, i, octet)   stores weights 8i to 8i + 7 of the segment whose scores start at scores[at]
//   #use start_products()       declares the sums
//   #use score()                queries times staged keys, into `scores`
//   #use accumulate()           weights times staged values, onto the sums
//   #use spill(piece), fill(piece)   KEYS channels of the sums, to and from `scores`

#default APPENDS = 0
#let WRITES_CACHE = APPENDS
#let PROJECTS = FUSED
#let HEADROOM = 10
#let SEGMENTS = min(THREADS / ROWS, KEYS / max(MATRIX_K, 8))
#let SEGMENT_QUADS = KEYS / SEGMENTS / 4
#let SCORES_STRIDE = KEYS / 4 + 1 // odd, against bank conflicts
#let STAGED_STRIDE = HEAD_SIZE / 8 + 1
#let VALUES_AT = LATE_VALUES ? 0 : KEYS * STAGED_STRIDE
#let LOADS = ceil_div(KEYS * HEAD_SIZE / 8, THREADS)
#let EARLY = LATE_VALUES && LOADS * V_BITS <= 64 // there are registers for two steps' values
#let PIECES = ceil_div(HEAD_SIZE, KEYS)
#require THREADS % KEYS == 0 && 64 % KEYS == 0 && KEYS >= 16 && SEGMENT_QUADS % 2 == 0

#include attention/PRODUCTS.wgsl
#include attention/cache.wgsl
#include attention/softmax.wgsl

#if FUSED
  #let QUERIES = GROUP
  #require GROUP <= ROWS && ROWS <= KEYS && HOLD
  #macro project_in(head_words)
    #include attention/project.wgsl
  #end
  #use project_in(scores)
#else
  #read tiles: array<vec2u> // first row, and the one after the last
  #read queries: array<Packed>
#end

var<workgroup> staged: array<Packed, VALUES_AT + KEYS * STAGED_STRIDE>;
var<workgroup> scores: array<vec4u, max(ROWS * SCORES_STRIDE, FUSED * (GROUP + 2) * HEAD_QUADS)>;
var<workgroup> per_segment: array<f32, THREADS>;
var<workgroup> outgrown: u32; // 1 + the first key of the last step in which that happened

// Loads the keys and values from `start` on, and looks up the page of those after them. Everything is asked for at
// once, because waiting for one load can mean waiting for all that are under way.
#macro fetch(start)
  #unroll i LOADS
    k_loaded[i] = k_load(page, group.x, start + thread % KEYS, my_octet(thread, i));
    v_loaded[i] = v_load(page, group.x, start + thread % KEYS, my_octet(thread, i));
  #end
  page = page_of(sequence, min(start + groups.z * KEYS, last_start));
#end

// Octets that share their scales take them from the first. Copies would have to wait for the load.
#macro stage(side, BITS, WHOLE, loaded, first)
  #let SHARING = WHOLE ? LOADS : gcd(LOADS, 2 * BITS)
  #unroll i LOADS
    let octet = my_octet(thread, i);
    var one = loaded[i];
    #if BITS < 16
      one.scales = loaded[i - i % SHARING].scales;
    #end
    staged[first + key_slot(thread % KEYS) * STAGED_STRIDE + octet] = side##_packed(one, octet);
  #end
#end

#macro fetch_next()
  if start + groups.z * KEYS < end_key {
    #use fetch(start + groups.z * KEYS)
  }
#end

#macro stage_values()
  #use stage(v, V_BITS, V_WHOLE, values, VALUES_AT)
  // A weight of zero would not hide a stale NaN.
  if start + thread % KEYS >= end_key || start + thread % KEYS < first_key {
    #unroll i LOADS
      staged[VALUES_AT + key_slot(thread % KEYS) * STAGED_STRIDE + my_octet(thread, i)] = Packed();
    #end
  }
  #if !EARLY
    #use fetch_next()
  #end
#end

#macro weigh()
  added = 0;
  #unroll i SEGMENT_QUADS / 2
    let weights = mat2x4f(exp2(mine[2 * i] * score_unit() - state.x), exp2(mine[2 * i + 1] * score_unit() - state.x));
    added += dot(weights[0] + weights[1], vec4f(1));
    put_weights(my_scores, i, weights);
  #end
#end

fn my_octet(thread: u32, i: u32) -> u32 {
  let octet = thread % THREADS / KEYS * LOADS + i; // consecutive, so that they share a scale
  return select(octet, min(octet, OCTETS - 1), LOADS * THREADS > KEYS * OCTETS);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
        #if PRODUCTS == "matrix"
          @builtin(subgroup_id) subgroup: u32,
        #end
        @builtin(local_invocation_index) thread: u32) {
  #if FUSED
    let rows = vec2u(group.y, group.y + 1) * GROUP;
    let sequence = group.y;
  #else
    let rows = tiles[group.y];
    let sequence = tokens[rows.x / GROUP].sequence;
    let first_query = (FIRST_KV_HEAD + group.x) * head_stride(arrayLength(&queries)) + rows.x * OCTETS;
  #end
  let first_key = tokens[rows.x / GROUP].first_key * WINDOWS;
  let end_key = tokens[(rows.y - 1) / GROUP].end_key;
  let last_start = (max(end_key, 1) - 1) / KEYS * KEYS;

  let row = rows.x + thread % ROWS;
  let token = tokens[min(row, rows.y - 1) / GROUP];
  let my_end = select(0, token.end_key, row < rows.y);
  let has_segment = THREADS == SEGMENTS * ROWS || thread < SEGMENTS * ROWS;
  let my_scores = thread % ROWS * SCORES_STRIDE + thread / ROWS * SEGMENT_QUADS;
  var state = vec2f(NO_SCORE, 0); // the row's score, and this segment's sum of weights
  let head = (FIRST_KV_HEAD + group.x) * GROUP + row % GROUP;

  let begin = (first_key / KEYS + group.z) * KEYS;
  var k_loaded: array<k_Octet, LOADS>;
  var v_loaded: array<v_Octet, LOADS>;
  // Without windows, some sequence of the step reaches this far, and the look-up need not wait for the token.
  var page = page_of(sequence, select(begin, min(begin, last_start), WINDOWS == 1 || FUSED == 0));
  #use fetch(begin)
  outgrown = 0;
  hide_1024(group.z);
  #if FUSED
    project(thread, group.y, token.rotary, (FIRST_KV_HEAD + group.x) * GROUP);
    for (var i = thread; i < GROUP * OCTETS; i += THREADS) {
      staged[i / OCTETS * STAGED_STRIDE + i % OCTETS] = packed_query(i);
    }
    #if APPENDS
      // The workgroup that will read the token's key and value is the one that writes them.
      if (last_start - first_key / KEYS * KEYS) / KEYS % groups.z == group.z {
        choose_scales(thread);
        write_cache(thread, page_of(sequence, token.position), group.x, token.position);
        storageBarrier();
        if begin == last_start {
          page = page_of(sequence, begin);
          #use fetch(begin)
        }
      }
    #end
    workgroupBarrier();
  #end
  #use start_products()
  workgroupBarrier();

  for (var start = begin; start < end_key; start += groups.z * KEYS) {
    #use stage(k, K_BITS, K_WHOLE, k_loaded, 0)
    let values = v_loaded;
    #if EARLY
      #use fetch_next()
    #end
    #if !LATE_VALUES
      #use stage_values()
    #end
    workgroupBarrier();
    #use score()
    workgroupBarrier();

    var mine: array<vec4f, SEGMENT_QUADS>;
    var top: f32;
    var added: f32;
    if has_segment {
      #unroll i SEGMENT_QUADS
        let products = bitcast<vec4f>(scores[my_scores + i]);
        #unroll j 4
          mine[i][j] = adjusted(products[j], token, head, start + (thread / ROWS * SEGMENT_QUADS + i) * 4 + j);
        #end
      #end
      if start + KEYS > my_end || start < token.first_key * WINDOWS {
        #unroll i SEGMENT_QUADS
          let keys = start + (thread / ROWS * SEGMENT_QUADS + i) * 4 + vec4u(0, 1, 2, 3);
          mine[i] = select(vec4f(MASKED), mine[i], (keys < vec4u(my_end)) & (keys >= vec4u(token.first_key * WINDOWS)));
        #end
      }
      var tops = mine[0];
      #unroll i SEGMENT_QUADS
        tops = max(tops, mine[i]);
      #end
      top = max(max(tops.x, tops.y), max(tops.z, tops.w)) * score_unit();
      if top > state.x + HEADROOM {
        outgrown = start + 1;
      }
      #use weigh()
    }
    #if LATE_VALUES
      #use stage_values()
    #end

    if workgroupUniformLoad(&outgrown) == start + 1 {
      per_segment[thread] = top;
      workgroupBarrier();
      var raised = state.x;
      #unroll i SEGMENTS
        raised = max(raised, per_segment[i * ROWS + thread % ROWS]);
      #end
      let fade = exp2(state.x - raised);
      state = vec2f(raised, state.y * fade);
      if start != begin {
        #unroll piece PIECES
          #use spill(piece)
          workgroupBarrier();
          if has_segment {
            #unroll i SEGMENT_QUADS
              scores[my_scores + i] = bitcast<vec4u>(bitcast<vec4f>(scores[my_scores + i]) * fade);
            #end
          }
          workgroupBarrier();
          #use fill(piece)
          workgroupBarrier();
        #end
      }
      if has_segment {
        #use weigh()
      }
      workgroupBarrier();
    }
    state.y += added;
    #use accumulate()
    workgroupBarrier();
  }

  per_segment[thread] = state.y;
  workgroupBarrier();
  state.y = 0;
  #unroll i SEGMENTS
    state.y += per_segment[i * ROWS + thread % ROWS];
  #end
  #unroll piece PIECES
    #use spill(piece)
    workgroupBarrier();
    #let UNITS = min(KEYS, HEAD_SIZE - piece * KEYS) / 16
    for (var unit = thread / ROWS; unit < UNITS && row < rows.y; unit += THREADS / ROWS) {
      var sums: mat4x4f;
      #unroll i 4
        sums[i] = bitcast<vec4f>(scores[thread % ROWS * SCORES_STRIDE + 4 * unit + i]);
      #end
      #if SPLIT
        let at = partial_at(row / GROUP, head, group.z, groups.z);
        #unroll i 4
          partials[at + piece * KEYS / 4 + 4 * unit + i] = sums[i];
        #end
        if piece == 0 && unit == 0 {
          partials[at + HEAD_QUADS] = vec4f(state, 0, 0);
        }
      #else
        emit_average(row / GROUP, head, piece * KEYS / 16 + unit, sums, state);
      #end
    }
    workgroupBarrier();
  #end
}
