// Turns a token's residual of WIDTH values into the operand of the next matmul, through an RMS norm.
// It first adds the PARTS results of a matmul that was split along its columns. With GATHER, workgroup i takes the
// token of row i of the logits, and with COPIES makes its residual row i of another.

#let THREADS = 256
#let UNITS = ceil_div(WIDTH, 32) * 2
#let ROUNDS = ceil_div(UNITS, THREADS)
#include codes.wgsl
#include operand.wgsl
#include emit.wgsl
#include reduce.wgsl

#write residual: array<Unit>
#read gains: array<Unit>
#if PARTS
  #read parts: array<Unit> // [token][part][unit]
#end
#if GATHER
  #include sample/rows.wgsl
#end
#if COPIES
  #write gathered: array<Unit>
#end

fn add(a: vec2f, b: vec2f) -> vec2f {
  return a + b;
}
#use workgroup_reduce(total, vec2f, add)

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  #if GATHER
    let token = rows[group.x].token;
  #else
    let token = group.x;
  #end
  var gained: array<Unit, ROUNDS>;
  var squares: vec2f; // before and after the gains
  #unroll i ROUNDS
    let unit = i * THREADS + thread;
    if unit < UNITS {
      var v = residual[token * UNITS + unit];
      let gain = gains[unit];
      #unroll part PARTS
        v += parts[(token * PARTS + part) * UNITS + unit];
      #end
      #if PARTS
        residual[token * UNITS + unit] = v;
      #end
      #if COPIES
        gathered[group.x * UNITS + unit] = v;
      #end
      #if OUT_DEFERRED
        emit(group.x, unit, times_gains(v, gain), unit_squares(v));
      #else
        gained[i] = times_gains(v, gain);
        squares += vec2f(unit_squares(v), unit_squares(gained[i]));
      #end
    }
  #end
  #if !OUT_DEFERRED
    squares = total(thread, squares);
    let factor = inverseSqrt(squares.x / WIDTH + bitcast<f32>(u32(EPSILON)));
    #unroll i ROUNDS
      let unit = i * THREADS + thread;
      if unit < UNITS {
        emit(group.x, unit, gained[i] * factor, sqrt(squares.y) * factor);
      }
    #end
  #end
}
