// GatherBlockQuantized. For the gather the table is [any][ENTRIES][INNER] codes; an index outside it gives zeros.

#include onnx/tensor.wgsl

#use read_indices(indices, WIDE_IDS)

// The entry that the i-th result comes from, or a number from ENTRIES on.
fn entry_of(i: u32) -> u32 {
  let index = indices_at(i / INNER % sizes.tokens);
  return u32(select(index, index + ENTRIES, index < 0));
}

#if PREPARED
  // The table is a matrix of the engine's, of which this shard holds ROWS from FIRST_ROW. The first writes the zeros.
  #include codes.wgsl
  #include weights/read.wgsl

  #use write_floats(output, decoded)
  var<private> values: array<vec4f, 8>;

  fn decoded(i: u32) -> f32 {
    return values[i % INNER % 32 / 4][i % INNER % 4];
  }

  fn gather_block(task: u32) {
    let first = task / BLOCKS * INNER + task % BLOCKS * 32;
    let entry = entry_of(first);
    if entry < ENTRIES && entry - FIRST_ROW < ROWS {
      let block = opened(load_block(entry - FIRST_ROW, task % BLOCKS));
      #unroll quad 8
        values[quad] = block_values(block, quad);
      #end
    } else if entry >= ENTRIES && FIRST_ROW == 0 {
      values = array<vec4f, 8>();
    } else {
      return;
    }
    for (var word = words_of(first); word < words_of(min(first + 32, (task / BLOCKS + 1) * INNER)); word++) {
      output_put(word, sizes.count);
    }
  }

  #use each(sizes.tokens * BLOCKS, gather_block)
#else
  // For the scales it is [any][SPAN][STRIDE], in blocks of BLOCK along the middle axis. Zero points are packed like
  // the codes, with room for ZERO_BLOCKS along that axis.
  #macro read_codes(name)
    #read name: array<u32>

    fn name##_at(i: u32) -> f32 {
      let word = name[i / (32 / BITS)];
      #if SIGNED
        return f32(extractBits(bitcast<i32>(word), i % (32 / BITS) * BITS, BITS));
      #else
        return f32(extractBits(word, i % (32 / BITS) * BITS, BITS));
      #end
    }
  #end

  #use read_codes(table)
  #use read_floats(scales)
  #if with_zero_points
    #use read_codes(zero_points)
  #end

  fn gathered(i: u32) -> f32 {
    let entry = entry_of(i);
    if entry >= ENTRIES {
      return 0;
    }
    let at = (i / INNER / sizes.tokens * ENTRIES + entry) * INNER + i % INNER;
    let outer = at / STRIDE / SPAN;
    let within = at / STRIDE % SPAN / BLOCK * STRIDE + at % STRIDE;
    #let SCALE_BLOCKS = ceil_div(SPAN, BLOCK)
    #if with_zero_points
      let zero = zero_points_at(outer * ZERO_BLOCKS * STRIDE + within);
    #else
      let zero = f32(DEFAULT_ZERO);
    #end
    return (table_at(at) - zero) * scales_at(outer * SCALE_BLOCKS * STRIDE + within);
  }

  #use fill_output(gathered)
#end
