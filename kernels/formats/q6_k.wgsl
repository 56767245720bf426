// 256 values in the file are 128 bytes of low bits, 64 of high bits, a signed 8-bit scale for each 16 values, and an
// f16 factor. Each half of them has its four blocks of 32 interleaved.

#let ZERO = 32
#include formats/signed_scales.wgsl

#if REPACKING
  fn source_fields(at: u32, part: u32) -> vec2u {
    return vec2u(source_u16(at + 192 + 2 * part), source_u16(at + 208));
  }

  fn source_codes(at: u32, part: u32, quad: u32) -> u32 {
    let low = source_u32(at + part / 4 * 64 + part % 2 * 32 + 4 * quad) >> (part % 4 / 2 * 4);
    let high = source_u32(at + 128 + part / 4 * 32 + 4 * quad) >> (part % 4 * 2);
    return (low & 0x0f0f0f0f) | ((high & 0x03030303) << 4);
  }
#end
