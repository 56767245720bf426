// The gated delta rule. Each value head has a matrix S, [key channel][value channel], which a token changes so:
//
//   q, k, v = silu(convolution(Q, K, V)), with q and k brought to length one
//   S = fade * S
//   S += outer(k, beta * (v - k S))
//   result = norm(q S * QUERY_SCALE) * gains * silu(Z)
//
// A state holds every head's S, and then for each value head the convolution's past inputs of its v, k and q.
// A key head's are thus kept once for each value head of its GROUP, and no two workgroups share any.

#let GROUP = VALUE_HEADS / KEY_HEADS
#let KEY_QUADS = KEY_SIZE / 4
#let VALUE_QUADS = VALUE_SIZE / 4
#let HEAD_QUADS = VALUE_QUADS + 2 * KEY_QUADS
#include recurrent/convolution.wgsl
#include recurrent/gates.wgsl

fn key_head_of(head: u32) -> u32 {
  return select(head / GROUP, head % KEY_HEADS, TILED == 1);
}

fn value_head_of(key_head: u32, member: u32) -> u32 {
  return select(key_head * GROUP + member, member * KEY_HEADS + key_head, TILED == 1);
}

fn state_at(state: u32, head: u32, row: u32, quad: u32) -> u32 {
  return state * STATE_QUADS + (head * KEY_SIZE + row) * VALUE_QUADS + quad;
}

// Quad `i` of a value head's v, k and q, laid end to end.
fn head_channels(head: u32, i: u32) -> Channels {
  const KEYS = KEY_HEADS * KEY_QUADS;
  let key = key_head_of(head) * KEY_QUADS + (i - VALUE_QUADS) % KEY_QUADS;
  let of_key = select(vec2u(), vec2u(KEYS, K_AT / 4), i < VALUE_QUADS + KEY_QUADS) + key;
  let at = select(of_key, vec2u(2 * KEYS, V_AT / 4) + head * VALUE_QUADS + i, i < VALUE_QUADS);
  return Channels(at.x, at.y, head * HEAD_QUADS + i);
}

fn convolved(token: u32, channels: Channels) -> vec4f {
  return projected(token, channels.column);
}

#if CONVOLVES
  // What fade_and_beta takes: a, b, the decay and its bias. It only loads, so that nothing waits here.
  fn load_gates(token: u32, head: u32) -> vec4f {
    var pair: vec2f;
    #unroll part PARTS
      let at = (token * PARTS + part) * QKV_WIDTH + head + vec2u(ALPHA_AT, BETA_AT);
      let more = vec2f(qkv[at.x / 4][at.x % 4], qkv[at.y / 4][at.y % 4]);
      pair = select(pair + more, more, part == 0);
    #end
    return vec4f(pair, weights[(DECAY_AT + head) / 4][head % 4], weights[(DECAY_BIAS_AT + head) / 4][head % 4]);
  }

  fn fade_and_beta(given: vec4f) -> vec2f {
    let rate = select(-exp(min(given.z, 80)), given.z, RATES == 1);
    return vec2f(exp(max(rate * softplus(given.x + given.w), -100)), times_sigmoid(vec4f(1), given.yyyy).x);
  }
#end
