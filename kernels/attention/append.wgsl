// Before tiled attention: writes each token's key and value into the cache, and its queries as f16.
// A workgroup takes QUERIES query heads of one token.

#let WRITES_CACHE = 1
#include attention/cache.wgsl
#include attention/project.wgsl

#write queries: array<vec4u> // [KV head][token][head of the group][octet]

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let token = tokens[group.y];
  let page = page_of(token.sequence, token.position);
  let head = group.x * QUERIES / GROUP;
  let member = group.x * QUERIES % GROUP;
  project(thread, group.y, token.rotary, FIRST_KV_HEAD * GROUP + group.x * QUERIES);

  let first = (FIRST_KV_HEAD + head) * head_stride(arrayLength(&queries)) + (group.y * GROUP + member) * OCTETS;
  for (var i = thread; i < QUERIES * OCTETS; i += THREADS) {
    queries[first + i] = pack_halves(saturate_half(heads[2 * i]), saturate_half(heads[2 * i + 1]));
  }
  for (var i = THREADS - 1 - thread; i < k_elements + v_elements && member == 0; i += THREADS) {
    if i < k_elements {
      k_cache[k_at(page, head, token.position, i)] = k_encode(QUERIES * HEAD_QUADS, i);
    } else {
      v_cache[v_at(page, head, token.position, i - k_elements)] = v_encode((QUERIES + 1) * HEAD_QUADS, i - k_elements);
    }
  }
}
