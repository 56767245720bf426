// What the matmuls before a mixer gave: see dn_mixer_inputs in src/ops/linear.h. Q starts at column 0, and the others
// at K_AT, V_AT, Z_AT, BETA_AT and ALPHA_AT.

#default PINS_LOADS = 0
#if PINS_LOADS
  #write qkv: array<vec4f>
#else
  #read qkv: array<vec4f> // [token][part][QKV_WIDTH]
#end

fn projected(token: u32, quad: u32) -> vec4f {
  var sum = qkv[token * PARTS * (QKV_WIDTH / 4) + quad];
  #unroll part PARTS - 1
    sum += qkv[(token * PARTS + part + 1) * (QKV_WIDTH / 4) + quad];
  #end
  return sum;
}
