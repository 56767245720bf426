// Finds the best of a share of the logits: see sample/common.wgsl.

#include sample/common.wgsl
#include reduce.wgsl
#use workgroup_reduce(best_of, Best, better)

#write logits: array<f32>  // [row][STRIDE]
#write found: array<Best>  // [row][GROUPS]
#read counts: array<u32>   // [slot][STRIDE]: twice how often the reply has the token, plus 1 if the prompt has it
#read states: array<State>

fn mix_bits(v: u32) -> u32 {
  let a = (v ^ (v >> 16)) * 0x7feb352d;
  let b = (a ^ (a >> 15)) * 0x846ca68b;
  return b ^ (b >> 16);
}

fn gumbel(row: Row, id: u32) -> f32 {
  let key = mix_bits(row.seed.x ^ mix_bits(row.position));
  let bits = mix_bits(mix_bits(id ^ key) + mix_bits(row.seed.y + key));
  // Small waits decide the draw, and log is not precise near 1: a series takes its place there.
  let u = min((f32(bits) + 0.5) / 4294967296.0, 0.99999994);
  let wait = select(-log(1 - u), u * (1 + u * (0.5 + u / 3)), u < 0.01);
  return -log(wait);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) thread: u32) {
  let row = rows[group.y];
  let state = states[group.y];
  var best = Best(LOWEST, VOCABULARY - 1, 0);
  for (var id = group.x * THREADS + thread; id < VOCABULARY; id += GROUPS * THREADS) {
    var logit = logits[group.y * STRIDE + id];
    #if DRAW
      if depth(logit, state.best.logit) <= state.deepest {
        best = better(best, Best(logit - state.best.logit + gumbel(row, id), id, 0));
      }
    #else
      // Minus infinity is a mask; any other value that is not finite is a fault. Shaders may assume there are none.
      let bits = bitcast<u32>(logit);
      let finite = is_finite(bits);
      logit = select(LOWEST, logit, finite);
      if finite && penalized(row) && counts[row.slot * STRIDE + id] != 0 {
        let in_reply = f32(counts[row.slot * STRIDE + id] / 2);
        logit = select(logit * row.repeat_penalty, logit / row.repeat_penalty, logit > 0);
        logit -= min(in_reply, 1) * row.presence_penalty + in_reply * row.frequency_penalty;
      }
      if row.inverse_temperature != 0 {
        logit = select(LOWEST, clamp(logit * row.inverse_temperature, LOWEST, -LOWEST), finite);
        logits[group.y * STRIDE + id] = logit;
      }
      best = better(best, Best(logit, select(NOT_A_NUMBER, id, finite || bits == MINUS_INFINITY), 1));
    #end
  }
  best = best_of(thread, best);
  if thread == 0 {
    found[group.y * GROUPS + group.x] = best;
  }
}
