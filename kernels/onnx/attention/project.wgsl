// Takes HEADS heads of SIZE channels for each query, or each new key or value, out of a caller's tensor: adds the bias,
// and applies the heads' norm and the rotary embedding. A thread takes an octet.
//
// In `source`, a token's heads start at FIRST and lie HEAD_STRIDE apart, and tokens TOKEN_STRIDE; or, with HEADS_FIRST,
// it is [sequence][head][token][channel]. The result keeps the type, is padded with zeros to HEAD_SIZE, and is
// [head / GROUP][token][head % GROUP]: the layout of attention's queries.

#include codes.wgsl
#include onnx/tensor.wgsl

#use read_floats(source)
#if with_bias
  #use read_floats(bias)
#end
#if with_gains
  #use read_floats(gains)
#end
#if PAIRS
  #include step.wgsl
  #include onnx/turn.wgsl
#end
#write projected: array<vec4u>

#let OCTETS = HEAD_SIZE / 8
#let WORDS = 2 - HALF // of an octet

// `start` is where the head is in the source.
fn channel_at(start: u32, head: u32, channel: u32) -> f32 {
  var value = source_at(start + channel);
  #if with_bias
    value += bias_at(FIRST_BIAS + head * SIZE + channel);
  #end
  #if with_gains
    value *= gains_at(channel);
  #end
  return value;
}

fn project(task: u32) {
  let octet = task % OCTETS;
  let head = task / OCTETS % HEADS;
  let token = task / OCTETS / HEADS;
  #if HEADS_FIRST
    let start = ((token / sizes.new_keys * HEADS + head) * sizes.new_keys + token % sizes.new_keys) * SIZE;
  #else
    let start = token * TOKEN_STRIDE + FIRST + head * HEAD_STRIDE;
  #end
  var v: mat2x4f;
  for (var channel = 8 * octet; channel < min(8 * octet + 8, SIZE); channel++) {
    var value = channel_at(start, head, channel);
    #if PAIRS
      if channel < 2 * PAIRS {
        value = turned(channel, i32(tokens[token].rotary), value, channel_at(start, head, partner(channel)));
      }
    #end
    v[channel % 8 / 4][channel % 4] = value;
  }
  #if with_gains
    var squares = 0f;
    for (var channel = 0u; channel < SIZE; channel++) {
      squares += source_at(start + channel) * source_at(start + channel);
    }
    v *= inverseSqrt(squares / SIZE + bitcast<f32>(u32(EPSILON)));
  #end
  let share = arrayLength(&projected) / WORDS / (HEADS / GROUP);
  let at = head / GROUP * share + (token * GROUP + head % GROUP) * OCTETS + octet;
  #if HALF
    projected[at] = pack_halves(saturate_half(v[0]), saturate_half(v[1]));
  #else
    projected[2 * at] = bitcast<vec4u>(v[0]);
    projected[2 * at + 1] = bitcast<vec4u>(v[1]);
  #end
}

#use each(select(sizes.tokens, sizes.sequences * sizes.new_keys, NEW_KEYS == 1) * HEADS * OCTETS, project)
