#include "engine/speculator.h"

#include "model/rotary.h"

enum { MIN_MATCH = 3, MAX_MATCH = 8 };                     // tokens
enum { MAX_CREDIT = 8, SHORTEST_REST = 8, MAX_RESTS = 6 }; // plain steps, tokens, doublings

bool dn_look_up(const uint32_t *ids, size_t count, uint32_t guesses[DN_MAX_GUESSES]) {
  size_t longest = MIN_MATCH - 1, best = 0;
  for (size_t end = count - 1; end > longest && longest < MAX_MATCH; end--) {
    size_t length = 0;
    while (length < DN_MIN(end, MAX_MATCH) && ids[end - 1 - length] == ids[count - 1 - length]) length++;
    if (length <= longest) continue;
    longest = length;
    best = end;
  }
  for (size_t i = 0; best && i < DN_MAX_GUESSES; i++) guesses[i] = ids[best + i % (count - best)];
  return best;
}

bool dn_speculator_wants(dn_speculator *s, const dunlin_tokens *tokens) {
  if (s->rest) return false;
  s->drafted = !(s->lookup && dn_look_up(tokens->ids, tokens->count, s->found));
  return !s->drafted || (s->draft && tokens->count + DN_MAX_GUESSES <= s->draft->options.context);
}

// One step of the draft, which samples if `sampling` is given.
static void run_draft(const dn_speculator *s, size_t position, const uint32_t *ids, uint32_t count, size_t length,
                      const dunlin_sampling *sampling) {
  dn_decoder *draft = s->draft;
  dn_decoder_begin_step(draft);
  dn_decoder_add_run(draft, &(dn_past){s->pages, s->pages}, (uint32_t)position, ids, count, length);
  if (sampling) dn_step_add_row(&draft->step, count - 1, 0, sampling);
  dn_decoder_run_body(draft, false);
  if (!sampling) return;
  dn_decoder_run_head(draft);
  dn_sampler_run(&draft->sampler, &draft->step.shape, NULL);
}

// The draft samples with the target's noise, so that the two agree wherever their distributions let them.
static void draft_guesses(dn_speculator *s, const dn_sampler *target, const dunlin_tokens *tokens,
                          const dunlin_sampling *sampling, uint32_t count) {
  dn_decoder *draft = s->draft;
  dn_gpu *gpu = draft->ops.gpu;
  const dn_rotary *rotary = &draft->description->kinds->rotary;
  size_t length = tokens->count, at = 0;
  if (dn_rotary_base(rotary, s->seen.count) == dn_rotary_base(rotary, length))
    while (at < DN_MIN(s->seen.count, length - 1) && s->seen.ids[at] == tokens->ids[at]) at++;
  s->seen.count = at;
  for (size_t i = at; i < length; i++)
    if (!dn_tokens_add(&s->seen, tokens->ids[i])) (void)dn_out_of_memory(dn_ops_failure(target->plan.ops));

  // Each step is submitted before the next one's description overwrites its own.
  for (uint32_t chunk = draft->options.chunk; length - at > chunk; at += chunk) {
    run_draft(s, at, tokens->ids + at, chunk, length, NULL);
    dn_gpu_submit(gpu);
  }
  for (uint32_t i = 0; i < count; i++) {
    if (i)
      run_draft(s, length + i - 1, &(uint32_t){DN_FED}, 1, length, sampling);
    else
      run_draft(s, at, tokens->ids + at, (uint32_t)(length - at), length, sampling);
    dn_gpu_copy(gpu, dn_sampler_place(target, dn_guess_place(target, i)), draft->sampler.latest, sizeof(uint32_t));
    dn_gpu_submit(gpu);
  }
}

void dn_speculator_guess(dn_speculator *s, const dn_sampler *target, const dunlin_tokens *tokens,
                         const dunlin_sampling *sampling, uint32_t count) {
  if (s->drafted)
    draft_guesses(s, target, tokens, sampling, count);
  else
    dn_gpu_write(target->plan.ops->gpu, dn_sampler_place(target, dn_guess_place(target, 0)), s->found, sizeof s->found);
}

void dn_speculator_settle(dn_speculator *s, const uint32_t *guesses, uint32_t count, uint32_t right, double cost) {
  // The draft has computed all but its last guess. What cannot be noted is computed again.
  for (uint32_t i = 0; s->drafted && i < DN_MIN(right, count - 1) && dn_tokens_add(&s->seen, guesses[i]);) i++;
  s->credit = DN_MIN(s->credit + 1 + right - cost, MAX_CREDIT);
  if (s->credit == MAX_CREDIT) s->rests = 0;
  if (s->credit >= -1) return;
  s->credit = 0;
  s->rest = SHORTEST_REST << s->rests;
  s->rests += s->rests < MAX_RESTS;
}
