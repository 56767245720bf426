#include "api/engine.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_SEQUENCES = 128 };

static const dn_kv_type *kv_type(dn_str name, dunlin_error *err) {
  for (size_t i = 0; i < dn_kv_type_count; i++)
    if (dn_str_is(name, dn_kv_types[i].name)) return &dn_kv_types[i];
  dn_error_set(err, DUNLIN_ERROR_ARGUMENT, "unknown KV cache type \"%.*s\": use f16, q8_0, q4_0, int8 or turbo4",
               (int)name.size, name.data);
  return NULL;
}

bool dn_resolve_options(const dunlin_model *model, const dunlin_engine_options *options, dn_decoder_options *out,
                        dunlin_error *err) {
  const dn_description *d = &model->description;
  if (!d->architecture)
    return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "this model holds only a vocabulary, and no weights");
  *out = (dn_decoder_options){
      .context = options->context ? options->context : DN_MIN(DUNLIN_DEFAULT_CONTEXT, d->max_context),
      .chunk = options->chunk,
      .sequences = DN_MAX(options->sequences, 1),
      .shaders = options->shaders,
  };
  if (out->context > d->max_context)
    return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "a context of %u tokens is more than the model's %u", out->context,
                   d->max_context);
  if (out->sequences > MAX_SEQUENCES)
    return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "%u sequences are more than the %d that can run together",
                   out->sequences, MAX_SEQUENCES);
  if (options->tier > DUNLIN_TIER_MATRIX) return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "unknown tier %d", options->tier);

  const char *quant = options->quant;
  out->quant = !quant                       ? DN_F32
               : strcmp(quant, "q4_0") == 0 ? DN_Q4_0
               : strcmp(quant, "q8_0") == 0 ? DN_Q8_0
                                            : DN_TYPE_COUNT;
  if (out->quant == DN_TYPE_COUNT)
    return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "cannot quantize to \"%s\": use q4_0 or q8_0", quant);

  const char *kv = options->kv ? options->kv : dn_kv_types->name, *comma = strchr(kv, ',');
  out->k_type = kv_type((dn_str){kv, strcspn(kv, ",")}, err);
  out->v_type = kv_type(dn_str_of(comma ? comma + 1 : kv), err);
  return out->k_type && out->v_type;
}

// A draft serves one request at a time, as far as its own context reaches.
static bool resolve_draft(const dunlin_model *model, const dunlin_engine_options *options, uint32_t context,
                          dn_decoder_options *out, dunlin_error *err) {
  const dunlin_model *draft = options->draft;
  dunlin_engine_options own = *options;
  own.context = DN_MIN(context, draft->description.max_context);
  own.sequences = 1;
  if (!dn_resolve_options(draft, &own, out, err)) return false;
  uint32_t size = model->description.vocabulary, draft_size = draft->description.vocabulary;
  if (!model->tokenizer || !draft->tokenizer)
    return size == draft_size ||
           dn_fail(err, DUNLIN_ERROR_ARGUMENT, "the draft model has %u tokens, but the model has %u", draft_size, size);
  // Sizes of one family differ in padding, and in how many control tokens they define.
  for (uint32_t id = 0; id < DN_MIN(size, draft_size); id++) {
    dn_str ours = dn_token_bytes(model->tokenizer, id), theirs = dn_token_bytes(draft->tokenizer, id);
    if (ours.size && theirs.size && !dn_str_equal(ours, theirs))
      return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "the draft model has another vocabulary: token %u differs", id);
  }
  return true;
}

static void add_memory(dunlin_memory *sum, dunlin_memory more) {
  *sum = (dunlin_memory){sum->weights + more.weights, sum->cache + more.cache, sum->scratch + more.scratch};
}

static bool add_needs(const dunlin_model *model, const dn_decoder_options *options, dunlin_memory *memory,
                      dunlin_error *err) {
  // The GPU that takes the most scratch.
  static const dn_caps largest = {
      .adapter = {.name = "NVIDIA H100", .vendor = "nvidia", .kind = "discrete", .subgroup_max = 32},
      .tier = DUNLIN_TIER_MATRIX,
      .packed_dot = true,
      .matrix = {16, 16, 16},
      .max_threads = 1024,
      .workgroup_memory = 49152,
      .max_binding = 1U << 31,
  };
  dn_decoder decoder;
  bool ok = dn_decoder_create(&decoder, NULL, &largest, &model->description, options, err);
  add_memory(memory, decoder.memory);
  dn_decoder_free(&decoder);
  return ok;
}

