// Rotary embedding of a head's first 2 * PAIRS channels, from tables of [position][pair].

#use read_floats(cosines)
#use read_floats(sines)

fn partner(channel: u32) -> u32 {
  return select((channel + PAIRS) % (2 * PAIRS), channel ^ 1, INTERLEAVED == 1);
}

// `other` is the partner's value. A position outside the tables takes their nearest row.
fn turned(channel: u32, position: i32, own: f32, other: f32) -> f32 {
  let pair = select(channel % PAIRS, channel / 2, INTERLEAVED == 1);
  let at = u32(clamp(position, 0, i32(sizes.positions) - 1)) * PAIRS + pair;
  return own * cosines_at(at) + select(other, -other, channel < partner(channel)) * sines_at(at);
}
