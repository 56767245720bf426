// ONNX's MatMulNBits: codes of 2, 4 or 8 bits, with a scale of SCALE_BYTES for each NBITS_BLOCK of them and, if
// OFFSETS, a zero point. A field holds a block's one or two scales, then a byte for each zero point.
//
// A row of the source is its codes from the low bits up, its scales from SCALES_AT, and its packed zero points from
// ZEROS_AT.

#let ZERO = BITS == 2 ? 2 : BITS == 4 ? 8 : 128
#let SIDES = NBITS_BLOCK == 16 ? 2 : 1 // halves of a block that have a scale of their own

fn block_affine(block: Block) -> vec4f {
  var map: vec4f;
  #unroll side 2
    #let OWN = side % SIDES
    #if SCALE_BYTES == 2
      map[side] = unpack2x16float(block_field(block))[OWN];
    #else
      map[side] = bitcast<f32>(block.field[OWN]);
    #end
    #if OFFSETS
      #let BYTE = SIDES * SCALE_BYTES + OWN
      map[2 + side] = map[side] * (ZERO - f32((block.field[BYTE / 4] >> (BYTE % 4 * 8)) & 0xff));
    #end
  #end
  return map;
}

#if REPACKING
  #let MASK = 2 * ZERO - 1

  fn source_nbits(at: u32, index: u32) -> u32 {
    return (source_u8(at + index * BITS / 8) >> (index * BITS % 8)) & MASK;
  }

  // Past the last column it repeats what came before, which is finite and meets only zeros.
  fn nbits_block(row: u32, index: u32) -> Block {
    let at = row * SOURCE_BYTES;
    var block: Block;
    #unroll side SIDES
      let group = min(32 * index + 16 * side, COLS - 1) / NBITS_BLOCK;
      #if SCALE_BYTES == 2
        block.field[0] |= source_u16(at + SCALES_AT + 2 * group) << (16 * side);
      #else
        block.field[side] = source_u32(at + SCALES_AT + 4 * group);
      #end
      #if OFFSETS
        #let BYTE = SIDES * SCALE_BYTES + side
        block.field[BYTE / 4] |= source_nbits(at + ZEROS_AT, group) << (BYTE % 4 * 8);
      #end
    #end
    #unroll quad 8
      var codes = 0u;
      for (var i = 0u; i < 4; i++) {
        codes |= source_nbits(at, min(32 * index + 4 * quad + i, COLS - 1)) << (8 * i);
      }
      add_codes(&block, quad, codes);
    #end
    return block;
  }
#end
