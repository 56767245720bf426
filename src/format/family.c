// The families, each as the source of `transformers` defines it and as llama.cpp's converter writes it.
#include "format/family.h"

#include <stdlib.h>
#include <string.h>

#define JSON(...) #__VA_ARGS__

// Sets `listed[i]` for each layer whose number is in a list of config.json.
static void mark_listed(const dn_outline *o, const char *key, bool listed[DN_MAX_LAYERS]) {
  for (uint32_t i = dn_setting_length(o->settings, (dn_name){NULL, key}, DN_MAX_LAYERS); i--;) {
    dn_settings item = dn_settings_at(o->settings, i);
    listed[dn_setting_count(&item, (dn_name){NULL, key}, DN_REQUIRED, 0, DN_MAX_LAYERS - 1)] = true;
  }
}

static bool lists_types(const dn_outline *o) { return dn_setting_exists(o->settings, (dn_name){NULL, "layer_types"}); }

// ---- Qwen ----

static void adjust_qwen(dn_outline *o) {
  if (o->settings->gguf || lists_types(o)) return;
  uint32_t first = dn_setting_count(o->settings, (dn_name){NULL, "max_window_layers"}, 28, 0, INT32_MAX);
  for (uint32_t i = 0; i < o->description->layer_count; i++) o->layers[i].local = o->layers[i].local && i >= first;
}

static void adjust_qwen3_moe(dn_outline *o) {
  const dn_settings *s = o->settings;
  o->description->routing.renormalized = dn_setting_flag(s, (dn_name){NULL, "norm_topk_prob"}, s->gguf);
  uint32_t step = dn_setting_count(s, (dn_name){NULL, "decoder_sparse_step"}, 1, 1, INT32_MAX);
  bool dense[DN_MAX_LAYERS] = {0};
  mark_listed(o, "mlp_only_layers", dense);
  for (uint32_t i = 0; i < o->description->layer_count; i++) o->layers[i].routed = !dense[i] && (i + 1) % step == 0;
}

static const dn_rename late_ffn_norm[] = {{DN_FFN_NORM, {"post_attention_norm.weight"}}, {0}};

// ---- gpt-oss ----

static void adjust_gpt_oss(dn_outline *o) {
  dn_activation *a = &o->description->activation;
  a->alpha = (float)dn_setting_number(o->settings, (dn_name){NULL, "swiglu_alpha"}, 1.702, 0, 1e3);
  a->limit = (float)dn_setting_number(o->settings, (dn_name){NULL, "swiglu_limit"}, 7, 0, 1e30);
}

// ---- Gemma ----

static void adjust_gemma3(dn_outline *o) {
  const dn_settings *s = o->settings;
  static const dn_name refused[] = {{NULL, "use_bidirectional_attention"}, {"attention.scale"}};
  dn_settings_refuse(s, refused, DN_COUNT(refused));
  double scalar = dn_setting_number(s, (dn_name){NULL, "query_pre_attn_scalar"}, 256, 1e-6, 1e12);
  // GGUF has no key for it. It is the head size, but for the 27B, which is known by its 62 layers.
  if (s->gguf)
    scalar = o->description->layer_count == 62 ? (double)o->description->width / o->heads : o->layers->head_size;
  o->score_scale = (float)pow(scalar, -0.5);
}

// per_layer_config holds, under a layer's number, the settings in which it differs.
static void read_layer_overrides(dn_outline *o, yyjson_val *overrides) {
  yyjson_obj_iter each = yyjson_obj_iter_with(overrides);
  for (yyjson_val *key; (key = yyjson_obj_iter_next(&each));) {
    dn_settings own = dn_settings_in(o->settings, yyjson_obj_iter_get_val(key));
    dn_name size = {NULL, "head_dim"}, heads = {NULL, "num_key_value_heads"};
    unsigned long i = strtoul(yyjson_get_str(key), NULL, 10);
    if (i >= o->description->layer_count ||
        yyjson_obj_size(own.json) > (size_t)dn_setting_exists(&own, size) + dn_setting_exists(&own, heads)) {
      (void)dn_settings_fail(&own, DUNLIN_ERROR_UNSUPPORTED, "the per_layer_config of layer %lu is not supported", i);
      return;
    }
    o->layers[i].head_size = dn_setting_count(&own, size, o->layers[i].head_size, 2, DN_MAX_HEAD_SIZE);
    o->layers[i].kv_heads = dn_setting_count(&own, heads, o->layers[i].kv_heads, 1, DN_MAX_HEADS);
  }
}

