#include "engine/engine.h"

static void run_chunk(dn_engine *engine, dn_evaluation *e) {
  dn_decoder *decoder = &engine->decoder;
  dn_pair_limit pairs = engine->scheduler.limits.pairs;
  uint32_t position = (uint32_t)e->computed;
  uint32_t count = dn_spend_pairs(&pairs, position, (uint32_t)DN_MIN(e->count - position, decoder->options.chunk));
  dn_past past = engine->sole;
  if (!position) past.from_state = DN_NO_STATE;
  dn_scheduler_clear(&engine->scheduler);
  dn_decoder_begin_step(decoder);
  dn_decoder_add_run(decoder, &past, position, e->ids + position, count, e->count);
  dn_decoder_run_body(decoder, true);
  e->chunk_start = e->computed;
  e->computed += count;
}

void dn_evaluation_request(dn_engine *engine, dn_evaluation *e) {
  dn_decoder *decoder = &engine->decoder;
  dn_step *step = &decoder->step;
  dn_gpu *gpu = decoder->ops.gpu;
  if (engine->held) dn_engine_advance(engine, NULL); // a cancelled request may have left a step half encoded
  if (!engine->logits.buffer)
    engine->logits =
        dn_gpu_buffer(gpu, DN_BUFFER_READBACK, sizeof(float) * step->limits.rows * decoder->sampler.stride);
  dn_gpu_unmap(engine->logits.buffer);
  if (e->end == e->computed) run_chunk(engine, e);

  e->first = e->end;
  e->end = DN_MIN(e->first + step->limits.rows, e->computed);
  step->shape.counts[DN_ROWS] = 0;
  for (size_t i = e->first; i < e->end; i++)
    dn_step_add_row(step, (uint32_t)(i - e->chunk_start), 0, &(dunlin_sampling){0});
  dn_gpu_write(gpu, step->on_gpu.rows, step->rows, (e->end - e->first) * sizeof *step->rows);
  dn_decoder_run_head(decoder);
  dn_gpu_read(gpu, engine->logits, decoder->sampler.logits);
}

const float *dn_evaluation_row(const dn_engine *engine, const dn_evaluation *e, size_t position) {
  const float *logits = dn_gpu_mapped(engine->logits.buffer);
  return logits ? logits + (position - e->first) * engine->decoder.sampler.stride : NULL;
}
