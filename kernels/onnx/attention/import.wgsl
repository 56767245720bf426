// Copies the keys or values (SIDE is k or v) that some query sees into a shard of the engine's cache.
// A thread takes an octet.

#let WRITES_CACHE = 1
#include attention/cache.wgsl
#include onnx/attention/history.wgsl

var<private> taken: mat2x4f;

// What the cache encodes from.
fn head_quad(at: u32) -> vec4f {
  return taken[at];
}

fn copy(task: u32) {
  let octet = task % OCTETS;
  let position = task / OCTETS % sizes.keys;
  let head = task / OCTETS / sizes.keys % KV_HEADS;
  let sequence = task / OCTETS / sizes.keys / KV_HEADS;
  if position >= runs[sequence].keys || position < window_start(runs[sequence].past) {
    return;
  }
  #unroll i 8
    let channel = 8 * octet + i;
    var value = 0f;
    if channel < SIZE {
      value = history(sequence, FIRST_KV_HEAD + head, position, channel);
    }
    taken[i / 4][i % 4] = value;
  #end
  SIDE##_cache[SIDE##_at(page_of(sequence, position), head, position, octet)] = SIDE##_encode(0, 0);
}

#use each(sizes.sequences * KV_HEADS * sizes.keys * OCTETS, copy)
