// Q4_K, and Q5_K with its fifth bits. 256 values in the file are two f16 factors, 12 bytes that hold a 6-bit scale and
// minimum for each block of 32, 32 bytes of fifth bits if there are any, and the codes of two blocks at a time.

#let ZERO = 0
#let OFFSETS = 1
#let ONE_SCALE = 1

fn block_affine(block: Block) -> vec4f {
  let field = block_field(block);
  return (unpack2x16float(block_common(block)) * vec2f(f32(field & 0xff), -f32((field >> 8) & 0xff))).xxyy;
}

#if REPACKING
  fn source_fields(at: u32, part: u32) -> vec2u {
    let first = vec2u(source_u8(at + 4 + part % 4), source_u8(at + 8 + part % 4));
    let last = source_u8(at + 12 + part % 4);
    let pair = select(first & vec2u(63), vec2u(last & 15, last >> 4) | ((first >> vec2u(6)) << vec2u(4)), part >= 4);
    return vec2u(pair.x | (pair.y << 8), source_u32(at));
  }

  fn source_codes(at: u32, part: u32, quad: u32) -> u32 {
    let low = (source_u32(at + 16 + 32 * HIGH_U32S + part / 2 * 32 + 4 * quad) >> (part % 2 * 4)) & 0x0f0f0f0f;
    return low | (((source_u32(at + 16 + 4 * quad) >> part) & (0x01010101 * HIGH_U32S)) << 4);
  }
#end
