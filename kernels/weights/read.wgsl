// Loads blocks of the matrix bound as `weights`.

#include weights/layout.wgsl

#read weights: array<vec4u>
#if QUANTIZED
  #read weight_fields: array<u32> // the same buffer
#end

fn load_block(row: u32, index: u32) -> Block {
  var block: Block;
  #unroll i LOW_WORDS
    block.low[i] = weights[low_at(row, index, i)];
  #end
  #unroll i HIGH_U32S
    block.high[i] = weight_fields[high_at(row, index, i)];
  #end
  #unroll i FIELD_U32S
    block.field[i] = weight_fields[field_at(row, index) + i] >> (row * FIELD_BYTES % 4 * 8);
  #end
  #if COMMON
    block.common_field = weight_fields[common_at(row, index)];
  #end
  return block;
}
