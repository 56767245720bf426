// The products of recurrent/scan.wgsl in f32. A lane takes one token's key and query over a part of their channels.

#include recurrent/chunk.wgsl

#let DEPTH_PARTS = gcd(LANES / CHUNK, KEY_OCTETS)
#let MY_OCTETS = KEY_OCTETS / DEPTH_PARTS

var<workgroup> rights: array<Octet, EFFECT_ROWS * OCTETS>;
var<workgroup> sums: array<vec4f, DEPTH_PARTS * PROBE_ROWS * SUMS_STRIDE>;

fn share(row: u32, octet: u32, v: Octet) {
  rights[row * OCTETS + octet] = v;
}

// Adds the product of eight values with as many rows from `first` on.
fn add_product(sum: Octet, left: Octet, first: u32, octet: u32) -> Octet {
  var total = sum;
  #unroll i 8
    total += rights[(first + i) * OCTETS + octet] * left[i / 4][i % 4];
  #end
  return total;
}

#macro start_products()
#end

#macro fetch()
#end

#macro probe()
  if lane < DEPTH_PARTS * CHUNK {
    var pair: array<Octet, 2>;
    for (var i = 0u; i < MY_OCTETS; i++) {
      let depth = lane / CHUNK * MY_OCTETS + i;
      #unroll half 2
        let left = probes[probe_at(slot, key_head_of(head), half * CHUNK + lane % CHUNK, depth)];
        pair[half] = add_product(pair[half], left, 8 * depth, octet);
      #end
    }
    let row = lane / CHUNK * PROBE_ROWS + lane % CHUNK;
    #unroll i 4
      sums[(row + i / 2 * CHUNK) * SUMS_STRIDE + 2 * octet + i % 2] = pair[i / 2][i % 2];
    #end
  }
#end

#macro apply()
#end

fn change(slot: u32, head: u32, row: u32, octet: u32) -> Octet {
  var sum: Octet;
  #unroll i CHUNK_OCTETS
    sum = add_product(sum, effects[effect_at(slot, head, row, i)], KEY_SIZE + 8 * i, octet);
  #end
  return sum;
}
