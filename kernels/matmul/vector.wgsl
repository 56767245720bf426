// Matmul for TILE_TOKENS tokens, so few that only reading the weights counts.
//
// A workgroup takes one panel, or a gate panel and its up panel. Each thread takes one row and up to DEPTH
// blocks a round, and 16 neighbours read consecutive bytes and the same activations. A whole round is asked for at
// once: memory's latency, not its bandwidth, is what a small matrix waits for.

#include matmul/common.wgsl

#let PANELS = 1 + PAIRED
#let SLICES = THREADS / 16
#let STEPS = ceil_div(BLOCKS, SLICES)
#let BLOCK_WORDS = CODED ? 4 : 8
#let ROOM = max(DEPTH * 4 / BLOCK_WORDS / PANELS / (BITS == 32 ? 2 : 1), 1) // DEPTH counts blocks of one panel against codes
// Several rounds keep the next one's activations in registers too, and wider codes need more.
#let ROUNDS = STEPS <= ROOM && STEPS * max(BITS, 4) <= 64 ? 1 : ceil_div(STEPS, min(ROOM, 8))
#let BATCH = ceil_div(STEPS, ROUNDS)
#let RAGGED = ROUNDS * BATCH * SLICES != BLOCKS
#let LANES = PANELS + IN_DEFERRED // of 16 sums for each token; the last holds the squares of a deferred norm
#let SUMS = TILE_TOKENS * LANES * 16
#let SPANS = 16 * PANELS / SPAN_ROWS
#let INPUT_WORDS = BATCH * SLICES * BLOCK_WORDS // of one token, for one round
#let INPUT_LOADS = ceil_div(INPUT_WORDS, THREADS)
#let UNITS = 2 * BATCH * SLICES
#let TAIL_LOADS = CODED || IN_DEFERRED ? ceil_div(UNITS, THREADS) : 0

var<workgroup> staged: array<vec4u, TILE_TOKENS * INPUT_WORDS>;
#if CODED
  var<workgroup> staged_scales: array<vec2f, TILE_TOKENS * UNITS>;
#end
var<workgroup> partial: array<f32, SLICES * SUMS>;
var<workgroup> all_given: array<mat2x4f, TILE_TOKENS * 4>;
var<workgroup> sums: array<f32, SUMS>;

fn product(slot: u32, quad: u32) -> vec4f {
  let at = slot * LANES * 16 + 4 * quad;
  return vec4f(sums[at], sums[at + 1], sums[at + 2], sums[at + 3]);
}

// A thread takes every SLICES-th block, so that the workgroup reads consecutive bytes; but where blocks have a field
// in common, a run of them, so that it loads that once.
fn in_round(slice: u32, i: u32) -> u32 {
  return select(i * SLICES + slice, slice * BATCH + i, COMMON == 1 && BATCH % 4 == 0);
}

#macro fetch_block(i, turn)
  #unroll panel PANELS
    let index = (turn) * SLICES * BATCH + in_round(slice, i);
    blocks[i][panel] = load_block(first_row + 16 * panel + thread % 16, select(index, min(index, BLOCKS - 1), RAGGED == 1));
  #end
#end

#macro fetch_input(turn)
  #unroll t TILE_TOKENS
    #unroll i INPUT_LOADS
      let word = min(i * THREADS + thread, INPUT_WORDS - 1);
      words[t][i] = input[input_at(first_token + t, min((turn) * INPUT_WORDS + word, BLOCKS * BLOCK_WORDS - 1))];
    #end
    #unroll i TAIL_LOADS
      let unit = min((turn) * UNITS + i * THREADS + thread, 2 * BLOCKS - 1);
      tails[t][i] = bitcast<vec4f>(input[input_at(first_token + t, IN_TAIL + unit)]).xyz;
    #end
  #end
