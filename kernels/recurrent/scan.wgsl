// Carries COLUMNS of one head's S through the chunks of one run: see chunk.wgsl. Columns do not affect each other.
//
// S stays in the threads' registers, in f32. A thread has one octet of columns, in every LANES-th row; the first CHUNK
// lanes also have one token each. The two products of a chunk come from recurrent/PRODUCTS.wgsl, which gives
//   start_products(), fetch()   which may ask for the inputs of `next_slot`, a turn before they are needed
//   share(row, octet, v)        a right operand: the rows of S, and then those of r
//   probe()                     leaves probes times S in `sums`, [DEPTH_PARTS][row]
//   apply(), and then change()  a row of effects times r
// An f16 operand is scaled by a bound. A token adds no more than v squared to the squared length of a column of S.

#let CONVOLVES = 0
#let OCTETS = COLUMNS / 8
#let LANES = THREADS / OCTETS
#let MY_ROWS = ceil_div(KEY_SIZE, LANES)
#let SUMS_STRIDE = COLUMNS / 4 + 1
#require LANES >= CHUNK && LANES * OCTETS == THREADS

#include recurrent/PRODUCTS.wgsl
#include operand.wgsl
#include reduce.wgsl

#use workgroup_reduce(greatest, f32, max)

fn sums_octet(row: u32, octet: u32) -> Octet {
  return Octet(sums[row * SUMS_STRIDE + 2 * octet], sums[row * SUMS_STRIDE + 2 * octet + 1]);
}

#macro fetch_token(start)
  next_fade = fades[fade_at(next_slot, head, lane % CHUNK)];
  if start + lane < chunk_end(run, start) {
    next_v = values[value_at(run.first + start + lane, head, head_octet)];
  }
#end

#macro my_row(i)
  let row = lane + i * LANES;
  let held = (i + 1) * LANES <= KEY_SIZE || row < KEY_SIZE;
#end

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32
  #if MATRIX
    , @builtin(subgroup_id) subgroup: u32
  #end
) {
  let head = group.y;
  let run = runs[group.z];
  let octet = thread % OCTETS;
  let lane = thread / OCTETS;
  let head_octet = group.x * OCTETS + octet;
  var next_fade: vec4f;
  var next_v: Octet;
  var next_slot = run.first_slot;
  #use start_products()
  #use fetch_token(0u)

  var s: array<Octet, MY_ROWS>;
  var most: vec4f;
  #unroll i MY_ROWS
    #use my_row(i)
    if held && run.from_state != NO_STATE {
      let at = state_at(run.from_state, head, row, 2 * head_octet);
      s[i] = Octet(states[at], states[at + 1]);
    }
    most = max(most, max(abs(s[i][0]), abs(s[i][1])));
  #end
  for (var i = group.x * THREADS + thread; i < HEAD_QUADS; i += VALUE_SIZE / COLUMNS * THREADS) {
    keep_windows(run, head_channels(head, i));
  }
  #if MATRIX
    let top = greatest(thread, max(max(most.x, most.y), max(most.z, most.w)));
    var squares = KEY_SIZE * top * top;
  #end

  for (var start = 0u; start < run.count; ) {
    let slot = next_slot;
    let end = chunk_end(run, start);
    let fade = next_fade;
    let v = next_v;
    next_slot += u32(end < run.count);
    #use fetch()
    #use fetch_token(end)
    #if MATRIX
      let factor = f16_factor(sqrt(2 * (squares + fade.z))); // |r| <= |v| + |S|
      let scales = vec2f(1 / factor, factor / GAIN);
      squares = fade.y * fade.y * squares + fade.z;
    #else
      const scales = vec2f(1);
    #end

    #unroll i MY_ROWS
      #use my_row(i)
      if held {
        share(row, octet, s[i] * scales.x);
      }
    #end
    workgroupBarrier();
    #use probe()
    workgroupBarrier();

    var result: Octet;
    if lane < CHUNK {
      var seen: Octet;
      #unroll part DEPTH_PARTS
        seen += sums_octet(part * PROBE_ROWS + lane, octet);
        result += sums_octet(part * PROBE_ROWS + CHUNK + lane, octet);
      #end
      var r: Octet;
      if start + lane < end {
        r = v - seen * (fade.x * scales.y);
      }
      share(KEY_SIZE + lane, octet, r * scales.x);
    }
    workgroupBarrier();
    #use apply()

    let leaves = state_after(run, end);
    #unroll i MY_ROWS
      #use my_row(i)
      if held {
        s[i] = s[i] * fade.y + change(slot, head, row, octet) * scales.y;
      }
    #end
    if start + lane < end {
      result = result * fade.x + change(slot, head, KEY_SIZE + lane, octet);
      values[value_at(run.first + start + lane, head, head_octet)] = result * (scales.y * QUERY_SCALE);
    }
    if leaves != NO_STATE {
      #unroll i MY_ROWS
        #use my_row(i)
        if held {
          let at = state_at(leaves, head, row, 2 * head_octet);
          states[at] = s[i][0];
          states[at + 1] = s[i][1];
        }
      #end
    }
    start = end;
  }
}
