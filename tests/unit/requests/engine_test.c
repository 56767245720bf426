// Generation through the public calls, against dunlin_evaluate.
#include <math.h>
#include <string.h>

#include "gpu/dawn.h"
#include "tiny.h"

static void a_reply_is_greedy_over_the_evaluated_logits(void **state) {
  fixture *f = *state;
  talk t = prompt_of(1, 37, (dunlin_request_options){.max_tokens = 40, .ignore_eos = true});
  converse(f->engine, &t);
  assert_int_equal(t.last.finish, DUNLIN_FINISH_LENGTH);
  assert_int_equal(t.count, 77);
  assert_faithful(f, &t);
}

static void only_the_new_part_of_a_conversation_is_computed(void **state) {
  fixture *f = *state;
  talk t = prompt_of(2, 70, reply_of(10, 1)), other = prompt_of(3, 20, reply_of(3, 2));
  converse(f->engine, &t);
  converse(f->engine, &other);
  say(&t, 4, 9);
  uint64_t before = statistics_of(f->engine).computed_tokens;
  converse(f->engine, &t);
  assert_int_equal(t.last.cached, 79);
  assert_int_equal(statistics_of(f->engine).computed_tokens - before, 1 + 9 + 9);
  assert_faithful(f, &t);
  t.count = 75; // the same turn with other last words
  say(&t, 5, 4);
  converse(f->engine, &t);
  assert_int_equal(t.last.cached, 75);
  assert_faithful(f, &t);
}

static void crossing_the_rotary_switch_recomputes_once(void **state) {
  fixture *f = *state;
  talk t = prompt_of(6, SWITCH - 5, reply_of(12, 1));
  uint64_t before = statistics_of(f->engine).computed_tokens;
  converse(f->engine, &t);
  assert_int_equal(statistics_of(f->engine).computed_tokens - before, SWITCH + t.count - 1);
  assert_faithful(f, &t);
  say(&t, 7, 2);
  converse(f->engine, &t);
  assert_int_equal(t.last.cached, t.prompt - 3);
  assert_faithful(f, &t);
  t.prompt = 150; // below the switch, the second regime's pages are of no use
  converse(f->engine, &t);
  assert_faithful(f, &t);
}

static void a_stop_token_ends_the_reply_and_its_overshoot_is_forgotten(void **state) {
  fixture *f = *state;
  talk t =
      prompt_of(8, 5, (dunlin_request_options){{1, .seed = 1}, .biases = &(dunlin_bias){STOP, 4}, .bias_count = 1});
  ask(f->engine, &t);
  dunlin_event event = {0};
  while (!event.finish) {
    assert_ok(dunlin_request_next(t.request, &event, &last_error));
    t.ids[t.count++] = event.token;
  }
  assert_true(event.finish == DUNLIN_FINISH_STOP && event.token == STOP);
  assert_refused(dunlin_request_next(t.request, &event, &last_error), DUNLIN_ERROR_ARGUMENT, "has finished");
  dunlin_request_close(t.request);
  assert_faithful(f, &t);
  t.options = reply_of(4, 2);
  say(&t, 9, 3);
  converse(f->engine, &t);
  assert_faithful(f, &t);
}

static void a_cancelled_request_leaves_the_next_whole(void **state) {
  fixture *f = *state;
  for (size_t heard = 0; heard < 6; heard += 5) {
    talk t = prompt_of(10 + heard, 60, reply_of(12, 3));
    ask(f->engine, &t);
    assert_ok(dunlin_engine_wait(f->engine, 0, &last_error));
    listen_for(&t, heard);
    assert_int_equal(statistics_of(f->engine).pages_used, 0);
    converse(f->engine, &t);
    assert_int_equal(t.count, 72);
    assert_faithful(f, &t);
  }
}

