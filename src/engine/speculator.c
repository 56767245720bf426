#include "engine/speculator.h"

#include "engine/resume.h"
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

// How many of these tokens the draft need not compute again.
static size_t still_seen(const dn_speculator *s, const dunlin_tokens *tokens) {
  const dn_decoder *draft = s->draft;
  const dn_rotary *rotary = &draft->description->kinds->rotary;
  if (dn_rotary_base(rotary, s->seen.count) != dn_rotary_base(rotary, tokens->count)) return 0;
  size_t common = dn_common_start(s->seen.ids, tokens->ids, DN_MIN(s->seen.count, tokens->count - 1));
  size_t ring_end = (size_t)dn_first_window_page(draft->window, (uint32_t)common) + draft->pools.window_pages;
  bool overwritten = draft->window && s->reached > ring_end * DN_PAGE_TOKENS;
  return overwritten || (draft->recurs && common < s->seen.count) ? 0 : common;
}

// One step of the draft, which samples if `sampling` is given. The first state stays at the end of the sequence's
// `length` tokens, and guesses run on in the second.
static void run_draft(const dn_speculator *s, size_t position, const uint32_t *ids, uint32_t count, size_t length,
                      const dunlin_sampling *sampling) {
  dn_decoder *draft = s->draft;
  dn_past past = s->past;
  past.from_state = position ? position > length : DN_NO_STATE;
  past.to_state = position >= length;
  dn_decoder_begin_step(draft);
  dn_decoder_add_run(draft, &past, (uint32_t)position, ids, count, length);
  if (sampling) dn_step_add_row(&draft->step, count - 1, 0, sampling);
  dn_decoder_run_body(draft, false);
  if (!sampling) return;
  dn_decoder_run_head(draft);
  dn_sampler_run(&draft->sampler, &draft->step.shape, NULL);
}

static uint32_t next_chunk(const dn_speculator *s, size_t at, size_t length) {
  dn_pair_limit pairs = s->pairs;
  return dn_spend_pairs(&pairs, (uint32_t)at, (uint32_t)DN_MIN(length - at, s->draft->options.chunk));
}

// The draft samples with the target's noise, so that the two agree wherever their distributions let them.
static void draft_guesses(dn_speculator *s, const dn_sampler *target, const dunlin_tokens *tokens,
                          const dunlin_sampling *sampling, uint32_t count) {
  dn_decoder *draft = s->draft;
  dn_gpu *gpu = draft->ops.gpu;
  size_t length = tokens->count, at = still_seen(s, tokens);
  s->reached = DN_MAX(at ? s->reached : 0, length + count - 1);
  s->seen.count = at;
  for (size_t i = at; i < length; i++)
    if (!dn_tokens_add(&s->seen, tokens->ids[i])) (void)dn_out_of_memory(dn_ops_failure(target->plan.ops));

  // Each step is submitted before the next one's description overwrites its own.
  for (uint32_t chunk; (chunk = next_chunk(s, at, length)) < length - at; at += chunk) {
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
  bool notes = s->drafted && !s->draft->recurs;
  for (uint32_t i = 0; notes && i < DN_MIN(right, count - 1) && dn_tokens_add(&s->seen, guesses[i]);) i++;
  s->credit = DN_MIN(s->credit + 1 + right - cost, MAX_CREDIT);
  if (s->credit == MAX_CREDIT) s->rests = 0;
  if (s->credit >= -1) return;
  s->credit = 0;
  s->rest = SHORTEST_REST << s->rests;
  s->rests += s->rests < MAX_RESTS;
}
