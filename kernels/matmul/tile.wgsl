// What the tiled kernels share. A workgroup computes TILE_TOKENS by TILE_ROWS sums over one part of the columns,
// STEP blocks at a time. Its threads or subgroups form a grid of ACROSS_TOKENS by ACROSS_ROWS by ACROSS_DEPTH.
//
// The sums leave through `tile`, the workgroup memory that held the operands, PIECE tokens at a time.
// The kernel gives piece_token(piece, slot): which of the tile's tokens that is.

#let PINS_LOADS = 1
#include matmul/common.wgsl

#let STEP = gcd(DEPTH, BLOCKS)
#let STEPS = BLOCKS / STEP
#let WEIGHT_LOADS = ceil_div(TILE_ROWS * STEP, THREADS) // blocks that a thread brings in for each step
#let SUMS_STRIDE = TILE_ROWS / 4 + 1
#let SPANS = TILE_ROWS / SPAN_ROWS
#require PARTS <= STEPS

struct Place { thread: u32, token: u32, row: u32, part: u32 }

#macro take_place()
  #if GROUPED
    if group.y >= tiles.count || !in_shard(tiles.list[group.y].expert) {
      return;
    }
    my_tile = tiles.list[group.y];
    my_expert = my_tile.expert;
    let place = Place(thread, my_tile.first, group.x * TILE_ROWS, 0);
  #else
    let place = Place(thread, group.x * TILE_TOKENS, group.y * TILE_ROWS, group.z);
  #end
#end

fn first_step(part: u32) -> u32 {
  return part * STEPS / PARTS;
}

// The i-th block that this thread brings in: its row of the tile, and its block of the step.
fn weight_task(place: Place, i: u32) -> vec2u {
  let task = (i * THREADS + place.thread) % (TILE_ROWS * STEP);
  return vec2u(task % TILE_ROWS, task / TILE_ROWS);
}

fn has_weight_task(place: Place, i: u32) -> bool {
  return (i + 1) * THREADS <= TILE_ROWS * STEP || i * THREADS + place.thread < TILE_ROWS * STEP;
}

#macro fetch_weights(to, step)
  #unroll i WEIGHT_LOADS
    let task = weight_task(place, i);
    if has_weight_task(place, i) {
      #if GROUPED
        to[i] = load_block(first_row_of(my_expert) + min(place.row + task.x, ROWS - 1), (step) * STEP + task.y);
      #else
        to[i] = load_block(min(place.row + task.x, ROWS - 1), (step) * STEP + task.y);
      #end
    }
  #end
#end

fn product(slot: u32, quad: u32) -> vec4f {
  var sum = bitcast<vec4f>(tile[slot * SUMS_STRIDE + quad]);
  #unroll i ACROSS_DEPTH - 1
    sum += bitcast<vec4f>(tile[((i + 1) * PIECE + slot) * SUMS_STRIDE + quad]);
  #end
  return sum;
}

fn finish_piece(place: Place, piece: u32) {
  // Neighbouring threads write neighbouring bytes: along a row of results, but across the tokens of an operand.
  #let TURNS = ceil_div(PIECE * SPANS, THREADS)
  #macro each_span()
    let task = i * THREADS + place.thread;
    let slot = select(task / SPANS, task % PIECE, EMITS == 1);
    let index = select(task % SPANS, task / PIECE, EMITS == 1);
    #if GROUPED
      let wanted = task < PIECE * SPANS && place.row + index * SPAN_ROWS < ROWS &&
                   place.token + piece_token(piece, slot) < my_tile.end;
    #else
      let wanted = task < PIECE * SPANS && place.row + index * SPAN_ROWS < ROWS;
    #end
  #end
  var spans: array<Span, TURNS>; // all loads before any store, so that they overlap
  var given: array<array<mat2x4f, QUADS>, TURNS>;
  #unroll i TURNS
    #use each_span()
    if wanted {
      spans[i] = place_span(place.token + piece_token(piece, slot), place.row + index * SPAN_ROWS, place.part);
      #unroll quad QUADS
        given[i][quad] = load_given(spans[i], quad, place.part);
      #end
    }
  #end
  workgroupBarrier();
  #unroll i TURNS
    #use each_span()
    if wanted {
      var unit: mat4x4f;
      #unroll quad QUADS
        unit[quad] = finish_quad(spans[i], given[i][quad], slot, index, quad, 1);
      #end
      #if EMITS
        emit_span(spans[i], unit, 0);
      #end
    }
  #end
  workgroupBarrier();
}
