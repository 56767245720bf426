// What Q4_0, Q4_1, Q5_0, Q5_1, Q8_0 and IQ4_NL share. A block of 32 in the file is an f16 scale, an f16 offset if
// OFFSETS, a u32 of fifth bits if there are any, and the codes.

#let ONE_SCALE = 1

fn block_affine(block: Block) -> vec4f {
  return unpack2x16float(block_field(block)).xxyy;
}

#if REPACKING
  fn source_fields(at: u32, part: u32) -> vec2u {
    return vec2u(select(source_u16(at), source_u32(at), OFFSETS == 1), 0);
  }

  fn source_codes(at: u32, part: u32, quad: u32) -> u32 {
    #if BITS == 8
      return source_u32(at + 2 + 4 * quad) ^ 0x80808080;
    #else
      let low = source_nibbles(at + FIELD_BYTES + 4 * HIGH_U32S, quad);
      let fifth = (source_u32(at + FIELD_BYTES) >> (4 * quad)) & (15 * HIGH_U32S);
      return low | ((fifth * 0x02040810) & 0x10101010); // the product carries bit i to bit 4 of byte i
    #end
  }
#end
