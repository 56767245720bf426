// Joins one query's partials into its result. A thread takes one quad of every LANES-th partial.

#let SPLIT = 0
#let STAGED_HEADS = 1
#let HEAD_QUADS = HEAD_SIZE / 4
#let LANES = THREADS / HEAD_QUADS
#let BATCH = 4
#let TOPS = 1
#include codes.wgsl
#include step.wgsl
#include attention/heads.wgsl
#include attention/softmax.wgsl
#include attention/finish.wgsl
#include attention/top.wgsl

#read partials: array<vec4f>

var<workgroup> head_words: array<vec4u, STAGED_HEADS * HEAD_QUADS>;
var<workgroup> lanes: array<vec4f, LANES * (HEAD_QUADS + 1)>; // each one's sums, then its weight

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let splits = tokens[group.y].splits;
  let lane = thread / HEAD_QUADS;
  let quad = thread % HEAD_QUADS;
  start_tops(thread);
  workgroupBarrier();
  var sum = vec4f();
  var state = vec2f(NO_SCORE, 0);
  for (var split = lane; split < splits; split += BATCH * LANES) {
    var sums: array<vec4f, BATCH>;
    var theirs: array<vec2f, BATCH>;
    var top = state.x;
    #unroll i BATCH
      let at = partial_at(group.y, group.x, min(split + i * LANES, splits - 1), splits);
      sums[i] = partials[at + quad];
      theirs[i] = select(vec2f(MASKED, 0), partials[at + HEAD_QUADS].xy, split + i * LANES < splits);
      top = max(top, theirs[i].x);
    #end
    sum *= exp2(state.x - top);
    state = vec2f(top, state.y * exp2(state.x - top));
    #unroll i BATCH
      let fade = exp2(theirs[i].x - top);
      sum += sums[i] * fade;
      state.y += theirs[i].y * fade;
    #end
  }
  if quad == 0 {
    offer_top(0, state.x);
  }
  workgroupBarrier();
  let fade = exp2(state.x - top_of(0));
  lanes[lane * (HEAD_QUADS + 1) + quad] = sum * fade;
  if quad == 0 {
    lanes[lane * (HEAD_QUADS + 1) + HEAD_QUADS] = vec4f(state.y * fade);
  }
  workgroupBarrier();
  for (var at = thread; at <= HEAD_QUADS; at += THREADS) {
    var total = vec4f();
    #unroll i LANES
      total += lanes[i * (HEAD_QUADS + 1) + at];
    #end
    if at < HEAD_QUADS {
      set_head_quad(at, total);
    } else {
      states[0] = vec2f(top_of(0), total.x);
    }
  }
  workgroupBarrier();
  finish_heads(thread, group.y, group.x, 1, 0, 1);
}
