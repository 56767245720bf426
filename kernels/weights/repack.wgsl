// Rearranges a piece of a matrix from its file's type SOURCE into the layout of FORMAT. That loses nothing, unless
// QUANTIZING floats. A workgroup takes one panel, a thread four rows, since their fields can share a u32.

#let REPACKING = 1
#let THREADS = 128
#include codes.wgsl
#include weights/source.wgsl
#include weights/layout.wgsl

#write weights: array<u32>
#write row_lengths: array<atomic<u32>> // the f32 bits of the greatest squared length of a row

var<workgroup> squares: array<vec4f, THREADS>;

// `row` is what source_row gave.
fn float_at(row: vec3u, column: u32) -> u32 {
  return row.x + (column - 32 * piece.first_block) * piece.column_step;
}

#if QUANTIZING
  fn source_quad(row: vec3u, column: u32) -> vec4f {
    var v: vec4f;
    for (var i = 0u; i < 4 && column + i < COLS; i++) {
      v[i] = source_float(float_at(row, column + i));
    }
    return v;
  }
#elif APART
  // Code `index` of those that fill the bytes from `at`, each from its low bits up.
  fn source_nbits(at: u32, index: u32) -> u32 {
    return extractBits(source_u8(at + index * BITS / 8), index * BITS % 8, BITS) ^ piece.sign_bit;
  }

  // Past the last column it repeats what came before, which is finite and meets only zeros.
  fn apart_codes(row: vec3u, column: u32) -> u32 {
    var codes = 0u;
    for (var i = 0u; i < 4; i++) {
      codes |= source_nbits(row.x, min(column + i, COLS - 1)) << (8 * i);
    }
    return codes;
  }
#end

#if QUANTIZED
  // The inverse of block_codes, short of a table's look-up.
  fn add_codes(block: ptr<function, Block>, quad: u32, codes: u32) {
    #if TABLED
      (*block).low[0] |= ((vec4u(codes) >> vec4u(0, 1, 2, 3)) & vec4u(0x01010101)) << vec4u(quad);
    #elif BITS == 8
      (*block).low[quad / 4][quad % 4] = codes ^ SIGN;
    #elif BITS < 4
      (*block).high[quad / 4] |= (codes & 0x03030303) << (quad % 4 * 2);
      (*block).high[2] |= ((codes >> 2) & 0x01010101) << quad;
    #else
      (*block).low[0][quad % 4] |= (codes & 0x0f0f0f0f) << (quad / 4 * 4);
      #if HIGH_U32S
        (*block).high[quad * HIGH_U32S / 8] |= ((codes & HIGH_MASK) >> 4) << (quad * HIGH_U32S % 8);
      #end
    #end
  }
#end

fn source_block(row: vec3u, index: u32) -> Block {
  var block: Block;
  #if QUANTIZING
    var spread = Spread();
    for (var quad = 0u; quad < 8; quad++) {
      spread = widen_spread(spread, source_quad(row, 32 * index + 4 * quad));
    }
    check_squares(spread.squares);
    let scale = CODING##_scale(spread, 32);
    block.field[0] = pack2x16float(vec2f(scale, 0));
    #unroll quad 8
      add_codes(&block, quad, CODING##_encode(source_quad(row, 32 * index + 4 * quad) * reciprocal(scale)));
    #end
  #elif APART
    block.field = apart_fields(row, index);
    #unroll quad 8
      add_codes(&block, quad, apart_codes(row, 32 * index + 4 * quad));
    #end
  #elif QUANTIZED
    #let PARTS = SOURCE_BLOCK / 32
    let at = row.x + index / PARTS * SOURCE_BYTES;
    let fields = source_fields(at, index % PARTS);
    block.field[0] = fields.x;
    block.common_field = fields.y;
    #unroll quad 8
      add_codes(&block, quad, source_codes(at, index % PARTS, quad));
    #end
  #else
    for (var i = 0u; i < 32 && 32 * index + i < COLS; i++) {
      let bits = source_u32(float_at(row, 32 * index + i)) & (0xffffffffu >> (32 - BITS));
      block.low[i * BITS / 128][i * BITS / 32 % 4] |= bits << (i * BITS % 32);
    }
  #end
  return block;
}

// What a u32 of fields of `bytes` each holds once it has a row's too.
fn with_field(before: u32, field: u32, row: u32, bytes: u32) -> u32 {
  let shift = field_shift(row, bytes);
  return select(before, 0, shift == 0) | (field << shift);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  var sums: vec4f;
  for (var index = piece.first_block + thread / 4; index < piece.end_block; index += THREADS / 4) {
    var fields = 0u;
    var common_fields = 0u;
    for (var side = 0u; side < 4; side++) {
      let row = 16 * group.x + thread % 4 * 4 + side;
      let to = target_row(row);
      var block: Block;
      if row < piece.rows {
        block = source_block(source_row(row), index);
      }
      block = opened(block);
      #unroll quad 8
        let v = block_values(block, quad);
        sums[side] += dot(v, v);
      #end
      #unroll i LOW_WORDS * 4
        weights[4 * low_at(to, index, i / 4) + i % 4] = block.low[i / 4][i % 4];
      #end
      #unroll i HIGH_U32S
        weights[high_at(to, index, i)] = block.high[i];
      #end
      #unroll i FIELD_U32S
        fields = with_field(fields, block.field[i], to, FIELD_BYTES);
        if index % FIELD_SPAN == 0 {
          weights[field_at(to, index) + i] = fields;
        }
      #end
      #if COMMON
        common_fields = with_field(common_fields, block.common_field, to, COMMON_BYTES);
        if index % 8 == 0 {
          weights[common_at(to, index)] = common_fields;
        }
      #end
    }
  }
  check_squares(dot(sums, vec4f(1)));
  squares[thread] = sums;
  workgroupBarrier();
  if thread < 4 {
    for (var i = thread + 4; i < THREADS; i += 4) {
      sums += squares[i];
    }
    let pair = max(sums.xy, sums.zw);
    atomicMax(&row_lengths[piece.length_slot], bitcast<u32>(max(pair.x, pair.y) * piece.length_factor));
  }
}
