// A generation as a stream of events.
#include <stdlib.h>

#include "api/engine.h"

struct dunlin_request {
  dunlin_engine *engine;
  dn_generation generation;
  size_t delivered; // of its tokens, the prompt's included
  dn_text_stream stream;
  dn_buf text;
};

dunlin_request *dunlin_generate(dunlin_engine *engine, const uint32_t *prompt, size_t count,
                                const dunlin_request_options *given, dunlin_error *err) {
  dunlin_request_options options = given ? *given : (dunlin_request_options){0};
  if (!options.sampling.seed) options.sampling.seed = engine->entropy += 0x9e3779b97f4a7c15;
  dunlin_request *request = calloc(1, sizeof *request);
  if (!request) return (void)dn_out_of_memory(err), NULL;
  request->engine = engine;
  request->delivered = count;
  if (dn_engine_begin(&engine->core, &request->generation, prompt, count, &options, err)) return request;
  dunlin_request_close(request);
  return NULL;
}

void dunlin_request_close(dunlin_request *request) {
  if (!request) return;
  dn_engine_end(&request->engine->core, &request->generation);
  dn_buf_free(&request->text);
  free(request);
}

dunlin_engine *dn_request_engine(const dunlin_request *request) { return request->engine; }

static bool deliver(dunlin_request *request, dunlin_event *event, dunlin_error *err) {
  const dn_job *job = &request->generation.job;
  const dn_tokenizer *tokenizer = request->engine->model->tokenizer;
  uint32_t token = job->tokens.ids[request->delivered++];
  dunlin_finish finish = request->delivered == job->tokens.count ? request->generation.finish : DUNLIN_RUNNING;
  dn_buf *text = &request->text;
  dn_buf_truncate(text, 0);
  if (tokenizer && finish != DUNLIN_FINISH_STOP) dn_text_stream_add(&request->stream, tokenizer, token, text);
  if (finish) dn_text_stream_end(&request->stream, text);
  *event = (dunlin_event){token, text->size ? text->data : "", text->size, finish, job->cached};
  return !text->failed || dn_out_of_memory(err);
}

bool dn_request_poll(dunlin_request *request, dunlin_event *event, bool *arrived, dunlin_error *err) {
  const dn_generation *generation = &request->generation;
  if (!dn_engine_advance(&request->engine->core, err)) return false;
  *arrived = request->delivered < generation->job.tokens.count;
  if (*arrived) return deliver(request, event, err);
  if (generation->finish) return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "the request has finished");
  if (generation->failure.status && err) *err = generation->failure;
  return !generation->failure.status;
}
