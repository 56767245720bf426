// v * sigmoid(x), finite for any finite x.
fn times_sigmoid(v: vec4f, x: vec4f) -> vec4f {
  return v / (1 + exp(min(-x, vec4f(80))));
}
