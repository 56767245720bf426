// Gives each tensor of a checkpoint its place in the description, and refuses any that has none.
#include <stdlib.h>
#include <string.h>

#include "format/architecture.h"
#include "format/binder.h"

// ---- Names ----

static const dn_name usual_names[DN_NAME_COUNT] = {
    [DN_ATTN_NORM] = {"attn_norm.weight", "input_layernorm.weight"},
    [DN_QKV] = {"attn_qkv.weight", "self_attn.qkv_proj.weight"},
    [DN_Q] = {"attn_q.weight", "self_attn.q_proj.weight"},
    [DN_K] = {"attn_k.weight", "self_attn.k_proj.weight"},
    [DN_V] = {"attn_v.weight", "self_attn.v_proj.weight"},
    [DN_Z] = {"attn_gate.weight", "linear_attn.in_proj_z.weight"},
    [DN_BETA] = {"ssm_beta.weight", "linear_attn.in_proj_b.weight"},
    [DN_ALPHA] = {"ssm_alpha.weight", "linear_attn.in_proj_a.weight"},
    [DN_QKV_BIAS] = {"attn_qkv.bias", "conv.in_proj.bias"},
    [DN_Q_BIAS] = {"attn_q.bias", "self_attn.q_proj.bias"},
    [DN_K_BIAS] = {"attn_k.bias", "self_attn.k_proj.bias"},
    [DN_V_BIAS] = {"attn_v.bias", "self_attn.v_proj.bias"},
    [DN_Q_NORM] = {"attn_q_norm.weight", "self_attn.q_norm.weight"},
    [DN_K_NORM] = {"attn_k_norm.weight", "self_attn.k_norm.weight"},
    [DN_SINKS] = {"attn_sinks.weight", "self_attn.sinks"},
    [DN_CONV] = {"ssm_conv1d.weight", "linear_attn.conv1d.weight"},
    [DN_CONV_BIAS] = {NULL, "conv.conv.bias"},
    [DN_DECAY] = {"ssm_a", "linear_attn.A_log"},
    [DN_DECAY_BIAS] = {"ssm_dt.bias", "linear_attn.dt_bias"},
    [DN_VALUE_NORM] = {"ssm_norm.weight", "linear_attn.norm.weight"},
    [DN_OUT] = {"attn_output.weight", "self_attn.o_proj.weight"},
    [DN_OUT_BIAS] = {"attn_output.bias", "self_attn.o_proj.bias"},
    [DN_POST_ATTN_NORM] = {"post_attention_norm.weight", "post_attention_layernorm.weight"},
    [DN_FFN_NORM] = {"ffn_norm.weight", "post_attention_layernorm.weight"},
    [DN_GATE_UP] = {"ffn_up.weight", "mlp.gate_up_proj.weight"},
    [DN_GATE] = {"ffn_gate.weight", "mlp.gate_proj.weight"},
    [DN_UP] = {"ffn_up.weight", "mlp.up_proj.weight"},
    [DN_DOWN] = {"ffn_down.weight", "mlp.down_proj.weight"},
    [DN_SHARED_GATE] = {"ffn_gate_inp_shexp.weight", "mlp.shared_expert_gate.weight"},
    [DN_ROUTER] = {"ffn_gate_inp.weight", "mlp.gate.weight"},
    [DN_ROUTER_BIAS] = {"ffn_gate_inp.bias", "mlp.router.bias"},
    [DN_POST_FFN_NORM] = {"post_ffw_norm.weight", "post_feedforward_layernorm.weight"},
    [DN_EXTRA_GATE] = {"inp_gate.weight", "per_layer_input_gate.weight"},
    [DN_EXTRA_DOWN] = {"proj.weight", "per_layer_projection.weight"},
    [DN_POST_EXTRA_NORM] = {"post_norm.weight", "post_per_layer_input_norm.weight"},
    [DN_LAYER_SCALE] = {"layer_output_scale.weight", "layer_scalar"},
    [DN_OUTPUT_NORM] = {"output_norm.weight", "norm.weight"},
};

static const dn_rename delta_net_names[] = {
    {DN_QKV, {NULL, "linear_attn.in_proj_qkv.weight"}},
    {DN_OUT, {"ssm_out.weight", "linear_attn.out_proj.weight"}},
    {0},
};

