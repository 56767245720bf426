#include "stages.h"

#include <stdlib.h>
#include <string.h>

#include "base/base.h"
#include "dunlin_openai.h"
#include "dunlin_ops.h"

static bool note(world *w, const void *data, size_t size) {
  uint64_t hash = size;
  for (size_t i = 0; i < size; i++) hash = (hash ^ ((const uint8_t *)data)[i]) * 0x100000001b3;
  w->results += hash;
  return true;
}

// ---- Models ----

static bool read_text(world *w, const dunlin_model *model) {
  static const char text[] = "Cafe\xcc\x81 <|im_end|> 12,345 \xf0\x9f\x90\xa6\n\n  isn't";
  static const dunlin_message messages[] = {{"system", "Be brief."}, {"user", text}};
  dunlin_tokens ids = {0};
  bool ok = dunlin_tokenize(model, text, strlen(text), DUNLIN_TOKENIZE_BOS | DUNLIN_TOKENIZE_CONTROL, &ids, &w->err) &&
            dunlin_chat_prompt(model, messages, DN_COUNT(messages), &ids, &w->err) &&
            note(w, ids.ids, ids.count * sizeof *ids.ids);
  dunlin_tokens_free(&ids);
  return ok;
}

static bool open_model(world *w) {
  dunlin_model *model = dunlin_model_open(w->name, NULL, &w->err);
  if (!model) return false;
  dunlin_model_info info;
  dunlin_memory memory;
  dunlin_model_describe(model, &info);
  bool ok = (!info.has_tokenizer || read_text(w, model)) && dunlin_memory_needed(model, NULL, &memory, &w->err) &&
            note(w, &memory, sizeof memory);
  dunlin_model_close(model);
  return ok;
}

static bool pull(world *w) {
  char *path = dunlin_pull(w->name, NULL, &w->err);
  bool ok = path && note(w, strrchr(path, '/'), strlen(strrchr(path, '/')));
  free(path);
  return ok;
}

// ---- Requests ----

static const uint32_t prompt[] = {9, 8, 7, 6, 9, 8, 7, 6, 9, 8, 7};

// Closes the request.
static bool finish(world *w, dunlin_request *request) {
  dunlin_event event = {0};
  bool ok = request;
  while (ok && !event.finish)
    ok = dunlin_request_next(request, &event, &w->err) && note(w, &event.token, sizeof event.token) &&
         note(w, event.text, event.size);
  dunlin_request_close(request);
  return ok;
}

static dunlin_request *ask(world *w, dunlin_engine *engine, dunlin_request_options options) {
  return dunlin_generate(engine, prompt, DN_COUNT(prompt), &options, &w->err);
}

// An engine for one sequence records its plans for a prompt in the first request.
static bool open_engine(world *w, const dunlin_model *draft) {
  dunlin_engine_options options = w->options;
  options.sequences = 1;
  options.draft = draft;
  dunlin_engine *engine = dunlin_engine_open(w->model, &options, &w->err);
  bool ok = engine && finish(w, ask(w, engine, (dunlin_request_options){.max_tokens = 8, .ignore_eos = true}));
  dunlin_engine_close(engine);
  return ok;
}

static bool load(world *w) { return open_engine(w, NULL); }
static bool load_with_draft(world *w) { return open_engine(w, w->model); }

static bool note_position(void *w, size_t position, const float *logits) {
  (void)logits;
  return note(w, &position, sizeof position);
}

static bool run_requests(world *w) {
  static const dunlin_bias biases[] = {{5, 1}, {3, -1}};
  dunlin_request_options plain = {.max_tokens = 5, .ignore_eos = true};
  dunlin_request_options fancy = {{1, 40, 0.9F, .repeat_penalty = 1.2F, .seed = 1}, 5, true, true, 3, biases, 2};
  dunlin_request *waiting = ask(w, w->engine, fancy);
  if (!waiting) return false;
  if (!finish(w, ask(w, w->engine, plain))) return dunlin_request_close(waiting), false;
  return finish(w, waiting) && finish(w, dunlin_embed(w->engine, prompt, 7, DUNLIN_POOL_MEAN, &w->err)) &&
         dunlin_evaluate(w->engine, prompt, 6, note_position, w, &w->err);
}