static void the_context_is_filled_but_never_passed(void **state) {
  fixture *f = *state;
  talk t = prompt_of(11, CONTEXT + 1, reply_of(0, 0));
  assert_refused(dunlin_generate(f->engine, t.ids, t.count, NULL, &last_error), DUNLIN_ERROR_CONTEXT,
                 "the prompt has 385 tokens, but the context holds 384");
  for (size_t room = 0; room <= 2; room += 2) {
    t.prompt = CONTEXT - room;
    converse(f->engine, &t);
    assert_true(t.last.finish == DUNLIN_FINISH_CONTEXT && t.count == CONTEXT + 1);
  }
  assert_faithful(f, &t);
}

static void long_contexts_take_shorter_steps(void **state) {
  fixture *f = *state;
  dn_engine *core = &f->engine->core;
  dn_pair_limit *pairs = &core->scheduler.limits.pairs, usual = *pairs;
  assert_true(usual.most * 4 * WIDTH == core->decoder.ops.tuning.flops_per_submission && usual.keys == CONTEXT);
  pairs->most = 400;
  talk t = prompt_of(12, 96, reply_of(1, 1));
  uint64_t before = statistics_of(f->engine).steps;
  converse(f->engine, &t);
  assert_true(statistics_of(f->engine).steps - before >= 96 * 96 / 2 / 400);
  assert_faithful(f, &t);
  assert_faithful(&(fixture){.reference = f->engine}, &t);
  assert_true(core->decoder.step.shape.pairs <= 400);
  *pairs = usual;
}

static void bad_requests_are_refused_by_name(void **state) {
  fixture *f = *state;
  const struct {
    dunlin_request_options options;
    const char *words;
  } cases[] = {
      {{{NAN}}, "temperature"},
      {{{1, 0, 1.5F}}, "top_p is 1.5"},
      {{.top_logprobs = 21}, "top_logprobs is 21"},
      {{.biases = (dunlin_bias[]){{VOCABULARY, 1}}, .bias_count = 1}, "token 300 is outside"},
      {{.biases = (dunlin_bias[]){{4, 1}, {2, 1}, {4, 2}}, .bias_count = 3}, "token 4 is given twice"},
      {{.biases = (dunlin_bias[]){{4, NAN}}, .bias_count = 1}, "must be from"},
      {{.bias_count = DUNLIN_MAX_BIASES + 1}, "4097 logit biases"},
      {{.ignore_eos = true, .constraint.schema = "{}"}, "ignore_eos"},
      {{.constraint.schema = "{\"not\":{}}"}, "\"not\""},
  };
  const uint32_t ids[] = {1, VOCABULARY};
  for (size_t i = 0; i < DN_COUNT(cases); i++)
    assert_refused(dunlin_generate(f->engine, ids, 1, &cases[i].options, &last_error), DUNLIN_ERROR_ARGUMENT,
                   cases[i].words);
  assert_refused(dunlin_generate(f->engine, ids, 0, NULL, &last_error), DUNLIN_ERROR_ARGUMENT, "no tokens");
  assert_refused(dunlin_generate(f->engine, ids, 2, NULL, &last_error), DUNLIN_ERROR_ARGUMENT, "token id 300");
}

// Six requests want four slots and twice the pages there are.
static void batched_requests_get_the_tokens_that_they_get_alone(void **state) {
  fixture *f = *state;
  static talk talks[6];
  dunlin_statistics before = statistics_of(f->engine);
  for (size_t i = 0; i < DN_COUNT(talks); i++) {
    talks[i] = prompt_of(20 + i % 3, i % 3 ? 50 : 70, reply_of(40 + 9 * (uint32_t)i, i));
    say(&talks[i], 30 + i, 3 * i);
    ask(f->engine, &talks[i]);
  }
  assert_int_equal(statistics_of(f->engine).waiting, 6);
  serve(f->engine, talks, DN_COUNT(talks));
  dunlin_statistics after = statistics_of(f->engine);
  assert_true(after.preemptions > before.preemptions && !after.pages_used && !after.running && !after.waiting);
  assert_int_equal(after.generated_tokens - before.generated_tokens, 375);
  assert_true(talks[3].last.cached >= 64);
  for (size_t i = 0; i < DN_COUNT(talks); i++) assert_faithful(f, &talks[i]);
}

