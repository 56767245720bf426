// A call runs its choices as requests on the engine, and turns their events into outputs.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/engine.h"
#include "openai/reply.h"

enum { MAX_RUNNING = 32 }; // choices of one call, so that a large batch leaves others their turn

static const char out_of_memory[] =
    "{\"error\":{\"message\":\"out of host memory\",\"type\":\"server_error\",\"param\":null,\"code\":null}}";

struct dunlin_call {
  dunlin_engine *engine;
  dn_reply reply;
  dn_fault fault;
  size_t started, running; // choices
  size_t oldest;           // the first choice that has more to say
  size_t turn;             // the choice to ask next
  bool usage_sent;
  dn_buf json;
  dunlin_output last; // once it has ended
};

dunlin_call *dunlin_call_open(dunlin_engine *engine, dunlin_endpoint endpoint, const char *body, size_t size,
                              const dunlin_call_options *given) {
  dunlin_call_options options = given ? *given : (dunlin_call_options){0};
  dunlin_call *call = calloc(1, sizeof *call);
  if (!call) return NULL;
  dunlin_engine_info info;
  dunlin_engine_describe(call->engine = engine, &info);
  dn_reply *reply = &call->reply;
  dn_order *order = &reply->order;
  *reply = (dn_reply){{engine->model, info.context, endpoint, options.now}, .nonce = options.nonce};
  if (!dn_order_read(order, (dn_str){body, size}, &call->fault)) return call;

  const char *name = options.model ? options.model : "dunlin";
  if (!(reply->model = dn_arena_copy(&order->arena, name, strlen(name)))) dn_lack_memory(&call->fault);
  reply->choices = dn_order_alloc(order, &call->fault, order->prompt_count * order->n, sizeof *reply->choices);
  for (; reply->choices && reply->count < order->prompt_count * order->n; reply->count++)
    reply->choices[reply->count].parser.syntax = &order->syntax;
  return call;
}

static dunlin_request_options options_for(const dn_order *order, size_t choice) {
  dunlin_request_options options = order->options;
  // To the engine a seed of 0 means a new one, so 0 trades places with -1, which means that to a client.
  uint64_t seed = options.sampling.seed + choice % order->n * 0x9e3779b97f4a7c15;
  options.sampling.seed = !order->seeded ? 0 : seed ? seed : UINT64_MAX;
  return options;
}

// `culprit` is the field to blame for a refusal, or NULL.
static dunlin_request *submit(dunlin_call *call, const dunlin_tokens *prompt, const dunlin_request_options *options,
                              const char *culprit) {
  const dn_order *order = &call->reply.order;
  dunlin_error err;
  dunlin_request *request = order->endpoint == DUNLIN_EMBEDDINGS
                                ? dunlin_embed(call->engine, prompt->ids, prompt->count, order->pooling, &err)
                                : dunlin_generate(call->engine, prompt->ids, prompt->count, options, &err);
  if (request) return request;
  dn_field field = {&call->fault};
  (void)snprintf(field.path, sizeof field.path, "%s", culprit ? culprit : "");
  if (culprit && err.status != DUNLIN_ERROR_GPU)
    dn_blame(&field, &err);
  else
    call->fault.err = err;
  return NULL;
}

// A request for the rest of a choice, which is calls. The KV cache has all that came before.
static dunlin_request *submit_calls(dunlin_call *call, const dn_choice *choice) {
  const dn_order *order = &call->reply.order;
  dunlin_request_options options = options_for(order, (size_t)(choice - call->reply.choices));
  options.constraint = order->strict_calls;
  options.ignore_eos = false;
  if (options.max_tokens) options.max_tokens -= (uint32_t)choice->tokens;
  dn_buf ids = {0};
  dn_buf_add(&ids, order->prompts->ids, order->prompts->count * sizeof(uint32_t));
  dn_buf_add(&ids, choice->said.ids, choice->said.count * sizeof(uint32_t));
  dunlin_tokens prompt = {(uint32_t *)ids.data, ids.size / sizeof(uint32_t)};
  if (ids.failed) dn_lack_memory(&call->fault);
  dunlin_request *request = ids.failed ? NULL : submit(call, &prompt, &options, "tools");
  dn_buf_free(&ids);
  return request;
}

static bool start_choice(dunlin_call *call) {
  const dn_order *order = &call->reply.order;
  dn_choice *choice = &call->reply.choices[call->started];
  // Tried at once, so that a schema which cannot be enforced is refused before any chunk.
  if (!call->started && order->strict_calls.form_count) dunlin_request_close(submit_calls(call, choice));
  if (call->fault.err.status) return false;
  dunlin_request_options options = options_for(order, call->started);
  choice->request = submit(call, &order->prompts[call->started++ / order->n], &options, order->constraint_field);
  call->running++;
  return choice->request;
}

