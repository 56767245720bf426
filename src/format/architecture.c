// The settings that give a decoder its sizes and its layers.
#include "format/architecture.h"

enum { MAX_ALL_EXPERTS = 1 << 16, MAX_KEYS = 1 << 12 };

// ---- Refusals: each changes the result in a way that a description cannot express ----

static void refuse_quantization(const dn_settings *s, const dn_family *family) {
  static const dn_name keys[] = {{NULL, "quantization"}, {NULL, "quantization_config"}};
  yyjson_val *method = yyjson_obj_get(yyjson_obj_get(s->json, keys[1].json), "quant_method");
  dn_settings_refuse(s, keys, family->biased_experts && yyjson_equals_str(method, "mxfp4") ? 1 : 2);
}

static void refuse_the_rest(const dn_settings *s, const dn_outline *o) {
  static const dn_name always[] = {
      {NULL, "mlp_bias"},       {NULL, "enable_moe_block"}, {"attention.max_alibi_bias"},
      {"attention.clamp_kqv"},  {"attention.rope_pattern"}, {"attn_logit_softcapping", "attn_logit_softcapping"},
      {"expert_weights_scale"},
  };
  static const dn_name experts[] = {{NULL, "num_experts"}, {"expert_count", "num_local_experts"}};
  dn_settings_refuse(s, always, DN_COUNT(always));
  if (!o->family->routed) dn_settings_refuse(s, experts, DN_COUNT(experts));
  if (!o->family->overrides && dn_setting_object(s, "per_layer_config"))
    (void)dn_settings_fail(s, DUNLIN_ERROR_UNSUPPORTED, "models with per_layer_config are not supported");
  if (!o->family->capped) dn_settings_refuse(s, &(dn_name){"final_logit_softcapping"}, 1);
  if (!dn_setting_flag(s, (dn_name){"attention.causal", "is_causal"}, true))
    (void)dn_settings_fail(s, DUNLIN_ERROR_UNSUPPORTED, "attention that is not causal is not supported");

  const char *own = o->family->activation.kind == DN_GELU ? "gelu_pytorch_tanh" : "silu";
  dn_str stated = dn_setting_text(s, (dn_name){"hidden_activation", "hidden_act"}, own);
  if (!dn_str_is(dn_str_is(stated, "swish") ? dn_str_of("silu") : stated, own))
    (void)dn_settings_fail(s, DUNLIN_ERROR_UNSUPPORTED, "the activation %.*s is not supported", DN_QUOTE(stated));
}

// ---- The whole model ----

// How many tokens a query sees on a local layer, itself included. Zero: all.
static uint32_t read_window(const dn_settings *s, const dn_family *family) {
  bool on = s->gguf || family->window == DN_WINDOW_GIVEN;
  if (family->window == DN_WINDOW_SWITCHED) on = dn_setting_flag(s, (dn_name){NULL, "use_sliding_window"}, on);
  return on ? dn_setting_count(s, (dn_name){"attention.sliding_window", "sliding_window"}, 0, 0, UINT32_MAX) : 0;
}

static void read_sizes(const dn_settings *s, dn_outline *o, dn_description *d) {
  d->layer_count = dn_setting_count(s, (dn_name){"block_count", "num_hidden_layers"}, DN_REQUIRED, 1, DN_MAX_LAYERS);
  o->spare_layers = dn_setting_count(s, (dn_name){"nextn_predict_layers"}, 0, 0, d->layer_count - 1);
  d->layer_count -= o->spare_layers;
  d->width = dn_setting_count(s, (dn_name){"embedding_length", "hidden_size"}, DN_REQUIRED, 1, DN_MAX_WIDTH);
  o->heads =
      dn_setting_count(s, (dn_name){"attention.head_count", "num_attention_heads"}, DN_REQUIRED, 1, DN_MAX_HEADS);
  d->max_context =
      dn_setting_count(s, (dn_name){"context_length", "max_position_embeddings"}, DN_REQUIRED, 1, UINT32_MAX);
  d->window = read_window(s, o->family);
  d->norm_epsilon =
      (float)dn_setting_number(s, (dn_name){"attention.layer_norm_rms_epsilon", "rms_norm_eps"}, DN_REQUIRED, 1e-30, 1);
  d->embedding_scale = o->family->scaled_embedding ? sqrtf((float)d->width) : 1;
  d->block_scale = d->logit_scale = 1;
  if (o->family->capped)
    d->logit_softcap =
        (float)dn_setting_number(s, (dn_name){"final_logit_softcapping", "final_logit_softcapping"}, 0, 0, 1e12);
  d->activation = o->family->activation;
}

