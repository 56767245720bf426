// Finds all that does not depend on the state, for one chunk of one key head and its value heads: see chunk.wgsl.
//
// Column j of the effects is what the delta rule makes of an empty S, where token j's v is one and all others zero.
// Fades come out of that as one factor, their product from after j to the row's token. Without them, token i adds
// writes[i][j] times its key, and that depends only on the earlier writes and the keys' dot products.

#include recurrent/chunk.wgsl
#include reduce.wgsl

#let STRIDE = KEY_QUADS + 1 // against bank conflicts
#let QUADS = 2 * KEY_QUADS + GROUP * VALUE_QUADS

// Until they are stored, keys and queries keep their lengths, and `factors` stands for the division.
var<workgroup> vectors: array<vec4f, PROBE_ROWS * STRIDE>;
var<workgroup> factors: array<f32, PROBE_ROWS>;
var<workgroup> dots: array<array<f32, CHUNK>, PROBE_ROWS>; // of each vector with each key
var<workgroup> gates: array<array<vec2f, CHUNK>, GROUP>;
var<workgroup> writes: array<array<array<f32, CHUNK>, CHUNK>, GROUP>;
var<workgroup> faded: array<array<array<f32, CHUNK>, CHUNK>, GROUP>; // [i][j]: the product of the fades after j up to i

#use workgroup_reduce(greatest, f32, max)

fn stored(v: Octet) -> Stored {
  #if MATRIX
    return pack_halves(v[0] * GAIN, v[1] * GAIN);
  #else
    return v;
  #end
}

#macro octet_of(to, row, octet)
  var to = Octet();
  #unroll e 8
    to[e / 4][e % 4] = row[8 * octet + e];
  #end
#end

// Takes four channels through eight tokens, and returns the greatest magnitude of a v. Past the chunk's end, keys and
// queries are zero.
fn convolve_eight(run: Run, start: u32, end: u32, key_head: u32, task: u32) -> f32 {
  let quad = task % QUADS;
  let first = task / QUADS * 8;
  let is_value = quad >= 2 * KEY_QUADS;
  let value_quad = select(0, quad - 2 * KEY_QUADS, is_value);
  let head = value_head_of(key_head, value_quad / VALUE_QUADS);
  let channels = head_channels(head, select(VALUE_QUADS + quad, value_quad % VALUE_QUADS, is_value));
  let taps = load_taps(channels);
  var window = window_before(run, min(start + first, end), channels);
  var given: array<vec4f, 8>;
  #unroll i 8
    given[i] = convolved(run.first + min(start + first + i, end - 1), channels);
  #end
  var most: vec4f;
  #unroll i 8
    let v = select(vec4f(), silu(convolve(taps, &window, given[i])), start + first + i < end);
    if !is_value {
      vectors[(quad / KEY_QUADS * CHUNK + first + i) * STRIDE + quad % KEY_QUADS] = v;
    } else if start + first + i < end {
      values[value_at(run.first + start + first + i, head, value_quad % VALUE_QUADS / 2)][quad % 2] = v;
      most = max(most, abs(v));
    }
  #end
  return max(max(most.x, most.y), max(most.z, most.w));
}

fn find_dots(i: u32, j: u32) {
  var sums: vec3f;
  for (var quad = 0u; quad < KEY_QUADS; quad++) {
    let key = vectors[j * STRIDE + quad];
    let q = vectors[(CHUNK + i) * STRIDE + quad];
    sums += vec3f(dot(vectors[i * STRIDE + quad], key), dot(q, key), dot(q, q));
  }
  dots[i][j] = sums.x;
  dots[CHUNK + i][j] = select(0, sums.y, j <= i);
  if i == j {
    factors[i] = to_unit_length(sums.x);
    factors[CHUNK + i] = to_unit_length(sums.z);
  }
}

// Forward substitution. Returns g[j] and g[last].
fn solve_column(member: u32, j: u32) -> vec2f {
  var column: array<f32, CHUNK>;
  var fade = vec3f(1); // up to j, up to i, and after j up to i
  #unroll i CHUNK
    var seen = 0f;
    #unroll m i
      seen += dots[i][m] * column[m];
    #end
    let gate = gates[member][i];
    column[i] = gate.y * factors[i] * (f32(i == j) - factors[i] * seen);
    fade *= select(vec3f(1), gate.xxx, vec3(i <= j, true, i > j));
    writes[member][i][j] = column[i];
    faded[member][i][j] = fade.z;
  #end
  return fade.xy;
}

fn effect(member: u32, row: u32, octet: u32) -> Octet {
  let of_key = row < KEY_SIZE;
  let i = select(row - KEY_SIZE, CHUNK - 1, of_key);
  var sum: Octet;
  for (var m = 0u; m < CHUNK; m++) {
    #use octet_of(written, writes[member][m], octet)
    if of_key {
      sum += written * vectors[m * STRIDE + row / 4][row % 4];
    } else {
      sum += written * dots[CHUNK + i][m];
    }
  }
  #use octet_of(fade, faded[member][i], octet)
  return Octet(sum[0] * fade[0], sum[1] * fade[1]) * select(factors[CHUNK + i], 1, of_key);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let key_head = group.x;
  let run = runs[group.y];
  let slot = run.first_slot + run.chunk;
  let start = chunk_start(run, run.chunk);
  let end = chunk_end(run, start);
  // The first threads each have one token of one value head.
  let member = min(thread / CHUNK, GROUP - 1);
  let mine = thread % CHUNK;
  let head = value_head_of(key_head, member);
  let given = load_gates(run.first + min(start + mine, end - 1), head);
  var most = 0f;
  for (var task = thread; task < QUADS * CHUNK_OCTETS; task += THREADS) {
    most = max(most, convolve_eight(run, start, end, key_head, task));
  }
  if thread < GROUP * CHUNK {
    gates[member][mine] = select(vec2f(1, 0), fade_and_beta(given), start + mine < end);
  }
  #if MATRIX
    most = greatest(thread, most);
  #else
    workgroupBarrier();
  #end

  for (var task = thread; task < CHUNK * CHUNK; task += THREADS) {
    find_dots(task / CHUNK, task % CHUNK);
  }
  workgroupBarrier();

  if thread < GROUP * CHUNK {
    fades[fade_at(slot, head, mine)] = vec4f(solve_column(member, mine), CHUNK * most * most, 0);
  }
  for (var task = thread; task < PROBE_ROWS * KEY_OCTETS; task += THREADS) {
    let row = task / SPAN % PROBE_ROWS;
    let octet = task / (SPAN * PROBE_ROWS) * SPAN + task % SPAN;
    let at = row * STRIDE + 2 * octet;
    probes[probe_at(slot, key_head, row, octet)] = stored(Octet(vectors[at], vectors[at + 1]) * factors[row]);
  }
  workgroupBarrier();

  for (var task = thread; task < GROUP * EFFECT_ROWS * CHUNK_OCTETS; task += THREADS) {
    let at = task / vec3u(EFFECT_ROWS * CHUNK_OCTETS, CHUNK_OCTETS, 1) % vec3u(GROUP, EFFECT_ROWS, CHUNK_OCTETS);
    effects[effect_at(slot, value_head_of(key_head, at.x), at.y, at.z)] = stored(effect(at.x, at.y, at.z));
  }
}
