// Turns the engine's f32 results, [token][part][STRIDE], into a caller's rows of WIDTH: adds the parts and the bias,
// and takes the first PIECE columns of every PADDED_PIECE.

#include onnx/tensor.wgsl

#read results: array<f32>
#if with_bias
  #use read_floats(bias)
#end

fn exported(i: u32) -> f32 {
  let column = i % WIDTH;
  var sum = 0f;
  #unroll part PARTS
    sum += results[(i / WIDTH * PARTS + part) * STRIDE + column / PIECE * PADDED_PIECE + column % PIECE];
  #end
  #if with_bias
    sum += bias_at(column);
  #end
  return sum;
}

#use fill_output(exported)