static void adjust_gemma4(dn_outline *o) {
  const dn_settings *s = o->settings;
  dn_description *d = o->description;
  if (dn_str_is(dn_setting_text(s, (dn_name){NULL, "use_bidirectional_attention"}, ""), "all"))
    (void)dn_settings_fail(s, DUNLIN_ERROR_UNSUPPORTED, "attention that is not causal is not supported");
  o->score_scale = 1;
  o->norms_values = o->needs_divisors = true;
  d->extra.width = dn_setting_count(s, (dn_name){"embedding_length_per_layer_input", "hidden_size_per_layer_input"}, 0,
                                    0, DN_MAX_WIDTH);
  uint32_t borrowers =
      dn_setting_count(s, (dn_name){"attention.shared_kv_layers", "num_kv_shared_layers"}, 0, 0, d->layer_count);
  bool keys_as_values = dn_setting_flag(s, (dn_name){NULL, "attention_k_eq_v"}, false);
  yyjson_val *overrides = yyjson_obj_get(s->json, "per_layer_config"); // older files have the "global" keys instead
  if (!s->gguf) o->layers[d->layer_count - 1].local = false;
  for (uint32_t i = 0; i < o->description->layer_count; i++) {
    dn_layer_outline *layer = &o->layers[i];
    layer->borrows = i >= d->layer_count - borrowers;
    layer->values = s->gguf ? DN_MAYBE : keys_as_values && !layer->local ? DN_NEVER : DN_ALWAYS;
    if (layer->borrows && dn_setting_flag(s, (dn_name){NULL, "use_double_wide_mlp"}, false)) layer->ffn_width *= 2;
    if (s->gguf || overrides || layer->local) continue;
    layer->head_size = dn_setting_count(s, (dn_name){NULL, "global_head_dim"}, 512, 2, DN_MAX_HEAD_SIZE);
    if (keys_as_values)
      layer->kv_heads =
          dn_setting_count(s, (dn_name){NULL, "num_global_key_value_heads"}, layer->kv_heads, 1, DN_MAX_HEADS);
  }
  read_layer_overrides(o, overrides);
}

static const dn_alias gemma_aliases[] = {{"hidden_act", "hidden_activation"}, {0}};
static const dn_rename gemma_renames[] = {{DN_FFN_NORM, {NULL, "pre_feedforward_layernorm.weight"}}, {0}};

// ---- LFM2 ----

static void adjust_lfm2(dn_outline *o) {
  const dn_settings *s = o->settings;
  bool attends[DN_MAX_LAYERS] = {0};
  bool listed = !lists_types(o) && dn_setting_exists(s, (dn_name){NULL, "full_attn_idxs"});
  mark_listed(o, "full_attn_idxs", attends);
  bool narrowed = dn_setting_flag(s, (dn_name){NULL, "block_auto_adjust_ff_dim"}, false);
  double by = dn_setting_number(s, (dn_name){NULL, "block_ffn_dim_multiplier"}, 0, 0, 16);
  uint32_t multiple = dn_setting_count(s, (dn_name){NULL, "block_multiple_of"}, 256, 1, DN_MAX_FFN);
  for (uint32_t i = 0; i < o->description->layer_count; i++) {
    dn_layer_outline *layer = &o->layers[i];
    if (!layer->kv_heads || (listed && !attends[i])) layer->mixer = DN_SHORT_CONV;
    if (narrowed) layer->ffn_width = 2 * layer->ffn_width / 3;
    if (narrowed && by) layer->ffn_width = DN_ROUND_UP((uint32_t)(by * layer->ffn_width), multiple);
  }
}

static const dn_alias lfm2_aliases[] = {
    {"rms_norm_eps", "norm_eps"}, {"intermediate_size", "block_ff_dim"}, {"tie_word_embeddings", "tie_embedding"}, {0}};
static const dn_rename lfm2_renames[] = {
    {DN_ATTN_NORM, {NULL, "operator_norm.weight"}},
    {DN_Q_NORM, {NULL, "self_attn.q_layernorm.weight"}},
    {DN_K_NORM, {NULL, "self_attn.k_layernorm.weight"}},
    {DN_OUT, {NULL, "self_attn.out_proj.weight"}},
    {DN_FFN_NORM, {NULL, "ffn_norm.weight"}},
    {DN_GATE, {NULL, "feed_forward.w1.weight"}},
    {DN_UP, {NULL, "feed_forward.w3.weight"}},
    {DN_DOWN, {NULL, "feed_forward.w2.weight"}},
    {DN_OUTPUT_NORM, {"token_embd_norm.weight", "embedding_norm.weight"}},
    {0},
};

// ---- SmolLM3 and Granite ----

