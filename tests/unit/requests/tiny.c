#include "tiny.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "check/rig.h"

#define ROUNDING 0.01 // of logits whose spread is 1, through a cache of f16

dunlin_error last_error;

void assert_error(dunlin_status status, const char *words) {
  if (last_error.status != status || !strstr(last_error.message, words))
    fail_msg("expected \"%s\", but got %d: %s", words, last_error.status, last_error.message);
  last_error = (dunlin_error){0};
}

// ---- Engines ----

dunlin_engine *open_engine(const dunlin_model *model, dunlin_engine_options options) {
  options.tier = DUNLIN_TIER_SUBGROUP;
  options.checks = true;
  options.context = options.context ? options.context : CONTEXT;
  options.chunk = options.chunk ? options.chunk : 16;
  // A constant of the shaders, so most engines find them in the disk cache.
  options.sequences = options.sequences ? options.sequences : 4;
  dunlin_engine *engine = dunlin_engine_open(model, &options, &last_error);
  assert_ok(engine);
  if (engine) engine->core.clock = NULL;
  return engine;
}

dunlin_statistics statistics_of(const dunlin_engine *engine) {
  dunlin_statistics statistics;
  dunlin_engine_statistics(engine, &statistics);
  return statistics;
}

int open_fixture(void **state) {
  static fixture f;
  *state = &f;
  f.model = open_tiny((tiny_options){0});
  f.engine = open_engine(f.model, (dunlin_engine_options){0});
  f.reference = open_engine(f.model, (dunlin_engine_options){0});
  return 0;
}

int close_fixture(void **state) {
  fixture *f = *state;
  dunlin_engine_close(f->engine);
  dunlin_engine_close(f->reference);
  dunlin_model_close(f->model);
  return 0;
}

// ---- Talks ----

dunlin_request_options reply_of(uint32_t tokens, uint64_t seed) {
  return (dunlin_request_options){{seed ? 1 : 0, .seed = seed}, tokens, .ignore_eos = true, .logprobs = true};
}

void say(talk *t, uint64_t seed, size_t count) {
  for (size_t i = 0; i < count; i++) t->ids[t->count++] = (uint32_t)(dn_noise(seed, i) % STOP);
  t->prompt = t->count;
}

talk prompt_of(uint64_t seed, size_t count, dunlin_request_options options) {
  talk t = {.options = options};
  say(&t, seed, count);
  return t;
}

void ask(dunlin_engine *engine, talk *t) {
  t->count = t->prompt;
  t->last = (dunlin_event){0};
  *t->text = 0;
  t->request = dunlin_generate(engine, t->ids, t->prompt, &t->options, &last_error);
  assert_ok(t->request);
}

static void take_event(talk *t) {
  if (t->count > LONG_CONTEXT || strlen(t->text) + t->last.size >= sizeof t->text) abort();
  t->logprobs[t->count] = t->last.logprob;
  t->ids[t->count++] = t->last.token;
  memcpy(t->text + strlen(t->text), t->last.text, t->last.size + 1);
}

void listen_for(talk *t, size_t most) {
  while (most-- && !t->last.finish) {
    assert_ok(dunlin_request_next(t->request, &t->last, &last_error));
    take_event(t);
  }
  dunlin_request_close(t->request);
}

void converse(dunlin_engine *engine, talk *t) {
  ask(engine, t);
  listen_for(t, SIZE_MAX);
}

void serve(dunlin_engine *engine, talk *talks, size_t count) {
  for (size_t open = count; open;) {
    assert_ok(dunlin_engine_wait(engine, 60, &last_error));
    for (talk *t = talks; t < talks + count; t++)
      for (bool arrived = true; arrived && !t->last.finish;) {
        assert_ok(dunlin_request_poll(t->request, &t->last, &arrived, &last_error));
        if (arrived) take_event(t);
        open -= t->last.finish != DUNLIN_RUNNING;
      }
  }
  for (size_t i = 0; i < count; i++) dunlin_request_close(talks[i].request);
}

// ---- The reference ----

static bool keep(void *rows, size_t position, const float *logits) {
  return memcpy((float *)rows + position * VOCABULARY, logits, VOCABULARY * sizeof *logits);
}

const float *logits_of(const fixture *f, const uint32_t *ids, size_t count) {
  static float rows[LONG_CONTEXT * VOCABULARY];
  assert_ok(dunlin_evaluate(f->reference, ids, count, keep, rows, &last_error));
  return rows;
}

static uint32_t mix_bits(uint32_t v) {
  v = (v ^ v >> 16) * 0x7feb352d;
  v = (v ^ v >> 15) * 0x846ca68b;
  return v ^ v >> 16;
}

// The sampler's own test shows that this noise is fair. Here it says which token a seed stands for.
static double score(const dunlin_request_options *options, size_t position, uint32_t id, double logit) {
  const dunlin_sampling *s = &options->sampling;
  for (size_t i = 0; i < options->bias_count; i++)
    logit += options->biases[i].token == id ? options->biases[i].bias : 0;
  uint32_t key = mix_bits((uint32_t)s->seed ^ mix_bits((uint32_t)position));
  uint32_t bits = mix_bits(mix_bits(id ^ key) + mix_bits((uint32_t)(s->seed >> 32) + key));
  return logit - s->temperature * log(-log1p(-(bits + 0.5) / 4294967296.0));
}

void assert_faithful(const fixture *f, const talk *t) {
  assert_true(t->count > t->prompt);
  const float *rows = NULL;
  for (size_t i = t->prompt; i < t->count; i++) {
    if (!rows || i == SWITCH + 1)
      rows = logits_of(f, t->ids, i <= SWITCH ? DN_MIN(t->count - 1, SWITCH) : t->count - 1);
    const float *logits = rows + (i - 1) * VOCABULARY;
    double chosen = score(&t->options, i - 1, t->ids[i], logits[t->ids[i]]), mass = 0;
    for (uint32_t id = 0; id < VOCABULARY; id++) {
      if (!(score(&t->options, i - 1, id, logits[id]) < chosen + ROUNDING))
        fail_msg("token %zu is %u, but %u beats it", i, t->ids[i], id);
      mass += exp((double)logits[id]);
    }
    if (t->options.logprobs) assert_true(fabs(t->logprobs[i] - (logits[t->ids[i]] - log(mass))) < ROUNDING);
  }
}

// The head is linear and has more rows than columns, so its product with an embedding pins that down.
void assert_embedding(const float *embedding, const float *logits, size_t first, size_t end) {
  for (uint32_t id = 0; id < VOCABULARY; id++) {
    double difference = 0;
    for (uint32_t i = 0; i < WIDTH; i++) difference += tiny_head(0, id, i) * embedding[i];
    for (size_t i = first; i < end; i++) difference -= logits[i * VOCABULARY + id] / (double)(end - first);
    assert_true(fabs(difference) < ROUNDING);
  }
}
