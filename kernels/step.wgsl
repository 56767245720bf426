// What the host says about each token of a step. It mirrors dn_step_token in src/ops/step.h.

struct Token {
  id: u32,        // or FED + a slot: the token last sampled there, which the host has not seen yet
  position: u32,  // in its sequence, where its key and value go
  rotary: u32,    // row of the rotary table
  sequence: u32,  // column of the page table
  first_key: u32, // it attends to the keys from this one...
  end_key: u32,   // ...up to before this one
  splits: u32,    // workgroups that share those keys
  bias: u32,      // where the attention bias of its first head and key 0 is, if there is one...
  bias_stride: u32, // ...and from there to the next head's
}

const FED = 0x80000000u;

#default WRITES_TOKENS = 0
#if WRITES_TOKENS
  #write tokens: array<Token>
#else
  #read tokens: array<Token>
#end
