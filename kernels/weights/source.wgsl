// A piece of a tensor as its file stores it, after a header that mirrors `piece_header` in src/ops/upload.c.

struct Piece {
  rows: u32,         // in the data; those after them are zeros
  first_panel: u32,  // where they go
  panel_step: u32,   // 2 where gate and up panels alternate
  head_size: u32,    // if not zero, rows i and i + half_rotary of each head become neighbours
  half_rotary: u32,
  length_slot: u32,  // which of `row_lengths` it counts towards
  unused: vec2u,
  data: array<u32>,
}

#read piece: Piece

fn source_u16(at: u32) -> u32 {
  return (piece.data[at / 4] >> (at % 4 * 8)) & 0xffff;
}

fn source_u8(at: u32) -> u32 {
  return source_u16(at) & 0xff;
}

// GGUF's blocks are only aligned to two bytes.
fn source_u32(at: u32) -> u32 {
  return source_u16(at) | (source_u16(at + 2) << 16);
}

#if SOURCE == "f32" || SOURCE == "f16" || SOURCE == "bf16"
  fn source_float(index: u32) -> f32 {
    #if SOURCE == "f32"
      return bitcast<f32>(piece.data[index]);
    #elif SOURCE == "f16"
      return unpack2x16float(source_u16(2 * index)).x;
    #else
      return bitcast<f32>(source_u16(2 * index) << 16);
    #end
  }
#end

// Dot products do not care about the order of a head's channels, so Q and K are stored with each rotary pair side by
// side, and kernels know only that form.
fn source_row(row: u32) -> u32 {
  let channel = row % max(piece.head_size, 1);
  if channel >= 2 * piece.half_rotary {
    return row;
  }
  return row - channel + channel / 2 + channel % 2 * piece.half_rotary;
}
