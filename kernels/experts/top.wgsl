// Finds the experts with the highest logits, using all THREADS threads of a workgroup and no subgroups.
//
// Logits are compared by their bits, and ties go to the lower expert. That orders any logits, NaN too, so the result
// is always USED different experts.

#read logits: array<u32>

var<workgroup> share_keys: array<u32, USED>;
var<workgroup> candidates: array<vec2u, EXPERTS>; // key and expert
var<workgroup> candidate_count: atomic<u32>;
var<workgroup> chosen: array<u32, USED>;

fn logit_of(token: u32, expert: u32) -> f32 {
  return bitcast<f32>(logits[token * LOGIT_WIDTH + expert]);
}

fn key_of(token: u32, expert: u32) -> u32 {
  let bits = logits[token * LOGIT_WIDTH + expert];
  return bits ^ select(0x80000000u, 0xffffffffu, bits >= 0x80000000);
}

// Fills `chosen`. Ranking all against all would take as long as a small matvec. So the experts are dealt into USED
// shares; none below the least of the shares' best can win, which leaves about three candidates for each slot.
fn choose_experts(thread: u32, token: u32) {
  if thread < USED {
    var best = 0u;
    #unroll i EXPERTS / USED if EXPERTS <= 32 * USED
      best = max(best, key_of(token, i * USED + thread));
    #end
    share_keys[thread] = best;
    atomicStore(&candidate_count, 0);
  }
  workgroupBarrier();
  var least = share_keys[0];
  #unroll i USED - 1
    least = min(least, share_keys[i + 1]);
  #end
  for (var expert = thread; expert < EXPERTS; expert += THREADS) {
    let key = key_of(token, expert);
    if key >= least {
      candidates[atomicAdd(&candidate_count, 1)] = vec2u(key, expert);
    }
  }
  workgroupBarrier();
  let count = atomicLoad(&candidate_count);
  for (var at = thread; at < count; at += THREADS) {
    let mine = candidates[at];
    var rank = 0u;
    for (var i = 0u; i < count; i++) {
      let other = candidates[i];
      rank += u32((other.x > mine.x) | ((other.x == mine.x) & (other.y < mine.y)));
    }
    if rank < USED {
      chosen[rank] = mine.y;
    }
  }
  workgroupBarrier();
}

// The softmax of a chosen expert's logit: among those chosen if RENORMALIZED, else among all.
fn chosen_weight(token: u32, slot: u32) -> f32 {
  let best = logit_of(token, chosen[0]);
  var total = 0f;
  #if RENORMALIZED
    #unroll i USED
      total += exp(logit_of(token, chosen[i]) - best);
    #end
  #else
    for (var expert = 0u; expert < EXPERTS; expert++) {
      total += exp(logit_of(token, expert) - best);
    }
  #end
  return exp(logit_of(token, chosen[slot]) - best) / total;
}
