fn block_values(block: Block, quad: u32) -> vec4f {
  let word = block.low[quad / 2];
  let pairs = select(word.xy, word.zw, quad % 2 == 1);
  return bitcast<vec4f>(vec4u(pairs << vec2u(16), pairs & vec2u(0xffff0000)).xzyw);
}