static void read_routing(const dn_settings *s, dn_description *d) {
  dn_routing *r = &d->routing;
  dn_name count = {"expert_count", "num_local_experts"};
  if (!dn_setting_exists(s, count)) count.json = "num_experts";
  r->count =
      dn_setting_count(s, count, DN_REQUIRED, 1, DN_MIN((uint32_t)DN_MAX_EXPERTS, MAX_ALL_EXPERTS / d->layer_count));
  r->used = dn_setting_count(s, (dn_name){"expert_used_count", "num_experts_per_tok"}, DN_REQUIRED, 1, r->count);
  r->width =
      dn_setting_count(s, (dn_name){"expert_feed_forward_length", "moe_intermediate_size"}, DN_REQUIRED, 1, DN_MAX_FFN);
  r->renormalized = true;
}

static void read_recurrence(const dn_settings *s, dn_mixer mixer, dn_recurrence *r) {
  dn_name taps[] = {[DN_DELTA_NET] = {"ssm.conv_kernel", "linear_conv_kernel_dim"},
                    [DN_SHORT_CONV] = {"shortconv.l_cache", "conv_L_cache"}};
  r->taps = dn_setting_count(s, taps[mixer], DN_REQUIRED, 2, DN_MAX_TAPS);
  if (mixer != DN_DELTA_NET) return;
  r->key_heads =
      dn_setting_count(s, (dn_name){"ssm.group_count", "linear_num_key_heads"}, DN_REQUIRED, 1, DN_MAX_HEADS);
  r->value_heads =
      dn_setting_count(s, (dn_name){"ssm.time_step_rank", "linear_num_value_heads"}, DN_REQUIRED, 1, DN_MAX_HEADS);
  r->key_size =
      dn_setting_count(s, (dn_name){"ssm.state_size", "linear_key_head_dim"}, DN_REQUIRED, 1, DN_MAX_HEAD_SIZE);
  dn_name value_size = {"ssm.inner_size", "linear_value_head_dim"};
  uint32_t heads = s->gguf ? r->value_heads : 1; // GGUF states the size of all together
  r->value_size = dn_setting_count(s, value_size, DN_REQUIRED, heads, heads * DN_MAX_HEAD_SIZE) / heads;
  r->tiled = r->rates = s->gguf;
  if (r->value_heads % r->key_heads)
    (void)dn_settings_fail(s, DUNLIN_ERROR_FORMAT, "%u value heads cannot share %u key heads", r->value_heads,
                           r->key_heads);
}

// ---- Layers ----

// Whether layer i is attention that sees everything, and not of the family's other type.
static bool is_global(const dn_outline *o, uint32_t i) {
  static const char *const other_types[] = {
      [DN_ATTENTION] = "sliding_attention", [DN_DELTA_NET] = "linear_attention", [DN_SHORT_CONV] = "conv"};
  const dn_family *family = o->family;
  dn_settings own = dn_settings_at(o->settings, i);
  bool recurs = family->mixer != DN_ATTENTION;
  dn_name flags = {recurs ? "attention.recurrent_layers" : "attention.sliding_window_pattern"};
  if (dn_setting_length(o->settings, flags, DN_MAX_LAYERS)) return !dn_setting_flag(&own, flags, false);

  dn_str type = dn_setting_text(&own, (dn_name){NULL, "layer_types"}, "");
  if (dn_str_is(type, "full_attention") || dn_str_is(type, "attention")) return true;
  if (type.size && !dn_str_is(type, other_types[family->mixer]))
    (void)dn_settings_fail(&own, DUNLIN_ERROR_UNSUPPORTED, "layers of type %.*s are not supported in a %s model",
                           DN_QUOTE(type), family->name.gguf);
  if (type.size) return false;

  if (!family->period) return recurs;
  dn_name period = recurs ? (dn_name){"full_attention_interval", "full_attention_interval"}
                          : (dn_name){flags.gguf, "sliding_window_pattern"};
  return (i + 1) % dn_setting_count(o->settings, period, family->period, 1, INT32_MAX) == 0;
}

