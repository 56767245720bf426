// The architectures, and the settings that give a decoder its sizes.
#include "format/architecture.h"

static const dn_architecture architectures[] = {
    {{"llama", "llama"}, DN_WINDOW_NONE, .permuted = true},
    {{"llama", "mistral"}, DN_WINDOW_DEFAULT, .permuted = true},
    {{"phi3", "phi3"}, DN_WINDOW_IF_GIVEN, .phi_rotary = true},
    {{"qwen2", "qwen2"}, DN_WINDOW_SWITCHED, .qkv_bias = true},
    {{"qwen3", "qwen3"}, DN_WINDOW_SWITCHED, .qk_norm = true},
};

// Each changes the result in a way that a description cannot express.
static const dn_name refused[] = {
    {NULL, "quantization_config"},
    {NULL, "quantization"},
    {NULL, "mlp_bias"},
    {NULL, "num_experts"},
    {"expert_count", "num_local_experts"},
    {"attention.max_alibi_bias"},
    {"attention.clamp_kqv"},
    {"attention.scale"},
    {"attn_logit_softcapping"},
    {"final_logit_softcapping"},
};

// Products of these stay far within 32 bits, and a position is exact in f32.
enum { MAX_LAYERS = 1 << 10, MAX_HEADS = 1 << 10, MAX_WIDTH = 1 << 16, MAX_FFN = 1 << 18, MAX_CONTEXT = 1 << 24 };

static const dn_architecture *find_architecture(const dn_settings *s) {
  dn_str name = dn_json_text(yyjson_obj_get(s->json, "model_type"));
  if (s->gguf) (void)dn_gguf_string(s->gguf, "general.architecture", &name);
  for (size_t i = 0; i < DN_COUNT(architectures); i++)
    if (dn_str_is(name, dn_spelling(s, architectures[i].name))) return &architectures[i];
  if (name.size)
    dn_error_set(s->err, DUNLIN_ERROR_UNSUPPORTED, "the architecture %.*s is not supported", DN_QUOTE(name));
  else
    dn_error_set(s->err, DUNLIN_ERROR_FORMAT, "%s is missing", s->gguf ? "general.architecture" : "model_type");
  return NULL;
}

static bool some_layer_slides(const dn_settings *s, uint32_t layers) {
  yyjson_val *types = yyjson_obj_get(s->json, "layer_types"), *type;
  if (!yyjson_is_arr(types))
    return dn_setting_count(s, (dn_name){NULL, "max_window_layers"}, 28, 0, INT32_MAX) < layers;
  yyjson_arr_iter each = yyjson_arr_iter_with(types);
  while ((type = yyjson_arr_iter_next(&each)))
    if (!yyjson_equals_str(type, "full_attention")) return true;
  return false;
}

// How many tokens a query sees on the layers that see least, itself included. Zero: all.
static uint32_t sliding_window(const dn_settings *s, dn_window_rule rule, uint32_t layers) {
  dn_name key = {"attention.sliding_window", "sliding_window"};
  if (s->gguf) rule = DN_WINDOW_IF_GIVEN;
  if (rule == DN_WINDOW_NONE) return 0;
  if (rule == DN_WINDOW_SWITCHED &&
      !(dn_setting_count(s, (dn_name){NULL, "use_sliding_window"}, 0, 0, 1) && some_layer_slides(s, layers)))
    return 0;
  bool left_out = !yyjson_obj_get(s->json, key.json); // unlike null, which means no window
  return dn_setting_count(s, key, left_out && rule != DN_WINDOW_IF_GIVEN ? 4096 : 0, 0, UINT32_MAX);
}

static void read_sizes(const dn_settings *s, dn_description *d) {
  d->layer_count = dn_setting_count(s, (dn_name){"block_count", "num_hidden_layers"}, DN_REQUIRED, 1, MAX_LAYERS);
  d->width = dn_setting_count(s, (dn_name){"embedding_length", "hidden_size"}, DN_REQUIRED, 1, MAX_WIDTH);
  d->ffn_width = dn_setting_count(s, (dn_name){"feed_forward_length", "intermediate_size"}, DN_REQUIRED, 1, MAX_FFN);
  d->kinds->heads =
      dn_setting_count(s, (dn_name){"attention.head_count", "num_attention_heads"}, DN_REQUIRED, 1, MAX_HEADS);
  d->kinds->kv_heads =
      dn_setting_count(s, (dn_name){"attention.head_count_kv", "num_key_value_heads"}, d->kinds->heads, 1, MAX_HEADS);
  uint32_t even_split = d->width / d->kinds->heads;
  d->kinds->head_size =
      dn_setting_count(s, (dn_name){"attention.key_length", "head_dim"}, even_split, 2, DN_MAX_HEAD_SIZE);
  d->max_context =
      dn_setting_count(s, (dn_name){"context_length", "max_position_embeddings"}, DN_REQUIRED, 1, UINT32_MAX);
  d->norm_epsilon =
      (float)dn_setting_number(s, (dn_name){"attention.layer_norm_rms_epsilon", "rms_norm_eps"}, DN_REQUIRED, 1e-30, 1);
  d->kind_count = 1;
  d->kinds->scale = 1 / sqrtf((float)d->kinds->head_size);
  d->embedding_scale = d->block_scale = d->logit_scale = 1;
  if (d->kinds->heads % d->kinds->kv_heads)
    (void)dn_settings_fail(s, DUNLIN_ERROR_FORMAT, "%u heads cannot share %u KV heads", d->kinds->heads,
                           d->kinds->kv_heads);
  if (dn_setting_count(s, (dn_name){"attention.value_length"}, d->kinds->head_size, 0, UINT32_MAX) !=
      d->kinds->head_size)
    (void)dn_settings_fail(s, DUNLIN_ERROR_UNSUPPORTED, "a value_length unlike the key_length is not supported");
}

const dn_architecture *dn_describe_sizes(dn_settings *settings, dn_description *description) {
  const dn_architecture *architecture = find_architecture(settings);
  if (!architecture) return NULL;
  settings->prefix = description->architecture = architecture->name.gguf;

  dn_settings_refuse(settings, refused, DN_COUNT(refused));
  dn_str activation = dn_setting_text(settings, (dn_name){"hidden_activation", "hidden_act"}, "silu");
  if (!dn_str_is(activation, "silu") && !dn_str_is(activation, "swish"))
    (void)dn_settings_fail(settings, DUNLIN_ERROR_UNSUPPORTED, "the activation %.*s is not supported",
                           DN_QUOTE(activation));
  if (!dn_setting_count(settings, (dn_name){"attention.causal", "is_causal"}, 1, 0, 1))
    (void)dn_settings_fail(settings, DUNLIN_ERROR_UNSUPPORTED, "attention that is not causal is not supported");

  read_sizes(settings, description);
  dn_describe_rotary(settings, architecture, description);
  // A context that fits in the window never slides.
  uint32_t window = sliding_window(settings, architecture->window, description->layer_count);
  if (window) description->max_context = DN_MIN(description->max_context, window);
  description->max_context = DN_MIN(description->max_context, (uint32_t)MAX_CONTEXT);
  return settings->err->status ? NULL : architecture;
}
