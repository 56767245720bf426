// The cases for each row of the matmul table.
#include "check/walk.h"
#include "ops/winners.h"

static bool try_matmul(walk *w, dn_matmul_case c, bool sharded) {
  static const char *const epilogues[] = {"store", "add", "gate"};
  if (!is_mine(w)) return true;
  dn_buf name = {0};
  dn_name_matmul(&name, &c.variant);
  dn_buf_printf(&name, ": %s by %s, %ux%ux%u, %s%s", dn_types[c.type].name, dn_form_name(c.form), c.tokens, c.rows,
                c.cols, c.paired ? "paired " : "", epilogues[c.epilogue]);
  if (c.parts > 1) dn_buf_printf(&name, " in %u parts", c.parts);
  if (c.quant != DN_F32) dn_buf_printf(&name, ", as %s", dn_types[c.quant].name);
  if (c.activation.kind != DN_SILU) dn_buf_printf(&name, c.activation.kind == DN_GELU ? ", GELU" : ", clamped");
  if (c.factors) dn_buf_printf(&name, ", factors");
  if (c.magnitude) dn_buf_printf(&name, ", large values");
  dn_verdict verdict;
  dn_trial trial = {w->suite->gpu, w->suite->seed + w->cases, .shard_rows = sharded ? 96 : 0};
  return report(w, dn_check_matmul(&trial, &c, &verdict, w->err), &name, verdict);
}

enum { STORE, STORE_PARTS, ADD, GATE_PAIRED, GATE_APART, ENDINGS };

_Static_assert(DN_TYPE_COUNT % ENDINGS != 0, "every type must meet every ending");

// Tokens and rows are one short of a tile, a tile, or one more; columns need not fill the blocks of a step.
static bool try_ending(walk *w, const dn_matmul_variant *v, dn_form form, dn_type type, int ending) {
  bool vector = v->kernel == DN_MATMUL_VECTOR;
  uint32_t block = dn_types[type].block, edge = draw(w, 3);
  dn_matmul_case c = {*v, 1, type, .form = form, .deferred = vector && (ending != ADD || draw(w, 2))};
  c.tokens = vector ? DN_MIN(v->tile_tokens + edge, DN_VECTOR_TOKENS) : v->tile_tokens - 1 + edge;
  c.rows = (vector ? 7 : 1) * v->tile_rows - 1 + draw(w, 3);
  c.cols =
      block == 256 ? 256 * (2 + draw(w, 2)) : 32 * (vector ? 33 + draw(w, 70) : 12 + draw(w, 4)) - (block == 1) * 7;
  c.epilogue = ending == ADD ? DN_EPILOGUE_ADD : ending > ADD ? DN_EPILOGUE_GATE : DN_EPILOGUE_STORE;
  c.paired = ending == GATE_PAIRED;
  c.bias = ending <= ADD && draw(w, 2);
  if (ending == STORE_PARTS && !vector) c.parts = 3;
  // Floats may be quantized on the way, or read codes as they are.
  bool stays_float = dn_matmul_runs(w->caps, v, dn_staged_form(form, type)) && draw(w, form >= DN_FORM_Q8 ? 2 : 4);
  if (block == 1 && !stays_float) c.quant = draw(w, 2) ? DN_Q4_0 : DN_Q8_0;
  if (ending > ADD) c.activation = (dn_activation){draw(w, 3), 1.702F, 7};
  c.factors = ending == ADD && draw(w, 2);
  // A residual of 100,000 and more, and gated values far past the range of f16.
  if (!draw(w, 3) || ending == GATE_PAIRED) c.magnitude = 1e5;
  return try_matmul(w, c, !draw(w, 3));
}

bool dn_check_matmuls(const dn_suite *suite, dunlin_error *err) {
  walk w = {suite, dn_gpu_caps(suite->gpu), .err = err};
  uint32_t next = draw(&w, DN_TYPE_COUNT); // types and endings take turns, and their counts share no factor
  for (const dn_matmul_variant *v = dn_matmul_variants; v < dn_matmul_variants + dn_matmul_variant_count; v++)
    for (dn_form form = DN_FORM_F32; form <= DN_FORM_Q16; form++) {
      if (!wanted(&w, v->classes) || !dn_matmul_runs(w.caps, v, form) || matmul_too_slow(&w, v)) continue;
      int count = suite->depth == DN_SUITE_BRIEF ? 1 : ENDINGS * (suite->depth == DN_SUITE_FULL ? DN_TYPE_COUNT : 1);
      for (int i = 0; i < count; i++, next++)
        if (!try_ending(&w, v, form, next % DN_TYPE_COUNT, (int)(next % ENDINGS))) return false;
    }
  return true;
}
