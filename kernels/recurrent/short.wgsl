// The short convolution, K * convolution(Q * V), over WIDTH channels. A thread takes four of them through a chunk.
// Only a run's first chunk reads its first state, so that one also writes the states that the run leaves.

#let QUADS = ceil_div(WIDTH, 4)
#include recurrent/convolution.wgsl
#include recurrent/results.wgsl

fn convolved(token: u32, channels: Channels) -> vec4f {
  return projected(token, channels.column) * projected(token, V_AT / 4 + channels.column);
}

var<workgroup> results: array<vec4f, THREADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let quad = group.x * THREADS + thread;
  let within = min(quad, QUADS - 1);
  let channels = Channels(within, within, within);
  let taps = load_taps(channels);
  let run = runs[group.y];
  var window = window_before(run, run.chunk * CHUNK, channels);
  for (var offset = run.chunk * CHUNK; offset < min((run.chunk + 1) * CHUNK, run.count); offset++) {
    let token = run.first + offset;
    let gate = projected(token, K_AT / 4 + within);
    let mixed = gate * convolve(taps, &window, convolved(token, channels));
    results[thread] = select(vec4f(), mixed, 4 * quad + vec4u(0, 1, 2, 3) < vec4u(WIDTH));
    workgroupBarrier();
    let unit = group.x * (THREADS / 4) + thread;
    if thread < THREADS / 4 && unit < UNITS {
      let at = 4 * thread;
      put_result(token, unit, Unit(results[at], results[at + 1], results[at + 2], results[at + 3]));
    }
    workgroupBarrier();
  }
  if run.chunk == 0 && quad < QUADS {
    if run.count == 1 {
      keep_window(run.to_state, channels, window); // spares a reply one more wait for memory
    } else {
      keep_windows(run, channels);
    }
  }
}
