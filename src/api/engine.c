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
  return (out->k_type = kv_type((dn_str){kv, strcspn(kv, ",")}, err)) &&
         (out->v_type = kv_type(dn_str_of(comma ? comma + 1 : kv), err));
}

bool dunlin_memory_needed(const dunlin_model *model, const dunlin_engine_options *options, dunlin_memory *memory,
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
  dn_decoder_options resolved;
  if (!dn_resolve_options(model, options ? options : &(dunlin_engine_options){0}, &resolved, err)) return false;
  dn_decoder decoder;
  bool ok = dn_decoder_create(&decoder, NULL, &largest, &model->description, &resolved, err);
  *memory = decoder.memory;
  dn_decoder_free(&decoder);
  return ok;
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

void dn_engine_release(dunlin_engine *engine) {
  if (engine) dn_engine_free(&engine->core);
  free(engine);
}

void dunlin_engine_describe(const dunlin_engine *engine, dunlin_engine_info *info) {
  const dn_decoder *decoder = &engine->core.decoder;
  const dn_description *d = decoder->description;
  uint64_t head_bytes =
      dn_kv_bytes(decoder->options.k_type, d->head_size) + dn_kv_bytes(decoder->options.v_type, d->head_size);
  *info = (dunlin_engine_info){
      .adapter = decoder->ops.caps.adapter,
      .tier = decoder->ops.caps.tier,
      .notice = engine->notice.status ? engine->notice.message : NULL,
      .context = decoder->options.context,
      .chunk = decoder->options.chunk,
      .memory = decoder->memory,
      .weight_bytes_per_token = dn_matrix_bytes(&decoder->weights.head, decoder->weights.head.rows),
      .cache_bytes_per_token = head_bytes * d->kv_heads * d->layer_count,
      .flops_per_pair = 4ULL * d->head_size * d->heads * d->layer_count,
  };
  const dn_plan *plan = dn_plan_for(&decoder->body, 1);
  for (size_t i = 0; i < dn_plan_size(plan); i++) {
    if (dn_plan_at(plan, i)->launch.attends) continue;
    info->weight_bytes_per_token += dn_plan_at(plan, i)->launch.bytes;
    info->flops_per_token += dn_plan_at(plan, i)->launch.flops;
  }
}
