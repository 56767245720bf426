// What a matmul needs to work on experts. Its shard is a stack of SHARD_EXPERTS from FIRST_EXPERT on, each of ROWS rows
// and RESULT_WIDTH results, or a USED-th of that where slots lie side by side. MIXES marks the down matrix.
//
// GROUPED: the tiled kernels' tokens are the rows that routes.wgsl describes, and a workgroup takes a tile from the
//   list. Down stores a weighted row for each pair, for a norm to add up.
// DIRECT: the vector kernel takes one token. Gate and up have workgroups for each slot, which all choose the experts
//   themselves, since that is quicker than a dispatch. The slots' results alternate by blocks in one long row, which
//   down reads as it would any other: each block meets the weights of its own expert.
//
// Biases are [expert][result] for down, and [expert][gate, up][result] otherwise.

#include experts/routes.wgsl

#let WHOLE = SHARD_EXPERTS == EXPERTS

fn in_shard(expert: u32) -> bool {
  return WHOLE == 1 || expert - FIRST_EXPERT < SHARD_EXPERTS;
}

// In the shard. An expert of another shard gets rows that are safe to read.
fn first_row_of(expert: u32) -> u32 {
  return select(0, (expert - FIRST_EXPERT) * ROWS, in_shard(expert));
}

#if GROUPED
  #read tiles: Tiles
  #if MIXES
    #read members: array<Member>
  #end
#elif MIXES
  #read routes: array<Route>
#else
  #write routes: array<Route>
  #include experts/top.wgsl
#end

// The workgroup's own, except where DIRECT MIXES.
var<private> my_expert: u32;
var<private> my_slot: u32;
var<private> my_tile: Tile;

#macro take_slot(token)
  choose_experts(thread, token);
  my_slot = group.z;
  if group.y == 0 && thread == 0 {
    routes[token * USED + my_slot] = Route(chosen[my_slot], chosen_weight(token, my_slot), 0);
  }
  #if WHOLE
    my_expert = chosen[my_slot];
  #else
    let expert = workgroupUniformLoad(&chosen[group.z]);
    if !in_shard(expert) {
      return;
    }
    my_expert = expert;
  #end
#end

// Moves a span from where a dense matmul would put it.
fn route_span(dense: Span) -> Span {
  var span = dense;
  span.own_column = dense.column;
  #if GROUPED && MIXES
    let member = members[span.token];
    span.at = (member.pair * RESULT_WIDTH + span.column) / 4;
    span.weight = member.weight;
  #elif DIRECT && !MIXES
    span.column = (span.column / 32 * USED + my_slot) * 32 + span.column % 32;
    span.at = (span.token * RESULT_WIDTH + span.column) / 4;
  #end
  return span;
}

#if BIAS
  fn expert_bias(span: Span, quad: u32) -> mat2x4f {
    let at = span.own_column / 4 + quad;
    var sum: mat2x4f;
    #if !MIXES
      #let QUADS_EACH = ROWS / (1 + PAIRED) / 4
      sum = mat2x4f(bias[2 * my_expert * QUADS_EACH + at], bias[(2 * my_expert + 1) * QUADS_EACH + at]);
    #elif GROUPED
      sum[0] = span.weight * scaled(bias[my_expert * (ROWS / 4) + at]);
    #else
      #unroll slot USED
        let route = routes[span.token * USED + slot];
        sum[0] += route.weight * scaled(bias[route.expert * (ROWS / 4) + at]);
      #end
    #end
    return sum;
  }
#end
