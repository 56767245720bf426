// Attention for steps in which each sequence has one token, with its rotary embedding and, if it APPENDS, its cache write.
//
// A workgroup takes QUERIES heads that share their keys and values, and every splits-th tile of KEYS keys.
// For scores, a thread takes one key and a share of its channels. For values, it takes one octet and every SLICES-th
// key, and keeps a softmax of its own, so that a tile costs one barrier; the slices are merged at the end.

#let WRITES_CACHE = APPENDS
#let PROJECTS = 1
#include attention/cache.wgsl
#include attention/softmax.wgsl
#include attention/project.wgsl
#include attention/finish.wgsl
#let TOPS = QUERIES
#include attention/top.wgsl

#let SHARES = THREADS / KEYS
#let MY_OCTETS = ceil_div(OCTETS, SHARES)
#let MY_KEYS = KEYS / SLICES
#let SCORES = QUERIES * SHARES * KEYS
#let SUMS_STRIDE = HEAD_SIZE + 4
#require SLICES * OCTETS <= THREADS && SLICES <= 64

var<workgroup> head_words: array<vec4u, STAGED_HEADS * HEAD_QUADS>;
// Two tiles' scores; at the end, the slices' sums, each followed by its weight, for MERGED heads at a time.
var<workgroup> scratch: array<f32, max(2 * SCORES, MERGED * SLICES * SUMS_STRIDE)>;
// The token's own key and value, so that no load has to wait for them.
var<workgroup> new_k: array<k_Element, k_elements>;
var<workgroup> new_v: array<v_Element, v_elements>;

#macro take_new(side, BITS, loaded, octet)
  loaded.data = new_##side[octet];
  #if BITS < 16
    loaded.scales = new_##side[side##_scale_element(octet)];
  #end
#end

// Past the last key the table holds pages that exist, so these loads are safe; what they bring is masked. Once the
// token is known, they repeat its `last` key instead, which costs no bandwidth.
#macro fetch_keys(last)
  let key = min(tile * KEYS + my_key, last);
  let page = page_of(group.y, key);
  #unroll i MY_OCTETS
    k[i] = k_load(page, head, key, min(share * MY_OCTETS + i, OCTETS - 1));
  #end
#end

#macro fetch_values(last)
  #unroll i MY_KEYS
    let key = min(tile * KEYS + i * SLICES + slice, last);
    v[i] = v_load(page_of(group.y, min(tile * KEYS + i * SLICES / 64 * 64, last)), head, key, octet);
  #end
