// Joins one query's partials into its result. A thread takes one quad of every LANES-th partial.

#let SPLIT = 0
#let STAGED_HEADS = 1
#let HEAD_QUADS = HEAD_SIZE / 4
#let LANES = THREADS / HEAD_QUADS
#let BATCH = 8
#include codes.wgsl
#include step.wgsl
#include attention/heads.wgsl
#include attention/softmax.wgsl
#include attention/finish.wgsl

#read partials: array<vec4f>

struct Partial { sum: vec4f, state: vec2f }

var<workgroup> head_words: array<vec4u, STAGED_HEADS * HEAD_QUADS>;
var<workgroup> lanes: array<Partial, THREADS>;

// Sets `mine` to the join of the array `batch`.
#macro join(count)
  mine = Partial(vec4f(), vec2f(NO_SCORE, 0));
  #unroll i count
    mine.state.x = max(mine.state.x, batch[i].state.x);
  #end
  #unroll i count
    let fade = exp2(batch[i].state.x - mine.state.x);
    mine.sum += batch[i].sum * fade;
    mine.state.y += batch[i].state.y * fade;
  #end
#end

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let splits = tokens[group.y].splits;
  var mine = Partial(vec4f(), vec2f(NO_SCORE, 0));
  for (var split = thread / HEAD_QUADS; split < splits; split += BATCH * LANES) {
    var batch: array<Partial, BATCH + 1>;
    batch[BATCH] = mine;
    #unroll i BATCH
      let at = partial_at(group.y, group.x, min(split + i * LANES, splits - 1), splits);
      let state = select(vec2f(MASKED, 0), partials[at + HEAD_QUADS].xy, split + i * LANES < splits);
      batch[i] = Partial(partials[at + thread % HEAD_QUADS], state);
    #end
    #let COUNT = BATCH + 1
    #use join(COUNT)
  }
  lanes[thread] = mine;
  workgroupBarrier();
  if thread < HEAD_QUADS {
    var batch: array<Partial, LANES>;
    #unroll i LANES
      batch[i] = lanes[thread + i * HEAD_QUADS];
    #end
    #use join(LANES)
    set_head_quad(thread, mine.sum);
    if thread == 0 {
      states[0] = mine.state;
    }
  }
  workgroupBarrier();
  finish_heads(thread, group.y, group.x, 1, 0, 1);
}
