// Matmul for TILE_TOKENS tokens, so few that only reading the weights counts.
//
// A workgroup takes one panel, or a gate panel and its up panel. A *slice* of ACROSS_ROWS neighbouring threads takes
// some of the blocks: they read consecutive bytes and the same activations, and each applies them to MY_ROWS rows.
// A thread asks for up to DEPTH blocks at once, since a small matrix waits for memory's latency, not its bandwidth.

#include matmul/common.wgsl

#let PANELS = 1 + PAIRED
#let SLICES = ACROSS_TOKENS
#let MY_ROWS = PANELS * 16 / ACROSS_ROWS
#let IN_BLOCKS = MIXES ? USED * BLOCKS : BLOCKS // of a token's activations
#let STEPS = ceil_div(IN_BLOCKS, SLICES)
#let BLOCK_WORDS = IN == "q8" ? 2 : CODED ? 4 : 8 // of activations
// Floats and wide codes need more room, and so do several rounds, which keep the next one's activations too.
#let ROOM = DEPTH * 4 / max(BLOCK_WORDS, 4) / (BITS == 32 ? 2 : 1)
#let ROUNDS = STEPS * MY_ROWS <= min(ROOM, 64 / max(BITS, 4)) ? 1 : ceil_div(STEPS, max(min(ROOM, 8) / MY_ROWS, 1))
#let BATCH = ceil_div(STEPS, ROUNDS)
#let ROUND_BLOCKS = BATCH * SLICES
#let RAGGED = ROUNDS * ROUND_BLOCKS != IN_BLOCKS
#let INPUT_WORDS = ROUND_BLOCKS * BLOCK_WORDS // of one token
#let INPUT_LOADS = ceil_div(INPUT_WORDS, THREADS)
#let TAIL_LOADS = CODED || IN_DEFERRED ? ceil_div(2 * ROUND_BLOCKS, THREADS) : 0
#let TOKEN_SUMS = 16 * (PANELS + IN_DEFERRED) // the last 16 are shares of a deferred norm's sum of squares
#let SUMS = TILE_TOKENS * TOKEN_SUMS

var<workgroup> staged: array<vec4u, TILE_TOKENS * INPUT_WORDS>;
#if CODED
  var<workgroup> staged_scales: array<vec2f, TILE_TOKENS * 2 * ROUND_BLOCKS>;
#end
var<workgroup> partial: array<f32, SLICES * SUMS>;
var<workgroup> sums: array<f32, SUMS>;
var<workgroup> all_given: array<mat2x4f, TILE_TOKENS * 4>;

fn product(slot: u32, quad: u32) -> vec4f {
  let at = slot * TOKEN_SUMS + 4 * quad;
  return vec4f(sums[at], sums[at + 1], sums[at + 2], sums[at + 3]);
}

// A slice takes every SLICES-th block, so that the workgroup reads consecutive bytes; but where blocks have a field
// in common, a run of them, so that it loads that once.
#let RUNS = COMMON && !MIXES
fn in_round(slice: u32, i: u32) -> u32 {
  return select(i * SLICES + slice, slice * BATCH + i, RUNS == 1 && BATCH % 4 == 0);
}

#macro fetch_blocks(i, turn)
  #if MIXES
    // The block of the activations, divided by USED. Where that divides SLICES, a slice is seen to keep one expert.
    let rest = (turn) * (ROUND_BLOCKS % USED) + i * SLICES % USED + slice;
    let index = (turn) * (ROUND_BLOCKS / USED) + i * SLICES / USED + rest / USED;
    let route = routes[first_token * USED + rest % USED];
    let first_row = first_row_of(route.expert) + first_row;
    shares[i] = select(0, route.weight, in_shard(route.expert));
  #else
    let index = (turn) * ROUND_BLOCKS + in_round(slice, i);
    #if DIRECT
      let first_row = first_row_of(my_expert) + first_row;
    #end
  #end
  #unroll r MY_ROWS
    blocks[i][r] = load_block(first_row + r * ACROSS_ROWS + lane, select(index, min(index, BLOCKS - 1), RAGGED == 1));
  #end
#end

#macro fetch_input(turn)
  #unroll t TILE_TOKENS
    #unroll i INPUT_LOADS
      let word = (turn) * INPUT_WORDS + min(i * THREADS + thread, INPUT_WORDS - 1);
      words[t][i] = input[input_at(first_token + t, min(word, IN_BLOCKS * BLOCK_WORDS - 1))];
    #end
    #unroll i TAIL_LOADS
      let unit = min((turn) * 2 * ROUND_BLOCKS + i * THREADS + thread, 2 * IN_BLOCKS - 1);
      tails[t][i] = bitcast<vec4f>(input[input_at(first_token + t, IN_TAIL + unit)]).xyz;
    #end
  #end
#end

#macro stage_input()
  #unroll t TILE_TOKENS
    #unroll i INPUT_LOADS
      staged[t * INPUT_WORDS + min(i * THREADS + thread, INPUT_WORDS - 1)] = words[t][i];
    #end
    #unroll i TAIL_LOADS
      let unit = i * THREADS + thread;
      if unit < 2 * ROUND_BLOCKS && turn * 2 * ROUND_BLOCKS + unit < 2 * IN_BLOCKS {
        #if CODED
          staged_scales[t * 2 * ROUND_BLOCKS + unit] = tails[t][i].xy;
        #end
        squares[t] += tails[t][i].z;
      }
    #end
  #end
#end

