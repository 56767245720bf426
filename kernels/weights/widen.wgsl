// Copies a vector of norm weights or biases into f32. Its "rows" are single values.

#include weights/source.wgsl

#write vector: array<f32>

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
  if id.x < piece.rows {
    let value = source_float(source_row(id.x).x);
    check_squares(value * value);
    vector[target_row(id.x)] = value + piece.addend;
  }
}