static void penalties_survive_preemption(void **state) {
  fixture *f = *state;
  static talk talks[4];
  uint64_t before = statistics_of(f->engine).preemptions;
  for (size_t i = 0; i < DN_COUNT(talks); i++) {
    talks[i] = prompt_of(40 + i, 20, (dunlin_request_options){{.presence_penalty = 100}, 70, true});
    ask(f->engine, &talks[i]);
  }
  serve(f->engine, talks, DN_COUNT(talks));
  assert_true(statistics_of(f->engine).preemptions > before);
  for (const talk *t = talks; t < talks + DN_COUNT(talks); t++) {
    bool seen[VOCABULARY] = {0};
    for (size_t i = t->prompt; i < t->count; seen[t->ids[i++]] = true) assert_false(seen[t->ids[i]]);
  }
}

static void alternatives_are_the_likeliest_tokens(void **state) {
  fixture *f = *state;
  talk t = prompt_of(50, 9, (dunlin_request_options){{1}, 1, .top_logprobs = 5});
  ask(f->engine, &t);
  assert_ok(dunlin_request_next(t.request, &t.last, &last_error));
  const float *logits = logits_of(f, t.ids, 9) + 8 * VOCABULARY;
  assert_int_equal(t.last.top_count, 5);
  for (uint32_t rank = 0; rank < 5; rank++) {
    dunlin_logprob top = t.last.top[rank];
    uint32_t better = 0;
    for (uint32_t id = 0; id < VOCABULARY; id++) better += logits[id] > logits[top.token];
    assert_int_equal(better, rank);
    assert_true(fabsf(top.logprob - t.last.logprob - logits[top.token] + logits[t.last.token]) < 0.01);
  }
  dunlin_request_close(t.request);
}

static void embeddings_are_what_the_head_sees(void **state) {
  fixture *f = *state;
  enum { COUNT = 75 };
  talk t = prompt_of(60, COUNT, reply_of(20, 1));
  ask(f->engine, &t);
  dunlin_request *requests[] = {dunlin_embed(f->engine, t.ids, COUNT, DUNLIN_POOL_LAST, &last_error),
                                dunlin_embed(f->engine, t.ids, COUNT, DUNLIN_POOL_MEAN, &last_error)};
  const float *logits = logits_of(f, t.ids, COUNT);
  for (int mean = 0; mean < 2; mean++) {
    dunlin_event event;
    assert_ok(dunlin_request_next(requests[mean], &event, &last_error));
    assert_true(event.finish == DUNLIN_FINISH_STOP && event.cached == (mean ? 0 : 64));
    assert_embedding(event.embedding, logits, mean ? 0 : COUNT - 1, COUNT);
    dunlin_request_close(requests[mean]);
  }
  listen_for(&t, SIZE_MAX);
  assert_faithful(f, &t);
}

static void constrained_and_free_replies_share_steps(void **state) {
  fixture *f = *state;
  static talk talks[3];
  const dunlin_part call[] = {{"<|call|>f(", .control = true}, {.schema = "{\"const\":[true]}"}, {")"}};
  talks[0] = prompt_of(70, 5, reply_of(30, 1));
  talks[1] = prompt_of(71, 30, (dunlin_request_options){{1}, .constraint = {"{\"enum\":[\"abcdé\"]}"}});
  talks[2] = prompt_of(72, 3, (dunlin_request_options){{1}, .constraint = {NULL, &(dunlin_form){call, 3}, 1}});
  for (size_t i = 0; i < 3; i++) ask(f->engine, &talks[i]);
  serve(f->engine, talks, 3);
  assert_faithful(f, &talks[0]);
  assert_string_equal(talks[1].text, "\"abcdé\"");
  assert_string_equal(talks[2].text, "f([true])");
  assert_true(talks[2].ids[3] == CALL && talks[2].last.finish == DUNLIN_FINISH_STOP);

  ask(f->engine, &talks[1]); // cancelled with a step held for its mask
  listen_for(&talks[1], 1);
  assert_faithful(&(fixture){.reference = f->engine}, &talks[0]);
  talks[2].options.biases = &(dunlin_bias){CALL, -INFINITY};
  talks[2].options.bias_count = 1;
  ask(f->engine, &talks[2]);
  assert_refused(dunlin_request_next(talks[2].request, &talks[2].last, &last_error), DUNLIN_ERROR_ARGUMENT,
                 "leave no token");
  dunlin_request_close(talks[2].request);
}

