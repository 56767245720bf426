// 256 values in the file are a 4-bit scale and minimum for each 16 of them, the codes of four blocks of 32 at a time,
// and the f16 factors of scales and minimums.

#let ZERO = 0
#let OFFSETS = 1

fn block_affine(block: Block) -> vec4f {
  let factors = unpack2x16float(block_common(block)) * vec2f(1, -1);
  return vec4f((vec4u(block_field(block)) >> vec4u(0, 8, 4, 12)) & vec4u(15)) * factors.xxyy;
}

#if REPACKING
  fn source_fields(at: u32, part: u32) -> vec2u {
    return vec2u(source_u16(at + 2 * part), source_u32(at + 80));
  }

  fn source_codes(at: u32, part: u32, quad: u32) -> u32 {
    return (source_u32(at + 16 + part / 4 * 32 + 4 * quad) >> (part % 4 * 2)) & 0x03030303;
  }
#end
