// Before tiled attention: writes each token's queries, and with APPENDS puts its key and value into the cache.
// A workgroup takes QUERIES query heads of one token.

#let WRITES_CACHE = APPENDS
#include attention/cache.wgsl
#include mixer_inputs.wgsl
#include attention/project.wgsl

#write queries: array<Packed> // [KV head][token][head of the group][octet]

var<workgroup> head_words: array<vec4u, STAGED_HEADS * HEAD_QUADS>;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let token = tokens[group.y];
  let page = page_of(token.sequence, token.position);
  let head = group.x * QUERIES / GROUP;
  let member = group.x * QUERIES % GROUP;
  project(thread, group.y, token.rotary, FIRST_KV_HEAD * GROUP + group.x * QUERIES);

  let first = (FIRST_KV_HEAD + head) * head_stride(arrayLength(&queries)) + (group.y * GROUP + member) * OCTETS;
  for (var i = thread; i < QUERIES * OCTETS; i += THREADS) {
    queries[first + i] = packed_query(i);
  }
  #if APPENDS
    if member == 0 {
      choose_scales(thread);
      write_cache(thread, page, head, token.position);
    }
  #end
}