static double fake_seconds;
static double fake_clock(void) { return fake_seconds; }

// The host sees what has finished only every 100 ms, and the GPU is as fast as can be.
static void slow_readback_keeps_many_steps_in_flight(void **state) {
  fixture *f = *state;
  dn_engine *core = &f->engine->core;
  core->clock = fake_clock;
  talk t = prompt_of(80, 4, reply_of(190, 1));
  ask(f->engine, &t);
  size_t looks = 0;
  for (; core->scheduler.jobs; looks++) {
    for (uint32_t i = 0; i < core->flight_count; i++) dn_gpu_wait(f->engine->gpu);
    fake_seconds += 0.1;
    core->awaited = true;
    assert_ok(dn_engine_advance(core, &last_error));
  }
  assert_true(looks < 15 && statistics_of(f->engine).steps_ahead > 16);
  listen_for(&t, SIZE_MAX);
  assert_faithful(f, &t);
  core->clock = NULL;
  core->pacer.depth = core->pacer.least;
}

static void logits_that_are_not_finite_fail_the_request(void **state) {
  (void)state;
  dunlin_model *model = open_tiny((tiny_options){.overflows = true});
  dunlin_engine *engine = open_engine(model, (dunlin_engine_options){.chunk = 1});
  talk t = prompt_of(1, 2, reply_of(5, 1));
  ask(engine, &t);
  assert_refused(dunlin_request_next(t.request, &t.last, &last_error), DUNLIN_ERROR_FORMAT, "not finite");
  dunlin_request_close(t.request);
  dunlin_engine_close(engine);
  dunlin_model_close(model);
}

static void a_model_that_does_not_fit_is_refused_with_the_sizes(void **state) {
  fixture *f = *state;
  dunlin_engine_options options = {.tier = DUNLIN_TIER_BASELINE, .context = 1 << 24};
  assert_refused(dunlin_engine_open(f->model, &options, &last_error), DUNLIN_ERROR_MEMORY,
                 "(weights 1, a cache of 16777216 tokens 4295, scratch");
}

static void a_lost_device_is_an_error_and_a_new_engine_works(void **state) {
  fixture *f = *state;
  talk t = prompt_of(90, 20, reply_of(100, 1));
  ask(f->engine, &t);
  assert_ok(dunlin_request_next(t.request, &t.last, &last_error));
  wgpuDeviceDestroy(f->engine->gpu->device);
  while (dunlin_request_next(t.request, &t.last, &last_error)) assert_false(t.last.finish);
  assert_error(DUNLIN_ERROR_GPU, "lost");
  assert_refused(dunlin_engine_wait(f->engine, 1, &last_error), DUNLIN_ERROR_GPU, "lost");
  assert_refused(dunlin_generate(f->engine, t.ids, 1, NULL, &last_error), DUNLIN_ERROR_GPU, "lost");
  dunlin_request_close(t.request);
  dunlin_engine_close(f->engine);
  f->engine = open_engine(f->model, (dunlin_engine_options){0});
  t.options.max_tokens = 5;
  converse(f->engine, &t);
  assert_faithful(f, &t);
}

// ---- Speculation ----