static uint32_t read_head_size(const dn_settings *s, dn_name keys, dn_name values, uint32_t fallback) {
  uint32_t size = dn_setting_count(s, keys, fallback, 2, DN_MAX_HEAD_SIZE);
  if (dn_setting_count(s, values, size, 0, UINT32_MAX) != size)
    (void)dn_settings_fail(s, DUNLIN_ERROR_UNSUPPORTED, "a value_length unlike the key_length is not supported");
  return size;
}

static dn_layer_outline outline_layer(const dn_outline *o, uint32_t i) {
  const dn_family *family = o->family;
  // GGUF may have lists where config.json has one number.
  dn_settings own = o->settings->gguf ? dn_settings_at(o->settings, i) : *o->settings;
  bool global = is_global(o, i);
  dn_layer_outline layer = {global ? DN_ATTENTION : family->mixer, .rotates = true, .values = DN_ALWAYS,
                            .routed = family->routed};
  // Among recurrent layers, a window applies to all attention.
  layer.local = layer.mixer == DN_ATTENTION && o->description->window && (!global || family->mixer != DN_ATTENTION);
  layer.kv_heads = dn_setting_count(&own, (dn_name){"attention.head_count_kv", "num_key_value_heads"}, o->heads,
                                    !own.gguf, DN_MAX_HEADS);
  layer.head_size = read_head_size(o->settings, (dn_name){"attention.key_length", "head_dim"},
                                   (dn_name){"attention.value_length"}, o->description->width / o->heads);
  if (layer.local)
    layer.head_size = read_head_size(o->settings, (dn_name){"attention.key_length_swa"},
                                     (dn_name){"attention.value_length_swa"}, layer.head_size);
  dn_name dense = {"feed_forward_length", "intermediate_size"};
  dn_name shared = {"expert_shared_feed_forward_length", "shared_expert_intermediate_size"};
  layer.ffn_width = dn_setting_count(&own, family->shared_expert ? shared : dense,
                                     family->routed && !family->shared_expert ? 0 : DN_REQUIRED, 0, DN_MAX_FFN);
  return layer;
}

// Gives a kind to the attention layers that are, or are not, local and rotated, if there are any.
static void add_kind(const dn_outline *o, bool local, bool rotates) {
  dn_description *d = o->description;
  dn_attention_kind *kind = &d->kinds[d->kind_count];
  uint32_t owner = UINT32_MAX; // the last of them with a cache
  for (uint32_t i = 0; i < d->layer_count; i++) {
    const dn_layer_outline *layer = &o->layers[i];
    if (layer->mixer != DN_ATTENTION || layer->local != local || layer->rotates != rotates) continue;
    if (!layer->kv_heads || o->heads % layer->kv_heads)
      (void)dn_settings_fail(o->settings, DUNLIN_ERROR_FORMAT, "%u heads cannot share %u KV heads", o->heads,
                             layer->kv_heads);
    if (kind->heads && (layer->kv_heads != kind->kv_heads || layer->head_size != kind->head_size))
      (void)dn_settings_fail(o->settings, DUNLIN_ERROR_UNSUPPORTED,
                             "layers of one type with different heads, as in layer %u, are not supported", i);
    if (!layer->borrows) owner = i;
    if (owner > i) (void)dn_settings_fail(o->settings, DUNLIN_ERROR_FORMAT, "layer %u has no cache to share", i);
    kind->heads = o->heads;
    kind->kv_heads = layer->kv_heads;
    kind->head_size = layer->head_size;
    d->layers[i].kind = d->kind_count;
    d->layers[i].kv_layer = owner;
  }
  if (!kind->heads) return;
  d->kind_count++;
  kind->slides = local && d->window;
  kind->norms_values = o->norms_values;
  kind->scale = o->score_scale ? o->score_scale : 1 / sqrtf((float)kind->head_size);
  kind->rotary.gain = 1;
  if (rotates) dn_describe_rotary(o, local, kind);
}

