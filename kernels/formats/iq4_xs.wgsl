// 256 values in the file are an f16 factor; for each block of 32, two high and then four low bits of a scale that is
// 32 too large; and the codes.

#include formats/iq4.wgsl
#let ONE_SCALE = 1

fn block_affine(block: Block) -> vec4f {
  let scale = signed_pair(block_field(block)).x * unpack2x16float(block_common(block)).x;
  return vec4f(scale, scale, 0, 0);
}

#if REPACKING
  fn source_fields(at: u32, part: u32) -> vec2u {
    let scale = extractBits(source_u32(at + 4), 4 * part, 4) | (extractBits(source_u16(at + 2), 2 * part, 2) << 4);
    return vec2u((scale - 32) & 0xff, source_u16(at));
  }

  fn source_codes(at: u32, part: u32, quad: u32) -> u32 {
    return source_nibbles(at + 8 + 16 * part, quad);
  }
#end
