// A generation as a stream of events.
#include <stdlib.h>
#include <string.h>

#include "api/engine.h"

struct dunlin_request {
  dunlin_engine *engine;
  dn_generation generation;
  size_t delivered; // events
  dn_text_stream stream;
  dn_buf text;
  dn_report report; // of the last event
};

static bool constrain(dunlin_request *request, const dunlin_request_options *options, dunlin_error *err) {
  dunlin_engine *engine = request->engine;
  const dunlin_model *model = engine->model;
  if (!options->constraint.schema && !options->constraint.form_count) return true;
  if (options->ignore_eos) return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "ignore_eos cannot be used with a constraint");
  if (!model->tokenizer) return dn_fail_as(err, &model->no_tokenizer);
  if (!engine->lexicon)
    engine->lexicon =
        dn_lexicon_of(model->tokenizer, model->description.vocabulary, model->stops, model->stop_count, err);
  if (engine->lexicon) request->generation.guide = dn_guide_create(engine->lexicon, &options->constraint, err);
  return request->generation.guide;
}

static dunlin_request *start(dunlin_engine *engine, dn_generation generation, const uint32_t *ids, size_t count,
                             const dunlin_request_options *options, dunlin_error *err) {
  dunlin_request *request = malloc(sizeof *request);
  if (!request) return (void)dn_out_of_memory(err), NULL;
  *request = (dunlin_request){engine, generation};
  if (constrain(request, options, err) &&
      dn_engine_begin(&engine->core, &request->generation, ids, count, options, err))
    return request;
  dunlin_request_close(request);
  return NULL;
}

dunlin_request *dunlin_generate(dunlin_engine *engine, const uint32_t *prompt, size_t count,
                                const dunlin_request_options *given, dunlin_error *err) {
  dunlin_request_options options = given ? *given : (dunlin_request_options){0};
  if (!options.sampling.seed) options.sampling.seed = engine->entropy += 0x9e3779b97f4a7c15;
  return start(engine, (dn_generation){0}, prompt, count, &options, err);
}

dunlin_request *dunlin_embed(dunlin_engine *engine, const uint32_t *ids, size_t count, dunlin_pooling pooling,
                             dunlin_error *err) {
  if (pooling != DUNLIN_POOL_LAST && pooling != DUNLIN_POOL_MEAN)
    return dn_error_set(err, DUNLIN_ERROR_ARGUMENT, "unknown pooling %d", pooling), NULL;
  return start(engine, (dn_generation){.embeds = true, .pooling = pooling}, ids, count,
               &(dunlin_request_options){.max_tokens = 1}, err);
}

void dunlin_request_close(dunlin_request *request) {
  if (!request) return;
  dn_engine_end(&request->engine->core, &request->generation);
  dn_guide_free(request->generation.guide);
  dn_buf_free(&request->text);
  free(request);
}

dunlin_engine *dn_request_engine(const dunlin_request *request) { return request->engine; }

static size_t event_count(const dn_generation *generation) {
  return generation->embeds ? generation->finish != DUNLIN_RUNNING
                            : generation->job.tokens.count - generation->job.prompt;
}

static bool deliver(dunlin_request *request, dunlin_event *event, dunlin_error *err) {
  const dn_generation *generation = &request->generation;
  const dn_tokenizer *tokenizer = request->engine->model->tokenizer;
  size_t index = request->delivered++;
  *event =
      (dunlin_event){.text = "", .cached = generation->job.cached, .embedding = (void *)generation->embedding.data};
  if (request->delivered == event_count(generation)) event->finish = generation->finish;
  if (generation->embeds) return true;

  event->token = generation->job.tokens.ids[generation->job.prompt + index];
  if (generation->options.logprobs) { // copied, since the list moves as it grows
    size_t size = dn_report_size(generation->options.top_logprobs);
    memcpy(&request->report, generation->reports.data + index * size, size);
    event->logprob = request->report.logprob;
    event->top = request->report.top;
    event->top_count = DN_MIN(generation->options.top_logprobs, request->engine->model->description.vocabulary);
  }
  dn_buf *text = &request->text;
  dn_buf_truncate(text, 0);
  if (tokenizer && event->finish != DUNLIN_FINISH_STOP)
    dn_text_stream_add(&request->stream, tokenizer, event->token, text);
  if (event->finish) dn_text_stream_end(&request->stream, text);
  if (text->size) event->text = text->data;
  event->size = text->size;
  return !text->failed || dn_out_of_memory(err);
}

bool dunlin_request_poll(dunlin_request *request, dunlin_event *event, bool *arrived, dunlin_error *err) {
  const dn_generation *generation = &request->generation;
  dn_engine *core = &request->engine->core;
  *arrived = false;
  if (!dn_engine_advance(core, err)) return false;
  *arrived = request->delivered < event_count(generation);
  core->awaited = !*arrived;
  if (*arrived) return deliver(request, event, err);
  if (generation->finish) return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "the request has finished");
  return !generation->failure.status || dn_fail_as(err, &generation->failure);
}
