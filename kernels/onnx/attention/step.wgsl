// Writes what the host tells attention about an engine's step: tokens, tiles and pages. See src/ops/step.h.
//
// Each sequence has PAGES pages of its own. After the real tokens come two that see no key, and the tiles that the runs
// leave over are empty ones that lie between those.

#let WRITES_TOKENS = 1
#include step.wgsl
#include onnx/tensor.wgsl
#include onnx/attention/run.wgsl

#read runs: array<Run>
#write tiles: array<vec2u>
#write pages: array<u32>
#if with_position_ids
  #use read_indices(position_ids, WIDE_IDS)
#end

// The last run that starts at or before a token, or a tile.
#macro search(name, field)
  fn name(index: u32) -> u32 {
    var range = vec2u(0, sizes.sequences + 1);
    while range.y - range.x > 1 {
      let middle = (range.x + range.y) / 2;
      range = select(vec2u(range.x, middle), vec2u(middle, range.y), field(runs[middle]) <= index);
    }
    return range.x;
  }
#end

fn token_start(run: Run) -> u32 {
  return run.first_token;
}

fn tile_start(run: Run) -> u32 {
  return run.first_tile;
}

#use search(run_of_token, token_start)
#use search(run_of_tile, tile_start)

fn token_at(index: u32) -> Token {
  var token: Token;
  token.splits = sizes.splits;
  token.sequence = run_of_token(index);
  if token.sequence == sizes.sequences {
    return token;
  }
  let run = runs[token.sequence];
  let row = index - run.first_token;
  token.position = run.past + row;
  token.rotary = token.position;
  #if with_position_ids
    token.rotary = u32(clamp(position_ids_at(index * (1 - run.prompt)), 0, i32(sizes.positions))) + row * run.prompt;
  #end
  token.end_key = select(run.keys, min(token.position + 1, run.keys), CAUSAL == 1);
  token.first_key = min(window_start(token.position), token.end_key);
  let bias = max(sizes.bias, vec4u(1)); // an axis of one serves all
  token.bias = (token.sequence % bias.x * bias.y * bias.z + row % bias.z) * bias.w;
  token.bias_stride = select(bias.z * bias.w, 0, bias.y == 1);
  return token;
}

fn tile_at(index: u32) -> vec2u {
  let run = runs[run_of_tile(index)];
  let first = run.first_token * GROUP + (index - run.first_tile) * ROWS;
  let end = (run.first_token + run.tokens) * GROUP;
  return select(vec2u(sizes.tokens * GROUP + 1), vec2u(first, min(first + ROWS, end)), first < end);
}

fn describe(i: u32) {
  if i < sizes.tokens + 2 {
    tokens[i] = token_at(i);
  }
  if i < sizes.tiles {
    tiles[sizes.tiles - 1 - i] = tile_at(i); // those with the most keys first
  }
  if i < arrayLength(&pages) {
    pages[i] = min(i % SEQUENCES, SEQUENCES - 2) * PAGES + min(i / SEQUENCES, PAGES - 1);
  }
}

#use each(max(max(sizes.tokens + 2, sizes.tiles), arrayLength(&pages)), describe)
