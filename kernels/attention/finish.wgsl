// Emits `count` heads whose weighted sums are in `head_words`. Every thread calls it, after a barrier.

var<workgroup> states: array<vec2f, STAGED_HEADS>;

fn finish_heads(thread: u32, token: u32, first_head: u32, count: u32, split: u32, splits: u32) {
  #if SPLIT
    for (var i = thread; i < count * (HEAD_QUADS + 1); i += THREADS) {
      let head = i / (HEAD_QUADS + 1);
      let quad = i % (HEAD_QUADS + 1);
      partials[partial_at(token, first_head + head, split, splits) + quad] =
          select(head_quad(i - head), vec4f(states[head], 0, 0), quad == HEAD_QUADS);
    }
  #else
    #if V_SPIN
      spin(thread, 0, count, true);
    #end
    for (var i = thread; i < count * (HEAD_SIZE / 16); i += THREADS) {
      let head = i / (HEAD_SIZE / 16);
      let unit = Unit(head_quad(4 * i), head_quad(4 * i + 1), head_quad(4 * i + 2), head_quad(4 * i + 3));
      emit_average(token, first_head + head, i % (HEAD_SIZE / 16), unit, states[head]);
    }
  #end
}