// ---- Constraints and OpenAI's API, which need a GPU that computes ----

#define SCHEMA                                                                                                         \
  "{\"type\":\"object\",\"$defs\":{\"n\":{\"type\":\"integer\",\"minimum\":-3,\"maximum\":40}},\"properties\":{"       \
  "\"a\":{\"anyOf\":[{\"$ref\":\"#/$defs/n\"},{\"enum\":[null,\"x\"]}]},"                                              \
  "\"b\":{\"type\":\"array\",\"maxItems\":1,\"items\":{\"type\":\"string\",\"pattern\":\"^[a-c]{1,2}$\"}}},"           \
  "\"required\":[\"a\"],\"additionalProperties\":false}"

static bool run_constraint(world *w) {
  static const dunlin_part parts[] = {{"="}, {.schema = SCHEMA}};
  dunlin_constraint constraint = {.forms = (dunlin_form[]){{parts, 2}, {parts + 1, 1}}, 2, ","};
  return finish(w, ask(w, w->engine, (dunlin_request_options){.max_tokens = 8, .constraint = constraint}));
}

// Its digits are left out: they depend on what the KV cache held.
static void note_output(world *w, const dunlin_output *output) {
  for (size_t i = 0; i < output->size; i++)
    if (!strchr("0123456789.-e", output->json[i])) note(w, output->json + i, 1);
}

static bool call(world *w, dunlin_endpoint endpoint, const char *body) {
  dunlin_call *call = dunlin_call_open(w->engine, endpoint, body, strlen(body), NULL);
  dunlin_output output = {0};
  if (!call) return dn_out_of_memory(&w->err);
  while (dunlin_call_poll(call, &output) <= DUNLIN_OUTPUT_CHUNK) {
    note_output(w, &output);
    if (!output.kind) dunlin_engine_wait(w->engine, 1, NULL); // the call reports a failure too
  }
  note_output(w, &output);
  bool ok = output.kind != DUNLIN_OUTPUT_ERROR || dn_fail(&w->err, output.cause, "%s", output.json);
  dunlin_call_close(call);
  return ok;
}

static bool run_chat(world *w) {
  return call(w, DUNLIN_CHAT_COMPLETIONS,
              "{\"messages\":[{\"role\":\"user\",\"content\":[{\"type\":\"text\",\"text\":\"Hi\"}]},"
              "{\"role\":\"assistant\",\"tool_calls\":[{\"id\":\"1\",\"type\":\"function\",\"function\":"
              "{\"name\":\"f\",\"arguments\":\"{\\\"a\\\":1}\"}}]},{\"role\":\"tool\",\"tool_call_id\":\"1\","
              "\"content\":\"2\"}],\"tools\":[{\"type\":\"function\",\"function\":{\"name\":\"f\",\"strict\":true,"
              "\"parameters\":{\"type\":\"object\",\"properties\":{},\"additionalProperties\":false}}}],"
              "\"tool_choice\":\"required\",\"parallel_tool_calls\":false,\"temperature\":0,\"max_tokens\":40,"
              "\"stream\":true,\"stream_options\":{\"include_usage\":true}}");
}

static bool run_calls(world *w) {
  return call(w, DUNLIN_CHAT_COMPLETIONS,
              "{\"messages\":[{\"role\":\"user\",\"content\":\"Hi\"}],\"seed\":1,\"max_tokens\":2,\"logprobs\":true,"
              "\"top_logprobs\":2,\"response_format\":{\"type\":\"json_object\"}}") &&
         call(w, DUNLIN_COMPLETIONS,
              "{\"prompt\":[\"a\",\"b\"],\"seed\":1,\"max_tokens\":2,\"stop\":[\"xy\"],\"logit_bias\":{\"9\":1}}") &&
         call(w, DUNLIN_EMBEDDINGS, "{\"input\":[\"a\",\"bc\"]}");
}

