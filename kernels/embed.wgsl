// Starts each token's residual from SCALE times its row of the embedding table. This shard holds ROWS from FIRST_ROW.

#include codes.wgsl
#include step.wgsl
#include weights/read.wgsl

#read latest: array<u32> // the token last sampled in each slot
#write residual: array<vec4f>

@compute @workgroup_size(128)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  var id = tokens[group.x].id;
  if id >= FED {
    id = latest[id - FED];
  }
  let row = id - FIRST_ROW;
  for (var index = thread; index < BLOCKS && row < ROWS; index += 128) {
    let block = opened(load_block(row, index));
    #unroll quad 8
      residual[(group.x * BLOCKS + index) * 8 + quad] = block_values(block, quad) * bitcast<f32>(u32(SCALE));
    #end
  }
}
