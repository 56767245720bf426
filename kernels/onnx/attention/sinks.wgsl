// The heads' sinks as f32. A smooth softmax without them has sinks of zero.

#include onnx/tensor.wgsl

#if with_given
  #use read_floats(given)
#end
#write sinks: array<f32>

fn widen(head: u32) {
  #if with_given
    sinks[head] = given_at(head);
  #else
    sinks[head] = 0;
  #end
}

#use each(HEADS, widen)
