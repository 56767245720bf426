// A piece of a tensor as its file stores it. The header mirrors `piece_header` in src/ops/upload.c.

struct Piece {
  starts: vec3u,      // in `data`, of its first row's codes, scales and zero points, in bytes like the steps
  rows: u32,          // those after them are zeros
  row_steps: vec3u,
  column_step: u32,   // between floats
  group: u32,         // it takes so many rows of every `period`, and starts `phase` rows into a group
  period: u32,
  phase: u32,
  head_size: u32,     // if not zero, rows i and i + half_rotary of each head become neighbours
  half_rotary: u32,
  first_block: u32,   // only a transposed matrix is cut between columns
  end_block: u32,
  first_row: u32,     // where it goes
  panel_step: u32,    // 2 where gate and up panels alternate
  length_slot: u32,   // which of `row_lengths` it counts towards...
  length_factor: f32, // ...as if each piece of a row were as long as this one
  addend: f32,        // to a vector's values
  number: u32,        // counts from 1
  @size(12) sign_bit: u32, // of codes that lie apart from their scales, if they have one
  data: array<u32>,
}

#read piece: Piece
#write damaged: atomic<u32> // the number of the last piece that was, or zero

// Later kernels round to codes and saturate, which can hide a NaN, so it is looked for here. Under this bound, 2^80, a
// norm and one matmul cannot overflow either. The bits are compared because shaders may assume that floats are finite.
fn check_squares(squares: f32) {
  if bitcast<u32>(squares) > 0x67800000 {
    atomicMax(&damaged, piece.number);
  }
}

// At any alignment.
fn source_u32(at: u32) -> u32 {
  let shift = at % 4 * 8;
  return (piece.data[at / 4] >> shift) | ((piece.data[at / 4 + 1] << 1) << (31 - shift));
}

fn source_u16(at: u32) -> u32 {
  return source_u32(at) & 0xffff;
}

fn source_u8(at: u32) -> u32 {
  return (piece.data[at / 4] >> (at % 4 * 8)) & 0xff;
}

// Four codes of a block of 32 whose byte i holds codes i and i + 16, as GGUF packs them.
fn source_nibbles(at: u32, quad: u32) -> u32 {
  return (source_u32(at + quad % 4 * 4) >> (quad / 4 * 4)) & 0x0f0f0f0f;
}

#if SOURCE == "f32" || SOURCE == "f16" || SOURCE == "bf16"
  fn source_float(at: u32) -> f32 {
    #if SOURCE == "f32"
      return bitcast<f32>(source_u32(at));
    #elif SOURCE == "f16"
      return unpack2x16float(source_u32(at)).x;
    #else
      return bitcast<f32>(source_u32(at) << 16);
    #end
  }
#end

// Where the codes, scales and zero points start that become the piece's row.
//
// Dot products do not care about the order of a head's channels, so Q and K are stored with each rotary pair side by
// side, and kernels know only that form.
fn source_row(row: u32) -> vec3u {
  let channel = row % max(piece.head_size, 1);
  let paired = row - channel + channel / 2 + channel % 2 * piece.half_rotary;
  let viewed = piece.phase + select(row, paired, channel < 2 * piece.half_rotary);
  return piece.starts + (viewed / piece.group * piece.period + viewed % piece.group - piece.phase) * piece.row_steps;
}

fn target_row(row: u32) -> u32 {
  return piece.first_row + row / 16 * 16 * piece.panel_step + row % 16;
}
