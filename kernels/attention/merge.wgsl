// Joins one query's partials into its result. A thread takes one quad of every LANES-th partial.

#let SPLIT = 0
#let STAGED_HEADS = 1
#let HEAD_QUADS = HEAD_SIZE / 4
#let LANES = THREADS / HEAD_QUADS
#let BATCH = 4
#include codes.wgsl
#include step.wgsl
#include attention/heads.wgsl
#include attention/softmax.wgsl
#include attention/finish.wgsl

#read partials: array<vec4f>

struct Partial { sum: vec4f, state: vec2f }

var<workgroup> lanes: array<Partial, THREADS>;

fn join(a: Partial, b: Partial) -> Partial {
  let top = max(a.state.x, b.state.x);
  let fade = exp2(vec2f(a.state.x, b.state.x) - top);
  return Partial(a.sum * fade.x + b.sum * fade.y, vec2f(top, a.state.y * fade.x + b.state.y * fade.y));
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let splits = tokens[group.y].splits;
  var mine = Partial(vec4f(), vec2f(NO_SCORE, 0));
  for (var split = thread / HEAD_QUADS; split < splits; split += BATCH * LANES) {
    var batch: array<Partial, BATCH>;
    #unroll i BATCH
      let at = partial_at(group.y, group.x, min(split + i * LANES, splits - 1), splits);
      batch[i] = Partial(partials[at + thread % HEAD_QUADS], partials[at + HEAD_QUADS].xy);
    #end
    #unroll i BATCH
      if split + i * LANES < splits {
        mine = join(mine, batch[i]);
      }
    #end
  }
  lanes[thread] = mine;
  workgroupBarrier();
  if thread < HEAD_QUADS {
    #unroll i LANES - 1
      mine = join(mine, lanes[thread + (i + 1) * HEAD_QUADS]);
    #end
    heads[thread] = mine.sum;
    if thread == 0 {
      states[0] = mine.state;
    }
  }
  workgroupBarrier();
  finish_heads(thread, group.y, group.x, 1, 0, 1);
}
