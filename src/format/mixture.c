// The tensors of a layer's experts: each alone, or stacked, with gate and up apart or together.
#include <stdio.h>

#include "format/binder.h"

// One matrix of every expert.
typedef struct {
  dn_tensor all;
  uint32_t rows; // of each
  bool transposed;
} stack;

static stack take_stack(dn_binder *b, const dn_outline *o, dn_name name, uint32_t rows, uint32_t cols) {
  uint32_t count = o->description->routing.count;
  bool own_layout = o->family->biased_experts && !b->settings->gguf;
  if (own_layout && !dn_bind_find(b, name)) return (stack){dn_bind_mxfp4(b, name.json, count * rows, cols), rows};
  dn_slot slot = own_layout ? (dn_slot){DN_ALWAYS, rows, count * cols} : (dn_slot){DN_ALWAYS, cols, count * rows};
  slot.stacked = true;
  return (stack){dn_bind(b, name, slot), rows, own_layout};
}

static dn_tensor matrix_of(const stack *s, uint32_t count, uint32_t expert) {
  uint32_t stored = s->all.rows / count;
  dn_tensor own = dn_rows_of(s->all, expert * stored, stored);
  return s->transposed ? (dn_tensor){own.type, s->rows, stored, own.file, own.offset, .column_step = s->rows} : own;
}

static void take_apart(dn_binder *b, const dn_description *d, dn_expert *experts) {
  const dn_slot in = {DN_ALWAYS, d->width, d->routing.width}, out = {DN_ALWAYS, d->routing.width, d->width};
  static const char *const parts[] = {"gate", "up", "down"};
  for (size_t part = 0; part < DN_COUNT(parts); part++) {
    dn_type type = DN_F32;
    for (uint32_t i = 0; i < d->routing.count && !b->settings->err->status; i++) {
      char name[64];
      (void)snprintf(name, sizeof name, "mlp.experts.%u.%s_proj.weight", i, parts[part]);
      dn_tensor *places[] = {&experts[i].gate, &experts[i].up, &experts[i].down};
      *places[part] = dn_bind(b, (dn_name){NULL, name}, part < 2 ? in : out);
      if (i && places[part]->type != type)
        (void)dn_settings_fail(b->settings, DUNLIN_ERROR_UNSUPPORTED, "tensor %s is not of the other experts' type",
                               b->name);
      type = places[part]->type;
    }
  }
}

static void take_stacked(dn_binder *b, const dn_outline *o, dn_expert *experts) {
  const dn_name gates = {"ffn_gate_exps.weight"}, both = {"ffn_gate_up_exps.weight", "mlp.experts.gate_up_proj"};
  uint32_t count = o->description->routing.count, ffn = o->description->routing.width, width = o->description->width;
  bool joined = !b->settings->gguf || dn_bind_find(b, both),
       alternate = o->family->biased_experts && !b->settings->gguf;
  stack gate = take_stack(b, o, joined ? both : gates, joined ? 2 * ffn : ffn, width);
  stack up = joined ? gate : take_stack(b, o, (dn_name){"ffn_up_exps.weight"}, ffn, width);
  stack down = take_stack(b, o, (dn_name){"ffn_down_exps.weight", "mlp.experts.down_proj"}, width, ffn);
  for (uint32_t i = 0; i < count && !b->settings->err->status; i++) {
    dn_tensor g = matrix_of(&gate, count, i), u = matrix_of(&up, count, i);
    experts[i].gate = alternate ? dn_rows_every(g, 0, 1, 2) : dn_rows_of(g, 0, ffn);
    experts[i].up = alternate ? dn_rows_every(u, 1, 1, 2) : dn_rows_of(u, u.rows - ffn, ffn);
    experts[i].down = matrix_of(&down, count, i);
  }
}

// Each of these tensors has a row for each expert.
static void take_biases(dn_binder *b, const dn_description *d, dn_expert *experts) {
  bool apart = b->settings->gguf;
  dn_slot slot = {DN_ALWAYS, d->routing.width * (apart ? 1 : 2), d->routing.count, .floats = true};
  dn_tensor gate = dn_bind(b, (dn_name){"ffn_gate_exps.bias", "mlp.experts.gate_up_proj_bias"}, slot);
  dn_tensor up = apart ? dn_bind(b, (dn_name){"ffn_up_exps.bias"}, slot) : gate;
  slot.cols = d->width;
  dn_tensor down = dn_bind(b, (dn_name){"ffn_down_exps.bias", "mlp.experts.down_proj_bias"}, slot);
  for (uint32_t i = 0; i < d->routing.count && !b->settings->err->status; i++) {
    dn_tensor g = dn_rows_of(gate, i, 1), u = dn_rows_of(up, i, 1);
    experts[i].gate_bias = apart ? g : dn_values_every(g, 0, 1, 2);
    experts[i].up_bias = apart ? u : dn_values_every(u, 1, 1, 2);
    experts[i].down_bias = dn_rows_of(down, i, 1);
  }
}

void dn_bind_experts(dn_binder *b, const dn_outline *outline, dn_expert *experts) {
  if (dn_bind_find(b, (dn_name){NULL, "mlp.experts.0.gate_proj.weight"}))
    take_apart(b, outline->description, experts);
  else
    take_stacked(b, outline, experts);
  if (outline->family->biased_experts) take_biases(b, outline->description, experts);
}
