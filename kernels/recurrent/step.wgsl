// The whole of a delta net, token by token. A workgroup takes one value head through one run, with S in its registers:
// a thread has four columns of one slice of rows.
//
// The new S is not needed for the result, q S = fade * q S_old + (q . k) * delta, and lengths can be divided out
// afterwards. So all the sums over key channels cross threads together.

#include recurrent/delta.wgsl
#include recurrent/results.wgsl

#let SLICES = THREADS / VALUE_QUADS
#let MY_QUADS = KEY_QUADS / SLICES
#require THREADS >= HEAD_QUADS && MY_QUADS * SLICES == KEY_QUADS

var<workgroup> mixed: array<vec4f, HEAD_QUADS>; // v, k, q
var<workgroup> products: array<array<vec4f, THREADS>, 2>; // k S and q S of each slice
var<workgroup> lengths: array<vec3f, SLICES>; // k . k, q . q, q . k
var<workgroup> deltas: array<vec4f, VALUE_QUADS>;
var<workgroup> results: array<vec4f, VALUE_QUADS>; // before the norm's division
var<workgroup> squares: array<f32, VALUE_QUADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let head = group.x;
  let run = runs[group.y];
  let quad = thread % VALUE_QUADS;
  let slice = thread / VALUE_QUADS;
  let channels = head_channels(head, thread);
  var taps: Taps;
  var window: Window;
  if thread < HEAD_QUADS {
    taps = load_taps(channels);
    window = window_before(run, 0, channels);
  }
  let gains = weights[GAINS_AT / 4 + quad];
  var s: array<mat4x4f, MY_QUADS>;
  if run.from_state != NO_STATE {
    #unroll i 4 * MY_QUADS
      s[i / 4][i % 4] = states[state_at(run.from_state, head, 4 * MY_QUADS * slice + i, quad)];
    #end
  }

  for (var offset = 0u; offset < run.count; offset++) {
    let token = run.first + offset;
    let leaves = state_after(run, offset + 1);
    let given = load_gates(token, head);
    var z: vec4f;
    if thread < HEAD_QUADS {
      z = projected(token, Z_AT / 4 + head * VALUE_QUADS + quad);
      mixed[thread] = silu(convolve(taps, &window, convolved(token, channels)));
      keep_window(leaves, channels, window);
    }
    let gates = fade_and_beta(given);
    workgroupBarrier();

    var k: array<vec4f, MY_QUADS>;
    var partial: mat2x4f;
    var dots: vec3f;
    #unroll i MY_QUADS
      k[i] = mixed[VALUE_QUADS + MY_QUADS * slice + i];
      let q = mixed[VALUE_QUADS + KEY_QUADS + MY_QUADS * slice + i];
      partial += s[i] * mat2x4f(k[i], q);
      dots += vec3f(dot(k[i], k[i]), dot(q, q), dot(q, k[i]));
    #end
    products[0][thread] = partial[0];
    products[1][thread] = partial[1];
    if quad == 0 {
      lengths[slice] = dots;
    }
    workgroupBarrier();

    if thread < VALUE_QUADS {
      for (var other = 1u; other < SLICES; other++) {
        partial += mat2x4f(products[0][other * VALUE_QUADS + quad], products[1][other * VALUE_QUADS + quad]);
        dots += lengths[other];
      }
      let k_factor = to_unit_length(dots.x);
      let delta = (mixed[thread] - gates.x * k_factor * partial[0]) * (gates.y * k_factor);
      let result = (gates.x * partial[1] + dots.z * delta) * (to_unit_length(dots.y) * QUERY_SCALE);
      deltas[quad] = delta;
      results[quad] = result * gains * silu(z);
      squares[quad] = dot(result, result);
    }
    workgroupBarrier();

    let delta = deltas[quad];
    #unroll i 4 * MY_QUADS
      s[i / 4][i % 4] = gates.x * s[i / 4][i % 4] + k[i / 4][i % 4] * delta;
    #end
    if leaves != NO_STATE {
      #unroll i 4 * MY_QUADS
        states[state_at(leaves, head, 4 * MY_QUADS * slice + i, quad)] = s[i / 4][i % 4];
      #end
    }
    if thread < VALUE_SIZE / 16 {
      var total = 0f;
      for (var i = 0u; i < VALUE_QUADS; i++) {
        total += squares[i];
      }
      let at = 4 * thread;
      let unit = Unit(results[at], results[at + 1], results[at + 2], results[at + 3]);
      put_result(token, head * (VALUE_SIZE / 16) + thread, unit * norm_factor(total));
    }
  }
}
