fn block_values(block: Block, quad: u32) -> vec4f {
  return bitcast<vec4f>(block.low[quad]);
}
