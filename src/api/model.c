#include "api/model.h"

#include <stdlib.h>
#include <string.h>

#include "chat/chat.h"

static dn_tokenizer *make_tokenizer(const dn_checkpoint *checkpoint, dunlin_error *err) {
  dn_str kind;
  if (checkpoint->gguf && dn_gguf_string(checkpoint->gguf, "tokenizer.ggml.model", &kind) && !dn_str_is(kind, "none") &&
      !dn_str_is(kind, "no_vocab"))
    return dn_tokenizer_from_gguf(checkpoint->gguf, err);
  if (checkpoint->tokenizer.size)
    return dn_tokenizer_from_json(checkpoint->tokenizer, checkpoint->tokenizer_config, err);
  dn_error_set(err, DUNLIN_ERROR_UNSUPPORTED, "the model has no tokenizer%s: it runs from token ids alone",
               checkpoint->gguf ? "" : ".json");
  return NULL;
}

static bool copy_description(dunlin_model *model, const dn_description *from) {
  dn_description *d = &model->description;
  *d = *from;
  d->layers = (void *)dn_arena_copy(&model->arena, from->layers, d->layer_count * sizeof *d->layers);
  for (uint32_t i = 0; d->layers && i < d->layer_count; i++) {
    dn_expert **experts = &d->layers[i].experts;
    if (!*experts) continue;
    *experts = (void *)dn_arena_copy(&model->arena, *experts, d->routing.count * sizeof **experts);
    if (!*experts) return false;
  }
  return d->layers;
}

static bool fill(dunlin_model *model, const dn_checkpoint *checkpoint, dunlin_error *err) {
  dn_str template = checkpoint->chat_template;
  model->chat_template = (dn_str){dn_arena_copy(&model->arena, template.data, template.size), template.size};
  if (!model->chat_template.data || !copy_description(model, &checkpoint->description)) return dn_out_of_memory(err);
  model->census = checkpoint->census;
  model->stop_count = checkpoint->stop_count;
  memcpy(model->stops, checkpoint->stops, sizeof model->stops);

  // A tokenizer that dunlin lacks leaves the weights usable; a damaged one means a damaged download.
  model->tokenizer = make_tokenizer(checkpoint, &model->no_tokenizer);
  return model->tokenizer || model->no_tokenizer.status == DUNLIN_ERROR_UNSUPPORTED ||
         dn_fail_as(err, &model->no_tokenizer);
}

dunlin_model *dn_model_from_checkpoint(const dn_checkpoint *checkpoint, dunlin_error *err) {
  dunlin_model *model = calloc(1, sizeof *model);
  if (model ? fill(model, checkpoint, err) : dn_out_of_memory(err)) return model;
  dn_model_release(model);
  return NULL;
}

void dn_model_release(dunlin_model *model) {
  if (!model) return;
  if (model->tokenizer) dn_tokenizer_free(model->tokenizer);
  dn_arena_free(&model->arena);
  free(model);
}

void dunlin_model_describe(const dunlin_model *model, dunlin_model_info *info) {
  const dn_description *d = &model->description;
  *info = (dunlin_model_info){
      .architecture = d->architecture,
      .layers = d->layer_count,
      .width = d->width,
      .ffn_width = d->ffn_width,
      .heads = d->kinds->heads,
      .kv_heads = d->kinds->kv_heads,
      .head_size = d->kinds->head_size,
      .vocabulary = d->vocabulary,
      .max_context = d->max_context,
      .parameters = model->census.parameters,
      .has_tokenizer = model->tokenizer,
      .has_chat_template = model->chat_template.size,
      .experts = d->routing.count,
      .experts_used = d->routing.used,
      .expert_width = d->routing.width,
      .window = d->window,
  };
  for (uint32_t i = 0; i < d->layer_count; i++) {
    const dn_layer_description *layer = &d->layers[i];
    info->recurrent_layers += layer->mixer != DN_ATTENTION;
    info->window_layers += layer->mixer == DN_ATTENTION && d->kinds[layer->kind].slides;
  }
  for (dn_type type = 0; type < DN_TYPE_COUNT && info->type_count < DN_COUNT(info->types); type++)
    if (model->census.types[type].tensors) info->types[info->type_count++] = model->census.types[type];
}

static bool need_tokenizer(const dunlin_model *model, dunlin_error *err) {
  return model->tokenizer || dn_fail_as(err, &model->no_tokenizer);
}

bool dunlin_tokenize(const dunlin_model *model, const char *text, size_t size, unsigned flags, dunlin_tokens *out,
                     dunlin_error *err) {
  dn_encode_options options = {.bos = flags & DUNLIN_TOKENIZE_BOS, .control = flags & DUNLIN_TOKENIZE_CONTROL};
  return need_tokenizer(model, err) &&
         dn_encode(model->tokenizer, (dn_str){size ? text : "", size}, &options, out, err);
}

bool dn_model_chat_prompt(const dunlin_model *model, const dunlin_message *messages, size_t count, int64_t now,
                          dunlin_tokens *out, dunlin_error *err) {
  if (!need_tokenizer(model, err)) return false;
  if (!model->chat_template.size) return dn_fail(err, DUNLIN_ERROR_UNSUPPORTED, "the model has no chat template");
  return dn_chat_prompt(model->chat_template, model->tokenizer, messages, count, now, out, err);
}

bool dn_model_stops_at(const dunlin_model *model, uint32_t id) {
  for (size_t i = 0; i < model->stop_count; i++)
    if (model->stops[i] == id) return true;
  return model->tokenizer && dn_token_ends_reply(model->tokenizer, id);
}