static const dn_rename short_conv_names[] = {
    {DN_QKV, {"shortconv.in_proj.weight", "conv.in_proj.weight"}},
    {DN_CONV, {"shortconv.conv.weight", "conv.conv.weight"}},
    {DN_OUT, {"shortconv.out_proj.weight", "conv.out_proj.weight"}},
    {DN_OUT_BIAS, {NULL, "conv.out_proj.bias"}},
    {0},
};

static const dn_rename shared_expert_names[] = {
    {DN_GATE, {"ffn_gate_shexp.weight", "mlp.shared_expert.gate_proj.weight"}},
    {DN_UP, {"ffn_up_shexp.weight", "mlp.shared_expert.up_proj.weight"}},
    {DN_DOWN, {"ffn_down_shexp.weight", "mlp.shared_expert.down_proj.weight"}},
    {0},
};

// What a layer asks of each tensor, and under what name.
typedef struct {
  dn_name names[DN_NAME_COUNT];
  dn_slot slots[DN_ROLE_COUNT];
} wishes;

static void rename_roles(wishes *w, const dn_rename *renames) {
  for (; renames && (renames->name.gguf || renames->name.json); renames++) {
    if (renames->name.gguf) w->names[renames->role].gguf = renames->name.gguf;
    if (renames->name.json) w->names[renames->role].json = renames->name.json;
  }
}

static wishes wishes_of(const dn_family *family) {
  wishes w = {0};
  memcpy(w.names, usual_names, sizeof w.names);
  rename_roles(&w, family->renames);
  return w;
}

// ---- Shapes ----

static dn_wanted only_if(bool condition) { return condition ? DN_ALWAYS : DN_NEVER; }

// Q, K and V of so many rows, and the way back from a result of `result` values.
static void wish_projections(wishes *w, uint32_t width, const uint32_t rows[3], uint32_t result) {
  for (size_t i = 0; i < 3; i++) {
    w->slots[DN_Q + i] = (dn_slot){DN_ALWAYS, width, rows[i]};
    w->slots[DN_Q_BIAS + i].cols = rows[i];
  }
  w->slots[DN_OUT] = (dn_slot){DN_ALWAYS, result, width};
  w->slots[DN_OUT_BIAS].cols = width;
}

static void wish_attention(wishes *w, const dn_outline *o, const dn_layer_outline *layer) {
  const dn_family *family = o->family;
  uint32_t q = o->heads * layer->head_size, kv = layer->kv_heads * layer->head_size;
  wish_projections(w, o->description->width, (uint32_t[]){family->gated_queries ? 2 * q : q, kv, kv}, q);
  // GGUF has no such setting: there, a bias counts if it is stored.
  bool biased = dn_setting_flag(o->settings, (dn_name){NULL, "attention_bias"}, o->settings->gguf);
  dn_wanted qkv_bias = (biased && !family->gated_queries) || family->qkv_bias ? DN_MAYBE : DN_NEVER;
  w->slots[DN_Q_BIAS].wanted = w->slots[DN_K_BIAS].wanted = w->slots[DN_V_BIAS].wanted = qkv_bias;
  w->slots[DN_OUT_BIAS].wanted = biased ? DN_MAYBE : DN_NEVER;
  w->slots[DN_V].wanted = layer->values;
  w->slots[DN_Q_NORM] = w->slots[DN_K_NORM] = (dn_slot){only_if(family->qk_norm), layer->head_size};
  w->slots[DN_SINKS] = (dn_slot){only_if(family->sinks), o->heads};
}

static void wish_delta_net(wishes *w, const dn_description *d) {
  const dn_recurrence *r = &d->recurrence;
  uint32_t keys = r->key_heads * r->key_size, values = r->value_heads * r->value_size;
  rename_roles(w, delta_net_names);
  wish_projections(w, d->width, (uint32_t[]){keys, keys, values}, values);
  w->slots[DN_Z] = (dn_slot){DN_ALWAYS, d->width, values};
  w->slots[DN_BETA] = w->slots[DN_ALPHA] = (dn_slot){DN_ALWAYS, d->width, r->value_heads};
  w->slots[DN_CONV] = (dn_slot){DN_ALWAYS, r->taps, 2 * keys + values, .stacked = true, .floats = true};
  w->slots[DN_DECAY] = w->slots[DN_DECAY_BIAS] = (dn_slot){DN_ALWAYS, r->value_heads};
  w->slots[DN_VALUE_NORM] = (dn_slot){DN_ALWAYS, r->value_size};
}