// ---- Operators ----

enum { K = 64, TOKENS = 3, BUFFERS = 4 };

// A 4-bit product, a norm, and attention over the result.
static bool run_graph(world *w, dunlin_device *device, struct WGPUBufferImpl *buffers[BUFFERS]) {
  static const uint8_t codes[K * K / 2] = {0x9a};
  static const float scales[K * K / 32] = {1}, x[TOKENS * K] = {1, 2};
  dunlin_tensor t[BUFFERS];
  for (size_t i = 0; i < BUFFERS; i++) t[i] = (dunlin_tensor){DUNLIN_F32, 3, {1, DUNLIN_LENGTH(0), K}, buffers[i]};
  dunlin_node nodes[] = {
      {"MatMulNBits",
       (dunlin_attribute[]){{"K", K}, {"N", K}, {"bits", 4}, {"block_size", 32}},
       4,
       {t[0], {DUNLIN_U8, 3, {K, K / 32, 16}, .data = codes}, {DUNLIN_F32, 2, {K, K / 32}, .data = scales}},
       {t[1]}},
      {"SimplifiedLayerNormalization", .inputs = {t[1], {DUNLIN_F32, 1, {K}, buffers[0]}}, {t[2]}},
      {"MultiHeadAttention", (dunlin_attribute[]){{"num_heads", 2}}, 1, {t[2], t[2], t[2]}, {t[3]}},
  };
  dunlin_graph graph = {nodes, DN_COUNT(nodes), (uint32_t[]){TOKENS}, 1};
  dunlin_weights *weights = dunlin_weights_prepare(device, nodes, &w->err);
  nodes->weights = weights;
  uint64_t scratch;
  float y[TOKENS * K];
  bool ok = weights && dunlin_program_query(device, &graph, &scratch, &w->err) && note(w, &scratch, sizeof scratch);
  dunlin_program *program = ok ? dunlin_program_record(device, &graph, &w->err) : NULL;
  ok = program && dunlin_buffer_write(device, buffers[0], 0, x, sizeof x, &w->err) &&
       dunlin_program_run(program, NULL, &w->err) && dunlin_buffer_read(device, buffers[3], 0, y, sizeof y, &w->err) &&
       note(w, y, sizeof y);
  dunlin_program_free(program);
  dunlin_weights_free(weights);
  return ok;
}

static bool run_operators(world *w) {
  dunlin_device_options options = {.tier = w->options.tier, .checks = w->options.checks};
  dunlin_device *device = dunlin_device_open(&options, &w->err);
  struct WGPUBufferImpl *buffers[BUFFERS] = {0};
  bool ok = device;
  for (size_t i = 0; ok && i < BUFFERS; i++)
    ok = (buffers[i] = dunlin_buffer_create(device, sizeof(float) * TOKENS * K, &w->err)) != NULL;
  ok = ok && run_graph(w, device, buffers);
  for (size_t i = 0; i < BUFFERS; i++) dunlin_buffer_free(buffers[i]);
  dunlin_device_close(device);
  return ok;
}

const stage *stage_named(const char *name) {
  static const stage stages[] = {
      {"model", NEEDS_NOTHING, open_model},
      {"pull", NEEDS_NOTHING, pull},
      {"load", NEEDS_MODEL, load},
      {"draft", NEEDS_MODEL, load_with_draft},
      {"requests", NEEDS_ENGINE, run_requests},
      {"constraint", NEEDS_ENGINE, run_constraint},
      {"chat", NEEDS_ENGINE, run_chat},
      {"calls", NEEDS_ENGINE, run_calls},
      {"operators", NEEDS_NOTHING, run_operators},
  };
  for (size_t i = 0; i < DN_COUNT(stages); i++)
    if (strcmp(name, stages[i].name) == 0) return &stages[i];
  return NULL;
}