#end

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
        @builtin(local_invocation_index) thread: u32) {
  let token = tokens[group.y];
  let head = group.x * QUERIES / GROUP;
  let first_query = FIRST_KV_HEAD * GROUP + group.x * QUERIES;
  let my_key = thread % KEYS;
  let share = thread / KEYS;
  let slice = thread % SLICES;
  let octet = min(thread / SLICES, OCTETS - 1);

  var tile = group.z;
  #if WINDOWS
    tile += token.first_key / KEYS;
  #end
  var k: array<k_Octet, MY_OCTETS>;
  var v: array<v_Octet, MY_KEYS>;
  if WINDOWS == 0 || tile * KEYS < token.end_key {
    #use fetch_keys(0xffffffff)
    #use fetch_values(0xffffffff)
  }

  let new_page = page_of(group.y, token.position);
  hide_1024(group.z);
  start_tops(thread);
  project(thread, group.y, token.rotary, first_query);
  #if APPENDS
    choose_scales(thread);
    for (var i = thread; i < k_elements + v_elements; i += THREADS) {
      if i < k_elements {
        new_k[i] = k_encode(QUERIES * HEAD_QUADS, i);
      } else {
        new_v[i - k_elements] = v_encode((QUERIES + 1) * HEAD_QUADS, i - k_elements);
      }
    }
    workgroupBarrier();
  #end

  var acc: array<mat2x4f, QUERIES>;
  var state: array<vec2f, QUERIES>;
  #unroll q QUERIES
    state[q].x = NO_SCORE;
  #end
  for (var half = 0u; tile * KEYS < token.end_key; half = SCORES - half) {
    let start = tile * KEYS;
    tile += groups.z;
    let more = tile * KEYS < token.end_key;

    var products: array<f32, QUERIES>;
    #unroll i MY_OCTETS
      let index = share * MY_OCTETS + i;
      if MY_OCTETS * SHARES == OCTETS || index < OCTETS {
        if APPENDS == 1 && start + my_key == token.position {
          #use take_new(k, K_BITS, k[i], index)
        }
        let levels = k_levels(k[i]);
        #unroll q QUERIES
          let at = q * HEAD_QUADS + 2 * index;
          products[q] += (dot(head_quad(at), levels[0]) + dot(head_quad(at + 1), levels[1])) * k_scale(k[i], index);
        #end
      }
    #end
    if more {
      #use fetch_keys(token.end_key - 1)
    }
    #unroll q QUERIES
      scratch[half + (q * SHARES + share) * KEYS + my_key % SLICES * MY_KEYS + my_key / SLICES] = products[q];
    #end
    workgroupBarrier();

    var weights: array<array<f32, MY_KEYS>, QUERIES>;
    #unroll q QUERIES
      #unroll part SHARES
        #unroll i MY_KEYS
          weights[q][i] += scratch[half + (q * SHARES + part) * KEYS + slice * MY_KEYS + i];
        #end
      #end
      #unroll i MY_KEYS
        weights[q][i] = adjusted(weights[q][i], token, first_query + q, start + i * SLICES + slice) * score_unit();
      #end
    #end
    if start + KEYS > min(token.position, token.end_key) || start < token.first_key {
      #unroll i MY_KEYS
        let key = start + i * SLICES + slice;
        if key >= token.end_key || key < token.first_key {
          v[i] = v_Octet();
          #unroll q QUERIES
            weights[q][i] = MASKED;
          #end
        } else if APPENDS == 1 && key == token.position {
          #use take_new(v, V_BITS, v[i], octet)
        }
      #end
    }
    #unroll q QUERIES
      var top = state[q].x;
      #unroll i MY_KEYS
        top = max(top, weights[q][i]);
      #end
      let fade = exp2(state[q].x - top);
      acc[q] *= fade;
      state[q] = vec2f(top, state[q].y * fade);
      #unroll i MY_KEYS
        weights[q][i] = exp2(weights[q][i] - top);
        state[q].y += weights[q][i];
      #end
    #end
    #unroll i MY_KEYS
      let levels = v_levels(v[i]);
      #unroll q QUERIES
        acc[q] += levels * (weights[q][i] * v_scale(v[i], octet));
      #end
    #end
    if more {
      #use fetch_values(token.end_key - 1)
    }
  }

  #if APPENDS
    if group.x * QUERIES % GROUP == 0 && group.z == 0 {
      write_cache(thread, new_page, head, token.position);
    }
  #end
  if thread < SLICES {
    #unroll q QUERIES
      offer_top(q, state[q].x);
    #end
  }
  #unroll turn ceil_div(QUERIES, MERGED)
    #let COUNT = min(MERGED, QUERIES - turn * MERGED)
    workgroupBarrier();
    if thread < SLICES * OCTETS {
      #unroll q COUNT
        #let QUERY = turn * MERGED + q
        let at = (q * SLICES + slice) * SUMS_STRIDE;
        let fade = exp2(state[QUERY].x - top_of(QUERY));
        #unroll i 8
          scratch[at + 8 * octet + i] = acc[QUERY][i / 4][i % 4] * fade;
        #end
        if octet == 0 {
          scratch[at + HEAD_SIZE] = state[QUERY].y * fade;
        }
      #end
    }
    workgroupBarrier();
    for (var task = thread; task < COUNT * (HEAD_QUADS + 1); task += THREADS) {
      let query = turn * MERGED + task / (HEAD_QUADS + 1);
      let quad = task % (HEAD_QUADS + 1);
      var sum = vec4f();
      #unroll i SLICES
        let at = (task / (HEAD_QUADS + 1) * SLICES + i) * SUMS_STRIDE + 4 * quad;
        sum += vec4f(scratch[at], scratch[at + 1], scratch[at + 2], scratch[at + 3]);
      #end
      if quad < HEAD_QUADS {
        set_head_quad(query * HEAD_QUADS + quad, sum);
      } else {
        states[query] = vec2f(top_of(query), sum.x);
      }
    }
  #end
  workgroupBarrier();
  finish_heads(thread, group.y, first_query, QUERIES, group.z, groups.z);
}