static void adjust_smollm3(dn_outline *o) {
  uint32_t period = dn_setting_count(o->settings, (dn_name){NULL, "no_rope_layer_interval"}, 4, 1, INT32_MAX);
  for (uint32_t i = 0; i < o->description->layer_count; i++) {
    dn_layer_outline *layer = &o->layers[i];
    dn_settings own = dn_settings_at(o->settings, i);
    layer->rotates = dn_setting_flag(&own, (dn_name){NULL, "no_rope_layers"}, (i + 1) % period);
    if (!lists_types(o)) layer->local = layer->local && !layer->rotates;
  }
}

static float multiplier(const dn_outline *o, dn_name key) {
  return (float)dn_setting_number(o->settings, key, 1, 1e-12, 1e12);
}

static void adjust_granite(dn_outline *o) {
  const dn_settings *s = o->settings;
  dn_name scores = {"attention.scale", "attention_multiplier"};
  if (dn_setting_exists(s, scores)) o->score_scale = multiplier(o, scores);
  o->description->embedding_scale = multiplier(o, (dn_name){"embedding_scale", "embedding_multiplier"});
  o->description->block_scale = multiplier(o, (dn_name){"residual_scale", "residual_multiplier"});
  o->description->logit_scale = 1 / multiplier(o, (dn_name){"logit_scale", "logits_scaling"});
  bool rotates = s->gguf ? dn_setting_flag(s, (dn_name){"rope.scaling.finetuned"}, true)
                         : dn_str_is(dn_setting_text(s, (dn_name){NULL, "position_embedding_type"}, ""), "rope");
  for (uint32_t i = 0; i < o->description->layer_count; i++) o->layers[i].rotates = rotates;
}

static const dn_rename granite4_renames[] = {
    {DN_GATE_UP, {NULL, "shared_mlp.input_linear.weight"}}, {DN_DOWN, {NULL, "shared_mlp.output_linear.weight"}}, {0}};

// ---- The table. GGUF takes the first row of its name. ----

// clang-format off
#define QWEN3_5 \
  JSON({"head_dim": 256, "partial_rotary_factor": 0.25}), .period = 4, .mixer = DN_DELTA_NET, \
  .rope = DN_ROPE_SECTIONS, .renames = late_ffn_norm, .qk_norm = true, .gated_queries = true, .plus_one = true
#define GEMMA \
  .aliases = gemma_aliases, .window = DN_WINDOW_GIVEN, .period = 6, .rope = DN_ROPE_TWO, .activation = {DN_GELU}, \
  .scaled_embedding = true, .capped = true, .renames = gemma_renames, .qk_norm = true, .post_norms = true