// `index` counts staged blocks.
fn add_block(sum: f32, loaded: Block, index: u32) -> f32 {
  let block = opened(loaded);
  let at = index * BLOCK_WORDS;
  #let SECOND = BLOCK_WORDS / 2
  #if CODED && !QUANTIZED
    var halves: vec2f;
    #unroll quad 8
      var x = code_values(staged[at + quad / 4 * SECOND][quad % 4]);
      #if IN == "q16"
        x = 256 * x + code_values(staged[at + quad / 4 * SECOND + 1][quad % 4]);
      #end
      halves[quad / 4] += dot(block_values(block, quad), x);
    #end
    return sum + dot(halves, vec2f(staged_scales[2 * index].x, staged_scales[2 * index + 1].x));
  #elif CODED
    let w = coded_weights(block);
    var codes = vec2i(dot_word(w.codes[0], staged[at]), dot_word(w.codes[1], staged[at + SECOND]));
    #if IN == "q16"
      codes = 256 * codes + vec2i(dot_word(w.codes[0], staged[at + 1]), dot_word(w.codes[1], staged[at + 3]));
    #end
    return add_scaled(sum, w.scales, vec4f(staged_scales[2 * index], staged_scales[2 * index + 1]), codes);
  #else
    var total = sum;
    #unroll quad 8
      total += dot(block_values(block, quad), bitcast<vec4f>(staged[at + quad]));
    #end
    return total;
  #end
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let first_token = group.x * TILE_TOKENS;
  let first_row = group.y * 16 * PANELS;
  let slice = thread % THREADS / ACROSS_ROWS;
  let lane = thread % ACROSS_ROWS;
  hide_1024(group.x);

  var blocks: array<array<Block, MY_ROWS>, BATCH>;
  var words: array<array<vec4u, INPUT_LOADS>, TILE_TOKENS>;
  var tails: array<array<vec3f, max(TAIL_LOADS, 1)>, TILE_TOKENS>;
  #use fetch_input(0)
  #if MIXES
    var shares: array<f32, BATCH>; // the weights of the blocks' experts
  #elif DIRECT
    #use take_slot(first_token)
  #end
  #unroll b BATCH
    #use fetch_blocks(b, 0)
  #end
  // What the end needs is asked for now. All threads do it, with the same results: compilers move the loads above
  // past a branch.
  let mine = thread % (TILE_TOKENS * 4);
  let early = place_span(first_token + mine / 4, first_row + mine % 4 / QUADS * SPAN_ROWS, 0);
  let given = load_given(early, mine % QUADS, 0);

  var acc: array<array<f32, MY_ROWS>, TILE_TOKENS>;
  var squares: array<f32, TILE_TOKENS>;
  for (var turn = 0u; turn < ROUNDS; turn++) {
    #use stage_input()
    all_given[mine] = given;
    workgroupBarrier();
    #if ROUNDS > 1
      #use fetch_input(turn + 1)
    #end
    #unroll b BATCH
      let counts = RAGGED == 0 || turn * ROUND_BLOCKS + in_round(slice, b) < IN_BLOCKS;
      #unroll t TILE_TOKENS
        #unroll r MY_ROWS
          #if MIXES
            acc[t][r] += select(0, shares[b] * add_block(0, blocks[b][r], in_round(slice, b)), counts);
          #else
            acc[t][r] = select(acc[t][r], add_block(acc[t][r], blocks[b][r], t * ROUND_BLOCKS + in_round(slice, b)), counts);
          #end
        #end
      #end
      #if ROUNDS > 1
        if turn + 1 < ROUNDS {
          #use fetch_blocks(b, turn + 1)
        }
      #end
    #end
    #if ROUNDS > 1
      workgroupBarrier();
    #end
  }

  #unroll t TILE_TOKENS
    let at = slice * SUMS + t * TOKEN_SUMS + lane;
    #unroll r MY_ROWS
      partial[at + r * ACROSS_ROWS] = acc[t][r];
    #end
    #unroll r IN_DEFERRED * 16 / ACROSS_ROWS
      partial[at + 16 * PANELS + r * ACROSS_ROWS] = select(0, squares[t], r == 0);
    #end
  #end
  workgroupBarrier();
  for (var at = thread; at < SUMS; at += THREADS) {
    var sum: vec4f;
    #unroll i SLICES
      sum[i % 4] += partial[i * SUMS + at];
    #end
    sums[at] = dot(sum, vec4f(1));
  }
  workgroupBarrier();
  // A thread for each quad, since the dispatch waits for this code to be fetched and run. Quads meet in `all_given`.
  if thread < TILE_TOKENS * 4 {
    let slot = thread / 4;
    var factor = 1f;
    #if IN_DEFERRED
      var total: vec4f;
      #unroll i 4
        total += product(slot, 4 * PANELS + i);
      #end
      factor = inverseSqrt(dot(total, vec4f(1)) / COLS + bitcast<f32>(u32(EPSILON)));
    #end
    let span = place_span(first_token + slot, first_row + thread % 4 / QUADS * SPAN_ROWS, 0);
    let v = finish_quad(span, all_given[thread], slot, thread % 4 / QUADS, thread % QUADS, factor);
    all_given[thread] = mat2x4f(select(v, v * all_given[thread][1], GAINS == 1), vec4f(dot(v, v)));
  }
  #if EMITS
    workgroupBarrier();
    if thread < TILE_TOKENS {
      var unit: Unit;
      var unit_sum = 0f;
      #unroll i 4
        unit[i] = all_given[4 * thread + i][0];
        unit_sum += all_given[4 * thread + i][1].x;
      #end
      emit_span(place_span(first_token + thread, first_row, 0), unit, unit_sum);
    }
  #end
}
