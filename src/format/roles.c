// Gives each tensor of a checkpoint its place in the description, and refuses any that has none.
#include <stdio.h>
#include <string.h>

#include "format/architecture.h"

enum { MAX_VOCABULARY = 1 << 22, NO_LAYER = -1 };

static const dn_name role_names[DN_ROLE_COUNT] = {
    [DN_ATTN_NORM] = {"attn_norm.weight", "input_layernorm.weight"},
    [DN_Q] = {"attn_q.weight", "self_attn.q_proj.weight"},
    [DN_K] = {"attn_k.weight", "self_attn.k_proj.weight"},
    [DN_V] = {"attn_v.weight", "self_attn.v_proj.weight"},
    [DN_Q_BIAS] = {"attn_q.bias", "self_attn.q_proj.bias"},
    [DN_K_BIAS] = {"attn_k.bias", "self_attn.k_proj.bias"},
    [DN_V_BIAS] = {"attn_v.bias", "self_attn.v_proj.bias"},
    [DN_Q_NORM] = {"attn_q_norm.weight", "self_attn.q_norm.weight"},
    [DN_K_NORM] = {"attn_k_norm.weight", "self_attn.k_norm.weight"},
    [DN_OUT] = {"attn_output.weight", "self_attn.o_proj.weight"},
    [DN_OUT_BIAS] = {"attn_output.bias", "self_attn.o_proj.bias"},
    [DN_FFN_NORM] = {"ffn_norm.weight", "post_attention_layernorm.weight"},
    [DN_GATE] = {"ffn_gate.weight", "mlp.gate_proj.weight"},
    [DN_UP] = {"ffn_up.weight", "mlp.up_proj.weight"},
    [DN_DOWN] = {"ffn_down.weight", "mlp.down_proj.weight"},
};

// Tensors that hold the rows of several roles, in order.
static const struct {
  dn_name name;
  dn_role first, last;
} fused[] = {
    {{"attn_qkv.weight", "self_attn.qkv_proj.weight"}, DN_Q, DN_V},
    {{"ffn_up.weight", "mlp.gate_up_proj.weight"}, DN_GATE, DN_UP},
};

// What a role asks of its tensor.
typedef struct {
  enum { NEVER, MAYBE, ALWAYS } wanted;
  uint32_t cols, rows; // no rows: a vector
} slot;

typedef struct {
  const dn_settings *settings;
  const dn_table *table;
  dn_census *census;
  int layer;      // that names are looked up in
  char name[128]; // the last one, in full
} binder;

static dn_entry *find(binder *b, dn_name name) {
  const char *spelled = dn_spelling(b->settings, name), *stack = b->settings->gguf ? "blk" : "model.layers";
  if (!spelled) return NULL;
  if (b->layer == NO_LAYER)
    (void)snprintf(b->name, sizeof b->name, "%s", spelled);
  else
    (void)snprintf(b->name, sizeof b->name, "%s.%d.%s", stack, b->layer, spelled);
  dn_entry *entry = dn_table_find(b->table, b->name);
  // An embedding model is saved without its head, and so without this prefix.
  return entry || strncmp(b->name, "model.", 6) != 0 ? entry : dn_table_find(b->table, b->name + 6);
}

static dn_tensor take(binder *b, dn_name name, slot want) {
  const dn_settings *s = b->settings;
  dn_entry *entry = want.wanted == NEVER ? NULL : find(b, name);
  if (!entry) {
    if (want.wanted == ALWAYS) (void)dn_settings_fail(s, DUNLIN_ERROR_FORMAT, "tensor %s is missing", b->name);
    return (dn_tensor){0};
  }
  dn_tensor tensor = entry->tensor;
  uint32_t rows = DN_MAX(want.rows, 1U);
  if (entry->foreign || (!want.rows && dn_types[tensor.type].block > 1))
    (void)dn_settings_fail(s, DUNLIN_ERROR_UNSUPPORTED, "the type %s of tensor %s is not supported",
                           entry->foreign ? entry->foreign : dn_types[tensor.type].name, b->name);
  else if (entry->rank > 2)
    (void)dn_settings_fail(s, DUNLIN_ERROR_FORMAT, "tensor %s has %u dimensions", b->name, entry->rank);
  else if (tensor.rows != rows || tensor.cols != want.cols)
    (void)dn_settings_fail(s, DUNLIN_ERROR_FORMAT, "tensor %s is %u x %u, but the model's sizes make it %u x %u",
                           b->name, tensor.rows, tensor.cols, rows, want.cols);
  entry->used = true;
  if (b->census) {
    b->census->parameters += (uint64_t)tensor.rows * tensor.cols;
    b->census->types[tensor.type].name = dn_types[tensor.type].name;
    b->census->types[tensor.type].tensors++;
    b->census->types[tensor.type].bytes += dn_tensor_bytes(&tensor);
  }
  return tensor;
}

static void take_layer(binder *b, const slot *slots, dn_tensor *tensors) {
  for (size_t i = 0; i < DN_COUNT(fused); i++) {
    if (find(b, role_names[fused[i].first]) || !find(b, fused[i].name)) continue;
    slot whole = {ALWAYS, slots[fused[i].first].cols};
    for (dn_role role = fused[i].first; role <= fused[i].last; role++) whole.rows += slots[role].rows;
    dn_tensor part = take(b, fused[i].name, whole);
    for (dn_role role = fused[i].first; role <= fused[i].last; role++) {
      part.rows = slots[role].rows;
      tensors[role] = part;
      part.offset += dn_tensor_bytes(&part);
    }
  }
  for (dn_role role = 0; role < DN_ROLE_COUNT; role++)
    if (!tensors[role].rows) tensors[role] = take(b, role_names[role], slots[role]);
}

