// OpenAI's API over a dunlin engine, without HTTP: a JSON request goes in, and JSON replies come out.
//
// A *call* is one request to one endpoint. Nothing here blocks, opens a file or reads a clock: the host polls its
// calls, and waits for the GPU in its own way while none of them has output. docs/server.md lists the fields.
#ifndef DUNLIN_OPENAI_H
#define DUNLIN_OPENAI_H

#include "dunlin.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct dunlin_call dunlin_call;

typedef enum {
  DUNLIN_CHAT_COMPLETIONS, // POST /v1/chat/completions
  DUNLIN_COMPLETIONS,      // POST /v1/completions
  DUNLIN_EMBEDDINGS,       // POST /v1/embeddings
} dunlin_endpoint;

typedef struct {
  const char *model; // the name in replies; a request may ask for any. Default: "dunlin"
  int64_t now;       // Unix time, for `created` and for templates that write the date
  uint64_t nonce;    // makes the ids of the reply and of its tool calls: give each call a new random one
} dunlin_call_options;

// Reads the JSON body and makes its prompts, and keeps neither the body nor the options. It only reads the engine, so
// any thread may do this while the engine runs; the work starts at the first poll. NULL means out of memory: a bad
// request is a call whose only output is an error.
DUNLIN_API dunlin_call *dunlin_call_open(dunlin_engine *engine, dunlin_endpoint endpoint, const char *body, size_t size,
                                         const dunlin_call_options *options);

// A call gives one REPLY, or with "stream": true some CHUNKs and then DONE. An ERROR ends either; one that is the
// request's fault comes before any chunk.
typedef enum {
  DUNLIN_OUTPUT_NONE,  // nothing yet: poll again once the GPU has finished something
  DUNLIN_OUTPUT_CHUNK, // one object of a stream: poll again at once
  DUNLIN_OUTPUT_DONE,  // the end of a stream, with no JSON
  DUNLIN_OUTPUT_REPLY, // the whole reply
  DUNLIN_OUTPUT_ERROR, // {"error": {"message", "type", "param", "code"}}
} dunlin_output_kind;

typedef struct {
  dunlin_output_kind kind;
  int http_status;     // 200, or an error's: 400 for a bad request, 500 or 503 for a failure of the engine
  dunlin_status cause; // of an error. After DUNLIN_ERROR_GPU, close the engine
  const char *json;    // one line, ended by NUL; valid until the next function of this call
  size_t size;
} dunlin_output;

// Advances the engine, fills in the call's next output and returns its kind. The last output repeats.
DUNLIN_API dunlin_output_kind dunlin_call_poll(dunlin_call *call, dunlin_output *output);

// Cancels the call if it still runs, and frees it. Close an engine's calls before the engine.
DUNLIN_API void dunlin_call_close(dunlin_call *call);

// An error of the host's own, such as a 401 or a 429, in the same shape. `code` may be NULL. Release it with free().
DUNLIN_API char *dunlin_error_json(int http_status, const char *code, const char *message);

#ifdef __cplusplus
}
#endif
#endif