static void look_up_saves_steps_and_changes_no_token(void **state) {
  fixture *f = *state;
  dunlin_engine *engine = open_engine(f->model, (dunlin_engine_options){.lookup = true});
  // Two tokens, one of them likelier, make text that repeats but not always.
  talk t = prompt_of(100, 10, reply_of(120, 1));
  t.options.biases = (dunlin_bias[]){{'a', 23}, {'b', 20}};
  t.options.bias_count = 2;
  converse(engine, &t);
  assert_int_equal(t.count, 130);
  assert_faithful(f, &t);
  dunlin_statistics s = statistics_of(engine);
  assert_true(s.accepted > 20 && s.accepted < s.drafted && s.steps < 100);
  dunlin_engine_close(engine);
}

static double ticking_clock(void) { return fake_seconds += 0.001; }

// Time passes only when the engine looks, so a checking step costs as much as a plain one.
static void speculation_starts_once_a_plain_step_has_been_timed(void **state) {
  fixture *f = *state;
  dn_engine *core = &f->engine->core;
  core->clock = ticking_clock;
  core->pacer.step_seconds = 0;
  core->speculator.lookup = true;
  talk t = prompt_of(105, 10, reply_of(40, 0));
  t.options.biases = &(dunlin_bias){'a', 50};
  t.options.bias_count = 1;
  converse(f->engine, &t);
  assert_faithful(f, &t);
  assert_true(statistics_of(f->engine).accepted > 20);
  core->clock = NULL;
  core->speculator.lookup = false;
}

static void a_draft_changes_no_token_and_is_dropped_if_it_is_wrong(void **state) {
  fixture *f = *state;
  for (uint64_t stranger = 0; stranger < 2; stranger++) {
    dunlin_model *draft = open_tiny((tiny_options){stranger});
    dunlin_engine *engine = open_engine(f->model, (dunlin_engine_options){.draft = draft});
    talk t = prompt_of(110, SWITCH - 30, reply_of(70, !stranger));
    converse(engine, &t);
    assert_int_equal(t.count, SWITCH + 40);
    assert_faithful(f, &t);
    dunlin_statistics s = statistics_of(engine);
    assert_true(stranger ? s.drafted && s.drafted <= 40 : s.accepted >= 45 && s.accepted + 3 >= s.drafted);
    say(&t, 111, 2); // positions that held wrong guesses are not taken for cached
    t.options.max_tokens = 6;
    converse(engine, &t);
    assert_int_equal(t.last.cached, t.prompt - 3);
    assert_faithful(f, &t);
    dunlin_engine_close(engine);
    dunlin_model_close(draft);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_reply_is_greedy_over_the_evaluated_logits),
      cmocka_unit_test(only_the_new_part_of_a_conversation_is_computed),
      cmocka_unit_test(crossing_the_rotary_switch_recomputes_once),
      cmocka_unit_test(a_stop_token_ends_the_reply_and_its_overshoot_is_forgotten),
      cmocka_unit_test(a_cancelled_request_leaves_the_next_whole),
      cmocka_unit_test(the_context_is_filled_but_never_passed),
      cmocka_unit_test(long_contexts_take_shorter_steps),
      cmocka_unit_test(bad_requests_are_refused_by_name),
      cmocka_unit_test(batched_requests_get_the_tokens_that_they_get_alone),
      cmocka_unit_test(penalties_survive_preemption),
      cmocka_unit_test(alternatives_are_the_likeliest_tokens),
      cmocka_unit_test(embeddings_are_what_the_head_sees),
      cmocka_unit_test(constrained_and_free_replies_share_steps),
      cmocka_unit_test(slow_readback_keeps_many_steps_in_flight),
      cmocka_unit_test(logits_that_are_not_finite_fail_the_request),
      cmocka_unit_test(a_model_that_does_not_fit_is_refused_with_the_sizes),
      cmocka_unit_test(a_lost_device_is_an_error_and_a_new_engine_works),
      cmocka_unit_test(look_up_saves_steps_and_changes_no_token),
      cmocka_unit_test(speculation_starts_once_a_plain_step_has_been_timed),
      cmocka_unit_test(a_draft_changes_no_token_and_is_dropped_if_it_is_wrong),
  };
  return cmocka_run_group_tests(tests, open_fixture, close_fixture);
}
