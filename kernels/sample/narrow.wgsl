// Finds the bin of a histogram at which the wanted weight is reached, and clears the histogram.

#include sample/common.wgsl

#let MY_BINS = BINS / THREADS

#write states: array<State>
#write histograms: array<u32>

var<workgroup> sums: array<u32, THREADS + 16>; // of each thread, then of each 16

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let row = rows[group.y];
  if !cuts(row, BY_MASS == 1) {
    return;
  }
  var state = states[group.y];
  var bins: array<u32, MY_BINS>;
  var mine = 0u;
  #unroll i MY_BINS
    bins[i] = histograms[group.y * BINS + thread * MY_BINS + i];
    histograms[group.y * BINS + thread * MY_BINS + i] = 0;
    mine += bins[i];
  #end
  sums[thread] = mine;
  storageBarrier(); // every thread has read the state before one writes it
  workgroupBarrier();
  var before = 0u;
  for (var i = thread / 16 * 16; i < thread; i++) {
    before += sums[i];
  }
  if thread % 16 == 15 {
    sums[THREADS + thread / 16] = before + mine;
  }
  workgroupBarrier();
  var total = 0u;
  #unroll i THREADS / 16
    total += sums[THREADS + i];
    before += select(0, sums[THREADS + i], i < thread / 16);
  #end

  #if !FINE
    state.wanted = select(row.top_k, u32(ceil(f32(total) * row.top_p)), BY_MASS == 1);
  #end
  let wanted = min(max(state.wanted, 1), total);
  #unroll i MY_BINS
    if before < wanted && wanted <= before + bins[i] {
      #if FINE
        states[group.y].deepest = state.bin * BINS + thread * MY_BINS + i;
      #else
        states[group.y].bin = thread * MY_BINS + i;
        states[group.y].wanted = wanted - before;
      #end
    }
    before += bins[i];
  #end
}
