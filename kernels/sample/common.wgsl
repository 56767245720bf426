// Sampling takes rounds of two kernels: one in which GROUPS workgroups share a row of VOCABULARY logits, and one that
// sums up what they found.
//   scan, choose              applies penalties and temperature, and finds the best logit. Greedy sampling ends here.
//   histogram, narrow         twice for top-k and twice for top-p: finds the least logit that is kept.
//   scan, choose with DRAW    adds Gumbel noise to the logits that are kept: the best is then a fair sample.
// Steps with biases or masks run sample/adjust.wgsl first; those with log-probabilities, sample/rank.wgsl around it all.

#let THREADS = 256
#let BINS = 2048
#include sample/rows.wgsl

// The best logit of some, and their sum of exp(logit - best).
struct Best { logit: f32, id: u32, mass: f32 }

struct State {
  best: Best,
  deepest: u32, // the greatest depth that is kept
  bin: u32,     // the coarse bin in which the next cut lies...
  wanted: u32,  // ...and the weight still to be taken from it
}

const LOWEST = -1e30f;
const MINUS_INFINITY = 0xff800000u;
// In place of a token:
const NOT_A_NUMBER = 0x7fffffffu;
const NOTHING_ALLOWED = 0x7ffffffeu;

fn is_finite(bits: u32) -> bool {
  return (bits & 0x7f800000) != 0x7f800000;
}

// How far a logit lies below the best, in steps of 2^-17, as two digits of BINS. Beyond 32 no token has a chance.
fn depth(logit: f32, best: f32) -> u32 {
  return u32(min((best - logit) * 131072, BINS * BINS));
}

fn better(a: Best, b: Best) -> Best {
  let logit = max(a.logit, b.logit);
  let first = a.logit > b.logit || (a.logit == b.logit && a.id < b.id);
  let id = select(select(b.id, a.id, first), NOT_A_NUMBER, max(a.id, b.id) == NOT_A_NUMBER);
  return Best(logit, id, a.mass * exp(a.logit - logit) + b.mass * exp(b.logit - logit));
}

fn penalized(row: Row) -> bool {
  return row.repeat_penalty != 1 || row.presence_penalty != 0 || row.frequency_penalty != 0;
}

// Whether the row makes the cut that this round is for.
fn cuts(row: Row, by_mass: bool) -> bool {
  return row.inverse_temperature != 0 && select(row.top_k != 0, row.top_p < 1, by_mass);
}