static void wish_short_conv(wishes *w, const dn_outline *o) {
  uint32_t width = o->description->width;
  rename_roles(w, short_conv_names);
  wish_projections(w, width, (uint32_t[]){width, width, width}, width);
  w->slots[DN_CONV] = (dn_slot){DN_ALWAYS, o->description->recurrence.taps, width, .stacked = true, .floats = true};
  dn_slot bias = {only_if(dn_setting_flag(o->settings, (dn_name){NULL, "conv_bias"}, false)), width};
  w->slots[DN_Q_BIAS] = w->slots[DN_K_BIAS] = w->slots[DN_V_BIAS] = bias;
  w->slots[DN_CONV_BIAS] = w->slots[DN_OUT_BIAS] = bias;
}

// All that lies around the mixer.
static void wish_the_rest(wishes *w, const dn_outline *o, const dn_layer_outline *layer) {
  const dn_family *family = o->family;
  const dn_description *d = o->description;
  w->slots[DN_ATTN_NORM] = w->slots[DN_FFN_NORM] = (dn_slot){DN_ALWAYS, d->width};
  w->slots[DN_POST_ATTN_NORM] = w->slots[DN_POST_FFN_NORM] = (dn_slot){only_if(family->post_norms), d->width};
  w->slots[DN_GATE] = w->slots[DN_UP] = (dn_slot){only_if(layer->ffn_width), d->width, layer->ffn_width};
  w->slots[DN_DOWN] = (dn_slot){only_if(layer->ffn_width), layer->ffn_width, d->width};

  if (family->shared_expert) rename_roles(w, shared_expert_names);
  if (family->biased_experts) w->names[DN_ROUTER].json = "mlp.router.weight";
  w->slots[DN_SHARED_GATE] = (dn_slot){only_if(family->shared_expert), d->width, 1};
  w->slots[DN_ROUTER] = (dn_slot){only_if(layer->routed), d->width, d->routing.count};
  w->slots[DN_ROUTER_BIAS] = (dn_slot){only_if(family->biased_experts), d->routing.count};

  w->slots[DN_EXTRA_GATE] = (dn_slot){only_if(d->extra.width), d->width, d->extra.width};
  w->slots[DN_EXTRA_DOWN] = (dn_slot){only_if(d->extra.width), d->extra.width, d->width};
  w->slots[DN_POST_EXTRA_NORM] = (dn_slot){only_if(d->extra.width), d->width};
  w->slots[DN_LAYER_SCALE] = (dn_slot){family->layer_scales ? DN_MAYBE : DN_NEVER, 1};
}

// ---- Layers ----

// Where the roles from `first` to `last` are not stored apart, one tensor may hold their rows, or values, in order.
static void take_fused(dn_binder *b, wishes *w, int name, dn_role first, dn_role last, dn_tensor *tensors) {
  dn_slot whole = w->slots[first];
  if (whole.wanted == DN_NEVER || dn_bind_find(b, w->names[first]) || !dn_bind_find(b, w->names[name])) return;
  bool vector = !whole.rows;
  for (dn_role role = first + 1; role <= last; role++) {
    whole.rows += w->slots[role].rows;
    whole.cols += vector ? w->slots[role].cols : 0;
  }
  dn_tensor all = dn_bind(b, w->names[name], whole);
  for (uint32_t role = first, at = 0; role <= last && all.rows; role++) {
    uint32_t count = vector ? w->slots[role].cols : w->slots[role].rows;
    tensors[role] = vector ? dn_values_of(all, at, count) : dn_rows_of(all, at, count);
    at += count;
  }
}

// A layer that reads another's cache may still store what it would fill its own with.
static void drop_cache_roles(dn_binder *b, wishes *w, dn_tensor *tensors) {
  static const dn_role roles[] = {DN_K, DN_V, DN_K_BIAS, DN_V_BIAS, DN_K_NORM};
  for (size_t i = 0; i < DN_COUNT(roles); i++) {
    dn_entry *entry = dn_bind_find(b, w->names[roles[i]]);
    if (entry) entry->used = true;
    w->slots[roles[i]].wanted = DN_NEVER;
    tensors[roles[i]] = (dn_tensor){0};
  }
}

