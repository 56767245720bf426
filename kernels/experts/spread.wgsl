// Copies one token's row of an operand to the rows of its pairs. The pair that starts a tile of TILE_TOKENS rows lists
// that tile. Rows that pad an expert keep whatever they held: no result that is stored depends on them.

#let THREADS = 128
#include operand.wgsl
#include experts/routes.wgsl

#read input: array<vec4u>
#read routes: array<Route>
#read counts: array<u32>
#write output: array<vec4u>
#write members: array<Member>
#write tiles: Tiles

var<workgroup> sizes: array<vec2u, EXPERTS>; // in rows, and in tiles
var<workgroup> rows: array<u32, USED>;

fn sizes_before(expert: u32) -> vec2u {
  var sum: vec2u;
  for (var i = 0u; i < expert; i++) {
    sum += sizes[i];
  }
  return sum;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let token = group.x;
  for (var expert = thread; expert < EXPERTS; expert += THREADS) {
    sizes[expert] = vec2u((counts[expert] + 15) / 16 * 16, (counts[expert] + TILE_TOKENS - 1) / TILE_TOKENS);
  }
  workgroupBarrier();
  if thread < USED {
    let pair = token * USED + thread;
    let route = routes[pair];
    let start = sizes_before(route.expert);
    let row = start.x + route.place;
    rows[thread] = row;
    members[row] = Member(pair, route.weight);
    if route.place % TILE_TOKENS == 0 {
      tiles.list[start.y + route.place / TILE_TOKENS] = Tile(route.expert, row, start.x + counts[route.expert]);
    }
  } else if token == 0 && thread == THREADS - 1 {
    tiles.count = sizes_before(EXPERTS).y;
  }
  workgroupBarrier();
  for (var word = thread; word < IN_WORDS; word += THREADS) {
    let value = input[operand_word(token, word, IN_WORDS, IN_TILE)];
    #unroll slot USED
      output[operand_word(rows[slot], word, OUT_WORDS, OUT_TILE)] = value;
    #end
  }
}
