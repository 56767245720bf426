// Matmul for TILE_TOKENS tokens, so few that only reading the weights counts.
//
// A workgroup takes one panel, or a gate panel and its up panel. Each thread takes one row and every SLICES-th block,
// DEPTH at a time, so the workgroup reads consecutive bytes and 16 neighbours read the same activations.

#include matmul/common.wgsl

#let PANELS = 1 + PAIRED
#let SLICES = THREADS / 16
#let STEPS = ceil_div(BLOCKS, SLICES)
#let ROUNDS = ceil_div(STEPS, DEPTH)
#let BATCH = ceil_div(STEPS, ROUNDS)
#let RAGGED = ROUNDS * BATCH * SLICES != BLOCKS
#let LANES = PANELS + IN_DEFERRED // of 16 sums for each token; the last holds the squares of a deferred norm
#let SUMS = TILE_TOKENS * LANES * 16
#let SPANS = 16 * PANELS / SPAN_ROWS
#require SUMS <= THREADS

var<workgroup> partial: array<f32, SLICES * SUMS>;
var<workgroup> sums: array<f32, SUMS>;

fn product(slot: u32, quad: u32) -> vec4f {
  let at = slot * LANES * 16 + 4 * quad;
  return vec4f(sums[at], sums[at + 1], sums[at + 2], sums[at + 3]);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let first_token = group.x * TILE_TOKENS;
  let first_row = group.y * 16 * PANELS;
  let slice = thread / 16;
  var acc: array<array<f32, LANES>, TILE_TOKENS>;

  var span: Span;
  if thread < TILE_TOKENS * SPANS {
    span = start_span(first_token + thread / SPANS, first_row + thread % SPANS * SPAN_ROWS, 0);
  }

  for (var turn = 0u; turn < ROUNDS; turn++) {
    var blocks: array<array<Block, PANELS>, BATCH>;
    #unroll i BATCH
      let index = (turn * BATCH + i) * SLICES + slice;
      #unroll panel PANELS
        blocks[i][panel] = load_block(first_row + 16 * panel + thread % 16, min(index, BLOCKS - 1));
      #end
    #end
    #unroll i BATCH
      let index = (turn * BATCH + i) * SLICES + slice;
      if RAGGED == 0 || index < BLOCKS {
        #unroll t TILE_TOKENS
          #if IN == "q8"
            let x = coded_input(first_token + t, index);
            #unroll panel PANELS
              acc[t][panel] = add_coded(acc[t][panel], coded_weights(blocks[i][panel]), x);
            #end
          #else
            #unroll quad 8
              let x = bitcast<vec4f>(input[input_at(first_token + t, 8 * index + quad)]);
              #unroll panel PANELS
                acc[t][panel] += dot(block_values(blocks[i][panel], quad), x);
              #end
            #end
          #end
        #end
      }
    #end
  }

  #unroll t TILE_TOKENS
    #if IN_DEFERRED
      for (var word = thread; word < (BLOCKS + 1) / 2; word += THREADS) {
        acc[t][PANELS] += dot(bitcast<vec4f>(input[input_at(first_token + t, IN_TAIL + word)]), vec4f(1));
      }
    #end
    #unroll lane LANES
      partial[((t * LANES + lane) * SLICES + slice) * 16 + thread % 16] = acc[t][lane];
    #end
  #end
  workgroupBarrier();
  if thread < SUMS {
    var sum: vec4f;
    #unroll i SLICES
      sum[i % 4] += partial[(slice * SLICES + i) * 16 + thread % 16];
    #end
    sums[thread] = dot(sum, vec4f(1));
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
    finish_span(span, slot, thread % SPANS, factor);
  }
}
