// Counts the logits that are still kept, or weighs them BY_MASS, by the first digit of their depth; or, if FINE, those
// of one coarse bin by the second.

#include sample/common.wgsl

#read logits: array<f32>
#read states: array<State>
#write histograms: array<atomic<u32>> // [row][BINS], zeros between rounds

var<workgroup> bins: array<atomic<u32>, BINS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let state = states[group.y];
  if !cuts(rows[group.y], BY_MASS == 1) {
    return;
  }
  for (var bin = thread; bin < BINS; bin += THREADS) {
    atomicStore(&bins[bin], 0);
  }
  workgroupBarrier();
  for (var id = group.x * THREADS + thread; id < VOCABULARY; id += GROUPS * THREADS) {
    let logit = logits[group.y * STRIDE + id];
    let below = depth(logit, state.best.logit);
    if below <= state.deepest && (FINE == 0 || below / BINS == state.bin) {
      // Probabilities in units of 2^-31 add up the same in any order.
      let mass = u32(exp(logit - state.best.logit) / state.best.mass * 2147483648.0 + 0.5);
      atomicAdd(&bins[select(below / BINS, below % BINS, FINE == 1)], select(1, mass, BY_MASS == 1));
    }
  }
  workgroupBarrier();
  for (var bin = thread; bin < BINS; bin += THREADS) {
    let weight = atomicLoad(&bins[bin]);
    if weight != 0 {
      atomicAdd(&histograms[group.y * BINS + bin], weight);
    }
  }
}
