// dunlin: LLM inference on WebGPU.
//
// A *model* is a checkpoint's description, tokenizer and chat template; it needs no GPU. An *engine* holds a
// model's weights and KV cache on one GPU. A *request* is one generation on an engine.
//
// Options are structs in which zero means default, and a NULL options pointer means all defaults.
// A function that can fail returns false or NULL and fills the dunlin_error, if one is given.
// An engine and its requests belong to one thread at a time. An open model is read-only and can be shared.
// The library never prints and never exits. Every close and free function accepts NULL.
#ifndef DUNLIN_H
#define DUNLIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DUNLIN_VERSION "0.1.0"

#if defined(_WIN32) && defined(DUNLIN_BUILDING)
#define DUNLIN_API __declspec(dllexport)
#elif defined(__GNUC__) && !defined(_WIN32)
#define DUNLIN_API __attribute__((visibility("default")))
#else
#define DUNLIN_API
#endif

// ---- Errors ----

typedef enum {
  DUNLIN_OK,
  DUNLIN_ERROR_ARGUMENT,    // the caller's input is wrong: an option, a token id, a conversation
  DUNLIN_ERROR_CONTEXT,     // a prompt does not fit the context
  DUNLIN_ERROR_FORMAT,      // a model file is damaged or is no model file
  DUNLIN_ERROR_UNSUPPORTED, // a sound model that needs something dunlin lacks
  DUNLIN_ERROR_IO,          // a file or the network
  DUNLIN_ERROR_MEMORY,      // too little host or GPU memory
  DUNLIN_ERROR_GPU,         // no adapter, a failed shader or a lost device: close the engine
} dunlin_status;

typedef struct {
  dunlin_status status;
  char message[512]; // one line that names the cause
} dunlin_error;

// ---- Models ----

typedef struct dunlin_model dunlin_model;

// Told how many bytes of a file, or of the weights, have arrived. The last call has done == total.
typedef struct {
  void (*report)(void *user, const char *what, uint64_t done, uint64_t total);
  void *user;
} dunlin_progress;

typedef struct {
  dunlin_progress progress; // of downloads
} dunlin_model_options;

// Opens a GGUF file (any part of a split one), a Hugging Face folder, an ONNX export, or "hf:owner/name[:QUANT]",
// which is fetched into the Hugging Face cache first. It reads no weights. A vocabulary-only GGUF opens, for
// tokenizing.
DUNLIN_API dunlin_model *dunlin_model_open(const char *name, const dunlin_model_options *options, dunlin_error *err);
// Close a model's engines first.
DUNLIN_API void dunlin_model_close(dunlin_model *model);

// Brings "hf:owner/name[:QUANT]" up to date in the cache and returns its local path. Release that with free().
DUNLIN_API char *dunlin_pull(const char *name, const dunlin_model_options *options, dunlin_error *err);

typedef struct {
  const char *name; // "Q4_K"
  uint32_t tensors;
  uint64_t bytes;
} dunlin_tensor_type;

typedef struct {
  const char *architecture; // NULL for a vocabulary-only file, whose sizes are zero
  // Where layers differ, ffn_width is the greatest, and the heads are those of the layers that see every token.
  uint32_t layers, width, ffn_width, heads, kv_heads, head_size, vocabulary;
  uint32_t max_context; // what it was trained for
  uint64_t parameters;
  bool has_tokenizer, has_chat_template;
  uint32_t type_count;
  dunlin_tensor_type types[16];
  uint32_t experts, experts_used, expert_width; // of a mixture, whose ffn_width is that of its other networks, or zero
  uint32_t window, window_layers;               // so many layers see only so many tokens
  uint32_t recurrent_layers;                    // that keep a state, and have no attention
} dunlin_model_info;

// The strings live as long as the model.
DUNLIN_API void dunlin_model_describe(const dunlin_model *model, dunlin_model_info *info);

// ---- Text ----

// A list of token ids that the library has allocated. Start it as {0}: functions append to it.
typedef struct {
  uint32_t *ids;
  size_t count, capacity;
} dunlin_tokens;

DUNLIN_API void dunlin_tokens_free(dunlin_tokens *tokens);

enum {
  DUNLIN_TOKENIZE_BOS = 1,     // start with the beginning-of-sequence token, if the model uses one
  DUNLIN_TOKENIZE_CONTROL = 2, // read text such as "<|im_end|>" as that control token: never for text from others
};

DUNLIN_API bool dunlin_tokenize(const dunlin_model *model, const char *text, size_t size, unsigned flags,
                                dunlin_tokens *out, dunlin_error *err);

typedef struct {
  const char *role; // "system", "user" or "assistant"
  const char *content;
} dunlin_message;