bool dunlin_memory_needed(const dunlin_model *model, const dunlin_engine_options *given, dunlin_memory *memory,
                          dunlin_error *err) {
  dunlin_engine_options options = given ? *given : (dunlin_engine_options){0};
  dn_decoder_options resolved;
  *memory = (dunlin_memory){0};
  if (!dn_resolve_options(model, &options, &resolved, err) || !add_needs(model, &resolved, memory, err)) return false;
  return !options.draft || (resolve_draft(model, &options, resolved.context, &resolved, err) &&
                            add_needs(options.draft, &resolved, memory, err));
}

static bool stops_at(const void *model, uint32_t id) { return dn_model_stops_at(model, id); }

dunlin_engine *dn_engine_for(const dunlin_model *model, dn_gpu *gpu, const dn_decoder_options *options,
                             uint64_t entropy, dunlin_error *err) {
  dunlin_engine *engine = malloc(sizeof *engine);
  if (!engine) return (void)dn_out_of_memory(err), NULL;
  *engine = (dunlin_engine){model, gpu, .entropy = entropy};
  if (dn_engine_create(&engine->core, gpu, &model->description, options, (dn_stop_rule){stops_at, model}, err))
    return engine;
  dn_engine_release(engine);
  return NULL;
}

bool dn_engine_speculate(dunlin_engine *engine, const dunlin_engine_options *options, dunlin_error *err) {
  dn_engine *core = &engine->core;
  dn_decoder_options resolved;
  core->speculator.lookup = options->lookup;
  return !options->draft || (resolve_draft(engine->model, options, core->decoder.options.context, &resolved, err) &&
                             dn_engine_add_draft(core, &options->draft->description, &resolved, err));
}

void dn_engine_release(dunlin_engine *engine) {
  if (!engine) return;
  dn_engine_free(&engine->core);
  dn_lexicon_free(engine->lexicon);
  free(engine);
}

// The values in the matrices that one token meets in a layer.
static uint64_t weights_used(const dn_description *d, const dn_layer_description *layer) {
  uint64_t count = layer->experts ? 3ULL * d->routing.used * d->routing.width * d->width : 0;
  for (const dn_tensor *t = layer->tensors; t < layer->tensors + DN_ROLE_COUNT; t++)
    if (t->rows > 1) count += (uint64_t)t->rows * t->cols;
  return count;
}

void dunlin_engine_describe(const dunlin_engine *engine, dunlin_engine_info *info) {
  const dn_decoder *decoder = &engine->core.decoder;
  const dn_description *d = decoder->description;
  *info = (dunlin_engine_info){
      .adapter = decoder->ops.caps.adapter,
      .tier = decoder->ops.caps.tier,
      .notice = engine->notice.status ? engine->notice.message : NULL,
      .context = decoder->options.context,
      .chunk = decoder->options.chunk,
      .memory = decoder->memory,
      .weight_bytes_per_token = dn_matrix_bytes(&decoder->weights.head, decoder->weights.head.rows),
  };
  if (engine->core.speculator.draft) add_memory(&info->memory, engine->core.speculator.draft->memory);
  const dn_plan *plan = dn_plan_for(&decoder->body, 1);
  for (size_t i = 0; i < dn_plan_size(plan); i++)
    if (!dn_plan_at(plan, i)->launch.attends) info->weight_bytes_per_token += dn_plan_at(plan, i)->launch.bytes;
  for (const dn_layer_description *layer = d->layers; layer < d->layers + d->layer_count; layer++) {
    info->flops_per_token += 2 * weights_used(d, layer);
    const dn_attention_shape *a = &decoder->mixers.kinds[layer->kind].shape;
    if (layer->mixer != DN_ATTENTION || a->windows) continue; // their cost does not grow with the context
    uint64_t head_bytes = dn_kv_bytes(a->k_type, a->head_size) + dn_kv_bytes(a->v_type, a->head_size);
    info->cache_bytes_per_token += head_bytes * a->kv_heads;
    info->flops_per_pair += 4ULL * a->head_size * a->heads;
  }
}

void dunlin_engine_statistics(const dunlin_engine *engine, dunlin_statistics *statistics) {
  const dn_scheduler *scheduler = &engine->core.scheduler;
  *statistics = engine->core.totals;
  for (const dn_job *job = scheduler->jobs; job; job = job->next)
    ++*(job->slot ? &statistics->running : &statistics->waiting);
  statistics->pages = scheduler->pages.count;
  statistics->page_tokens = DN_PAGE_TOKENS;
  statistics->pages_used = scheduler->pages.count - scheduler->pages.idle;
  statistics->pages_cached = scheduler->pages.cached;
  statistics->steps_ahead = engine->core.pacer.depth;
  statistics->prompt_tokens = scheduler->prompt_tokens;
  statistics->cached_tokens = scheduler->cached_tokens;
  statistics->preemptions = scheduler->preemptions;
}
