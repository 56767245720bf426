// What both recurrent mixers share: runs, and a causal convolution over TAPS tokens.
//
// A state is STATE_QUADS of `states`, and keeps the convolution's last TAPS - 1 inputs. The includer gives
// convolved(token, channels), those inputs.

#let PINS_LOADS = 1
#include mixer_inputs.wgsl

// Mirrors dn_run in src/ops/recurrent.c. The list has an entry for each chunk, and the runs' first chunks come first.
struct Run {
  first: u32, // token of the step
  count: u32,
  from_state: u32,
  to_state: u32,
  checkpoint_after: u32, // zero: none
  checkpoint_state: u32,
  first_slot: u32, // where its chunks' scratch starts
  chunk: u32,      // of the run, that this entry stands for
}

const NO_STATE = 0xffffffffu;

#read runs: array<Run>
#write states: array<vec4f>

// The state to write after so many of a run's tokens, if any.
fn state_after(run: Run, count: u32) -> u32 {
  let checkpoint = select(NO_STATE, run.checkpoint_state, count == run.checkpoint_after);
  return select(checkpoint, run.to_state, count == run.count);
}

// Four neighbouring channels: their quad among the convolution's, in a row of inputs, and among those of a state.
struct Channels { quad: u32, column: u32, kept: u32 }

alias Window = array<vec4f, TAPS - 1>; // the oldest first

fn kept_at(state: u32, channels: Channels) -> u32 {
  return state * STATE_QUADS + HISTORY_AT + channels.kept * (TAPS - 1);
}

fn window_before(run: Run, offset: u32, channels: Channels) -> Window {
  var window: Window;
  #unroll i TAPS - 1
    if offset + i >= TAPS - 1 {
      window[i] = convolved(run.first + offset + i - (TAPS - 1), channels);
    } else if run.from_state != NO_STATE {
      window[i] = states[kept_at(run.from_state, channels) + offset + i];
    }
  #end
  return window;
}

fn keep_window(state: u32, channels: Channels, window: Window) {
  if state != NO_STATE {
    #unroll i TAPS - 1
      states[kept_at(state, channels) + i] = window[i];
    #end
  }
}

// Leaves a whole run's windows. Nothing may read these channels of its first state afterwards.
fn keep_windows(run: Run, channels: Channels) {
  let last = window_before(run, run.count, channels);
  if run.checkpoint_after != 0 {
    keep_window(run.checkpoint_state, channels, window_before(run, run.checkpoint_after, channels));
  }
  keep_window(run.to_state, channels, last);
}

#default CONVOLVES = 1 // a kernel that only keeps windows needs no weights
#if CONVOLVES
  #write weights: array<vec4f> // see dn_recurrent_weights

  struct Taps { given: array<vec4f, TAPS>, bias: vec4f } // [channel][tap]

  fn load_taps(channels: Channels) -> Taps {
    var taps: Taps;
    #unroll i TAPS
      taps.given[i] = weights[channels.quad * TAPS + i];
    #end
    taps.bias = weights[BIAS_AT / 4 + channels.quad];
    return taps;
  }

  // Moves the window on by one token.
  fn convolve(taps: Taps, window: ptr<function, Window>, next: vec4f) -> vec4f {
    var sum = taps.bias;
    #unroll i TAPS
      #if i + 1 < TAPS
        let seen = (*window)[i];
      #else
        let seen = next;
      #end
      #if i
        (*window)[i - 1] = seen;
      #end
      #unroll c 4
        sum[c] += taps.given[(c * TAPS + i) / 4][(c * TAPS + i) % 4] * seen[c];
      #end
    #end
    return sum;
  }
#end
