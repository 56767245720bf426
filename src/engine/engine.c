// Making an engine, and letting generations in.
#include "engine/engine.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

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

// `taken` bytes of the GPU's memory are in use already.
static bool create_decoder(dn_decoder *decoder, dn_gpu *gpu, const dn_description *description,
                           const dn_decoder_options *options, uint64_t taken, dunlin_error *err) {
  const dn_caps *caps = dn_gpu_caps(gpu);
  dn_decoder sized;
  dunlin_error failure = {0}, reason;
  bool ok = dn_decoder_create(&sized, NULL, caps, description, options, &failure);
  if (caps->adapter.memory && sized.ops.allocated + taken > caps->adapter.memory) {
    dn_error_set(&reason, DUNLIN_OK, "and there are %llu MB",
                 megabytes(caps->adapter.memory - DN_MIN(taken, caps->adapter.memory)));
    ok = refuse(&sized, reason.message, &failure);
  } else if (!(ok && dn_decoder_create(decoder, gpu, caps, description, options, &failure))) {
    dn_error_set(&reason, DUNLIN_OK, "but %s", failure.message);
    ok = failure.status == DUNLIN_ERROR_MEMORY && refuse(&sized, reason.message, &failure);
  }
  dn_decoder_free(&sized);
  return ok || dn_fail_as(err, &failure);
}

// For a sequence that has a decoder's cache to itself. Its window pages form a ring, and its state is the first.
static dn_past sole_past(dn_decoder *decoder) {
  uint32_t count = DN_CEIL_DIV(decoder->options.context, DN_PAGE_TOKENS);
  uint32_t *pages = dn_ops_alloc(&decoder->ops, 2 * (size_t)count, sizeof *pages);
  if (!pages) return (dn_past){0};
  for (uint32_t i = 0; i < count; i++) {
    pages[i] = i;
    pages[count + i] = i % DN_MAX(decoder->pools.window_pages, 1);
  }
  return (dn_past){pages, pages + count, .checkpoint_state = DN_NO_STATE};
}

// As many pairs as the widest kind of attention can take in one submission.
static dn_pair_limit pair_limit(const dn_decoder *decoder) {
  const dn_description *d = decoder->description;
  dn_pair_limit limit = {UINT64_MAX};
  for (const dn_attention_kind *kind = d->kinds; kind < d->kinds + d->kind_count; kind++) {
    limit.most = DN_MIN(limit.most, decoder->ops.tuning.flops_per_submission / (4ULL * kind->heads * kind->head_size));
    limit.keys = DN_MAX(limit.keys, kind->slides && decoder->window ? decoder->window : decoder->options.context);
  }
  return limit;
}

bool dn_engine_create(dn_engine *engine, dn_gpu *gpu, const dn_description *description,
                      const dn_decoder_options *options, dn_stop_rule stop_rule, dunlin_error *err) {
  *engine = (dn_engine){.stop_rule = stop_rule};
  dn_decoder *decoder = &engine->decoder;
  if (!create_decoder(decoder, gpu, description, options, 0, err)) return false;
  dn_ops *ops = &decoder->ops;
  uint32_t slots = options->sequences;
  engine->runs = dn_ops_alloc(ops, slots, sizeof *engine->runs);
  engine->extras = dn_ops_alloc(ops, decoder->step.limits.rows, sizeof *engine->extras);
  engine->flights = dn_ops_alloc(ops, DN_MAX_FLIGHTS, sizeof *engine->flights);
  for (size_t i = 0; engine->flights && i < DN_MAX_FLIGHTS; i++)
    engine->flights[i].tickets = dn_ops_alloc(ops, slots, sizeof(dn_ticket));
  engine->pacer = (dn_pacer){ops->tuning.steps_in_flight, ops->tuning.steps_in_flight};
  dn_pooler_create(&engine->pooler, &decoder->step, decoder->residual, decoder->weights.output_gains,
                   description->width, description->norm_epsilon);
  engine->sole = sole_past(decoder);
  _Static_assert(DN_MAX_FLIGHTS - DN_PAGE_TOKENS <= 0, "the window pages allow for a page of pending tokens");
  dn_scheduler_limits limits = {
      options->context, decoder->options.chunk, slots, description->kinds->rotary.long_after, decoder->window,
      decoder->pools,   pair_limit(decoder)};
  return dn_ops_check(ops, err) && dn_scheduler_create(&engine->scheduler, limits, err);
}