// Makes the views that differ from what is stored.
static void view_roles(const dn_outline *o, const dn_layer_outline *layer, dn_tensor *t) {
  static const dn_role norms[] = {DN_ATTN_NORM, DN_Q_NORM, DN_K_NORM, DN_POST_ATTN_NORM, DN_FFN_NORM, DN_POST_FFN_NORM};
  for (size_t i = 0; i < DN_COUNT(norms); i++) t[norms[i]].plus_one = o->family->plus_one && !o->settings->gguf;
  if (layer->mixer != DN_ATTENTION) {
    t[DN_CONV].cols *= t[DN_CONV].rows;
    t[DN_CONV].rows = 1;
  } else if (o->family->gated_queries) {
    t[DN_Z] = dn_rows_every(t[DN_Q], layer->head_size, layer->head_size, 2 * layer->head_size);
    t[DN_Q] = dn_rows_every(t[DN_Q], 0, layer->head_size, 2 * layer->head_size);
  } else if (!t[DN_V].rows) {
    t[DN_V] = t[DN_K];
    t[DN_V_BIAS] = t[DN_K_BIAS];
  }
}

static bool take_layer(dn_binder *b, const dn_outline *o, dn_arena *arena) {
  const dn_layer_outline *outline = &o->layers[b->layer];
  dn_layer_description *layer = &o->description->layers[b->layer];
  wishes w = wishes_of(o->family);
  switch (layer->mixer) {
  case DN_ATTENTION: wish_attention(&w, o, outline); break;
  case DN_DELTA_NET: wish_delta_net(&w, o->description); break;
  case DN_SHORT_CONV: wish_short_conv(&w, o); break;
  }
  wish_the_rest(&w, o, outline);
  take_fused(b, &w, DN_QKV, DN_Q, DN_V, layer->tensors);
  take_fused(b, &w, DN_QKV_BIAS, DN_Q_BIAS, DN_V_BIAS, layer->tensors);
  take_fused(b, &w, DN_GATE_UP, DN_GATE, DN_UP, layer->tensors);
  if (outline->borrows) drop_cache_roles(b, &w, layer->tensors);
  if (layer->mixer != DN_ATTENTION) w.names[DN_Q] = w.names[DN_QKV]; // to name what is missing
  for (dn_role role = 0; role < DN_ROLE_COUNT; role++)
    if (!layer->tensors[role].rows) layer->tensors[role] = dn_bind(b, w.names[role], w.slots[role]);
  if (b->settings->err->status) return false;
  view_roles(o, outline, layer->tensors);
  if (!outline->routed) return true;
  layer->experts = dn_arena_alloc(arena, o->description->routing.count, sizeof *layer->experts);
  if (!layer->experts) return dn_out_of_memory(b->settings->err);
  dn_bind_experts(b, o, layer->experts);
  return !b->settings->err->status;
}

// ---- The rest ----

// What the names of the text model's tensors start with, and those of its head. A model that is saved without its head
// lacks "model.", and `transformers` has nested multimodal ones in both orders.
static const struct {
  const char *model, *head;
} roots[] = {
    {"model.", ""},          {"", ""}, {"model.language_model.", ""}, {"language_model.model.", "language_model."},
    {"language_model.", ""},
};

// Sets the binder's root, and returns a binder for the head.
static dn_binder find_root(dn_binder *b, dn_name output_norm) {
  size_t i = DN_COUNT(roots);
  do b->root = roots[--i].model;
  while (i && !dn_bind_find(b, output_norm));
  if (b->settings->gguf) b->root = "";
  dn_binder head = *b;
  head.root = roots[i].head;
  return head;
}

static void take_ends(dn_binder *b, const dn_outline *o, dn_description *d) {
  dn_name embedding = {"token_embd.weight", "embed_tokens.weight"}, head = {"output.weight", "lm_head.weight"};
  dn_name output_norm = wishes_of(o->family).names[DN_OUTPUT_NORM];
  dn_binder top = find_root(b, output_norm);
  // A tied pair may be stored under either name.
  bool only_head = o->may_tie && !dn_bind_find(b, embedding) && dn_bind_find(&top, head);
  dn_binder *holder = only_head ? &top : b;
  if (only_head) embedding = head;
  const dn_entry *table = dn_bind_find(holder, embedding);
  uint32_t rows = table && table->tensor.rows ? table->tensor.rows : 1;
  d->vocabulary = dn_setting_count(b->settings, (dn_name){"vocab_size", "vocab_size"}, rows, 1, DN_MAX_VOCABULARY);
  d->embedding = dn_bind(holder, embedding, (dn_slot){DN_ALWAYS, d->width, d->vocabulary});
  // A stored head is used even where the settings tie it: `transformers` does so when the two differ.
  d->head = dn_bind(&top, head,
                    (dn_slot){only_head    ? DN_NEVER
                              : o->may_tie ? DN_MAYBE
                                           : DN_ALWAYS,
                              d->width, d->vocabulary});
  d->output_norm = dn_bind(b, output_norm, (dn_slot){DN_ALWAYS, d->width});
  d->output_norm.plus_one = o->family->plus_one && !b->settings->gguf;
}

