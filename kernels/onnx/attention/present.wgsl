// Writes the caller's present keys or values. IN_PLACE, that is the past, which gets only the new ones.
// Otherwise it is [sequence][head][keys]: the past, the new ones, and zeros.

#include onnx/attention/history.wgsl

#if IN_PLACE
  #include step.wgsl
  #use write_floats(present, appended)

  var<private> place: vec3u; // sequence, head and position

  fn appended(i: u32) -> f32 {
    return history(place.x, place.y, place.z, i % SIZE);
  }

  fn append(word: u32) {
    let token = tokens[word * PER_WORD / SIZE / HEADS];
    if token.sequence < sizes.sequences && token.position < sizes.keys {
      place = vec3u(token.sequence, word * PER_WORD / SIZE % HEADS, token.position);
      let start = past_start(place.x, place.y, place.z);
      if start != NOWHERE {
        present_put((start + word * PER_WORD % SIZE) / PER_WORD, start + SIZE);
      }
    }
  }

  #use each(words_of(sizes.tokens * HEADS * SIZE), append)
#else
  #use write_floats(present, joined)

  fn joined(i: u32) -> f32 {
    let position = i / SIZE % sizes.keys;
    let head = i / SIZE / sizes.keys;
    if position >= runs[head / HEADS].past + sizes.new_keys {
      return 0;
    }
    return history(head / HEADS, head % HEADS, position, i % SIZE);
  }

  fn count() -> u32 {
    return sizes.sequences * HEADS * sizes.keys * SIZE;
  }

  fn join(word: u32) {
    present_put(word, count());
  }

  #use each(words_of(count()), join)
#end
