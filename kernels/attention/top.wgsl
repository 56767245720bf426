// The greatest score of each of TOPS queries, over the workgroup. Barriers must separate the three calls.

var<workgroup> tops: array<atomic<i32>, TOPS>;

// Integers that are ordered as the floats are. It is its own inverse.
fn in_order(bits: i32) -> i32 {
  return bits ^ ((bits >> 31) & 0x7fffffff);
}

fn start_tops(thread: u32) {
  if thread < TOPS {
    atomicStore(&tops[thread], in_order(bitcast<i32>(NO_SCORE)));
  }
}

fn offer_top(query: u32, score: f32) {
  atomicMax(&tops[query], in_order(bitcast<i32>(score)));
}

fn top_of(query: u32) -> f32 {
  return bitcast<f32>(in_order(atomicLoad(&tops[query])));
}