bool dn_engine_add_draft(dn_engine *engine, const dn_description *description, const dn_decoder_options *options,
                         dunlin_error *err) {
  dn_speculator *s = &engine->speculator;
  dn_ops *ops = &engine->decoder.ops;
  if (!(s->draft = dn_ops_alloc(ops, 1, sizeof *s->draft))) return dn_out_of_memory(err);
  if (!create_decoder(s->draft, ops->gpu, description, options, ops->allocated, err)) return false;
  s->past = sole_past(s->draft);
  s->pairs = pair_limit(s->draft);
  return dn_ops_check(&s->draft->ops, err);
}

void dn_engine_free(dn_engine *engine) {
  if (engine->speculator.draft) dn_decoder_free(engine->speculator.draft);
  dunlin_tokens_free(&engine->speculator.seen);
  dn_scheduler_free(&engine->scheduler);
  dn_pooler_free(&engine->pooler);
  dn_decoder_free(&engine->decoder);
}

bool dn_decoder_loaded(dn_decoder *decoder) {
  if (!dn_upload_done(&decoder->uploader) || !dn_ops_compiled(&decoder->ops)) return false;
  if (!dn_upload_sound(&decoder->uploader, dn_ops_failure(&decoder->ops))) return false;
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

static int by_token(const void *a, const void *b) {
  uint32_t first = ((const dunlin_bias *)a)->token, second = ((const dunlin_bias *)b)->token;
  return (first > second) - (first < second);
}

// Gives `to` its own sorted copy.
static bool copy_biases(dunlin_request_options *to, const dunlin_bias *from, uint32_t vocabulary, dunlin_error *err) {
  size_t count = to->bias_count;
  if (!count) return true;
  if (count > DUNLIN_MAX_BIASES)
    return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "%zu logit biases are more than the limit of %d", count,
                   DUNLIN_MAX_BIASES);
  dunlin_bias *biases = malloc(count * sizeof *biases);
  if (!biases) return dn_out_of_memory(err);
  to->biases = memcpy(biases, from, count * sizeof *biases);
  qsort(biases, count, sizeof *biases, by_token);
  for (const dunlin_bias *b = biases; b < biases + count; b++) {
    const char *fault = b->token >= vocabulary                  ? "is outside the vocabulary"
                        : b > biases && b[-1].token == b->token ? "is given twice"
                        : !(fabsf(b->bias) <= 1000 || b->bias == -INFINITY)
                            ? "must be from -1000 to 1000, or minus infinity"
                            : NULL;
    if (fault) return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "the logit bias of token %u %s", b->token, fault);
  }
  return true;
}

bool dn_engine_begin(dn_engine *engine, dn_generation *generation, const uint32_t *prompt, size_t count,
                     const dunlin_request_options *options, dunlin_error *err) {
  if (!check_sampling(&options->sampling, err) || !dn_engine_accepts(engine, prompt, count, err)) return false;
  if (options->top_logprobs > DUNLIN_MAX_TOP_LOGPROBS)
    return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "top_logprobs is %u, but must be from 0 to %d", options->top_logprobs,
                   DUNLIN_MAX_TOP_LOGPROBS);
  dunlin_request_options *own = &generation->options;
  *own = *options;
  own->biases = NULL;
  own->constraint = (dunlin_constraint){0};
  own->logprobs |= own->top_logprobs != 0;
  if (!copy_biases(own, options->biases, engine->decoder.description->vocabulary, err)) return false;

  dn_job *job = &generation->job;
  size_t room = engine->decoder.options.context + 1 - count; // the last token is sampled but never computed
  *job = (dn_job){{0},
                  count,
                  count + (options->max_tokens ? DN_MIN(options->max_tokens, room) : room),
                  generation->pooling == DUNLIN_POOL_MEAN};
  for (size_t i = 0; i < count; i++)
    if (!dn_tokens_add(&job->tokens, prompt[i])) return dn_out_of_memory(err);
  dn_scheduler_add(&engine->scheduler, job);
  return true;
}

void dn_engine_end(dn_engine *engine, dn_generation *generation) {
  dn_engine_stop(engine, generation);
  dunlin_tokens_free(&generation->job.tokens);
  free((void *)generation->options.biases);
  dn_buf_free(&generation->reports);
  dn_buf_free(&generation->embedding);
}
