// How a gate and an up value combine: see dn_activation in src/format/description.h.

#include sigmoid.wgsl

#if ACTIVATION == "silu"
  fn gated(gate: vec4f, up: vec4f) -> vec4f {
    return up * times_sigmoid(gate, gate);
  }
#elif ACTIVATION == "gelu"
  // (1 + tanh(x)) / 2 is the sigmoid of 2x.
  fn gated(gate: vec4f, up: vec4f) -> vec4f {
    let g = clamp(gate, vec4f(-100), vec4f(100));
    return up * times_sigmoid(gate, g * (1.5957691216 + 0.0713548163 * g * g));
  }
#elif ACTIVATION == "clamped"
  fn gated(gate: vec4f, up: vec4f) -> vec4f {
    let limit = vec4f(bitcast<f32>(u32(LIMIT)));
    let g = min(gate, limit);
    return (clamp(up, -limit, limit) + 1) * times_sigmoid(g, g * bitcast<f32>(u32(ALPHA)));
  }
#end