// Renders a conversation with the model's chat template, up to where the assistant speaks next, and tokenizes it.
// The text of a control token inside a message stays text.
DUNLIN_API bool dunlin_chat_prompt(const dunlin_model *model, const dunlin_message *messages, size_t count,
                                   dunlin_tokens *out, dunlin_error *err);

// ---- Adapters ----

typedef enum {
  DUNLIN_TIER_AUTO,     // the best that the adapter has
  DUNLIN_TIER_BASELINE, // no optional feature, and WebGPU's default limits
  DUNLIN_TIER_SUBGROUP, // subgroups, with f16 and the packed dot product where they pay
  DUNLIN_TIER_MATRIX,   // subgroup matrices
} dunlin_tier;

typedef struct {
  char name[128], vendor[64], architecture[64], driver[128];
  const char *backend; // "Vulkan", "Metal" or "D3D12"
  const char *kind;    // "discrete", "integrated", "software" or "unknown"
  bool software;       // it runs on the CPU, slowly
  dunlin_tier tier;    // the best that it has
  bool f16;
  uint32_t subgroup_min, subgroup_max; // zero without subgroups
  uint64_t memory;                     // bytes, or zero where the driver does not say
} dunlin_adapter_info;

// Fills in up to `capacity` adapters, the default one first, and returns how many it filled.
DUNLIN_API size_t dunlin_adapters(dunlin_adapter_info *adapters, size_t capacity);
// "baseline", "subgroup", "matrix" or "auto".
DUNLIN_API const char *dunlin_tier_name(dunlin_tier tier);
// The WebGPU implementation that this library was built with: "Dawn" and its version.
DUNLIN_API const char *dunlin_webgpu_version(void);

// ---- Engines ----

typedef struct dunlin_engine dunlin_engine;

#define DUNLIN_DEFAULT_CONTEXT 4096

// Told of each shader before it is compiled: its kernel's file, such as "matmul/vector.wgsl", the constants that it was
// composed with, and the resulting WGSL.
typedef struct {
  void (*receive)(void *user, const char *file, const char *constants, const char *wgsl);
  void *user;
} dunlin_shader_sink;

typedef struct {
  const char *adapter; // an index into dunlin_adapters, or part of an adapter's name
  dunlin_tier tier;
  bool checks;        // Dawn's validation and robustness, as in a browser
  const char *quant;  // "q4_0" or "q8_0": quantize float weights while loading
  const char *kv;     // "TYPE" or "K_TYPE,V_TYPE" of the KV cache: f16 (the default), q8_0, q4_0, int8 or turbo4
  uint32_t context;   // tokens in the KV cache, for all requests. Default: DUNLIN_DEFAULT_CONTEXT, up to max_context
  uint32_t chunk;     // most tokens in one step; 1 takes the decode path. Default: what suits the adapter
  uint32_t sequences; // requests that run together; others wait. Default: 1
  bool profile;       // allow dunlin_profile_start
  dunlin_progress progress; // of loading the weights
  dunlin_shader_sink shaders;
  // Speculation checks guesses at a reply's next tokens in one step. It changes no reply, and backs off where it loses.
  bool lookup;               // guess from n-grams of the request's own prompt and reply
  const dunlin_model *draft; // guess with this smaller model of the same vocabulary; it must outlive the engine
} dunlin_engine_options;

typedef struct {
  uint64_t weights, cache, scratch; // bytes of GPU memory
} dunlin_memory;

// What an engine with these options would need. It touches no GPU.
DUNLIN_API bool dunlin_memory_needed(const dunlin_model *model, const dunlin_engine_options *options,
                                     dunlin_memory *memory, dunlin_error *err);

// Loads the weights and compiles the kernels. A model that does not fit the GPU is refused with the sizes.
DUNLIN_API dunlin_engine *dunlin_engine_open(const dunlin_model *model, const dunlin_engine_options *options,
                                             dunlin_error *err);
// Close an engine's requests first.
DUNLIN_API void dunlin_engine_close(dunlin_engine *engine);

typedef struct {
  dunlin_adapter_info adapter;
  dunlin_tier tier;   // in use
  const char *notice; // NULL, or a line for the user: why the tier is lower than the adapter's
  uint32_t context, chunk;
  dunlin_memory memory;
  // What one token costs, for turning tokens/s into GB/s and TFLOP/s.
  uint64_t weight_bytes_per_token; // read by a decode step
  uint64_t cache_bytes_per_token;  // read by a decode step, for each cached token
  uint64_t flops_per_token;        // of the layers' matrices, without attention and the head
  uint64_t flops_per_pair;         // of attention, for each query and key that it sees
} dunlin_engine_info;

