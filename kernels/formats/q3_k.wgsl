// 256 values in the file are 32 bytes of third bits; the low bits of four blocks of 32 at a time; for each 16 values,
// four low and then two high bits of a scale that is 32 too large; and an f16 factor.

#let ZERO = 4
#include formats/signed_scales.wgsl

#if REPACKING
  fn source_fields(at: u32, part: u32) -> vec2u {
    let low = (source_u16(at + 96 + part % 4 * 2) >> (part / 4 * 4)) & 0x0f0f;
    let high = (source_u16(at + 104 + part % 2 * 2) >> (part / 2 * 2)) & 0x0303;
    // Each byte less 32, with no borrow between them.
    return vec2u(((low | (high << 4)) + 0x6060) ^ 0x8080, source_u16(at + 108));
  }

  fn source_codes(at: u32, part: u32, quad: u32) -> u32 {
    let low = source_u32(at + 32 + part / 4 * 32 + 4 * quad) >> (part % 4 * 2);
    return (low & 0x03030303) | (((source_u32(at + 4 * quad) >> part) & 0x01010101) << 2);
  }
#end
