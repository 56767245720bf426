// How a matrix of COLS columns lies on the GPU, and how its values are decoded.
//
// Rows go in panels of 16, columns in blocks of 32. A panel is up to four planes, each ordered by block and then by
// row, so that neighbouring threads read neighbouring bytes whether they walk along rows or columns:
//   low     16-byte words: the values, the 8-bit codes, or the codes' low 4 bits (value i, then i + 16, in byte i;
//           but see table.wgsl)
//   high    the further 1 or 2 bits of 5- and 6-bit codes, or all of 2- and 3-bit ones
//   field   FIELD_BYTES from which the format takes a block's scale; FIELD_SPAN blocks share one
//   common  COMMON_BYTES that 8 blocks share
//
// A quantized format in formats/ sets ZERO and OFFSETS and gives block_affine(block): the scales of a block's first
// and second half, then their offsets. A value is scale * (code - ZERO) + offset.

#let BLOCKS = ceil_div(COLS, 32)
#let QUANTIZED = BITS <= 8
#let COMMON = COMMON_BYTES > 0
#let LOW_WORDS = BITS / 4
#let HIGH_U32S = BITS % 4
#let FIELD_U32S = ceil_div(FIELD_BYTES, 4)
// Where the planes start, and a panel's size, in u32.
#let HIGH_AT = 64 * BLOCKS * LOW_WORDS
#let FIELD_AT = HIGH_AT + 16 * BLOCKS * HIGH_U32S
#let COMMON_AT = FIELD_AT + 4 * ceil_div(BLOCKS, FIELD_SPAN) * FIELD_BYTES
#let PANEL_SIZE = COMMON_AT + BLOCKS * COMMON_BYTES / 2
#let LOW_ROOM = max(LOW_WORDS, 1)
#let FIELD_ROOM = max(FIELD_U32S, 1)
#default REPACKING = 0
#default SCALE_BYTES = 2

// Rows can share a u32 of fields. It is taken apart only here, so that loading a block waits for nothing. What
// follows a field is left above it.
fn field_shift(row: u32, bytes: u32) -> u32 {
  return select(row * bytes % 4 * 8, 0, bytes % 4 == 0);
}

fn block_field(block: Block) -> u32 {
  return block.field[0] >> field_shift(block.row, FIELD_BYTES);
}

fn block_common(block: Block) -> u32 {
  return block.common_field >> field_shift(block.row, COMMON_BYTES);
}

// Two signed bytes.
fn signed_pair(field: u32) -> vec2f {
  return vec2f(vec2i(bitcast<i32>(field << 24), bitcast<i32>(field << 16)) >> vec2u(24));
}

#include formats/FORMAT.wgsl
#default ONE_SCALE = 0 // a format sets it if both halves of a block have the same scale and offset
#default TABLED = 0

struct Block {
  low: array<vec4u, LOW_ROOM>, high: vec3u, field: array<u32, FIELD_ROOM>, common_field: u32, row: u32,
  #if TABLED
    levels: array<u32, 8>, // once it is opened
  #end
}

fn low_at(row: u32, block: u32, word: u32) -> u32 {
  return row / 16 * (PANEL_SIZE / 4) + (block * LOW_WORDS + word) * 16 + row % 16;
}

fn high_at(row: u32, block: u32, part: u32) -> u32 {
  return row / 16 * PANEL_SIZE + HIGH_AT + (block * HIGH_U32S + part) * 16 + row % 16;
}

fn field_at(row: u32, block: u32) -> u32 {
  return row / 16 * PANEL_SIZE + FIELD_AT + block / FIELD_SPAN * 4 * FIELD_BYTES + row % 16 * FIELD_BYTES / 4;
}

fn common_at(row: u32, block: u32) -> u32 {
  return row / 16 * PANEL_SIZE + COMMON_AT + block / 8 * 4 * COMMON_BYTES + row % 16 * COMMON_BYTES / 4;
}

// What all of a block's quads share is done here, once: NVIDIA's compiler would repeat it for each.
fn opened(loaded: Block) -> Block {
  var block = loaded;
  #if TABLED
    block.levels = look_up(block.low[0]);
  #end
  return block;
}

// The rest take an opened block and a constant `quad`, which names its values 4 * quad to 4 * quad + 3.
#if QUANTIZED
  // 8-bit codes are stored signed, for the packed dot product; the others are small enough to be either.
  #let SIGN = ZERO == 128 ? 0x80808080 : 0
  #let HIGH_MASK = 0x10101010 * (2 * HIGH_U32S - 1)

  // Shifts bit `bit` to bit `to`.
  fn moved_bits(bits: u32, bit: u32, to: u32) -> u32 {
    return select(bits << (to - min(bit, to)), bits >> (max(bit, to) - to), bit > to);
  }

  fn block_codes(block: Block, quad: u32) -> u32 {
    #if TABLED
      return block.levels[quad];
    #elif BITS == 8
      return block.low[quad / 4][quad % 4];
    #elif BITS < 4
      var codes = (block.high[quad / 4] >> (quad % 4 * 2)) & 0x03030303;
      #if BITS == 3
        codes |= moved_bits(block.high[2], quad, 2) & 0x04040404;
      #end
      return codes;
    #else
      var codes = (block.low[0][quad % 4] >> (quad / 4 * 4)) & 0x0f0f0f0f;
      #if HIGH_U32S
        let bit = quad * HIGH_U32S;
        codes |= moved_bits(block.high[bit / 8], bit % 8, 4) & HIGH_MASK;
      #end
      return codes;
    #end
  }

  fn block_values(block: Block, quad: u32) -> vec4f {
    let map = block_affine(block);
    let scale = map[quad / 4];
    let codes = floats_plus_1024(block_codes(block, quad) ^ SIGN);
    #if OFFSETS || SCALE_BYTES == 4 || BITS == 3
      return (codes - (1024 + ZERO)) * scale + map[2 + quad / 4];
    #else
      // Exact: the scale has at most 18 bits of mantissa, and 1024 + ZERO has at most 6.
      return fma(codes, vec4f(scale), vec4f(-(1024 + ZERO) * scale));
    #end
  }
#end

#if HALF_MATH
  // Four weights in the order of an f16 operand.
  fn block_halves(block: Block, quad: u32) -> vec2u {
    #if QUANTIZED
      let map = vec4h(block_affine(block));
      #if BITS == 4 && !TABLED
        let levels = nibble_halves(block.low[0][quad % 4], quad >= 4, ZERO);
      #else
        let levels = bitcast<vec4h>(plus_1024(block_codes(block, quad) ^ SIGN)) - (1024 + ZERO);
      #end
      #if OFFSETS
        return bitcast<vec2u>(fma(levels, vec4h(map[quad / 4]), vec4h(map[2 + quad / 4])));
      #else
        return bitcast<vec2u>(levels * map[quad / 4]);
      #end
    #else
      return bitcast<vec2u>(vec4h(block_values(block, quad).xzyw));
    #end
  }
#end
