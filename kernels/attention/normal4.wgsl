// TurboQuant's coding: the nearest of the 16 Lloyd-Max levels for a standard normal distribution, which is what the
// channels of a rotated head follow once they are divided by their root mean square.

const normal4_upper = array(0.1284f, 0.3880f, 0.6568f, 0.9423f, 1.2562f, 1.6180f, 2.0690f, 2.7326f);

var<workgroup> normal4_table: array<f32, 16>; // a look-up that differs between threads is fastest here

fn normal4_start(thread: u32) {
  if thread == 0 {
    #unroll i 8
      normal4_table[8 + i] = normal4_upper[i];
      normal4_table[7 - i] = -normal4_upper[i];
    #end
  }
}

fn normal4_scale(spread: Spread, count: f32) -> f32 {
  return sqrt(spread.squares / count);
}

fn normal4_encode(v: vec4f) -> u32 {
  var rank: vec4f;
  #unroll i 7
    rank += step(vec4f((normal4_upper[i] + normal4_upper[i + 1]) / 2), abs(v));
  #end
  return pack_codes(select(8 + rank, 7 - rank, v < vec4f()));
}

fn normal4_levels(codes: u32) -> vec4f {
  return vec4f(normal4_table[codes & 15], normal4_table[(codes >> 8) & 15], normal4_table[(codes >> 16) & 15],
               normal4_table[(codes >> 24) & 15]);
}
