// What few rows need. These mirror dn_row_extras and dn_report in src/ops/sampler.h.

struct Extras { masked: u32, bias_slot: u32, bias_count: u32, reported: u32 }
struct Logprob { id: u32, logprob: f32 }
struct Report { logprob: f32, top: array<Logprob, MAX_TOP> }

#read extras: array<Extras>