#define GEMMA4(...) \
  JSON({__VA_ARGS__, "head_dim": 256, "tie_word_embeddings": true, "rope_parameters": \
        {"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}}}), \
  GEMMA, .overrides = true, .adjust = adjust_gemma4, .layer_scales = true

static const dn_family families[] = {
    {{"llama", "llama"}, .permuted = true},
    {{"llama", "mistral"}, JSON({"sliding_window": 4096}), .window = DN_WINDOW_GIVEN},
    {{"mistral3", "ministral3"},
     JSON({"head_dim": 128,
           "rope_parameters": {"type": "yarn", "rope_theta": 1e6, "factor": 16, "mscale": 1, "mscale_all_dim": 1,
                               "original_max_position_embeddings": 16384, "llama_4_scaling_beta": 0.1}}),
     .window = DN_WINDOW_GIVEN, .rope = DN_ROPE_GROWING, .permuted = true},
    {{"phi3", "phi3"}, .window = DN_WINDOW_GIVEN, .rope = DN_ROPE_PHI},
    {{"qwen2", "qwen2"}, JSON({"sliding_window": 4096}),
     .window = DN_WINDOW_SWITCHED, .adjust = adjust_qwen, .qkv_bias = true},
    {{"qwen3", "qwen3"}, JSON({"sliding_window": 4096, "head_dim": 128}),
     .window = DN_WINDOW_SWITCHED, .adjust = adjust_qwen, .qk_norm = true},
    {{"qwen3moe", "qwen3_moe"}, JSON({"sliding_window": 4096}),
     .window = DN_WINDOW_SWITCHED, .routed = true, .adjust = adjust_qwen3_moe, .qk_norm = true},
    {{"qwen35", "qwen3_5_text"}, QWEN3_5},
    {{"qwen35moe", "qwen3_5_moe_text"}, QWEN3_5, .routed = true, .shared_expert = true},
    {{"gpt-oss", "gpt_oss"},
     JSON({"head_dim": 64, "sliding_window": 128, "attention_bias": true, "rope_theta": 150000,
           "rope_parameters": {"type": "yarn", "factor": 32, "truncate": false,
                               "original_max_position_embeddings": 4096}}),
     (const dn_alias[]){{"moe_intermediate_size", "intermediate_size"}, {0}},
     .window = DN_WINDOW_GIVEN, .period = 2, .rope = DN_ROPE_UNROUNDED, .activation = {DN_CLAMPED}, .routed = true,
     .adjust = adjust_gpt_oss, .renames = late_ffn_norm, .sinks = true, .biased_experts = true},
    {{"gemma3", "gemma3_text"},
     JSON({"hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,
           "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131072, "rms_norm_eps": 1e-6,
           "sliding_window": 4096, "rope_theta": 1e6, "tie_word_embeddings": true}),
     GEMMA, .adjust = adjust_gemma3, .plus_one = true},
    {{"gemma4", "gemma4_text"}, GEMMA4("sliding_window": 512, "hidden_size_per_layer_input": 256)},
    {{"gemma4", "gemma4_unified_text"}, GEMMA4("sliding_window": 1024)},
    {{"lfm2", "lfm2"},
     JSON({"rms_norm_eps": 1e-5, "rope_theta": 1e6, "tie_word_embeddings": true, "conv_L_cache": 3,
           "block_auto_adjust_ff_dim": true, "block_ffn_dim_multiplier": 1}),
     lfm2_aliases, .mixer = DN_SHORT_CONV, .adjust = adjust_lfm2, .renames = lfm2_renames, .qk_norm = true},
    {{"smollm3", "smollm3"}, JSON({"rope_theta": 2e6, "tie_word_embeddings": true}),
     .window = DN_WINDOW_SWITCHED, .adjust = adjust_smollm3, .permuted = true},
    {{"granite", "granite"}, JSON({"attention_multiplier": 1, "position_embedding_type": "rope"}),
     .adjust = adjust_granite, .permuted = true},
    {{"granite", "granitemoehybrid"}, JSON({"attention_multiplier": 1, "num_local_experts": 8}),
     (const dn_alias[]){{"intermediate_size", "shared_intermediate_size"}, {0}},
     .adjust = adjust_granite, .renames = granite4_renames},
};
// clang-format on

// The model_type of each multimodal model whose text model runs alone, and that of its text_config if that names none.
static const struct {
  const char *outer, *text;
} multimodal[] = {
    {"gemma3", "gemma3_text"}, {"gemma4", "gemma4_text"},   {"gemma4_unified", "gemma4_unified_text"},
    {"lfm2_vl", "lfm2"},       {"qwen3_5", "qwen3_5_text"}, {"qwen3_5_moe", "qwen3_5_moe_text"},
    {"mistral3", "mistral"},
};

static yyjson_val *parse_defaults(const char *text, dn_arena *arena) {
  size_t size = yyjson_read_max_memory_usage(strlen(text), 0);
  yyjson_alc pool;
  if (!yyjson_alc_pool_init(&pool, dn_arena_alloc(arena, size, 1), size)) return NULL;
  return yyjson_doc_get_root(yyjson_read_opts((char *)text, strlen(text), 0, &pool, NULL));
}

bool dn_find_family(dn_settings *s, dn_arena *arena, dn_outline *outline) {
  dn_name type = {NULL, "model_type"};
  dn_str name = dn_setting_text(s, type, "");
  if (s->gguf) (void)dn_gguf_string(s->gguf, "general.architecture", &name);
  for (size_t i = 0; i < DN_COUNT(multimodal) && !s->gguf && !outline->multimodal; i++) {
    if (!dn_str_is(name, multimodal[i].outer)) continue;
    outline->multimodal = true;
    s->json = yyjson_obj_get(s->json, "text_config");
    name = dn_setting_text(s, type, multimodal[i].text);
  }
  if (!name.size)
    return dn_settings_fail(s, DUNLIN_ERROR_FORMAT, "%s is missing", s->gguf ? "general.architecture" : type.json);
  const dn_family *family = families;
  while (!dn_str_is(name, dn_spelling(s, family->name)))
    if (++family == families + DN_COUNT(families))
      return dn_settings_fail(s, DUNLIN_ERROR_UNSUPPORTED, "the architecture %.*s is not supported", DN_QUOTE(name));
  outline->family = family;
  s->prefix = family->name.gguf;
  s->aliases = family->aliases;
  s->defaults = parse_defaults(family->defaults ? family->defaults : "{}", arena);
  return s->defaults || dn_out_of_memory(s->err);
}
