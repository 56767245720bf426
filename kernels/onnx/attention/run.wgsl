// A sequence's share of an attention node. Every field is within the node's tensors, whatever the caller's lengths say.

struct Run {
  first_token: u32, // of all sequences' queries...
  tokens: u32,
  first_tile: u32,  // ...and of their tiles
  first_new: u32,   // of all sequences' new keys
  past: u32,        // keys before the new ones
  keys: u32,        // that exist, with the new ones
  prompt: u32,      // 1 for GroupQueryAttention's first step
}

// The first key that the query at a position sees.
fn window_start(position: u32) -> u32 {
  return select(position + 1 - min(position + 1, WINDOW), 0, WINDOW == 0);
}
