// Log-probabilities. Before sampling, each workgroup saves its share of the logits and lists the best of them in order.
// Afterwards, with REPORT, one workgroup ranks those candidates in the same way.

#include sample/common.wgsl
#include sample/extras.wgsl
#include reduce.wgsl
#use workgroup_reduce(best_of, Best, better)

#write raw: array<f32>         // [row][STRIDE]
#write candidates: array<Best> // [row][GROUPS][MAX_TOP]; the first of each has the share's mass
#if REPORT
  #read latest: array<u32>
  #write reports: array<Report>
#else
  #read logits: array<u32>
#end

var<workgroup> shared_count: u32;

const NONE = Best(LOWEST, VOCABULARY - 1, 0);

// Takes an item into `best` if it ranks below `last`.
fn consider(best: Best, item: Best, last: Best) -> Best {
  if item.logit < last.logit || (item.logit == last.logit && item.id > last.id) {
    return better(best, item);
  }
  return best;
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  if thread == 0 {
    let reported = extras[group.y].reported;
    shared_count = select(max(reported, 2) - 1, 0, reported == 0);
  }
  let count = workgroupUniformLoad(&shared_count);
  var last = Best(-2 * LOWEST, 0, 0);
  var first = last;
  for (var rank = 0u; rank < count; rank++) {
    var best = NONE;
    #if REPORT
      for (var i = 0u; i <= rank && thread < GROUPS; i++) {
        let item = candidates[(group.y * GROUPS + thread) * MAX_TOP + i];
        best = consider(best, item, last);
      }
    #else
      for (var id = group.x * THREADS + thread; id < VOCABULARY; id += GROUPS * THREADS) {
        let bits = logits[group.y * STRIDE + id];
        let logit = bitcast<f32>(select(bitcast<u32>(LOWEST), bits, is_finite(bits)));
        if rank == 0 {
          raw[group.y * STRIDE + id] = logit;
        }
        best = consider(best, Best(logit, id, 1), last);
      }
    #end
    last = best_of(thread, best);
    if rank == 0 {
      first = last;
    }
    if thread == 0 {
      #if REPORT
        reports[group.y].top[rank] = Logprob(last.id, last.logit - first.logit - log(first.mass));
      #else
        candidates[(group.y * GROUPS + group.x) * MAX_TOP + rank] = last;
      #end
    }
  }
  #if REPORT
    if thread == 0 && count != 0 {
      let id = min(latest[rows[group.y].slot], VOCABULARY - 1);
      reports[group.y].logprob = raw[group.y * STRIDE + id] - first.logit - log(first.mass);
    }
  #end
}
