// Routes one token of a grouped step, and counts each expert's pairs.

#let THREADS = 64
#include experts/routes.wgsl
#include experts/top.wgsl

#write routes: array<Route>
#write counts: array<atomic<u32>>

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let token = group.x;
  choose_experts(thread, token);
  if thread < USED {
    let expert = chosen[thread];
    routes[token * USED + thread] = Route(expert, chosen_weight(token, thread), atomicAdd(&counts[expert], 1));
  }
}
