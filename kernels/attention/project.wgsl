// Takes one token's QUERIES query heads from the QKV matmul's result into `head_words`, and with WRITES_CACHE its key and
// value after them, with the heads' norms, rotary embedding and the cache's rotation applied.

#let STAGED_HEADS = QUERIES + 2 * WRITES_CACHE
#include attention/heads.wgsl

#if ROTARY_QUADS
  #read rotary: array<vec4f> // [row][quad]: cos and sin of its first pair, then of its second
#end
#if HEAD_NORM
  #read head_gains: array<vec4f> // for queries, then for keys
#end

#let STAGED_QUADS = STAGED_HEADS * HEAD_QUADS
#let PROJECT_TURNS = ceil_div(STAGED_QUADS, THREADS)

// The thread's i-th quad. Past the last, it repeats one of the last head and stores nothing.
#macro my_quad()
  let at = i * THREADS + thread;
  let head = min(at, STAGED_QUADS - 1) / HEAD_QUADS;
  let quad = at % HEAD_QUADS;
#end

// Divides the heads by their root mean squares, which it adds up in `head_words` in two rounds.
#macro normalize_heads()
  #let RADIX = gcd(HEAD_QUADS, 8)
  #unroll i PROJECT_TURNS
    #use my_quad()
    if at < STAGED_QUADS {
      set_head_quad(at, quads[i] * quads[i]);
    }
  #end
  workgroupBarrier();
  for (var task = thread; task < STAGED_HEADS * RADIX; task += THREADS) {
    let at = task / RADIX * HEAD_QUADS + task % RADIX;
    var squares: vec4f;
    #unroll j HEAD_QUADS / RADIX
      squares += head_quad(at + j * RADIX);
    #end
    set_head_quad(at, vec4f(dot(squares, vec4f(1))));
  }
  workgroupBarrier();
  #unroll i PROJECT_TURNS
    #use my_quad()
    var squares = 0f;
    #unroll j RADIX
      squares += head_quad(head * HEAD_QUADS + j).x;
    #end
    if select(HEAD_NORM == 1, VALUE_NORM == 1, head > QUERIES) {
      quads[i] *= gains[i] * inverseSqrt(squares / HEAD_SIZE + bitcast<f32>(u32(EPSILON)));
    }
  #end
  workgroupBarrier();
#end

// Every thread calls it; it ends with a barrier.
fn project(thread: u32, token: u32, rotary_row: u32, first_query: u32) {
  var quads: array<vec4f, PROJECT_TURNS>; // all loads before any store, so that they overlap
  var gains: array<vec4f, PROJECT_TURNS>;
  var turns: array<vec4f, PROJECT_TURNS>;
  #unroll i PROJECT_TURNS
    #use my_quad()
    let kv_start = select(u32(V_AT / 4), u32(K_AT / 4), head == QUERIES) + first_query / GROUP * HEAD_QUADS;
    quads[i] = projected(token, select(kv_start, (first_query + head) * HEAD_QUADS, head < QUERIES) + quad);
    gains[i] = vec4f(1);
    #if HEAD_NORM
      gains[i] = select(head_gains[u32(head == QUERIES) * HEAD_QUADS + quad], gains[i], head > QUERIES);
    #end
    #if ROTARY_QUADS
      turns[i] = rotary[rotary_row * ROTARY_QUADS + min(quad, ROTARY_QUADS - 1)];
    #end
  #end
  #if HEAD_NORM || VALUE_NORM
    #use normalize_heads()
  #end
  #unroll i PROJECT_TURNS
    #use my_quad()
    var x = quads[i];
    #if ROTARY_QUADS
      let turned = x * turns[i].xxzz + x.yxwz * turns[i].yyww * vec4f(-1, 1, -1, 1);
      x = select(x, turned, head <= QUERIES && quad < ROTARY_QUADS);
    #end
    #if GROWTH
      x *= select(1, 1 + bitcast<f32>(u32(GROWTH)) * log(f32(1 + rotary_row / GROWTH_PERIOD)), head < QUERIES);
    #end
    if at < STAGED_QUADS {
      set_head_quad(at, x);
    }
  #end
  workgroupBarrier();
  #if K_SPIN || V_SPIN && WRITES_CACHE
    spin(thread, (1 - K_SPIN) * (QUERIES + 1), QUERIES + (1 + V_SPIN) * WRITES_CACHE, false);
  #end
}

fn packed_query(octet: u32) -> Packed {
  return pack_octet(mat2x4f(head_quad(2 * octet), head_quad(2 * octet + 1)));
}

#if WRITES_CACHE
  // Every thread calls it before any encodes. For a quantized cache it ends with a barrier.
  fn choose_scales(thread: u32) {
    #if K_BITS < 16 || V_BITS < 16
      for (var i = thread; i < 64; i += THREADS) {
        if i < 32 {
          k_choose_scale(QUERIES * HEAD_QUADS, i);
        } else {
          v_choose_scale((QUERIES + 1) * HEAD_QUADS, i - 32);
        }
      }
      workgroupBarrier();
    #end
  }

  // Writes the key and value in `head_words` into the cache. The last threads do it, since the first often have other work.
  fn write_cache(thread: u32, page: u32, head: u32, position: u32) {
    for (var i = THREADS - 1 - thread; i < k_elements + v_elements; i += THREADS) {
      if i < k_elements {
        k_cache[k_at(page, head, position, i)] = k_encode(QUERIES * HEAD_QUADS, i);
      } else {
        v_cache[v_at(page, head, position, i - k_elements)] = v_encode((QUERIES + 1) * HEAD_QUADS, i - k_elements);
      }
    }
  }
#end
