// Picks the best of what sample/scan.wgsl found. Where that ends the row's sampling, it records the token.

#include sample/common.wgsl
#include reduce.wgsl
#use workgroup_reduce(best_of, Best, better)
#require GROUPS <= THREADS

#read found: array<Best>
#write states: array<State>
#write counts: array<u32>
#write latest: array<u32> // [slot]

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let row = rows[group.y];
  var best = Best(LOWEST, VOCABULARY - 1, 0);
  if thread < GROUPS {
    best = found[group.y * GROUPS + thread];
  }
  best = best_of(thread, best);
  if thread != 0 {
    return;
  }
  #if !DRAW
    states[group.y] = State(best, min(depth(row.floor, 0), BINS * BINS - 1), 0, 0);
  #end
  if (row.inverse_temperature != 0) == (DRAW == 1) {
    let likeliest = states[group.y].best;
    var id = select(best.id, NOTHING_ALLOWED, likeliest.logit <= LOWEST);
    id = select(id, NOT_A_NUMBER, likeliest.id == NOT_A_NUMBER);
    latest[row.slot] = id;
    if penalized(row) && id < VOCABULARY {
      counts[row.slot * STRIDE + id] += 2;
    }
  }
}
