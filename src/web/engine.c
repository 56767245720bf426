// Making an engine and feeding it the weights.
#include <stdio.h>
#include <string.h>

#include "gpu/caps.h"
#include "web/web.h"

DN_IMPORT(seconds) double device_seconds(void);

// JavaScript has checked the types of the fields; an absent one reads as zero, false or NULL.
static uint64_t number(yyjson_val *object, const char *key) { return yyjson_get_uint(yyjson_obj_get(object, key)); }
static uint32_t count(yyjson_val *object, const char *key) { return (uint32_t)number(object, key); }
static bool flag(yyjson_val *object, const char *key) { return yyjson_get_bool(yyjson_obj_get(object, key)); }
static const char *text(yyjson_val *object, const char *key) { return yyjson_get_str(yyjson_obj_get(object, key)); }

static const char *with_json(const char *json, const char *(*use)(yyjson_val *root)) {
  yyjson_doc *doc = yyjson_read(json, strlen(json), 0);
  if (!doc) return dn_error_set(&dn_web.error, DUNLIN_ERROR_ARGUMENT, "the options cannot be read"), NULL;
  const char *reply = use(yyjson_doc_get_root(doc));
  yyjson_doc_free(doc);
  return reply;
}

static bool tier_named(const char *name, dunlin_tier *tier) {
  for (*tier = DUNLIN_TIER_AUTO; *tier <= DUNLIN_TIER_MATRIX; ++*tier)
    if (strcmp(name, dunlin_tier_name(*tier)) == 0) return true;
  return dn_fail(&dn_web.error, DUNLIN_ERROR_ARGUMENT, "unknown tier \"%s\": use matrix, subgroup or baseline", name);
}

static const char *choose_tier(yyjson_val *report) {
  dn_caps *caps = &dn_web.caps;
  bool software = flag(report, "software");
  *caps = (dn_caps){
      .adapter = {.backend = "WebGPU", .kind = software ? "software" : "unknown", software, .f16 = flag(report, "f16")},
      .packed_dot = flag(report, "packedDot"),
      .max_threads = count(report, "maxThreads"),
      .workgroup_memory = count(report, "workgroupMemory"),
      .max_binding = number(report, "maxBinding"),
  };
  dunlin_adapter_info *adapter = &caps->adapter;
  (void)snprintf(adapter->name, sizeof adapter->name, "%s", text(report, "name"));
  (void)snprintf(adapter->vendor, sizeof adapter->vendor, "%s", text(report, "vendor"));
  (void)snprintf(adapter->architecture, sizeof adapter->architecture, "%s", text(report, "architecture"));
  dn_caps_offer_subgroups(caps, count(report, "subgroupMin"), count(report, "subgroupMax"));
  yyjson_arr_iter each = yyjson_arr_iter_with(yyjson_obj_get(report, "matrices"));
  for (yyjson_val *shape; (shape = yyjson_arr_iter_next(&each));)
    dn_caps_offer_matrix(caps, count(shape, "M"), count(shape, "N"), count(shape, "K"));

  dunlin_tier tier;
  if (!tier_named(text(report, "tier"), &tier) || !dn_caps_hold_to_tier(caps, tier, &dn_web.error)) return NULL;
  dn_reply_start("{\"tier\":\"%s\",\"maxThreads\":%u,\"workgroupMemory\":%u,\"maxBinding\":%llu}",
                 dunlin_tier_name(caps->tier), caps->max_threads, caps->workgroup_memory, caps->max_binding);
  return dn_reply_end();
}

// Takes the report of js/src/adapter.ts, and replies with the Needs of the device to open.
DN_EXPORT(const char *, chooseTier, const char *report) { return with_json(report, choose_tier); }

static const char *describe(void) {
  dunlin_model_info model;
  dunlin_engine_info engine;
  dunlin_model_describe(dn_web.model, &model);
  dunlin_engine_describe(dn_web.engine, &engine);
  dn_reply_start("{");
  dn_reply_text("architecture", dn_str_of(model.architecture));
  dn_reply_add("\"parameters\":%llu,\"vocabulary\":%u,\"hasTokenizer\":%s,\"hasChatTemplate\":%s,", model.parameters,
               model.vocabulary, model.has_tokenizer ? "true" : "false", model.has_chat_template ? "true" : "false");
  dn_reply_add("\"context\":%u,\"chunk\":%u,\"memory\":{\"weights\":%llu,\"cache\":%llu,\"scratch\":%llu}}",
               engine.context, engine.chunk, engine.memory.weights, engine.memory.cache, engine.memory.scratch);
  return dn_reply_end();
}

static const char *create(yyjson_val *given) {
  dunlin_engine_options options = {
      .quant = text(given, "quant"),
      .kv = text(given, "kv"),
      .context = count(given, "context"),
      .chunk = count(given, "chunk"),
      .sequences = count(given, "sequences"),
      .lookup = flag(given, "lookup"),
  };
  dn_decoder_options resolved;
  dunlin_error *err = &dn_web.error;
  dn_gpu *gpu = dn_resolve_options(dn_web.model, &options, &resolved, err) ? dn_web_gpu(&dn_web.caps, err) : NULL;
  dn_web.engine = gpu ? dn_engine_for(dn_web.model, gpu, &resolved, number(given, "entropy"), err) : NULL;
  if (!dn_web.engine) return NULL;
  dn_web.engine->core.clock = device_seconds;
  return dn_engine_speculate(dn_web.engine, &options, err) ? describe() : NULL;
}

// Takes the EngineOptions of js/src/types.ts with `entropy`, and replies with the core's part of an EngineInfo.
DN_EXPORT(const char *, create, const char *options) { return with_json(options, create); }

static dn_uploader *uploader(void) { return &dn_web.engine->core.decoder.uploader; }

// Replies with every piece of the weights, as {file, offset, size}, in the order that they are to be committed.
DN_EXPORT(const char *, pieces, void) {
  dn_range range;
  dn_reply_start("[");
  for (size_t i = 0; dn_upload_peek(uploader(), i, &range); i++)
    dn_reply_add("%s{\"file\":%u,\"offset\":%llu,\"size\":%zu}", i ? "," : "", range.file, range.offset, range.size);
  dn_reply_add("]");
  return dn_reply_end();
}

// Replies with the address for the next piece's bytes, or 0 until the device has finished something.
DN_EXPORT(const char *, place, void) {
  if (!dn_ops_check(&dn_web.engine->core.decoder.ops, &dn_web.error)) return NULL;
  dn_reply_start("%zu", (size_t)dn_upload_next(uploader(), &(dn_range){0}));
  return dn_reply_end();
}

DN_EXPORT(void, commit, void) { dn_upload_commit(uploader()); }

// Replies with whether the engine can run.
DN_EXPORT(const char *, loaded, void) {
  bool loaded = dn_engine_loaded(&dn_web.engine->core);
  if (!dn_ops_check(&dn_web.engine->core.decoder.ops, &dn_web.error)) return NULL;
  return loaded ? "true" : "false";
}
