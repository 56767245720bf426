// Steps take off and land: see engine.h.
#include <string.h>

#include "engine/engine.h"

#define TYPICAL_CHECKING_COST 1.5 // in plain steps

static double now(const dn_engine *engine) { return engine->clock ? engine->clock() : 0; }

static bool penalized(const dunlin_sampling *s) {
  return (s->repeat_penalty && s->repeat_penalty != 1) || s->presence_penalty || s->frequency_penalty;
}

void dn_engine_stop(dn_engine *engine, dn_generation *generation) {
  dn_scheduler_remove(&engine->scheduler, &generation->job);
  for (dn_flight *flight = engine->flights; flight < engine->flights + engine->flight_count; flight++)
    for (dn_ticket *ticket = flight->tickets; ticket < flight->tickets + flight->ticket_count; ticket++)
      if (ticket->generation == generation) ticket->generation = NULL;
}

// ---- Landing ----

static dunlin_finish finish_at(const dn_engine *engine, const dn_generation *generation, uint32_t id) {
  const dn_job *job = &generation->job;
  if (!generation->options.ignore_eos && engine->stop_rule.stops_at(engine->stop_rule.model, id))
    return DUNLIN_FINISH_STOP;
  if (job->tokens.count - job->prompt == generation->options.max_tokens) return DUNLIN_FINISH_LENGTH;
  return job->tokens.count == job->limit ? DUNLIN_FINISH_CONTEXT : DUNLIN_RUNNING;
}

static bool add_token(dn_generation *generation, uint32_t id, const dn_report *report) {
  dunlin_error *err = &generation->failure;
  if (id == DN_NOTHING_ALLOWED)
    return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "the logit biases and the constraint leave no token to choose");
  if (id == DN_NOT_A_NUMBER)
    return dn_fail(err, DUNLIN_ERROR_FORMAT, "the model's logits are not finite: its weights may be damaged");
  if (generation->guide && !dn_guide_accept(generation->guide, id, err)) return false;
  if (generation->options.logprobs)
    dn_buf_add(&generation->reports, report, dn_report_size(generation->options.top_logprobs));
  return (!generation->reports.failed && dn_tokens_add(&generation->job.tokens, id)) || dn_out_of_memory(err);
}

// Returns whether the generation goes on.
static bool receive(dn_engine *engine, dn_generation *generation, uint32_t id, const dn_report *report) {
  generation->job.pending--;
  if (add_token(generation, id, report)) {
    generation->finish = finish_at(engine, generation, id);
    engine->totals.generated_tokens++;
    engine->speculator.rest -= engine->speculator.rest != 0;
    if (!generation->finish) return true;
  }
  dn_engine_stop(engine, generation);
  return false;
}

static void receive_checked(dn_engine *engine, const dn_flight *flight, dn_generation *generation,
                            const uint32_t *latest, const dn_report *reports) {
  const dn_sampler *sampler = &engine->decoder.sampler;
  const uint32_t *samples = latest + dn_check_place(sampler, 0), *guesses = latest + dn_guess_place(sampler, 0);
  uint32_t right = 0;
  generation->job.guessing = false;
  for (; receive(engine, generation, samples[right], reports + right); right++) {
    if (right == flight->guesses || samples[right] != guesses[right]) break;
    dn_job_confirm(&generation->job);
  }
  engine->totals.drafted += flight->guesses;
  engine->totals.accepted += right;
  double cost = engine->clock ? (now(engine) - flight->left) / engine->pacer.step_seconds : TYPICAL_CHECKING_COST;
  dn_speculator_settle(&engine->speculator, guesses, flight->guesses, right, cost);
}

static void receive_embedding(dn_engine *engine, dn_generation *generation, const float *vector) {
  if (!dn_pooler_finite(&engine->pooler, vector))
    dn_error_set(&generation->failure, DUNLIN_ERROR_FORMAT, "the embedding is not finite: the weights may be damaged");
  else
    dn_buf_add(&generation->embedding, vector, engine->pooler.width * sizeof *vector);
  if (generation->embedding.failed) (void)dn_out_of_memory(&generation->failure);
  if (!generation->failure.status) generation->finish = DUNLIN_FINISH_STOP;
  dn_engine_stop(engine, generation);
}