#end

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let first_token = group.x * TILE_TOKENS;
  let first_row = group.y * 16 * PANELS;
  hide_1024(group.x);
  let slice = thread % THREADS / 16;
  var acc: array<array<f32, LANES>, TILE_TOKENS>;

  var blocks: array<array<Block, PANELS>, BATCH>;
  var words: array<array<vec4u, INPUT_LOADS>, TILE_TOKENS>;
  var tails: array<array<vec3f, max(TAIL_LOADS, 1)>, TILE_TOKENS>;
  #use fetch_input(0)
  #unroll b BATCH
    #use fetch_block(b, 0)
  #end
  // What the end needs is asked for now. All threads do it, with the same results: compilers move the loads above
  // past a branch.
  let mine = thread % (TILE_TOKENS * 4);
  let early = place_span(first_token + mine / 4, first_row + mine % 4 / QUADS * SPAN_ROWS, 0);
  all_given[mine] = load_given(early, mine % QUADS, 0);

  for (var turn = 0u; turn < ROUNDS; turn++) {
    #unroll t TILE_TOKENS
      #unroll i INPUT_LOADS
        staged[t * INPUT_WORDS + min(i * THREADS + thread, INPUT_WORDS - 1)] = words[t][i];
      #end
      #unroll i TAIL_LOADS
        let unit = i * THREADS + thread;
        if unit < UNITS && turn * UNITS + unit < 2 * BLOCKS {
          #if CODED
            staged_scales[t * UNITS + unit] = tails[t][i].xy;
          #end
          #if IN_DEFERRED
            acc[t][PANELS] += tails[t][i].z;
          #end
        }
      #end
    #end
    workgroupBarrier();
    #if ROUNDS > 1
      #use fetch_input(turn + 1)
    #end
    #unroll b BATCH
      let counts = RAGGED == 0 || turn * SLICES * BATCH + in_round(slice, b) < BLOCKS;
      #unroll t TILE_TOKENS
        let block = t * BATCH * SLICES + in_round(slice, b);
        let at = block * BLOCK_WORDS;
        #unroll panel PANELS
          #if CODED
            let w = coded_weights(blocks[b][panel]);
            let high = vec2i(dot_word(w.codes[0], staged[at]), dot_word(w.codes[1], staged[at + 2]));
            let low = vec2i(dot_word(w.codes[0], staged[at + 1]), dot_word(w.codes[1], staged[at + 3]));
            let scales = vec4f(staged_scales[2 * block], staged_scales[2 * block + 1]);
            let sum = add_scaled(acc[t][panel], w.scales, scales, 256 * high + low);
          #else
            var sum = acc[t][panel];
            #unroll quad 8
              sum += dot(block_values(blocks[b][panel], quad), bitcast<vec4f>(staged[at + quad]));
            #end
          #end
          acc[t][panel] = select(acc[t][panel], sum, counts);
        #end
      #end
      #if ROUNDS > 1
        if turn + 1 < ROUNDS {
          #use fetch_block(b, turn + 1)
        }
      #end
    #end
    #if ROUNDS > 1
      workgroupBarrier();
    #end
  }

  #unroll t TILE_TOKENS
    #unroll lane LANES
      partial[((t * LANES + lane) * SLICES + slice) * 16 + thread % 16] = acc[t][lane];
    #end
  #end
  workgroupBarrier();
  for (var at = thread; at < SUMS; at += THREADS) {
    var sum: vec4f;
    #unroll i SLICES
      sum[i % 4] += partial[(at / 16 * SLICES + i) * 16 + at % 16];
    #end
    sums[at] = dot(sum, vec4f(1));
  }
  workgroupBarrier();
  if thread < TILE_TOKENS * SPANS {
    let slot = thread / SPANS;
    var factor = 1f;
    #if IN_DEFERRED
      var squares: vec4f;
      #unroll i 4
        squares += product(slot, 4 * PANELS + i);
      #end
      factor = inverseSqrt(dot(squares, vec4f(1)) / COLS + bitcast<f32>(u32(EPSILON)));
    #end
    var span = place_span(first_token + slot, first_row + thread % SPANS * SPAN_ROWS, 0);
    #unroll i QUADS
      span.given[i] = all_given[thread * QUADS + i];
    #end
    finish_span(span, slot, thread % SPANS, factor);
  }
}