static void describe_layers(const dn_outline *o, dn_description *d) {
  const dn_settings *s = o->settings;
  if (d->window >= d->max_context) d->window = 0; // it never slides
  bool slides = false;
  for (uint32_t i = 0; i < d->layer_count; i++) {
    dn_layer_outline *layer = &o->layers[i];
    layer->local = layer->local && (d->window || o->family->rope == DN_ROPE_TWO);
    slides = slides || layer->local;
    d->layers[i].mixer = layer->mixer;
    d->layers[i].kv_layer = i;
    if (layer->mixer != DN_ATTENTION && !d->recurrence.taps) read_recurrence(s, layer->mixer, &d->recurrence);
    if (layer->routed && !o->family->shared_expert)
      layer->ffn_width = 0;
    else if (!layer->ffn_width || layer->ffn_width > DN_MAX_FFN)
      (void)dn_settings_fail(s, DUNLIN_ERROR_FORMAT, "layer %u has a feed-forward width of %u", i, layer->ffn_width);
    d->ffn_width = DN_MAX(d->ffn_width, layer->ffn_width);
  }
  if (!slides) d->window = 0;
  for (unsigned i = 0; i < DN_MAX_KINDS; i++) add_kind(o, i & 1, !(i & 2));
  if (!d->kind_count) (void)dn_settings_fail(s, DUNLIN_ERROR_UNSUPPORTED, "a model with no attention is not supported");
  for (uint32_t i = 0; i < d->kind_count; i++)
    if (d->kind_count > 1 && d->kinds[i].rotary.long_after)
      (void)dn_settings_fail(s, DUNLIN_ERROR_UNSUPPORTED, "LongRoPE is not supported where layers differ in type");
}

static bool read_outline(dn_settings *s, dn_arena *arena, dn_outline *o, dn_description *d) {
  dn_settings outer = *s;
  if (!dn_find_family(s, arena, o)) return false;
  if (yyjson_obj_size(s->json) > MAX_KEYS) // each look-up goes through them
    return dn_fail(s->err, DUNLIN_ERROR_FORMAT, "more than %d settings", MAX_KEYS);
  d->architecture = o->family->name.gguf;
  refuse_quantization(&outer, o->family);
  refuse_the_rest(s, o);
  dn_name tie = {NULL, "tie_word_embeddings"};
  o->may_tie = dn_setting_flag(s, tie, s->gguf) || dn_setting_flag(&outer, tie, o->multimodal);
  read_sizes(s, o, d);
  if (o->family->routed) read_routing(s, d);
  if (s->err->status) return false;

  o->layers = dn_arena_alloc(arena, d->layer_count, sizeof *o->layers);
  d->layers = dn_arena_alloc(arena, d->layer_count, sizeof *d->layers);
  if (!o->layers || !d->layers) return dn_out_of_memory(s->err);
  for (uint32_t i = 0; i < d->layer_count && !s->err->status; i++) o->layers[i] = outline_layer(o, i);
  if (o->family->adjust && !s->err->status) o->family->adjust(o);
  if (!o->score_scale) dn_settings_refuse(s, &(dn_name){"attention.scale"}, 1);
  return !s->err->status;
}

const dn_outline *dn_describe_sizes(dn_settings *settings, dn_arena *arena, dn_description *description) {
  dn_outline *outline = dn_arena_alloc(arena, 1, sizeof *outline);
  if (!outline) {
    (void)dn_out_of_memory(settings->err);
    return NULL;
  }
  *outline = (dn_outline){.settings = settings, .description = description};
  if (read_outline(settings, arena, outline, description)) describe_layers(outline, description);
  description->max_context = DN_MIN(description->max_context, (uint32_t)DN_MAX_CONTEXT);
  return settings->err->status ? NULL : outline;
}