static bool land(dn_engine *engine) {
  dn_flight flight = engine->flights[0];
  const uint32_t *latest = engine->flight_count ? dn_gpu_mapped(flight.readback.buffer) : NULL;
  const float *vectors = dn_gpu_mapped(flight.vectors.buffer);
  if (!latest || (flight.pools && !vectors)) return false;
  const dn_report *reports = (const void *)((const char *)latest + engine->decoder.sampler.latest.size);
  for (const dn_ticket *t = flight.tickets; t < flight.tickets + flight.ticket_count; t++) {
    if (!t->generation) continue;
    if (t->generation->embeds)
      receive_embedding(engine, t->generation, vectors + (size_t)t->slot * engine->pooler.width);
    else if (flight.guesses)
      receive_checked(engine, &flight, t->generation, latest, reports);
    else
      receive(engine, t->generation, latest[t->slot], reports + t->row);
  }
  dn_gpu_unmap(flight.readback.buffer);
  dn_gpu_unmap(flight.vectors.buffer);
  if (flight.plain && engine->clock)
    dn_pacer_note(&engine->pacer, now(engine), engine->awaited);
  else
    dn_pacer_restart(&engine->pacer);
  // Its buffers serve the next step, so only as many exist as were ever in flight.
  memmove(engine->flights, engine->flights + 1, --engine->flight_count * sizeof flight);
  engine->flights[engine->flight_count] = flight;
  return engine->news = true;
}

// ---- Taking off ----

// Writes the masks of the held step, unless one of them needs a token that is still on its way.
static bool write_masks(dn_engine *engine, const dn_flight *flight) {
  const dn_ticket *end = flight->tickets + flight->ticket_count;
  for (const dn_ticket *t = flight->tickets; t < end; t++)
    if (t->generation && t->generation->guide && t->generation->job.pending > 1) return false;
  for (const dn_ticket *t = flight->tickets; t < end; t++) {
    dn_generation *generation = t->generation;
    if (!generation || !generation->guide) continue;
    const uint32_t *mask = dn_guide_mask(generation->guide, &generation->failure);
    if (mask) {
      dn_sampler_set_mask(&engine->decoder.sampler, t->row, mask);
    } else {
      dn_engine_stop(engine, generation);
      engine->news = true;
    }
  }
  return true;
}

// Encodes the rest of the newest step, and asks for its results.
static void finish_step(dn_engine *engine) {
  dn_decoder *decoder = &engine->decoder;
  const dn_sampler *sampler = &decoder->sampler;
  dn_gpu *gpu = decoder->ops.gpu;
  dn_flight *flight = &engine->flights[engine->flight_count - 1];
  uint32_t rows = decoder->step.shape.counts[DN_ROWS];
  if (!flight->readback.buffer)
    flight->readback = dn_gpu_buffer(gpu, DN_BUFFER_READBACK, sampler->latest.size + sampler->reports.size);
  if (rows && dn_sampler_run(sampler, &decoder->step.shape, engine->extras))
    dn_gpu_copy(gpu, (dn_slice){flight->readback.buffer, sampler->latest.size}, sampler->reports,
                rows * sizeof(dn_report));
  dn_profile_end_step(decoder->ops.profile);
  dn_gpu_read(gpu, flight->readback, sampler->latest);
  engine->held = false;
}

// Asks for a sample after the step's token with this index, into a place of the sampler's `latest`.
static void add_row(dn_engine *engine, const dn_run *run, uint32_t token, uint32_t place) {
  const dn_generation *generation = (dn_generation *)run->job;
  const dunlin_request_options *options = &generation->options;
  dn_step *step = &engine->decoder.step;
  engine->extras[step->shape.counts[DN_ROWS]] = (dn_row_extras){
      generation->guide != NULL, run->slot, (uint32_t)options->bias_count, options->logprobs + options->top_logprobs};
  engine->held |= generation->guide != NULL;
  dn_step_add_row(step, token, place, &options->sampling);
}

// The job's last token and the guesses after it, each with a row.
static void add_checking_run(dn_engine *engine, const dn_run *run) {
  dn_decoder *decoder = &engine->decoder;
  const dn_generation *generation = (dn_generation *)run->job;
  const dn_job *job = run->job;
  dn_speculator_guess(&engine->speculator, &decoder->sampler, &job->tokens, &generation->options.sampling,
                      run->guesses);
  uint32_t ids[1 + DN_MAX_GUESSES] = {job->tokens.ids[run->position]};
  for (uint32_t i = 0; i < run->guesses; i++) ids[1 + i] = DN_FED + dn_guess_place(&decoder->sampler, i);
  dn_decoder_add_run(decoder, &run->past, run->position, ids, 1 + run->guesses, run->length);
  for (uint32_t i = 0; i <= run->guesses; i++) add_row(engine, run, i, dn_check_place(&decoder->sampler, i));
}

