// Turns a token's residual of WIDTH values into the operand of the next matmul, through an RMS norm if NORM.
// It first adds a block's result, given in PARTS that add up to it, and with PART_NORM through a norm of its own; and
// then with SCALES it multiplies the sum. With GATHER, workgroup i takes the token of row i of the logits, and with
// COPIES makes its residual row i of another.

#let THREADS = 256
#let UNITS = ceil_div(WIDTH, 32) * 2
#let ROUNDS = ceil_div(UNITS, THREADS)
#let WAITS = NORM ? !OUT_DEFERRED : OUT == "f16" // for the sums of the whole row
#include codes.wgsl
#include operand.wgsl
#include emit.wgsl
#include reduce.wgsl

#write residual: array<Unit>
#if NORM
  #read gains: array<Unit>
#end
#if PART_NORM
  #read part_gains: array<Unit>
#end
#if SCALES
  #read scale: f32
#end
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
#use workgroup_reduce(part_total, vec2f, add)

// Rounding to codes would drop a lone NaN, so a row that has overflowed becomes NaN throughout.
fn norm_factor(squares: f32) -> f32 {
  let factor = inverseSqrt(squares / WIDTH + bitcast<f32>(u32(EPSILON)));
  return bitcast<f32>(select(bitcast<u32>(factor), 0x7fc00000, bitcast<u32>(squares) >= 0x7f800000));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  #if GATHER
    let token = rows[group.x].token;
  #else
    let token = group.x;
  #end
  var v: array<Unit, ROUNDS>;
  var added: array<Unit, ROUNDS>;
  var gain: array<Unit, ROUNDS>;
  var part_squares = 0f;
  #unroll i ROUNDS
    let unit = i * THREADS + thread;
    if unit < UNITS {
      v[i] = residual[token * UNITS + unit];
      #unroll part PARTS
        added[i] += parts[(token * PARTS + part) * UNITS + unit];
      #end
      #if NORM
        gain[i] = gains[unit];
      #end
      #if PART_NORM
        part_squares += unit_squares(added[i]);
        added[i] = times_gains(added[i], part_gains[unit]);
      #end
    }
  #end
  var part_factor = 1f;
  #if PART_NORM
    part_factor = norm_factor(part_total(thread, vec2f(part_squares, 0)).x);
  #end

  var squares: vec2f; // before and after the gains
  #unroll i ROUNDS
    let unit = i * THREADS + thread;
    if unit < UNITS {
      #if PARTS
        v[i] += added[i] * part_factor;
        #if SCALES
          v[i] *= scale;
        #end
        residual[token * UNITS + unit] = v[i];
      #end
      #if COPIES
        gathered[group.x * UNITS + unit] = v[i];
      #end
      let before = unit_squares(v[i]);
      #if NORM
        v[i] = times_gains(v[i], gain[i]);
      #end
      #if WAITS
        squares += vec2f(before, unit_squares(v[i]));
      #else
        emit(group.x, unit, v[i], before);
      #end
    }
  #end
  #if WAITS
    squares = total(thread, squares);
    let factor = select(1, norm_factor(squares.x), NORM == 1);
    #unroll i ROUNDS
      let unit = i * THREADS + thread;
      if unit < UNITS {
        emit(group.x, unit, v[i] * factor, sqrt(squares.y) * factor);
      }
    #end
  #end
}
