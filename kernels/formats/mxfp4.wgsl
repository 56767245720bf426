// 32 floats of four bits (E2M1) and a byte e that scales them by 2^(e - 127). In GGUF that byte comes first; in
// safetensors it lies apart. Levels are twice the floats, which makes them whole, plus ZERO, which keeps them to 5 bits.

#let ZERO = 12
#let OFFSETS = 0
#let ONE_SCALE = 1
const LEVELS = array(ZERO + vec4i(0, 1, 2, 3), ZERO + vec4i(4, 6, 8, 12), ZERO - vec4i(0, 1, 2, 3), ZERO - vec4i(4, 6, 8, 12));
#include weights/table.wgsl

fn block_affine(block: Block) -> vec4f {
  let scale = bitcast<f32>((block_field(block) & 0xff) << 23) * 0.5;
  return vec4f(scale, scale, 0, 0);
}

#if REPACKING
  fn source_fields(at: u32, part: u32) -> vec2u {
    return vec2u(source_u8(at), 0);
  }

  fn source_codes(at: u32, part: u32, quad: u32) -> u32 {
    return source_nibbles(at + 1, quad);
  }

  fn apart_fields(row: vec3u, index: u32) -> array<u32, 1> {
    return array(source_u8(row.y + index));
  }
#end