static void add_run(dn_engine *engine, dn_flight *flight, const dn_run *run) {
  dn_decoder *decoder = &engine->decoder;
  dn_generation *generation = (dn_generation *)run->job;
  const dn_job *job = run->job;
  const uint32_t *counts = decoder->step.shape.counts;
  if (run->samples) flight->tickets[flight->ticket_count++] = (dn_ticket){generation, run->slot, counts[DN_ROWS]};
  if (run->first_sample && penalized(&generation->options.sampling))
    dn_sampler_remember(&decoder->sampler, run->slot, job->tokens.ids, job->prompt, job->tokens.count);
  if (run->first_sample && generation->options.bias_count)
    dn_sampler_set_biases(&decoder->sampler, run->slot, generation->options.biases, generation->options.bias_count);
  if (run->guesses) {
    add_checking_run(engine, run);
    return;
  }
  uint32_t fed = DN_FED + run->slot;
  const uint32_t *ids = run->position < job->tokens.count ? job->tokens.ids + run->position : &fed;
  dn_decoder_add_run(decoder, &run->past, run->position, ids, run->count, run->length);
  uint32_t end = counts[DN_TOKENS];
  if (generation->pooling == DUNLIN_POOL_MEAN)
    dn_pooler_add(&engine->pooler, (dn_pooled_run){end - run->count, end, run->slot, run->position});
  else if (generation->embeds && run->samples)
    dn_pooler_add(&engine->pooler, (dn_pooled_run){end - 1, end, run->slot, 0});
  else if (run->samples)
    add_row(engine, run, end - 1, run->slot);
  flight->pools |= generation->embeds && run->samples;
}

// Several requests already share each pass over the weights. Penalties and masks depend on the token before.
// A recurrent state cannot take a wrong guess back.
static bool speculates(dn_engine *engine) {
  const dn_generation *generation = (dn_generation *)engine->scheduler.jobs;
  return generation && !engine->decoder.recurs && !generation->job.next && !generation->embeds && !generation->guide &&
         !generation->job.guessing && !penalized(&generation->options.sampling) && engine->decoder.options.chunk > 1 &&
         (!engine->clock || engine->pacer.step_seconds > 0) &&
         dn_speculator_wants(&engine->speculator, &generation->job.tokens);
}

static bool take_off(dn_engine *engine) {
  dn_decoder *decoder = &engine->decoder;
  dn_gpu *gpu = decoder->ops.gpu;
  if (engine->held) {
    if (write_masks(engine, &engine->flights[engine->flight_count - 1])) finish_step(engine);
    return !engine->held;
  }
  if (engine->flight_count >= engine->pacer.depth) return false;
  uint32_t guesses = speculates(engine) ? DN_MAX_GUESSES : 0;
  uint32_t count =
      guesses && engine->scheduler.jobs->pending ? 0 : dn_schedule(&engine->scheduler, engine->runs, guesses);
  if (!count) return dn_pacer_restart(&engine->pacer), false;

  dn_flight *flight = &engine->flights[engine->flight_count++];
  *flight = (dn_flight){flight->readback, flight->vectors, flight->tickets, .guesses = engine->runs->guesses};
  if (flight->guesses) flight->left = now(engine);
  dn_decoder_begin_step(decoder);
  for (uint32_t i = 0; i < count; i++) add_run(engine, flight, &engine->runs[i]);
  const uint32_t *counts = decoder->step.shape.counts;
  flight->plain = counts[DN_TOKENS] == count && counts[DN_ROWS] == count && !engine->held;
  engine->totals.steps++;
  engine->totals.computed_tokens += counts[DN_TOKENS];

  dn_decoder_run_body(decoder, engine->pooler.run_count);
  dn_pooler_run(&engine->pooler, counts[DN_TOKENS]);
  if (flight->pools) {
    if (!flight->vectors.buffer) flight->vectors = dn_gpu_buffer(gpu, DN_BUFFER_READBACK, engine->pooler.vectors.size);
    dn_gpu_read(gpu, flight->vectors, engine->pooler.vectors);
  }
  if (counts[DN_ROWS]) dn_decoder_run_head(decoder);
  if (engine->held)
    dn_gpu_submit(gpu);
  else
    finish_step(engine);
  return true;
}

bool dn_engine_advance(dn_engine *engine, dunlin_error *err) {
  dn_gpu_poll(engine->decoder.ops.gpu);
  while (dn_ops_check(&engine->decoder.ops, err))
    if (!land(engine) && !take_off(engine)) return true;
  return false;
}
