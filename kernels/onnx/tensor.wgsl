// What the ONNX operators' kernels share: a caller's dense tensors, and the sizes that change from run to run.
// With HALF a node's floats are f16, two to a word, which needs no optional feature. with_NAME says if NAME is given.

#let THREADS = 128
#let PER_WORD = 1 + HALF

// Mirrors dn_sizes in src/onnx/node.h.
struct Sizes {
  count: u32,
  tokens: u32,
  sequences: u32,
  length: u32,
  period: u32,
  positions: u32,
  new_keys: u32,
  keys: u32,
  past_room: u32,
  table_width: u32,
  mask_rows: u32,
  mask_keys: u32,
  given_bias: vec4u,
  bias: vec4u,
  splits: u32,
  tiles: u32,
}

#read sizes: Sizes

// NAME_at(i)
#macro read_floats(name)
  #read name: array<u32>

  fn name##_at(i: u32) -> f32 {
    #if HALF
      return unpack2x16float(name[i / 2] >> (i % 2 * 16)).x;
    #else
      return bitcast<f32>(name[i]);
    #end
  }
#end

// NAME_put(word, count) fills a word of a tensor of `count` floats, of which the i-th is value(i).
#macro write_floats(name, value)
  #write name: array<u32>

  fn name##_put(word: u32, count: u32) {
    #if HALF
      var pair = vec2f(value(2 * word), value(min(2 * word + 1, count - 1)));
      pair = select(pair, sign(pair) * 65504, abs(pair) > vec2f(65504)); // unlike a clamp, this keeps a NaN
      if 2 * word + 1 < count {
        name[word] = pack2x16float(pair);
      } else {
        name[word] = insertBits(name[word], pack2x16float(pair), 0, 16);
      }
    #else
      name[word] = bitcast<u32>(value(word));
    #end
  }
#end

fn words_of(count: u32) -> u32 {
  return (count + HALF) / PER_WORD;
}

// NAME_at(i) of int32 or, if WIDE, of int64, which saturate.
#macro read_indices(name, WIDE)
  #read name: array<i32>

  fn name##_at(i: u32) -> i32 {
    #if WIDE
      let high = name[2 * i + 1];
      return select((high >> 31) ^ 0x7fffffff, name[2 * i], high == name[2 * i] >> 31);
    #else
      return name[i];
    #end
  }
#end

// The entry point: calls task(i) for each i below `total`, on however many workgroups there are.
#macro each(total, task)
  @compute @workgroup_size(THREADS)
  fn main(@builtin(global_invocation_id) id: vec3u, @builtin(num_workgroups) groups: vec3u) {
    for (var i = id.x; i < total; i += groups.x * THREADS) {
      task(i);
    }
  }
#end

// The entry point of a kernel that only fills `output`, whose i-th float is value(i).
#macro fill_output(value)
  #use write_floats(output, value)

  fn fill_word(word: u32) {
    output_put(word, sizes.count);
  }
  #use each(words_of(sizes.count), fill_word)
#end
