#include "engine/engine.h"

static unsigned long long megabytes(uint64_t bytes) { return DN_CEIL_DIV(bytes, 1000000); }

// Restates a failure for lack of memory with the sizes.
static bool refuse(const dn_decoder *sized, const char *reason, dunlin_error *err) {
  const dunlin_memory *m = &sized->memory;
  return dn_fail(
      err, DUNLIN_ERROR_MEMORY,
      "the model does not fit %s: it needs %llu MB (weights %llu, a cache of %u tokens %llu, scratch %llu), %s",
      sized->ops.caps.adapter.name, megabytes(m->weights + m->cache + m->scratch), megabytes(m->weights),
      sized->options.context, megabytes(m->cache), megabytes(m->scratch), reason);
}

static bool create_decoder(dn_decoder *decoder, dn_gpu *gpu, const dn_description *description,
                           const dn_decoder_options *options, dunlin_error *err) {
  const dn_caps *caps = dn_gpu_caps(gpu);
  dn_decoder sized;
  dunlin_error failure = {0}, reason;
  bool ok = dn_decoder_create(&sized, NULL, caps, description, options, &failure);
  if (caps->adapter.memory && sized.ops.allocated > caps->adapter.memory) {
    dn_error_set(&reason, DUNLIN_OK, "and there are %llu MB", megabytes(caps->adapter.memory));
    ok = refuse(&sized, reason.message, &failure);
  } else if (!(ok && dn_decoder_create(decoder, gpu, caps, description, options, &failure))) {
    dn_error_set(&reason, DUNLIN_OK, "but %s", failure.message);
    ok = failure.status == DUNLIN_ERROR_MEMORY && refuse(&sized, reason.message, &failure);
  }
  dn_decoder_free(&sized);
  if (!ok && err) *err = failure;
  return ok;
}

bool dn_engine_create(dn_engine *engine, dn_gpu *gpu, const dn_description *description,
                      const dn_decoder_options *options, dn_stop_rule stop_rule, dunlin_error *err) {
  *engine = (dn_engine){.stop_rule = stop_rule};
  dn_decoder *decoder = &engine->decoder;
  if (!create_decoder(decoder, gpu, description, options, err)) return false;
  dn_ops *ops = &decoder->ops;
  uint32_t slots = options->sequences;
  engine->runs = dn_ops_alloc(ops, slots, sizeof *engine->runs);
  engine->flights = dn_ops_alloc(ops, ops->tuning.steps_in_flight, sizeof *engine->flights);
  for (uint32_t i = 0; engine->flights && i < ops->tuning.steps_in_flight; i++)
    engine->flights[i] = (dn_flight){dn_gpu_buffer(gpu, DN_BUFFER_READBACK, slots * sizeof(uint32_t)),
                                     dn_ops_alloc(ops, slots, sizeof(dn_generation *))};
  dn_scheduler_limits limits = {options->context, decoder->options.chunk, slots, description->rotary.long_after};
  return dn_ops_check(ops, err) && dn_scheduler_create(&engine->scheduler, limits, err);
}

void dn_engine_free(dn_engine *engine) {
  dn_scheduler_free(&engine->scheduler);
  dn_decoder_free(&engine->decoder);
}

bool dn_engine_loaded(dn_engine *engine) {
  dn_decoder *decoder = &engine->decoder;
  if (!dn_upload_done(&decoder->uploader) || !dn_ops_compiled(&decoder->ops)) return false;
  dn_upload_end(&decoder->uploader);
  return true;
}

bool dn_engine_accepts(const dn_engine *engine, const uint32_t *ids, size_t count, dunlin_error *err) {
  uint32_t context = engine->decoder.options.context, vocabulary = engine->decoder.description->vocabulary;
  if (!count) return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "the prompt has no tokens");
  if (count > context)
    return dn_fail(err, DUNLIN_ERROR_CONTEXT, "the prompt has %zu tokens, but the context holds %u", count, context);
  for (size_t i = 0; i < count; i++)
    if (ids[i] >= vocabulary)
      return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "token id %u is outside the vocabulary of %u", ids[i], vocabulary);
  return dn_ops_check(&engine->decoder.ops, err);
}

static bool check_sampling(const dunlin_sampling *s, dunlin_error *err) {
  const struct {
    const char *name;
    float value, least, most;
  } ranges[] = {
      {"temperature", s->temperature, 0, 1000},
      {"top_p", s->top_p, 0, 1},
      {"min_p", s->min_p, 0, 1},
      {"repeat_penalty", s->repeat_penalty == 0 ? 1 : s->repeat_penalty, 0.001F, 1000},
      {"presence_penalty", s->presence_penalty, -1000, 1000},
      {"frequency_penalty", s->frequency_penalty, -1000, 1000},
  };
  for (size_t i = 0; i < DN_COUNT(ranges); i++)
    if (!(ranges[i].value >= ranges[i].least && ranges[i].value <= ranges[i].most))
      return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "%s is %g, but must be from %g to %g", ranges[i].name, ranges[i].value,
                     ranges[i].least, ranges[i].most);
  return true;
}

