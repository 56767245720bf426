// Tiny random models with a tokenizer, and what the tests of requests share.
#pragma once

#include "../testing.h"
#include "api/engine.h"

enum { WIDTH = 64, VOCABULARY = 300, SWITCH = 200, CONTEXT = 384, LONG_CONTEXT = 1024 };
enum { STOP = 297, CALL, THOUGHT }; // "<|endoftext|>", the control token "<|call|>", and the added "</think>"

#define assert_ok(call) assert_true((call) || (print_error("%s\n", last_error.message), false))
#define assert_refused(call, code, words)                                                                              \
  do {                                                                                                                 \
    assert_false(call);                                                                                                \
    assert_error(code, words);                                                                                         \
  } while (0)

extern dunlin_error last_error; // for every call
void assert_error(dunlin_status status, const char *words);

typedef struct {
  uint64_t seed;
  bool overflows; // the gains of the feed-forward blocks, and their matrices, are 10^10 times too large
  enum {
    TINY_PHI,   // with LongRoPE; if it has a window, both its layers slide
    TINY_GEMMA, // a layer that slides, and one that does not
    TINY_QWEN,  // a delta net, and attention
  } family;
  uint32_t window;
} tiny_options;

dunlin_model *open_tiny(tiny_options options);
double tiny_head(uint64_t seed, uint32_t token, uint32_t column);
// With a browser's checks and the tests' own sizes. It has no clock, so that no result depends on timing.
dunlin_engine *open_engine(const dunlin_model *model, dunlin_engine_options options);
dunlin_statistics statistics_of(const dunlin_engine *engine);

// The state of a group: the model of seed 0, an engine of four sequences, and one that only evaluates.
typedef struct {
  dunlin_model *model;
  dunlin_engine *engine, *reference;
} fixture;

int open_fixture(void **state);
int close_fixture(void **state);

// A prompt, then its reply as far as it has come.
typedef struct {
  uint32_t ids[LONG_CONTEXT + 1];
  size_t prompt, count;
  dunlin_request_options options;
  dunlin_request *request;
  dunlin_event last;
  float logprobs[LONG_CONTEXT + 1];
  char text[4 * CONTEXT];
} talk;

// Log-probabilities show a wrong cache even where the choice of token would not.
dunlin_request_options reply_of(uint32_t tokens, uint64_t seed);
// Makes the prompt of all that the talk has, and so many random tokens.
void say(talk *t, uint64_t seed, size_t count);
talk prompt_of(uint64_t seed, size_t count, dunlin_request_options options);
void ask(dunlin_engine *engine, talk *t);
// Waits for at most so many tokens, and closes the request.
void listen_for(talk *t, size_t most);
void converse(dunlin_engine *engine, talk *t);
// Polls the talks' requests from one loop until all have finished.
void serve(dunlin_engine *engine, talk *talks, size_t count);

// [position][VOCABULARY], until the next call.
const float *logits_of(const fixture *f, const uint32_t *ids, size_t count);
// Each token of the reply is what its temperature, seed and biases choose from the logits that dunlin_evaluate gives,
// ties within rounding aside. So are its log-probabilities, if it has them.
void assert_faithful(const fixture *f, const talk *t);
// It is the mean of what the head of seed 0 sees at these positions.
void assert_embedding(const float *embedding, const float *logits, size_t first, size_t end);
