fn block_values(block: Block, quad: u32) -> vec4f {
  return unpack_halves(block.low[quad / 2])[quad % 2];
}