bool dn_engine_begin(dn_engine *engine, dn_generation *generation, const uint32_t *prompt, size_t count,
                     const dunlin_request_options *options, dunlin_error *err) {
  if (!check_sampling(&options->sampling, err) || !dn_engine_accepts(engine, prompt, count, err)) return false;
  dn_job *job = &generation->job;
  size_t room = engine->decoder.options.context + 1 - count; // the last token is sampled but never computed
  *job = (dn_job){{0}, count, count + (options->max_tokens ? DN_MIN(options->max_tokens, room) : room), *options};
  for (size_t i = 0; i < count; i++)
    if (!dn_tokens_add(&job->tokens, prompt[i])) return dn_out_of_memory(err);
  dn_scheduler_add(&engine->scheduler, job);
  return true;
}

static void stop(dn_engine *engine, dn_generation *generation) {
  dn_scheduler_remove(&engine->scheduler, &generation->job);
  for (uint32_t i = 0; i < engine->decoder.ops.tuning.steps_in_flight; i++)
    for (uint32_t slot = 0; slot < engine->scheduler.limits.slots; slot++)
      if (engine->flights[i].generations[slot] == generation) engine->flights[i].generations[slot] = NULL;
}

void dn_engine_end(dn_engine *engine, dn_generation *generation) {
  stop(engine, generation);
  dunlin_tokens_free(&generation->job.tokens);
}

static void receive(dn_engine *engine, dn_generation *generation, uint32_t id) {
  dn_job *job = &generation->job;
  job->pending--;
  if (id >= engine->decoder.description->vocabulary)
    dn_error_set(&generation->failure, DUNLIN_ERROR_FORMAT,
                 "the model's logits are not finite: its weights may be damaged");
  else if (!dn_tokens_add(&job->tokens, id))
    (void)dn_out_of_memory(&generation->failure);
  else if (!job->options.ignore_eos && engine->stop_rule.stops_at(engine->stop_rule.model, id))
    generation->finish = DUNLIN_FINISH_STOP;
  else if (job->tokens.count - job->prompt == job->options.max_tokens)
    generation->finish = DUNLIN_FINISH_LENGTH;
  else if (job->tokens.count == job->limit)
    generation->finish = DUNLIN_FINISH_CONTEXT;
  if (generation->finish || generation->failure.status) stop(engine, generation);
}

static bool land(dn_engine *engine) {
  dn_flight *flight = &engine->flights[engine->first_flight];
  const uint32_t *ids = engine->flight_count ? dn_gpu_mapped(flight->readback.buffer) : NULL;
  if (!ids) return false;
  for (uint32_t slot = 0; slot < engine->scheduler.limits.slots; slot++) {
    if (flight->generations[slot]) receive(engine, flight->generations[slot], ids[slot]);
    flight->generations[slot] = NULL;
  }
  dn_gpu_unmap(flight->readback.buffer);
  engine->first_flight = (engine->first_flight + 1) % engine->decoder.ops.tuning.steps_in_flight;
  engine->flight_count--;
  return true;
}

static void add_run(dn_decoder *decoder, const dn_run *run) {
  const dn_job *job = run->job;
  const dunlin_sampling *sampling = &job->options.sampling;
  uint32_t fed = DN_FED + run->slot;
  const uint32_t *ids = run->position < job->tokens.count ? job->tokens.ids + run->position : &fed;
  dn_decoder_add_run(decoder, job->slot->pages, run->position, ids, run->count, run->length);
  if (run->samples) dn_step_add_row(&decoder->step, decoder->step.shape.counts[DN_TOKENS] - 1, run->slot, sampling);
  if (run->first_sample && (sampling->repeat_penalty || sampling->presence_penalty || sampling->frequency_penalty))
    dn_sampler_remember(&decoder->sampler, run->slot, job->tokens.ids, job->prompt, job->tokens.count);
}

static bool take_off(dn_engine *engine) {
  dn_decoder *decoder = &engine->decoder;
  uint32_t most = decoder->ops.tuning.steps_in_flight;
  uint32_t count = engine->flight_count < most ? dn_schedule(&engine->scheduler, engine->runs) : 0;
  if (!count) return false;
  dn_flight *flight = &engine->flights[(engine->first_flight + engine->flight_count++) % most];
  dn_step_clear(&decoder->step);
  for (const dn_run *run = engine->runs; run < engine->runs + count; run++) {
    add_run(decoder, run);
    if (run->samples) flight->generations[run->slot] = (dn_generation *)run->job;
  }
  dn_decoder_run_body(decoder);
  if (decoder->step.shape.counts[DN_ROWS]) {
    dn_decoder_run_head(decoder);
    dn_plan_encode(&decoder->sampler.plan, &decoder->step.shape);
  }
  dn_profile_end_step(decoder->ops.profile);
  dn_gpu_read(decoder->ops.gpu, flight->readback, decoder->sampler.latest);
  return true;
}

bool dn_engine_advance(dn_engine *engine, dunlin_error *err) {
  dn_gpu_poll(engine->decoder.ops.gpu);
  while (dn_ops_check(&engine->decoder.ops, err))
    if (!land(engine) && !take_off(engine)) return true;
  return false;
}
