// The RMS norm of input + skip + bias, in rows of WIDTH. A workgroup takes a row, or two if they share a word.

#include onnx/tensor.wgsl
#include reduce.wgsl

#let TOGETHER = 1 + HALF * (WIDTH % 2)

#use read_floats(input)
#use read_floats(gains)
#if with_skip
  #use read_floats(skip)
#end
#if with_bias
  #use read_floats(bias)
#end
#use write_floats(output, normed)
#if with_sum
  #use write_floats(sum, summed)
#end

var<private> factors: vec2f;

fn summed(i: u32) -> f32 {
  var value = input_at(i);
  #if with_skip
    value += skip_at(i % sizes.period);
  #end
  #if with_bias
    value += bias_at(i % WIDTH);
  #end
  return value;
}

fn normed(i: u32) -> f32 {
  return summed(i) * factors[i / WIDTH % TOGETHER] * gains_at(i % WIDTH);
}

fn add(a: vec2f, b: vec2f) -> vec2f {
  return a + b;
}
#use workgroup_reduce(total, vec2f, add)

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
        @builtin(local_invocation_index) thread: u32) {
  for (var row = group.x * TOGETHER; row < sizes.tokens; row += groups.x * TOGETHER) {
    let end = min(row + TOGETHER, sizes.tokens) * WIDTH;
    var squares: vec2f;
    for (var i = row * WIDTH + thread; i < end; i += THREADS) {
      let value = summed(i);
      squares[i / WIDTH % TOGETHER] += value * value;
    }
    factors = inverseSqrt(total(thread, squares) / WIDTH + bitcast<f32>(u32(EPSILON)));
    for (var word = words_of(row * WIDTH) + thread; word < words_of(end); word += THREADS) {
      output_put(word, sizes.count);
      #if with_sum
        sum_put(word, sizes.count);
      #end
    }
  }
}
