// Loads blocks of the matrix bound as `weights`.

#include weights/layout.wgsl

// NVIDIA's compiler moves a load from a read-only buffer down to its use, past barriers and into the next turn of a
// loop, which undoes all prefetching. A load from a writable one stays where it is.
#default PINS_LOADS = 0
#if PINS_LOADS
  #write weights: array<vec4u>
#else
  #read weights: array<vec4u>
#end

// The u32 at `first + onwards`. Only `onwards`, a multiple of 4, differs between a row's blocks: kept apart from the
// rest, it becomes a constant offset.
fn weight_u32(first: u32, onwards: u32) -> u32 {
  return weights[first / 4 + onwards / 4][first % 4];
}

fn load_block(row: u32, index: u32) -> Block {
  var block: Block;
  #unroll i LOW_WORDS
    block.low[i] = weights[low_at(row, index, i)];
  #end
  #unroll i HIGH_U32S
    block.high[i] = weight_u32(high_at(row, 0, i), high_at(0, index, 0) - HIGH_AT);
  #end
  #unroll i FIELD_U32S
    block.field[i] = weight_u32(field_at(row, 0) + i, field_at(0, index) - FIELD_AT);
  #end
  #if COMMON
    block.common_field = weight_u32(common_at(row, 0), common_at(0, index) - COMMON_AT);
  #end
  block.row = row;
  return block;
}