static void take_extra_embedding(dn_binder *b, dn_description *d) {
  uint32_t all = d->layer_count * d->extra.width;
  d->extra.table = dn_bind(b, (dn_name){"per_layer_token_embd.weight", "embed_tokens_per_layer.weight"},
                           (dn_slot){DN_ALWAYS, all, d->vocabulary});
  d->extra.projection = dn_bind(b, (dn_name){"per_layer_model_proj.weight", "per_layer_model_projection.weight"},
                                (dn_slot){DN_ALWAYS, d->width, all});
  d->extra.norm = dn_bind(b, (dn_name){"per_layer_proj_norm.weight", "per_layer_projection_norm.weight"},
                          (dn_slot){DN_ALWAYS, d->extra.width});
}

// GGUF holds Llama 3's, LongRoPE's and proportional scaling as tensors that divide the frequencies.
static void take_divisors(dn_binder *b, const dn_outline *o, dn_tensor divisors[2]) {
  dn_rotary *rotary = &o->description->kinds[0].rotary;
  dn_name both = {"rope_freqs.weight"}, regimes[2] = {{"rope_factors_short.weight"}, {"rope_factors_long.weight"}};
  bool alone = o->description->kind_count == 1;
  if (!rotary->channels || (!alone && o->family->rope != DN_ROPE_TWO)) return;
  bool switches = alone && (rotary->long_after || dn_bind_find(b, regimes[0]) || dn_bind_find(b, regimes[1]));
  if (switches) rotary->long_after = dn_rotary_original_context(b->settings, DN_REQUIRED);
  dn_slot slot = {switches || o->needs_divisors ? DN_ALWAYS : DN_MAYBE, rotary->channels / 2};
  for (size_t i = 0; i < 2; i++) divisors[i] = dn_bind(b, switches ? regimes[i] : both, slot);
}

// Whether a tensor has no effect on the logits of text.
static bool is_spare(const dn_outline *o, const char *root, const char *name) {
  if (o->settings->gguf) {
    unsigned long layer = strncmp(name, "blk.", 4) == 0 ? strtoul(name + 4, NULL, 10) : 0;
    return layer >= o->description->layer_count && layer - o->description->layer_count < o->spare_layers;
  }
  return strncmp(name, "mtp.", 4) == 0 ||        // predicts further tokens
         strstr(name, ".rotary_emb.inv_freq") || // from older versions of `transformers`; it follows from the settings
         (strstr(root, "language_model") && !strstr(name, "language_model") && !strstr(name, "lm_head"));
}

bool dn_describe_tensors(const dn_outline *outline, const dn_table *table, dn_arena *arena, dn_census *census,
                         dn_tensor divisors[2]) {
  const dn_settings *s = outline->settings;
  dn_description *d = outline->description;
  dn_binder b = {s, table, census, .layer = DN_NO_LAYER};
  take_ends(&b, outline, d);
  if (d->extra.width) take_extra_embedding(&b, d);
  for (b.layer = 0; b.layer < (int)d->layer_count; b.layer++)
    if (!take_layer(&b, outline, arena)) return false;
  b.layer = DN_NO_LAYER;
  b.census = NULL; // the rest are no weights
  if (s->gguf) take_divisors(&b, outline, divisors);

  for (size_t i = 0; i < dn_table_size(table); i++) {
    const dn_entry *entry = &dn_table_entries(table)[i];
    if (!entry->used && !is_spare(outline, b.root, entry->name))
      return dn_settings_fail(s, DUNLIN_ERROR_UNSUPPORTED, "tensor %.120s is not supported in a %s model", entry->name,
                              d->architecture);
  }
  return !s->err->status;
}
