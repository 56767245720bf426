// Requests to models that slide or recur, against dunlin_evaluate, which keeps its past in another way.
#include "tiny.h"

enum { WINDOW = 40 };

// The window pages hold 832 tokens.
static const dunlin_engine_options sizes = {.context = LONG_CONTEXT, .sequences = 2};

// The engine is its own draft, which guesses only where a test lets it.
static int open_family(void **state, tiny_options tiny) {
  static fixture f;
  *state = &f;
  dunlin_engine_options drafting = sizes;
  drafting.draft = f.model = open_tiny(tiny);
  f.engine = open_engine(f.model, drafting);
  f.engine->core.speculator.rest = UINT32_MAX;
  f.reference = open_engine(f.model, sizes);
  return 0;
}

static int open_phi(void **state) { return open_family(state, (tiny_options){.window = WINDOW}); }
static int open_gemma(void **state) {
  return open_family(state, (tiny_options){.family = TINY_GEMMA, .window = WINDOW});
}
static int open_qwen(void **state) { return open_family(state, (tiny_options){.family = TINY_QWEN}); }

static bool recurs(const fixture *f) { return f->engine->core.decoder.recurs; }

// Answers a prompt, of which so many tokens must come from the cache.
static void next_turn(const fixture *f, talk *t, size_t cached) {
  uint64_t before = statistics_of(f->engine).computed_tokens;
  converse(f->engine, t);
  assert_int_equal(t->last.cached, cached);
  assert_int_equal(statistics_of(f->engine).computed_tokens - before, t->count - 1 - cached);
  assert_faithful(f, t);
}

static void later_turns_compute_only_their_tails(void **state) {
  fixture *f = *state;
  dn_pools pools = f->engine->core.decoder.pools;
  assert_true(recurs(f) ? pools.states > sizes.sequences : pools.window_pages == 13);
  talk t = prompt_of(1, 900, reply_of(70, 1));
  next_turn(f, &t, 0);
  say(&t, 2, 5);
  t.options.max_tokens = 4;
  next_turn(f, &t, recurs(f) ? 960 : 969);
  t.count = 890; // the first prompt with other last words
  say(&t, 3, 5);
  next_turn(f, &t, 832);
}

static void steps_past_a_cancellation_are_not_resumed_from(void **state) {
  fixture *f = *state;
  for (size_t heard = 3; heard <= 5; heard++) { // the page ends after the fourth
    talk t = prompt_of(10 + heard, 124, reply_of(20, 1));
    ask(f->engine, &t);
    listen_for(&t, heard);
    say(&t, 4, 6);
    t.options.max_tokens = 2;
    converse(f->engine, &t);
    assert_true(t.last.cached >= (heard > 4 ? 128U : 64U));
    assert_faithful(f, &t);
  }
}

static void parallel_requests_share_their_start_and_survive_preemption(void **state) {
  fixture *f = *state;
  static talk talks[3];
  uint64_t before = statistics_of(f->engine).preemptions;
  for (size_t i = 0; i < DN_COUNT(talks); i++) {
    talks[i] = prompt_of(20, 200, reply_of(i < 2 ? 90 : 3, i));
    say(&talks[i], 21 + i, i < 2 ? 320 : 10);
    ask(f->engine, &talks[i]);
  }
  serve(f->engine, talks, DN_COUNT(talks));
  assert_true(statistics_of(f->engine).preemptions > before);
  for (size_t i = 0; i < DN_COUNT(talks); i++) {
    assert_int_equal(talks[i].last.cached, i ? 192 : 0);
    assert_faithful(f, &talks[i]);
  }
}