DUNLIN_API void dunlin_engine_describe(const dunlin_engine *engine, dunlin_engine_info *info);

typedef struct {
  uint32_t running, waiting;   // requests
  uint32_t pages, page_tokens; // the KV cache's size
  uint32_t pages_used;         // by running requests
  uint32_t pages_cached;       // by none, but kept for later prompts
  uint32_t steps_ahead;        // how many steps may be in flight: more where results come back late
  // Totals since the engine was opened:
  uint64_t steps;
  uint64_t prompt_tokens, cached_tokens; // of requests that have started, and how many of them the cache held
  uint64_t computed_tokens;              // that went through the model, recomputed and discarded ones too
  uint64_t generated_tokens;
  uint64_t preemptions;       // times that a request gave up its pages for an older one
  uint64_t drafted, accepted; // guessed tokens that were checked, and those that were right
} dunlin_statistics;

DUNLIN_API void dunlin_engine_statistics(const dunlin_engine *engine, dunlin_statistics *statistics);

// Receives the logits that follow ids[position], one for each entry of the vocabulary. Return false to stop.
typedef bool (*dunlin_logits_fn)(void *user, size_t position, const float *logits);

// Runs the model over `ids` from an empty cache and reports every position in order. Stopping is no failure.
// No request may be running.
DUNLIN_API bool dunlin_evaluate(dunlin_engine *engine, const uint32_t *ids, size_t count, dunlin_logits_fn receive,
                                void *user, dunlin_error *err);

// ---- Requests ----

typedef struct dunlin_request dunlin_request;

// Penalties apply first, then temperature, top-k, top-p and min-p, as in `transformers`.
typedef struct {
  float temperature;       // 0: greedy
  uint32_t top_k;          // 0: off
  float top_p;             // 0 or 1: off
  float min_p;             // 0: off
  float repeat_penalty;    // divides positive and multiplies negative logits of tokens in the prompt or reply; 0: off
  float presence_penalty;  // subtracted from the logit of each token in the reply so far
  float frequency_penalty; // subtracted once for each time that it occurs there
  uint64_t seed;           // the same seed gives the same reply; 0: a new one each time
} dunlin_sampling;

typedef struct {
  uint32_t token;
  float bias; // added to its logit before the penalties; minus infinity bans it
} dunlin_bias;

// How a schema's value is written. All but the first are how some models write a tool's arguments, and give objects.
typedef enum {
  DUNLIN_NOTATION_JSON,
  DUNLIN_NOTATION_GEMMA,  // {city:<|"|>Paris<|"|>,days:2}
  DUNLIN_NOTATION_PYTHON, // (city="Paris", days=2)
  DUNLIN_NOTATION_XML,    // the lines <parameter=city>, Paris, </parameter>, and so on
} dunlin_notation;

// A piece of a constrained reply: `text`, or else `schema`.
typedef struct {
  const char *text;
  const char *schema;       // a JSON value that this JSON schema accepts: see docs/structured-output.md
  bool control;             // the text of a control token in `text` stands for that token
  dunlin_notation notation; // of `schema`. One constraint cannot have both Gemma's and XML
} dunlin_part;

typedef struct {
  const dunlin_part *parts; // one after the other
  size_t count;
} dunlin_form;

// Holds a reply to a shape, so one that ends with DUNLIN_FINISH_STOP has it. Give `schema` or `forms`, or neither.
typedef struct {
  const char *schema;       // the reply is one JSON value of this schema; {"type":"object"} is any object
  const dunlin_form *forms; // the reply has one of these forms...
  size_t form_count;
  const char *separator; // ...or, if this text is given, one or more of them with it in between
  const char *after;     // the text of one token, such as "</think>": the reply is free, but cannot end, until it comes
} dunlin_constraint;

#define DUNLIN_MAX_TOP_LOGPROBS 20
#define DUNLIN_MAX_BIASES 4096

// The library copies what it needs of these.
typedef struct {
  dunlin_sampling sampling;
  uint32_t max_tokens;   // 0: until the model stops or the context is full
  bool ignore_eos;       // go on past the model's stop tokens; not with a constraint
  bool logprobs;         // report each token's log-probability...
  uint32_t top_logprobs; // ...and so many of the likeliest tokens in its place
  const dunlin_bias *biases;
  size_t bias_count;
  dunlin_constraint constraint;
} dunlin_request_options;

typedef enum {
  DUNLIN_RUNNING,
  DUNLIN_FINISH_STOP,    // the model ended its reply
  DUNLIN_FINISH_LENGTH,  // max_tokens was reached
  DUNLIN_FINISH_CONTEXT, // the context is full
} dunlin_finish;

