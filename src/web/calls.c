// Work on the engine. Each kind is opened, polled until its last output and closed.
// A poll replies with null until the device has finished something, or else with {value?, last}.
#include "dunlin_openai.h"
#include "web/web.h"

static const char *handle(const void *pointer) {
  if (!pointer) return NULL;
  dn_reply_start("%zu", (size_t)pointer);
  return dn_reply_end();
}

// ---- OpenAI's API ----

DN_EXPORT(const char *, callOpen, dunlin_endpoint endpoint, const char *body, size_t size, const char *model,
          double now, double nonce) {
  dunlin_call_options options = {model, (int64_t)now, (uint64_t)nonce};
  dunlin_call *call = dunlin_call_open(dn_web.engine, endpoint, body, size, &options);
  if (!call) (void)dn_out_of_memory(&dn_web.error);
  return handle(call);
}

// A refusal is {status, value: {error}}.
DN_EXPORT(const char *, callPoll, dunlin_call *call) {
  dunlin_output output;
  switch (dunlin_call_poll(call, &output)) {
  case DUNLIN_OUTPUT_NONE: return "null";
  case DUNLIN_OUTPUT_DONE: return "{\"last\":true}";
  case DUNLIN_OUTPUT_CHUNK: dn_reply_start("{\"value\":%s,\"last\":false}", output.json); break;
  case DUNLIN_OUTPUT_REPLY: dn_reply_start("{\"value\":%s,\"last\":true}", output.json); break;
  case DUNLIN_OUTPUT_ERROR: dn_reply_start("{\"status\":%d,\"value\":%s}", output.cause, output.json); break;
  }
  return dn_reply_end();
}

DN_EXPORT(void, callClose, dunlin_call *call) { dunlin_call_close(call); }

// ---- Greedy generation from ids ----

DN_EXPORT(const char *, requestOpen, const uint32_t *ids, size_t size, uint32_t max_tokens, bool ignore_eos) {
  dunlin_request_options options = {.max_tokens = max_tokens, .ignore_eos = ignore_eos};
  return handle(dunlin_generate(dn_web.engine, ids, size / sizeof *ids, &options, &dn_web.error));
}

// The value is a Token of js/src/types.ts.
DN_EXPORT(const char *, requestPoll, dunlin_request *request) {
  static const char *const finishes[] = {"null", "\"stop\"", "\"length\"", "\"context\""};
  dunlin_event event;
  bool arrived;
  if (!dunlin_request_poll(request, &event, &arrived, &dn_web.error)) return NULL;
  if (!arrived) return "null";
  dn_reply_start("{\"last\":%s,\"value\":{", event.finish ? "true" : "false");
  dn_reply_text("text", (dn_str){event.text, event.size});
  dn_reply_add("\"id\":%u,\"finish\":%s,\"cached\":%zu}}", event.token, finishes[event.finish], event.cached);
  return dn_reply_end();
}

DN_EXPORT(void, requestClose, dunlin_request *request) { dunlin_request_close(request); }