static void take_layers(binder *b, const dn_architecture *architecture, dn_description *d) {
  // GGUF has no such setting: there, a bias counts if it is stored.
  bool biased = dn_setting_count(b->settings, (dn_name){NULL, "attention_bias"}, !!b->settings->gguf, 0, 1);
  int qkv_bias = biased || architecture->qkv_bias ? MAYBE : NEVER, qk_norm = architecture->qk_norm ? ALWAYS : NEVER;
  uint32_t q = d->kinds->heads * d->kinds->head_size, kv = d->kinds->kv_heads * d->kinds->head_size;
  const slot slots[DN_ROLE_COUNT] = {
      [DN_ATTN_NORM] = {ALWAYS, d->width},
      [DN_Q] = {ALWAYS, d->width, q},
      [DN_K] = {ALWAYS, d->width, kv},
      [DN_V] = {ALWAYS, d->width, kv},
      [DN_Q_BIAS] = {qkv_bias, q},
      [DN_K_BIAS] = {qkv_bias, kv},
      [DN_V_BIAS] = {qkv_bias, kv},
      [DN_Q_NORM] = {qk_norm, d->kinds->head_size},
      [DN_K_NORM] = {qk_norm, d->kinds->head_size},
      [DN_OUT] = {ALWAYS, q, d->width},
      [DN_OUT_BIAS] = {biased ? MAYBE : NEVER, d->width},
      [DN_FFN_NORM] = {ALWAYS, d->width},
      [DN_GATE] = {ALWAYS, d->width, d->ffn_width},
      [DN_UP] = {ALWAYS, d->width, d->ffn_width},
      [DN_DOWN] = {ALWAYS, d->ffn_width, d->width},
  };
  for (b->layer = 0; b->layer < (int)d->layer_count; b->layer++) {
    d->layers[b->layer].kv_layer = (uint32_t)b->layer;
    take_layer(b, slots, d->layers[b->layer].tensors);
  }
  b->layer = NO_LAYER;
}

static void take_ends(binder *b, dn_description *d) {
  const dn_settings *s = b->settings;
  dn_name embedding = {"token_embd.weight", "model.embed_tokens.weight"}, head = {"output.weight", "lm_head.weight"};
  bool may_tie = dn_setting_count(s, (dn_name){NULL, "tie_word_embeddings"}, !!s->gguf, 0, 1);
  bool only_head = may_tie && !find(b, embedding) && find(b, head); // a tied pair may be stored under either name
  const dn_entry *table = find(b, only_head ? head : embedding);
  uint32_t rows = table && table->tensor.rows ? table->tensor.rows : 1;
  d->vocabulary = dn_setting_count(s, (dn_name){"vocab_size", "vocab_size"}, rows, 1, MAX_VOCABULARY);
  d->embedding = take(b, only_head ? head : embedding, (slot){ALWAYS, d->width, d->vocabulary});
  // A stored head is used even where the settings tie it: `transformers` does so when the two differ.
  d->head = take(b, head, (slot){only_head ? NEVER : may_tie ? MAYBE : ALWAYS, d->width, d->vocabulary});
  d->output_norm = take(b, (dn_name){"output_norm.weight", "model.norm.weight"}, (slot){ALWAYS, d->width});
}

// GGUF holds Llama 3's and LongRoPE's scaling as tensors that divide the frequencies.
static void take_divisors(binder *b, dn_rotary *rotary, dn_tensor divisors[2]) {
  dn_name both = {"rope_freqs.weight"}, regimes[2] = {{"rope_factors_short.weight"}, {"rope_factors_long.weight"}};
  bool switches = rotary->long_after || find(b, regimes[0]) || find(b, regimes[1]);
  if (switches) rotary->long_after = dn_rotary_original_context(b->settings, DN_REQUIRED);
  for (size_t i = 0; i < 2; i++)
    divisors[i] = take(b, switches ? regimes[i] : both, (slot){switches ? ALWAYS : MAYBE, rotary->channels / 2});
}

bool dn_describe_tensors(const dn_settings *settings, const dn_architecture *architecture, const dn_table *table,
                         dn_arena *arena, dn_description *description, dn_census *census, dn_tensor divisors[2]) {
  description->layers = dn_arena_alloc(arena, description->layer_count, sizeof *description->layers);
  if (!description->layers) return dn_out_of_memory(settings->err);
  binder b = {settings, table, census, NO_LAYER};
  take_ends(&b, description);
  take_layers(&b, architecture, description);
  b.census = NULL; // the rest are no weights
  if (settings->gguf) take_divisors(&b, &description->kinds->rotary, divisors);

  for (size_t i = 0; i < dn_table_size(table); i++) {
    const dn_entry *entry = &dn_table_entries(table)[i];
    // Older versions of `transformers` saved the rotary frequencies, which follow from the settings.
    if (!entry->used && !strstr(entry->name, ".rotary_emb.inv_freq"))
      (void)dn_settings_fail(settings, DUNLIN_ERROR_UNSUPPORTED, "tensor %.120s is not supported in a %s model",
                             entry->name, description->architecture);
  }
  return !settings->err->status;
}
