// Joins the attention bias and the key padding mask into one f32 table of the shape sizes.bias.
// The mask is each sequence's number of keys, if MASK_LENGTHS, or [sequence][mask_rows][mask_keys] with 0 for padding.

#include onnx/tensor.wgsl

#if with_given
  #use read_floats(given)
#end
#if with_mask
  #read mask: array<i32>
#end
#write joined: array<f32>

fn join(i: u32) {
  let shape = sizes.bias;
  let key = i % shape.w;
  let row = i / shape.w % shape.z;
  let head = i / shape.w / shape.z % shape.y;
  let sequence = i / shape.w / shape.z / shape.y;
  var sum = 0f;
  #if with_given
    let own = sizes.given_bias;
    sum = given_at(((sequence % own.x * own.y + head) * own.z + row) * own.w + key);
  #end
  #if with_mask
    #if MASK_LENGTHS
      let seen = i32(key) < mask[sequence];
    #else
      let seen = mask[(sequence * sizes.mask_rows + row % sizes.mask_rows) * sizes.mask_keys + key] > 0;
    #end
    sum += select(bitcast<f32>(u32(FILTER)), 0, seen);
  #end
  joined[i] = sum;
}

#use each(sizes.bias.x * sizes.bias.y * sizes.bias.z * sizes.bias.w, join)
