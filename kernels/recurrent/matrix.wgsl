// The products of recurrent/scan.wgsl on subgroup matrices. Subgroups take turns at the fragments of rows of each left
// operand, which they load straight from memory. Probes have few rows, so their channels are split as well.

#include matrices.wgsl
#include recurrent/chunk.wgsl

#let PROBE_FRAGMENTS = PROBE_ROWS / MATRIX_M
#let DEPTH_PARTS = gcd(max(SUBGROUPS / PROBE_FRAGMENTS, 1), KEY_SIZE / MATRIX_K)
#let PROBE_TASKS = PROBE_FRAGMENTS * DEPTH_PARTS
#let PROBE_TURNS = ceil_div(PROBE_TASKS, SUBGROUPS)
#let PROBE_DEPTH = KEY_SIZE / MATRIX_K / DEPTH_PARTS
#let EFFECT_TASKS = EFFECT_ROWS / MATRIX_M
#let EFFECT_TURNS = ceil_div(EFFECT_TASKS, SUBGROUPS)
#let EFFECT_DEPTH = CHUNK / MATRIX_K
#let RIGHTS_STRIDE = OCTETS + 1

var<workgroup> rights: array<vec4u, EFFECT_ROWS * RIGHTS_STRIDE>;
var<workgroup> sums: array<vec4f, max(DEPTH_PARTS * PROBE_ROWS, EFFECT_ROWS) * SUMS_STRIDE>;

fn share(row: u32, octet: u32, v: Octet) {
  rights[row * RIGHTS_STRIDE + octet] = pack_halves(v[0], v[1]);
}

#macro load_lefts()
  #unroll turn PROBE_TURNS
    let task = min(turn * SUBGROUPS + worker, PROBE_TASKS - 1);
    #unroll d PROBE_DEPTH
      let depth = (task / PROBE_FRAGMENTS * PROBE_DEPTH + d) * MATRIX_K;
      let at = probe_at(next_slot, key_head_of(head), task % PROBE_FRAGMENTS * MATRIX_M, depth / 8);
      next_probes[turn][d] = subgroupMatrixLoad<Left, row_major>(&probes, at, SPAN);
    #end
  #end
  #unroll turn EFFECT_TURNS
    let task = min(turn * SUBGROUPS + worker, EFFECT_TASKS - 1);
    #unroll d EFFECT_DEPTH
      let at = effect_at(next_slot, head, task * MATRIX_M, d * MATRIX_K / 8);
      next_effects[turn][d] = subgroupMatrixLoad<Left, row_major>(&effects, at, SPAN);
    #end
  #end
#end

#macro start_products()
  let worker = subgroup_index(subgroup);
  var next_probes: array<array<Left, PROBE_DEPTH>, PROBE_TURNS>;
  var next_effects: array<array<Left, EFFECT_DEPTH>, EFFECT_TURNS>;
  #use load_lefts()
#end

#macro fetch()
  let my_probes = next_probes;
  let my_effects = next_effects;
  #use load_lefts()
#end

// Task i fills fragment i of the rows of `sums`. `first` is its first row of `rights`.
#macro multiply(lefts, TURNS, TASKS, DEPTH, first)
  #unroll turn TURNS
    let task = turn * SUBGROUPS + worker;
    if (turn + 1) * SUBGROUPS <= TASKS || task < TASKS {
      var totals: array<Sums, COLUMNS / MATRIX_N>;
      #unroll d DEPTH
        #unroll n COLUMNS / MATRIX_N
          let at = (first + d * MATRIX_K) * RIGHTS_STRIDE + n * MATRIX_N / 8;
          let right = subgroupMatrixLoad<Right, row_major>(&rights, at, RIGHTS_STRIDE);
          totals[n] = subgroupMatrixMultiplyAccumulate(lefts[turn][d], right, totals[n]);
        #end
      #end
      #unroll n COLUMNS / MATRIX_N
        subgroupMatrixStore<row_major>(&sums, task * MATRIX_M * SUMS_STRIDE + n * MATRIX_N / 4, totals[n], SUMS_STRIDE);
      #end
    }
  #end
#end

#macro probe()
  #use multiply(my_probes, PROBE_TURNS, PROBE_TASKS, PROBE_DEPTH, task / PROBE_FRAGMENTS * PROBE_DEPTH * MATRIX_K)
#end

#macro apply()
  #use multiply(my_effects, EFFECT_TURNS, EFFECT_TASKS, EFFECT_DEPTH, KEY_SIZE)
  workgroupBarrier();
#end

fn change(slot: u32, head: u32, row: u32, octet: u32) -> Octet {
  return sums_octet(row, octet);
}
