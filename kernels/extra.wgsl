// Makes one layer's share of a token's per-layer embedding, WIDTH values: see dn_extra_embedding in
// src/format/description.h. It leaves the share's direction and its length apart, so that the gated values have a bound.
// With GATHER, the workgroups of row i of the logits take that row's token.

#let THREADS = 64
#let PADDED = ceil_div(WIDTH, 32) * 32
#let ROUNDS = ceil_div(PADDED, THREADS)
#include codes.wgsl
#include reduce.wgsl

#read embedded: array<f32>  // [token][STRIDE], of which each layer has WIDTH
#read projected: array<f32> // the same
#read gains: array<f32>
#write directions: array<f32> // [layer][token][PADDED]
#write lengths: array<f32>    // [layer][token]
#if GATHER
  #include sample/rows.wgsl
#end

fn add(a: f32, b: f32) -> f32 {
  return a + b;
}
#use workgroup_reduce(projected_total, f32, add)
#use workgroup_reduce(share_total, f32, add)

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
        @builtin(local_invocation_index) thread: u32) {
  #if GATHER
    let token = rows[group.x].token;
  #else
    let token = group.x;
  #end
  var given: array<vec3f, ROUNDS>;
  var squares = 0f;
  #unroll i ROUNDS
    let channel = min(i * THREADS + thread, WIDTH - 1);
    let at = token * STRIDE + group.y * WIDTH + channel;
    given[i] = select(vec3f(), vec3f(projected[at], gains[channel], embedded[at]), i * THREADS + thread < WIDTH);
    squares += given[i].x * given[i].x;
  #end
  let factor = inverseSqrt(projected_total(thread, squares) / WIDTH + bitcast<f32>(u32(EPSILON)));
  var share: array<f32, ROUNDS>;
  squares = 0;
  #unroll i ROUNDS
    share[i] = (given[i].x * factor * given[i].y + given[i].z) * sqrt(0.5);
    squares += share[i] * share[i];
  #end
  let length = sqrt(share_total(thread, squares));
  let place = group.y * (arrayLength(&lengths) / groups.y) + group.x;
  #unroll i ROUNDS
    if i * THREADS + thread < PADDED {
      directions[place * PADDED + i * THREADS + thread] = share[i] * reciprocal(length);
    }
  #end
  if thread == 0 {
    lengths[place] = length;
  }
}