static void embeddings_resume_unless_they_are_means(void **state) {
  fixture *f = *state;
  enum { COUNT = 140 };
  talk t = prompt_of(30, COUNT, reply_of(1, 0));
  const float *logits = logits_of(f, t.ids, COUNT);
  for (int turn = 0; turn < 3; turn++) {
    bool mean = turn == 2;
    dunlin_request *request = dunlin_embed(f->engine, t.ids, COUNT, mean ? DUNLIN_POOL_MEAN : DUNLIN_POOL_LAST, NULL);
    assert_ok(dunlin_request_next(request, &t.last, &last_error));
    assert_int_equal(t.last.cached, turn != 1 ? 0 : recurs(f) ? 128 : COUNT - 1);
    assert_embedding(t.last.embedding, logits, mean ? 0 : COUNT - 1, COUNT);
    dunlin_request_close(request);
  }
}

// It crosses the end of a page, and LongRoPE's switch.
static void guesses_change_no_token(void **state) {
  fixture *f = *state;
  dn_speculator *speculator = &f->engine->core.speculator;
  speculator->rest = 0;
  speculator->lookup = true;
  talk t = prompt_of(40, SWITCH - 20, reply_of(90, 1));
  t.options.biases = (dunlin_bias[]){{'a', 23}, {'b', 20}};
  t.options.bias_count = 2;
  converse(f->engine, &t);
  assert_faithful(f, &t);
  dunlin_statistics s = statistics_of(f->engine);
  assert_true(recurs(f) ? !s.drafted : s.accepted && s.accepted < s.drafted);
  speculator->rest = UINT32_MAX;
}

// Puts the draft's guesses in place of the talk's reply.
static void guess(const fixture *f, talk *t) {
  dn_engine *core = &f->engine->core;
  const dn_sampler *sampler = &core->decoder.sampler;
  dn_slice readback = dn_gpu_buffer(f->engine->gpu, DN_BUFFER_READBACK, sampler->latest.size);
  core->speculator.drafted = true;
  dn_speculator_guess(&core->speculator, sampler, &(dunlin_tokens){t->ids, t->prompt}, &t->options.sampling,
                      DN_MAX_GUESSES);
  dn_gpu_read(f->engine->gpu, readback, sampler->latest);
  const uint32_t *latest;
  while (!(latest = dn_gpu_mapped(readback.buffer))) {
    assert_ok(dn_ops_check(&core->speculator.draft->ops, &last_error));
    dn_gpu_wait(f->engine->gpu);
  }
  for (uint32_t i = 0; i < DN_MAX_GUESSES; i++) t->ids[t->prompt + i] = latest[dn_guess_place(sampler, i)];
  t->count = t->prompt + DN_MAX_GUESSES;
  dn_gpu_discard(readback.buffer);
}

static void a_draft_takes_back_wrong_guesses_and_earlier_prompts(void **state) {
  fixture *f = *state;
  dn_speculator *speculator = &f->engine->core.speculator;
  // Its own window pages hold 448 tokens, so the second prompt's window is gone.
  for (int turn = 0; turn < 2; turn++) {
    talk t = prompt_of(50, turn ? 70 : 500, (dunlin_request_options){0});
    for (uint32_t right = 0; right <= DN_MAX_GUESSES; right++) {
      guess(f, &t);
      assert_faithful(f, &t);
      dn_speculator_settle(speculator, t.ids + t.prompt, DN_MAX_GUESSES, right, 1);
      t.count = t.prompt + right;
      say(&t, 51 + right, 1);
    }
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(later_turns_compute_only_their_tails),
      cmocka_unit_test(steps_past_a_cancellation_are_not_resumed_from),
      cmocka_unit_test(parallel_requests_share_their_start_and_survive_preemption),
      cmocka_unit_test(embeddings_resume_unless_they_are_means),
      cmocka_unit_test(guesses_change_no_token),
      cmocka_unit_test(a_draft_takes_back_wrong_guesses_and_earlier_prompts),
  };
  int failed = is_on("DUNLIN_TEST_FULL") ? cmocka_run_group_tests_name("Phi-3", tests, open_phi, close_fixture) : 0;
  return failed + cmocka_run_group_tests_name("Gemma 3", tests, open_gemma, close_fixture) +
         cmocka_run_group_tests_name("Qwen3.5", tests, open_qwen, close_fixture);
}
