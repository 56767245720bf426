// What Q3_K and Q6_K share: a signed byte for each half of a block, and an f16 factor in common.

#let OFFSETS = 0

fn block_affine(block: Block) -> vec4f {
  return vec4f(signed_pair(block_field(block)) * unpack2x16float(block_common(block)).x, 0, 0);
}
