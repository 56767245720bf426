// Takes one token's QUERIES query heads, key and value from the QKV matmul's result into `head_words`, in that order, with
// the heads' norms, rotary embedding and the cache's rotation applied.

#let STAGED_HEADS = QUERIES + 2
#include attention/heads.wgsl

#read qkv: array<vec4f> // [token][part][QKV_WIDTH]; keys start at column K_AT, values at V_AT
#if ROTARY_QUADS
  #read rotary: array<vec4f> // [row][quad]: cos and sin of its first pair, then of its second
#end
#if HEAD_NORM
  #read head_gains: array<vec4f> // for queries, then for keys
#end

fn projected(token: u32, quad: u32) -> vec4f {
  var sum = qkv[token * PARTS * (QKV_WIDTH / 4) + quad];
  #unroll part PARTS - 1
    sum += qkv[(token * PARTS + part + 1) * (QKV_WIDTH / 4) + quad];
  #end
  return sum;
}

// Every thread calls it; it ends with a barrier.
fn project(thread: u32, token: u32, rotary_row: u32, first_query: u32) {
  let kv_head = first_query / GROUP;
  #let TURNS = ceil_div(STAGED_HEADS * HEAD_QUADS, THREADS)
  var quads: array<vec4f, TURNS>; // all loads before any store, so that they overlap
  #unroll i TURNS
    let head = min(i * THREADS + thread, STAGED_HEADS * HEAD_QUADS - 1) / HEAD_QUADS;
    let quad = (i * THREADS + thread) % HEAD_QUADS;
    let kv_start = select(u32(V_AT / 4), u32(K_AT / 4), head == QUERIES) + kv_head * HEAD_QUADS;
    let start = select(kv_start, (first_query + head) * HEAD_QUADS, head < QUERIES);
    var x = projected(token, start + quad);
    #if HEAD_NORM
      if head <= QUERIES {
        var squares: vec4f;
        for (var j = 0u; j < HEAD_QUADS; j++) {
          let other = projected(token, start + j);
          squares += other * other;
        }
        x *= head_gains[head / QUERIES * HEAD_QUADS + quad] *
             inverseSqrt(dot(squares, vec4f(1)) / HEAD_SIZE + bitcast<f32>(u32(EPSILON)));
      }
    #end
    #if ROTARY_QUADS
      let turn = rotary[rotary_row * ROTARY_QUADS + min(quad, ROTARY_QUADS - 1)];
      x = select(x, x * turn.xxzz + x.yxwz * turn.yyww * vec4f(-1, 1, -1, 1), head <= QUERIES && quad < ROTARY_QUADS);
    #end
    quads[i] = x;
  #end
  #unroll i TURNS
    if i * THREADS + thread < STAGED_HEADS * HEAD_QUADS {
      set_head_quad(i * THREADS + thread, quads[i]);
    }
  #end
  workgroupBarrier();
  #if K_SPIN || V_SPIN
    spin(thread, (1 - K_SPIN) * (QUERIES + 1), QUERIES + 1 + V_SPIN, false);
  #end
}

fn packed_query(octet: u32) -> Packed {
  return pack_octet(mat2x4f(head_quad(2 * octet), head_quad(2 * octet + 1)));
}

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
