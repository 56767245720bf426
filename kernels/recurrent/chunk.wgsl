// The delta rule a chunk of tokens at a time. With S as it is before the chunk, and g[i] the product of the fades up to
// token i, let r[i] = v[i] - g[i] * k[i] S. All that the chunk adds is linear in r, by factors that do not depend on S:
//
//   S after it  = g[last] * S    + (the first KEY_SIZE rows of effects) r
//   result[i]   = g[i] * q[i] S  + (row KEY_SIZE + i of effects) r
//
// recurrent/prepare.wgsl finds them for all chunks at once; recurrent/scan.wgsl carries S through the chunks, and turns
// `values` from v into results; recurrent/finish.wgsl norms and gates those. A chunk ends early at a checkpoint.

#include codes.wgsl
#include recurrent/delta.wgsl

alias Octet = mat2x4f;

#let PROBE_ROWS = 2 * CHUNK
#let EFFECT_ROWS = KEY_SIZE + CHUNK
#let KEY_OCTETS = KEY_SIZE / 8
#let CHUNK_OCTETS = CHUNK / 8
#require CHUNK % (MATRIX ? 16 : 8) == 0

// For subgroup matrices these two are f16. Tokens only ever contract S, so no entry is above one, and each is stored
// times GAIN. The rows are interleaved by SPAN octets, which keeps a fragment together.
#if MATRIX
  #let SPAN = 2
  const GAIN = 16384f;
  alias Stored = vec4u;
#else
  #let SPAN = 1
  alias Stored = Octet;
#end
#write probes: array<Stored>  // [slot][key head], each the rows k and then q
#write effects: array<Stored> // [slot][value head]
#write values: array<Octet>   // [token][value head]
#write fades: array<vec4f>    // [slot][value head][i]: g[i], g[last], and a bound on a channel's sum of v squared

fn interleaved(row: u32, octet: u32, rows: u32) -> u32 {
  return (octet / SPAN * rows + row) * SPAN + octet % SPAN;
}

fn probe_at(slot: u32, key_head: u32, row: u32, octet: u32) -> u32 {
  return (slot * KEY_HEADS + key_head) * KEY_OCTETS * PROBE_ROWS + interleaved(row, octet, PROBE_ROWS);
}

fn effect_at(slot: u32, head: u32, row: u32, octet: u32) -> u32 {
  return (slot * VALUE_HEADS + head) * CHUNK_OCTETS * EFFECT_ROWS + interleaved(row, octet, EFFECT_ROWS);
}

fn value_at(token: u32, head: u32, octet: u32) -> u32 {
  return (token * VALUE_HEADS + head) * (VALUE_SIZE / 8) + octet;
}

fn fade_at(slot: u32, head: u32, i: u32) -> u32 {
  return (slot * VALUE_HEADS + head) * CHUNK + i;
}

// The offset in its run at which a chunk ends, given that at which it starts.
fn chunk_end(run: Run, start: u32) -> u32 {
  return min(start + CHUNK, select(run.count, run.checkpoint_after, start < run.checkpoint_after));
}

fn chunk_start(run: Run, chunk: u32) -> u32 {
  let early = (run.checkpoint_after + CHUNK - 1) / CHUNK;
  return select(run.checkpoint_after + (chunk - early) * CHUNK, chunk * CHUNK, chunk < early);
}
