// ONNX's MatMulNBits: codes of 2, 4 or 8 bits, with a scale of SCALE_BYTES for each NBITS_BLOCK of them and, if
// OFFSETS, a zero point. A field holds a block's one or two scales, then a byte for each zero point.

#let ZERO = BITS == 2 ? 2 : BITS == 4 ? 8 : 128
#let SIDES = NBITS_BLOCK == 16 ? 2 : 1 // halves of a block that have a scale of their own
#let ONE_SCALE = SIDES == 1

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
  fn apart_fields(row: vec3u, index: u32) -> array<u32, FIELD_ROOM> {
    var field: array<u32, FIELD_ROOM>;
    #unroll side SIDES
      let group = min(32 * index + 16 * side, COLS - 1) / NBITS_BLOCK;
      #if SCALE_BYTES == 2
        field[0] |= source_u16(row.y + 2 * group) << (16 * side);
      #else
        field[side] = source_u32(row.y + 4 * group);
      #end
      #if OFFSETS
        #let BYTE = SIDES * SCALE_BYTES + side
        field[BYTE / 4] |= source_nbits(row.z, group) << (BYTE % 4 * 8);
      #end
    #end
    return field;
  }
#end
