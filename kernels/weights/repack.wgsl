// Rearranges a piece of a matrix from its file's type SOURCE into the layout of FORMAT. That loses nothing, unless
// QUANTIZING floats. A workgroup takes one panel, a thread two rows, since their fields can share a u32.

#let REPACKING = 1
#let THREADS = 128
#include codes.wgsl
#include weights/source.wgsl
#include weights/layout.wgsl

#write weights: array<u32>
#write row_lengths: array<atomic<u32>> // the f32 bits of the greatest squared length of a row

var<workgroup> squares: array<vec2f, THREADS>;

#if QUANTIZING || !QUANTIZED
  fn source_quad(row: u32, column: u32) -> vec4f {
    var v: vec4f;
    for (var i = 0u; i < 4 && column + i < COLS; i++) {
      v[i] = source_float(row * COLS + column + i);
    }
    return v;
  }
#end

#if QUANTIZED
  fn add_codes(block: ptr<function, Block>, quad: u32, codes: u32) {
    #if BITS == 8
      (*block).low[quad / 4][quad % 4] = codes ^ SIGN;
    #elif BITS == 2
      (*block).high[quad / 4] |= codes << (quad % 4 * 2);
    #else
      (*block).low[0][quad % 4] |= (codes & 0x0f0f0f0f) << (quad / 4 * 4);
      #if HIGH_U32S
        (*block).high[quad * HIGH_U32S / 8] |= ((codes & HIGH_MASK) >> 4) << (quad * HIGH_U32S % 8);
      #end
    #end
  }
#end

fn source_block(row: u32, index: u32) -> Block {
  var block: Block;
  #if QUANTIZING
    var spread = Spread();
    for (var quad = 0u; quad < 8; quad++) {
      spread = widen_spread(spread, source_quad(row, 32 * index + 4 * quad));
    }
    let scale = CODING##_scale(spread, 32);
    block.field[0] = pack2x16float(vec2f(scale, 0));
    #unroll quad 8
      add_codes(&block, quad, CODING##_encode(source_quad(row, 32 * index + 4 * quad) * reciprocal(scale)));
    #end
  #elif FORMAT == "nbits"
    block = nbits_block(row, index);
  #elif QUANTIZED
    #let PARTS = SOURCE_BLOCK / 32
    let at = (row * BLOCKS + index) / PARTS * SOURCE_BYTES;
    let fields = source_fields(at, index % PARTS);
    block.field[0] = fields.x;
    block.common_field = fields.y;
    #unroll quad 8
      add_codes(&block, quad, source_codes(at, index % PARTS, quad));
    #end
  #else
    #unroll i LOW_WORDS
      #unroll j 4
        #let COLUMN = (4 * i + j) * 32 / BITS
        let column = 32 * index + COLUMN;
        let at = (row * COLS + column) * (BITS / 8);
        if column < COLS {
          block.low[i][j] = source_u32(at) & select(0xffffffffu, 0xffffu, BITS == 16 && column + 1 == COLS);
        }
      #end
    #end
  #end
  return block;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  var sums: vec2f;
  let to = 16 * (piece.first_panel + group.x * piece.panel_step) + thread % 8 * 2;
  for (var index = thread / 8; index < BLOCKS; index += THREADS / 8) {
    var fields = 0u;
    for (var side = 0u; side < 2; side++) {
      let row = 16 * group.x + thread % 8 * 2 + side;
      var block: Block;
      if row < piece.rows {
        block = source_block(source_row(row), index);
      }
      #unroll quad 8
        let v = block_values(block, quad);
        sums[side] += dot(v, v);
      #end
      #unroll i LOW_WORDS * 4
        weights[4 * low_at(to + side, index, i / 4) + i % 4] = block.low[i / 4][i % 4];
      #end
      #unroll i HIGH_U32S
        weights[high_at(to + side, index, i)] = block.high[i];
      #end
      #unroll i FIELD_U32S
        fields = select(block.field[i], fields | (block.field[i] << 16), FIELD_BYTES == 2 && side == 1);
        if index % FIELD_SPAN == 0 {
          weights[field_at(to + side, index) + i] = fields;
        }
      #end
      #if COMMON
        if index % 8 == 0 {
          weights[common_at(to + side, index)] = block.common_field;
        }
      #end
    }
  }
  squares[thread] = sums;
  workgroupBarrier();
  if thread < 8 {
    for (var i = thread + 8; i < THREADS; i += 8) {
      sums += squares[i];
    }
    atomicMax(&row_lengths[piece.length_slot], bitcast<u32>(max(sums.x, sums.y)));
  }
}
