#define _POSIX_C_SOURCE 200809L // NOLINT(bugprone-reserved-identifier)
#include "tiny.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "check/rig.h"
#include "native/os.h"

#define ROUNDING 0.01 // of logits whose spread is 1, through a cache of f16

dunlin_error last_error;

void assert_error(dunlin_status status, const char *words) {
  if (last_error.status != status || !strstr(last_error.message, words))
    fail_msg("expected \"%s\", but got %d: %s", words, last_error.status, last_error.message);
  last_error = (dunlin_error){0};
}

// ---- The model ----

static const struct {
  const char *name;
  uint32_t rows; // of WIDTH columns; zero for a vector
} tensors[] = {
    {"lm_head", VOCABULARY},
    {"model.embed_tokens", VOCABULARY},
    {"model.norm"},
#define LAYER(n)                                                                                                       \
  {"model.layers." #n ".input_layernorm"}, {"model.layers." #n ".post_attention_layernorm"},                           \
      {"model.layers." #n ".self_attn.qkv_proj", 2 * WIDTH}, {"model.layers." #n ".self_attn.o_proj", WIDTH},          \
      {"model.layers." #n ".mlp.gate_up_proj", 2 * WIDTH}, {                                                           \
    "model.layers." #n ".mlp.down_proj", WIDTH                                                                         \
  }
    LAYER(0),
    LAYER(1),
};

static float weight(uint64_t seed, size_t tensor, size_t index) {
  double noise = dn_normal(100 * seed + tensor, index);
  return (float)(tensors[tensor].rows ? noise / sqrt(WIDTH) : 1 + noise / 4);
}

double tiny_head(uint64_t seed, uint32_t token, uint32_t column) { return weight(seed, 0, token * WIDTH + column); }

static void write_weights(dn_buf *file, tiny_options options) {
  dn_buf data = {0};
  dn_buf_extend(file, 8);
  for (size_t t = 0; t < DN_COUNT(tensors); t++) {
    dn_buf_printf(file, "%s\"%s.weight\":{\"dtype\":\"F32\",\"shape\":[", t ? "," : "{", tensors[t].name);
    if (tensors[t].rows) dn_buf_printf(file, "%u,", tensors[t].rows);
    dn_buf_printf(file, "%d],\"data_offsets\":[%zu,", WIDTH, data.size);
    float scale = options.overflows && (strstr(tensors[t].name, "mlp") || strstr(tensors[t].name, "post")) ? 1e10F : 1;
    for (size_t i = 0; i < (size_t)DN_MAX(tensors[t].rows, 1) * WIDTH; i++)
      dn_buf_add(&data, &(float){scale * weight(options.seed, t, i)}, sizeof(float));
    dn_buf_printf(file, "%zu]}", data.size);
  }
  dn_buf_printf(file, "}");
  memcpy(file->data, &(uint64_t){file->size - 8}, 8);
  dn_buf_add(file, data.data, data.size);
  dn_buf_free(&data);
}

static void write_config(dn_buf *file) {
  dn_buf_printf(file,
                "{\"model_type\":\"phi3\",\"hidden_size\":%d,\"intermediate_size\":%d,\"num_hidden_layers\":2,"
                "\"num_attention_heads\":2,\"num_key_value_heads\":1,\"vocab_size\":%d,\"rms_norm_eps\":1e-5,"
                "\"eos_token_id\":%d,\"max_position_embeddings\":16777216,\"original_max_position_embeddings\":%d,"
                "\"rope_theta\":1000,\"rope_scaling\":{\"type\":\"longrope\"",
                WIDTH, WIDTH, VOCABULARY, STOP, SWITCH);
  for (int regime = 0; regime < 2; regime++) {
    dn_buf_printf(file, ",\"%s_factor\":[1", regime ? "long" : "short");
    for (int pair = 1; pair < WIDTH / 4; pair++) dn_buf_printf(file, ",%d", 1 + regime * pair);
    dn_buf_printf(file, "]");
  }
  dn_buf_printf(file, "}}");
}

// The ids below 256 are the bytes. Most others are pieces of JSON, some of which straddle its syntax.
static void write_tokenizer(dn_buf *file) {
  static const char *const words[] = {
      "{\\\"",    "\\\":", "\\\":\\\"", "\\\",", "\\\",\\\"", "\\\"}",    "\\\"]", "\\\"\\\"", "},",
      "}}",       "],",    "[{",        "{}",    "[]",        "true",     "false", "null",     "tr",
      "12",       "00",    "007",       "-1",    ".5",        "e+",       "ab",    "abc",      "abcd",
      "abcdefgh", "a\\\"", "bc\\\"}",   "\\\\n", "\\\\u",     "\\\\\\\"", "ĠĠ",    "Ġ\\\"",    "ĊĠĠ",
      ",Ċ",       "Ã©",    "aÃ",        "©b",    "âĤ¬",
  };
  _Static_assert(256 + DN_COUNT(words) == STOP, "the added tokens follow");
  dn_buf_printf(file, "{\"pre_tokenizer\":{\"type\":\"ByteLevel\",\"add_prefix_space\":false},\"decoder\":{\"type\":"
                      "\"ByteLevel\"},\"model\":{\"type\":\"BPE\",\"merges\":[],\"vocab\":{");
  for (int byte = 0, spare = 256; byte < 256; byte++) {
    bool printable = byte > ' ' && (byte < 0x7f || byte > 0xa0) && byte != 0xad;
    dn_buf_printf(file, "%s\"\\u%04x\":%d", byte ? "," : "", printable ? byte : spare++, byte);
  }
  for (size_t i = 0; i < DN_COUNT(words); i++) dn_buf_printf(file, ",\"%s\":%zu", words[i], 256 + i);
  dn_buf_printf(
      file,
      "}},\"added_tokens\":[{\"id\":%d,\"content\":\"<|endoftext|>\",\"special\":true},{\"id\":%d,\"content\":"
      "\"<|call|>\",\"special\":true},{\"id\":%d,\"content\":\"</think>\",\"special\":false}]}",
      STOP, CALL, THOUGHT);
}

// The model keeps its files open, so they can go at once.
dunlin_model *open_tiny(tiny_options options) {
  static const char *const names[] = {"model.safetensors", "config.json", "tokenizer.json"};
  dn_buf files[3] = {0};
  write_weights(&files[0], options);
  write_config(&files[1]);
  write_tokenizer(&files[2]);
  char folder[] = "/tmp/dunlin-tiny-XXXXXX", paths[3][64];
  assert_non_null(mkdtemp(folder));
  for (size_t i = 0; i < 3; i++) {
    (void)snprintf(paths[i], sizeof *paths, "%s/%s", folder, names[i]);
    assert_ok(dn_os_write_file(paths[i], files[i].data, files[i].size, &last_error));
    dn_buf_free(&files[i]);
  }
  dunlin_model *model = dunlin_model_open(folder, NULL, &last_error);
  for (size_t i = 0; i < 3; i++) dn_os_remove(paths[i]);
  rmdir(folder);
  assert_ok(model);
  return model;
}

// ---- Engines ----

dunlin_engine *open_engine(const dunlin_model *model, dunlin_engine_options options) {
  options.tier = DUNLIN_TIER_SUBGROUP;
  options.checks = true;
  options.context = CONTEXT;
  options.chunk = options.chunk ? options.chunk : 16;
  options.sequences = 4; // a constant of the shaders, so every engine finds them in the disk cache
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
  if (t->count > CONTEXT || strlen(t->text) + t->last.size >= sizeof t->text) abort();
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
  static float rows[CONTEXT * VOCABULARY];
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
