// Gates one layer's share of a token's per-layer embedding, WIDTH values, and emits it: see dn_extra_embedding in
// src/format/description.h. A thread takes one unit. With GATHER, workgroup i takes the token of row i of the logits.

#let UNITS = ceil_div(WIDTH, 32) * 2
#let THREADS = ceil_div(UNITS, 16) * 16
#include activation.wgsl
#include codes.wgsl
#include operand.wgsl
#include emit.wgsl
#include reduce.wgsl

#read gates: array<Unit>    // [token][part][unit]
#read embedded: array<f32>  // [token][STRIDE], of which each layer has WIDTH
#read projected: array<f32> // the same
#read gains: array<Unit>
#read layer: u32
#if GATHER
  #include sample/rows.wgsl
#end

fn add(a: f32, b: f32) -> f32 {
  return a + b;
}
#use workgroup_reduce(projected_total, f32, add)
#use workgroup_reduce(gated_total, f32, add)

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  #if GATHER
    let token = rows[group.x].token;
  #else
    let token = group.x;
  #end
  let unit = min(thread, UNITS - 1);
  var gate = Unit();
  #unroll part PARTS
    gate += gates[(group.x * PARTS + part) * UNITS + unit];
  #end
  var from_table: Unit;
  var from_residual: Unit;
  #unroll i 16
    let at = token * STRIDE + layer * WIDTH + min(16 * thread + i, WIDTH - 1);
    from_table[i / 4][i % 4] = select(0, embedded[at], 16 * thread + i < WIDTH);
    from_residual[i / 4][i % 4] = select(0, projected[at], 16 * thread + i < WIDTH);
  #end
  let gained = times_gains(from_residual, gains[unit]);
  let squares = projected_total(thread, unit_squares(from_residual));
  var v = (gained * inverseSqrt(squares / WIDTH + bitcast<f32>(u32(EPSILON))) + from_table) * sqrt(0.5);
  #unroll i 4
    v[i] = gated(gate[i], v[i]);
  #end
  var bound = 0f;
  #if OUT == "f16"
    bound = sqrt(gated_total(thread, unit_squares(v)));
  #end
  if thread < UNITS {
    emit(group.x, unit, v, bound);
  }
}
