// Where a kernel that sees only a part of each row puts the mixer's finished results, which are WIDTH wide.
// An f16 operand needs a bound on the whole row, so then they go to `values`, for recurrent/finish.wgsl.

#let UNITS = ceil_div(WIDTH, 16)
#include codes.wgsl
#include operand.wgsl

#if OUT == "f16"
  alias Unit = mat4x4f;
  #write values: array<Unit> // [token][unit]
#else
  #include emit.wgsl
#end

fn put_result(token: u32, unit: u32, v: Unit) {
  #if OUT == "f16"
    values[token * UNITS + unit] = v;
  #else
    emit(token, unit, v, 0);
  #end
}