// By the model's own distribution: before biases, penalties, temperature and constraints.
typedef struct {
  uint32_t token;
  float logprob;
} dunlin_logprob;

typedef struct {
  uint32_t token;
  const char *text; // whole UTF-8 characters, ended by NUL, often empty; valid until the next call on this request
  size_t size;
  dunlin_finish finish; // set on the last event, which still carries its token and any text
  size_t cached;        // prompt tokens that were found in the KV cache and not computed again
  // Where they were asked for. The arrays last as long as `text`.
  float logprob;
  const dunlin_logprob *top; // likeliest first
  uint32_t top_count;
  const float *embedding; // as many values as the model's width
} dunlin_event;

// Queues a generation and returns at once. It copies the prompt. Whatever start the prompt shares with an earlier
// prompt and its reply is taken from the KV cache, so pass the whole conversation each time.
DUNLIN_API dunlin_request *dunlin_generate(dunlin_engine *engine, const uint32_t *prompt, size_t count,
                                           const dunlin_request_options *options, dunlin_error *err);

typedef enum { DUNLIN_POOL_LAST, DUNLIN_POOL_MEAN } dunlin_pooling;

// Queues a request for the final norm's output at the last token, or its mean over all tokens. That comes, not
// normalized, in one event that has no token and finishes with DUNLIN_FINISH_STOP.
DUNLIN_API dunlin_request *dunlin_embed(dunlin_engine *engine, const uint32_t *ids, size_t count,
                                        dunlin_pooling pooling, dunlin_error *err);

// Waits for the request's next token; the engine's other requests advance meanwhile. It is an error after the last.
DUNLIN_API bool dunlin_request_next(dunlin_request *request, dunlin_event *event, dunlin_error *err);
// The same without waiting: `arrived` says whether there was an event.
DUNLIN_API bool dunlin_request_poll(dunlin_request *request, dunlin_event *event, bool *arrived, dunlin_error *err);
// For a thread that serves many requests: poll each until nothing arrives, take new work, wait, and repeat.
// Returns once any request has advanced since the last wait, after about `seconds`, or at once if none is running.
// False: the GPU has failed.
DUNLIN_API bool dunlin_engine_wait(dunlin_engine *engine, double seconds, dunlin_error *err);
// Cancels the request if it still runs, and frees it.
DUNLIN_API void dunlin_request_close(dunlin_request *request);

// ---- Looking at the GPU's work ----

// One timed dispatch. Its strings live as long as the library.
typedef struct {
  const char *name;       // the operator: "qkv", "attention", ...
  uint32_t step, tokens;  // which step of the profile, and its size
  uint32_t rows, columns; // of a matmul's matrix; else zero
  const char *type;       // of that matrix
  double start, duration; // seconds, from the start of the first
  uint64_t bytes, flops;  // the weights or cache that it must read, and its arithmetic; zero for small operators
} dunlin_dispatch;

typedef void (*dunlin_dispatch_fn)(void *user, const dunlin_dispatch *dispatch);

// Times each dispatch of the steps that follow, up to 2,048 dispatches. That slows the steps down.
DUNLIN_API bool dunlin_profile_start(dunlin_engine *engine, dunlin_error *err);
// Waits for those steps and reports their dispatches in order.
DUNLIN_API bool dunlin_profile_finish(dunlin_engine *engine, dunlin_dispatch_fn receive, void *user, dunlin_error *err);

// `error` is the worst difference from the reference as a share of what rounding allows: above 1 is a wrong result.
typedef void (*dunlin_check_fn)(void *user, const char *name, double error);

// Compares kernels with plain C references on the options' adapter, tier and checks: a sample of cases for the
// variants that this GPU uses or, if `full`, every case of every variant. A wrong result is reported, and no failure.
DUNLIN_API bool dunlin_check(const dunlin_engine_options *options, bool full, dunlin_check_fn receive, void *user,
                             dunlin_error *err);

typedef struct {
  const char *shape;
  uint32_t tried, wrong;         // variants; none were tried if the time was up
  const char *variant;           // the fastest that was right, or NULL
  double seconds, usual_seconds; // of that one, and of the default
} dunlin_tune_result;

typedef void (*dunlin_tune_fn)(void *user, const dunlin_tune_result *result);

// Checks and times kernel variants for the shapes of an engine with these options, the most valuable first, for about
// `seconds` at most. The winners go into the user's cache folder, where engines on this adapter and driver find them.
DUNLIN_API bool dunlin_tune(const dunlin_model *model, const dunlin_engine_options *options, double seconds,
                            dunlin_tune_fn receive, void *user, dunlin_error *err);

#ifdef __cplusplus
}
#endif
#endif