// Whether the choice has had an event.
static bool take_event(dunlin_call *call, dn_choice *choice) {
  const dn_order *order = &call->reply.order;
  const dn_tokenizer *tokenizer = order->model->tokenizer;
  dunlin_event event;
  bool arrived;
  if (!choice->request || !dunlin_request_poll(choice->request, &event, &arrived, &call->fault.err) || !arrived)
    return false;
  if (order->endpoint == DUNLIN_EMBEDDINGS) {
    dn_write_embedding(order, event.embedding, &choice->embedding);
    choice->finish = "stop";
    if (choice->embedding.failed) return dn_lack_memory(&call->fault);
  } else if (!dn_choice_add(choice, order, &event, tokenizer ? dn_token_bytes(tokenizer, event.token) : (dn_str){0})) {
    return dn_lack_memory(&call->fault);
  }
  if (choice->finish) {
    dunlin_request_close(choice->request);
    choice->request = NULL;
    call->running--;
  } else if (choice->phase == DN_REWOUND) {
    dunlin_request_close(choice->request);
    choice->request = submit_calls(call, choice);
    choice->phase = DN_MASKED;
  }
  return true;
}

static bool is_over(const dunlin_call *call, const dn_choice *choice) {
  return call->reply.order.stream ? choice->sent.finish : choice->finish != NULL;
}

// Asks the choices in turn, until one has a chunk or none has news. After a failure the result means nothing.
static dunlin_output_kind advance(dunlin_call *call) {
  dn_reply *reply = &call->reply;
  bool stream = reply->order.stream;
  for (size_t quiet = 0; call->oldest < reply->count && !call->fault.err.status; call->turn++) {
    while (call->started < reply->count && call->running < MAX_RUNNING)
      if (!start_choice(call)) return DUNLIN_OUTPUT_ERROR;
    if (quiet >= call->started - call->oldest) return DUNLIN_OUTPUT_NONE;
    if (call->turn < call->oldest || call->turn >= call->started) call->turn = call->oldest;
    size_t index = call->turn;
    bool wrote = stream && dn_write_chunk(reply, index, &call->json); // a finish reason follows its last text
    bool heard = !wrote && take_event(call, &reply->choices[index]);
    wrote = wrote || (heard && stream && dn_write_chunk(reply, index, &call->json));
    quiet = heard ? 0 : quiet + 1;
    while (call->oldest < call->started && is_over(call, &reply->choices[call->oldest])) call->oldest++;
    if (wrote) return call->turn++, DUNLIN_OUTPUT_CHUNK;
  }
  if (call->fault.err.status) return DUNLIN_OUTPUT_ERROR;
  if (!stream) return dn_write_whole(reply, &call->json), DUNLIN_OUTPUT_REPLY;
  if (!reply->order.stream_usage || call->usage_sent) return DUNLIN_OUTPUT_DONE;
  call->usage_sent = true;
  dn_write_usage_chunk(reply, &call->json);
  return DUNLIN_OUTPUT_CHUNK;
}

static int http_status_of(dunlin_status status) {
  switch (status) {
  case DUNLIN_ERROR_ARGUMENT:
  case DUNLIN_ERROR_CONTEXT:
  case DUNLIN_ERROR_UNSUPPORTED: return 400;
  case DUNLIN_ERROR_MEMORY:
  case DUNLIN_ERROR_GPU: return 503;
  default: return 500;
  }
}

static void free_choices(dn_reply *reply) {
  for (size_t i = 0; i < reply->count; i++) dn_choice_free(&reply->choices[i]);
  reply->count = 0;
}

dunlin_output_kind dunlin_call_poll(dunlin_call *call, dunlin_output *output) {
  if (call->last.kind) return (*output = call->last).kind;
  const dunlin_error *err = &call->fault.err;
  dn_buf *json = &call->json;
  dn_buf_truncate(json, 0);
  *output = (dunlin_output){err->status ? DUNLIN_OUTPUT_ERROR : advance(call), 200};
  if (err->status) {
    *output = (dunlin_output){DUNLIN_OUTPUT_ERROR, http_status_of(err->status), err->status};
    dn_buf_truncate(json, 0);
    dn_write_error(output->http_status, call->fault.param,
                   err->status == DUNLIN_ERROR_CONTEXT ? "context_length_exceeded" : NULL, err->message, json);
  }
  output->json = json->size ? json->data : "";
  output->size = json->size;
  if (json->failed)
    *output = (dunlin_output){DUNLIN_OUTPUT_ERROR, 503, DUNLIN_ERROR_MEMORY, out_of_memory, sizeof out_of_memory - 1};
  if (output->kind != DUNLIN_OUTPUT_NONE && output->kind != DUNLIN_OUTPUT_CHUNK) {
    call->last = *output;
    free_choices(&call->reply);
  }
  return output->kind;
}

void dunlin_call_close(dunlin_call *call) {
  if (!call) return;
  free_choices(&call->reply);
  dn_order_free(&call->reply.order);
  dn_buf_free(&call->json);
  free(call);
}

char *dunlin_error_json(int http_status, const char *code, const char *message) {
  dn_buf json = {0};
  dn_write_error(http_status, NULL, code, message, &json);
  if (json.failed) dn_buf_free(&json);
  return json.data;
}
