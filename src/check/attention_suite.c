// The cases for each row of the attention tables.
#include "check/walk.h"
#include "ops/winners.h"

static bool try_attention(walk *w, dn_attention_case c, bool sharded) {
  if (!is_mine(w)) return true;
  dn_buf name = {0};
  dn_name_attention(&name, &c.choice, c.runs->count, c.splits > 1);
  dn_buf_printf(&name, ": %u/%u heads of %u, %s,%s, %u tokens after %u, %u splits%s%s", c.heads, c.kv_heads,
                c.head_size, c.k_type->name, c.v_type->name, c.runs->count, c.runs->position, c.splits,
                c.magnitude ? ", large values" : "", c.window ? ", a window" : "");
  dn_verdict verdict;
  dn_trial trial = {w->suite->gpu, w->suite->seed + w->cases, .shard_rows = sharded ? 1 : 0};
  return report(w, dn_check_attention(&trial, &c, &verdict, w->err), &name, verdict);
}

// `row` is as in dn_winner. False if it cannot take such heads.
static bool attention_case(walk *w, uint32_t row, uint32_t head_size, uint32_t group, dn_attention_case *c) {
  *c = (dn_attention_case){.heads = 2 * group, 2, head_size, dn_kv_types, dn_kv_types, .parts = 1};
  dn_heads heads = {head_size, group};
  if (!dn_choose_attention(w->caps, heads, &c->choice)) return false;
  dn_duty duty = DN_DUTY_WHOLE;
  while (duty < DN_DUTY_WIDE && !dn_force_attention(w->caps, heads, duty, row, &c->choice)) duty++;
  c->choice.wide.rows = 0;
  c->splits = duty == DN_DUTY_WHOLE ? 1 : duty == DN_DUTY_SPLIT ? 3 : 1 + 2 * draw(w, 2);
  c->runs->count = duty == DN_DUTY_NARROW ? 2 : 1;
  c->form = dn_choose_form(w->caps, c->runs->count == 1 ? 1 : 64, draw(w, 2));
  if (duty == DN_DUTY_WIDE || row < dn_decode_variant_count) return duty != DN_DUTY_WIDE;
  const dn_tiled_variant *v = &dn_tiled_variants[row - dn_decode_variant_count];
  return v->kernel != DN_TILED_MATRIX || !too_slow(w, 4 * v->rows * v->keys * head_size / v->workers);
}

// Three sequences whose keys, and rows, end just before, at and just after the edge of a tile or a page.
static bool try_edges(walk *w, uint32_t row, uint32_t head_size, size_t types) {
  static const uint32_t groups[] = {1, 3, 4, 7};
  uint32_t group = groups[draw(w, DN_COUNT(groups))];
  dn_attention_case c;
  if (!attention_case(w, row, head_size, group, &c)) return true;
  c.k_type = &dn_kv_types[types % dn_kv_type_count];
  c.v_type = &dn_kv_types[types / dn_kv_type_count % dn_kv_type_count];
  c.parts = 1 + draw(w, 2);
  c.head_norm = !draw(w, 3);
  c.value_norm = !draw(w, 4);
  c.gated = !draw(w, 4);
  c.window = draw(w, 3) ? 0 : 40 + draw(w, 100);
  c.rotary_quads = head_size / 4 * (3 + draw(w, 2)) / 4;
  for (uint32_t s = 0; s < 3; s++) {
    c.runs[s].count = c.runs->count == 1 || s == 2 ? 1 : DN_MAX(c.choice.tiled.rows / group + s, 2);
    c.runs[s].position = s == 1 ? 0 : (s ? 128 : 256) - 1 + draw(w, 3) - c.runs[s].count % 64;
  }
  if (c.runs->count > 64) c.splits = 1; // so many tokens' partials would not fit
  return try_attention(w, c, !draw(w, 3));
}

// Scores far past the range of f16, for 65 queries or the last of them.
static bool try_large(walk *w, uint32_t row, uint32_t head_size) {
  dn_attention_case c;
  if (!attention_case(w, row, head_size, 1, &c)) return true;
  c.magnitude = 500;
  c.runs->count = c.runs->count == 1 ? 1 : 65;
  c.runs->position = 65 - c.runs->count;
  return try_attention(w, c, false);
}

static bool try_long(walk *w, uint32_t row) {
  dn_attention_case c;
  if (!attention_case(w, row, 64, 2, &c)) return true;
  c.heads = 2;
  c.kv_heads = 1;
  c.runs->position = 32768 - c.runs->count;
  return try_attention(w, c, false);
}

static bool try_variant(walk *w, uint32_t row, size_t *types) {
  static const uint32_t sizes[] = {64, 80, 96, 128, 256, 16, 512};
  bool full = w->suite->depth == DN_SUITE_FULL;
  if (w->suite->depth == DN_SUITE_BRIEF) {
    // Where the head that is drawn does not fit, a smaller one may.
    uint32_t before = w->cases;
    for (uint32_t i = 1 + draw(w, 4); i-- && w->cases == before;)
      if (!try_edges(w, row, sizes[i], *types += 7) || !try_large(w, row, sizes[i])) return false;
    return try_long(w, row);
  }
  for (size_t i = 0; i < (full ? DN_COUNT(sizes) : 5); i++) {
    for (size_t j = 0; j < (full ? dn_kv_type_count * dn_kv_type_count : 1); j++)
      if (!try_edges(w, row, sizes[i], *types += 7)) return false;
    if (!try_large(w, row, sizes[i])) return false;
  }
  return try_long(w, row);
}

bool dn_check_attentions(const dn_suite *suite, dunlin_error *err) {
  walk w = {suite, dn_gpu_caps(suite->gpu), .err = err};
  size_t types = draw(&w, 25), decodes = dn_decode_variant_count;
  for (uint32_t row = 0; row < decodes + dn_tiled_variant_count; row++)
    if (wanted(&w, row < decodes ? dn_decode_variants[row].classes : dn_tiled_variants[row - decodes].classes) &&
        !try_variant(&w, row, &types))
      return false;
  return true;
}
