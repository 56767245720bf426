#include "ops/winners.h"

#include <string.h>

dn_shape_key dn_matmul_key(dn_matmul_shape shape) {
  return (dn_shape_key){{shape.tokens, shape.rows, shape.cols, shape.type, shape.form}};
}

dn_shape_key dn_attention_key(dn_heads heads, uint32_t kv_bytes, dn_duty duty) {
  return (dn_shape_key){{0, heads.size, heads.group, kv_bytes, duty}};
}

const dn_winner *dn_find_winner(dn_winners winners, dn_shape_key key) {
  for (size_t i = 0; i < winners.count; i++)
    if (memcmp(&winners.list[i].key, &key, sizeof key) == 0) return &winners.list[i];
  return NULL;
}

bool dn_force_matmul(const dn_caps *caps, dn_matmul_shape shape, uint32_t row, uint32_t parts,
                     dn_matmul_choice *choice) {
  if (row >= dn_matmul_variant_count) return false;
  const dn_matmul_variant *v = &dn_matmul_variants[row];
  bool vector = v->kernel == DN_MATMUL_VECTOR;
  if (!dn_matmul_runs(caps, v, dn_staged_form(shape.form, shape.type)) ||
      vector != (shape.tokens <= DN_VECTOR_TOKENS) || (vector && v->tile_tokens < shape.tokens))
    return false;
  uint32_t most_parts = vector ? 1 : dn_most_parts(v, shape);
  *choice = (dn_matmul_choice){v, DN_MAX(DN_MIN(parts, most_parts), 1)};
  return true;
}

bool dn_force_attention(const dn_caps *caps, dn_heads heads, dn_duty duty, uint32_t row, dn_attention_choice *choice) {
  if (row < dn_decode_variant_count) {
    dn_decode_variant v = dn_decode_variants[row];
    if (duty != (v.split ? DN_DUTY_SPLIT : DN_DUTY_WHOLE) || !dn_fit_decode(caps, &v, heads)) return false;
    choice->decode[v.split] = v;
    if (v.split) choice->fused.rows = 0;
    return true;
  }
  if (row - dn_decode_variant_count >= dn_tiled_variant_count) return false;
  const dn_tiled_variant *v = &dn_tiled_variants[row - dn_decode_variant_count];
  if (duty == DN_DUTY_WHOLE || v->fused != (duty == DN_DUTY_SPLIT) || !dn_tiled_runs(caps, v, heads)) return false;
  if (duty == DN_DUTY_NARROW && !choice->wide.rows) choice->wide = choice->tiled;
  *(v->fused ? &choice->fused : duty == DN_DUTY_WIDE ? &choice->wide : &choice->tiled) = *v;
  return true;
}

dn_matmul_choice dn_tuned_matmul(const dn_caps *caps, dn_winners winners, dn_matmul_shape shape) {
  dn_matmul_choice choice = dn_choose_matmul(caps, shape);
  const dn_winner *winner = dn_find_winner(winners, dn_matmul_key(shape));
  if (winner) dn_force_matmul(caps, shape, winner->row, winner->parts, &choice);
  return choice;
}

bool dn_tuned_attention(const dn_caps *caps, dn_winners winners, dn_heads heads, uint32_t kv_bytes,
                        dn_attention_choice *choice) {
  if (!dn_choose_attention(caps, heads, choice)) return false;
  for (dn_duty duty = DN_DUTY_WHOLE; duty < DN_DUTY_COUNT; duty++) {
    const dn_winner *winner = dn_find_winner(winners, dn_attention_key(heads, kv_bytes, duty));
    if (winner) dn_force_attention(caps, heads, duty, winner->row, choice);
  }
  return true;
}
