// Emits a token's row of `values`, which is WIDTH wide. With GATES, it first norms and gates each head of a delta net.

#let THREADS = 256
#let UNITS = ceil_div(WIDTH, 16)
#let ROUNDS = ceil_div(UNITS, THREADS)
#include codes.wgsl
#include operand.wgsl
#include emit.wgsl
#include reduce.wgsl

#read values: array<Unit>
#if GATES
  #let HEAD_UNITS = VALUE_SIZE / 16
  #include recurrent/gates.wgsl
  #include mixer_inputs.wgsl
  #read weights: array<Unit>
  var<workgroup> squares: array<f32, UNITS>;
#end

#use workgroup_reduce(greatest, f32, max)

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let token = group.x;
  var row: array<Unit, ROUNDS>;
  #unroll i ROUNDS
    let unit = i * THREADS + thread;
    if unit < UNITS {
      row[i] = values[token * UNITS + unit];
      #if GATES
        var z: Unit;
        #unroll quad 4
          z[quad] = projected(token, Z_AT / 4 + 4 * unit + quad);
        #end
        let gains = weights[GAINS_AT / 16 + unit % HEAD_UNITS];
        squares[unit] = unit_squares(row[i]);
        row[i] = times_gains(times_gains(row[i], gains), Unit(silu(z[0]), silu(z[1]), silu(z[2]), silu(z[3])));
      #end
    }
  #end
  #if GATES
    workgroupBarrier();
  #end
  var most: vec4f;
  #unroll i ROUNDS
    #if GATES
      let first = min(i * THREADS + thread, UNITS - 1) / HEAD_UNITS * HEAD_UNITS;
      var total = 0f;
      #unroll j HEAD_UNITS
        total += squares[first + j];
      #end
      row[i] *= norm_factor(total);
    #end
    most = max(most, max(max(abs(row[i][0]), abs(row[i][1])), max(abs(row[i][2]), abs(row[i][3]))));
  #end
  var bound = max(max(most.x, most.y), max(most.z, most.w));
  #if OUT == "f16"
    bound = greatest(thread, bound);
  #end
  #unroll i ROUNDS
    if i * THREADS + thread < UNITS {
      emit(token, i * THREADS + thread, row[i], bound);
    }
  #end
}
