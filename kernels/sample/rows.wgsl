// What the host says about each row of logits. It mirrors dn_step_row in src/ops/step.h.

struct Row {
  token: u32, // of the step
  slot: u32,  // of its sequence, in `latest` and `counts`
  seed: vec2u,
  position: u32,
  inverse_temperature: f32, // 0: greedy
  top_k: u32,               // 0: off
  top_p: f32,               // 1: off
  floor: f32,               // ln(min_p): how far below the best a logit may lie
  repeat_penalty: f32,
  presence_penalty: f32,
  frequency_penalty: f32,
}

#read rows: array<Row>
