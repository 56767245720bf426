// Turns a caller's rows of WIDTH floats into a matmul's operand. A workgroup takes a row.

#include codes.wgsl
#include operand.wgsl
#include emit.wgsl
#include reduce.wgsl
#include onnx/tensor.wgsl

#let UNITS = ceil_div(WIDTH, 32) * 2

#use read_floats(input)
#use workgroup_reduce(greatest, f32, max)

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
        @builtin(local_invocation_index) thread: u32) {
  for (var token = group.x; token < sizes.tokens; token += groups.x) {
    var bound = 0f;
    #if OUT == "f16"
      for (var column = thread; column < WIDTH; column += THREADS) {
        bound = max(bound, abs(input_at(token * WIDTH + column)));
      }
      bound = greatest(thread, bound);
    #end
    for (var unit = thread; unit < UNITS; unit += THREADS) {
      var v: Unit;
      #unroll i 16
        v[i / 4][i % 4] = select(0, input_at(token * WIDTH + min(16 * unit + i, WIDTH - 1)), 16 * unit + i < WIDTH);
      #end
      emit(token, unit, v, bound);
    }
  }
}
