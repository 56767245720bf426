// Subgroup matrices of the adapter's shape: MATRIX_M by MATRIX_K times MATRIX_K by MATRIX_N.

enable f16;
enable subgroups;
enable chromium_experimental_subgroup_matrix;
diagnostic(off, chromium.subgroup_matrix_uniformity); // offsets differ between subgroups, never within one

#let HALF_MATH = 1

alias Left = subgroup_matrix_left<f16, MATRIX_K, MATRIX_M>;
alias Right = subgroup_matrix_right<f16, MATRIX_N, MATRIX_K>;
alias Sums = subgroup_matrix_result<f32, MATRIX_N, MATRIX_M>;

// THREADS is SUBGROUPS times the largest size. Should the driver choose a smaller one, the extra subgroups repeat
// the work of the first and store the same values.
fn subgroup_index(id: u32) -> u32 {
  return id % SUBGROUPS;
}
