// Mixtures of experts, on every variant of the matmuls that can serve them and of the router.
#include "check/walk.h"

// How many experts there are, and how many a token uses.
static const dn_routing routings[] = {{7, 3}, {40, 8}, {4, 4}, {16, 2}, {67, 1}, {32, 4}, {130, 10}};

static bool try_mixture(walk *w, const dn_experts_case *c, uint32_t shard_experts) {
  if (!is_mine(w)) return true;
  dn_buf name = {0};
  dn_name_matmul(&name, &c->choice.up);
  dn_buf_printf(&name, ": %u of %u experts of %ux%u in %s, %s and %s by %s, %u tokens", c->routing.used,
                c->routing.count, c->routing.width, c->width, dn_types[c->gate].name, dn_types[c->up].name,
                dn_types[c->down].name, dn_form_name(c->form), c->tokens);
  dn_buf_printf(&name, ", router %ux%u", c->choice.router.tile_tokens,
                c->choice.router.lanes * c->choice.router.my_rows);
  if (c->quant != DN_F32) dn_buf_printf(&name, ", as %s", dn_types[c->quant].name);
  dn_buf_printf(&name, "%s%s%s%s", c->biases ? ", biases" : "", c->shares ? ", one shared" : "",
                c->rigged ? ", rigged logits" : "", shard_experts ? ", sharded" : "");
  dn_verdict verdict;
  dn_trial trial = {w->suite->gpu, w->suite->seed + w->cases, shard_experts * dn_padded(c->width)};
  return report(w, dn_check_mixture(&trial, c, &verdict, w->err), &name, verdict);
}

// Columns that suit all of these types. Those of floats need not fill a block.
static uint32_t draw_width(walk *w, dn_type a, dn_type b) {
  uint32_t block = DN_MAX(dn_types[a].block, dn_types[b].block);
  return block == 256 ? 256 : 32 * (3 + draw(w, 4)) - (block == 1) * 7;
}

static dn_router_variant next_router(const walk *w, uint32_t turn, uint32_t tokens) {
  for (;; turn++) {
    const dn_router_variant *v = &dn_router_variants[turn % dn_router_variant_count];
    if (wanted(w, v->classes) && v->tile_tokens <= dn_token_room(tokens)) return *v;
  }
}

// `turn` picks the features, so that a few cases in a row have all of them.
static bool try_variant(walk *w, const dn_matmul_variant *v, dn_form form, uint32_t turn) {
  bool direct = v->kernel == DN_MATMUL_VECTOR;
  dn_experts_case c = {.routing = routings[turn % DN_COUNT(routings)], .form = form, .gated_form = form};
  if (!dn_experts_run(w->caps, &c.routing, v, form)) c.routing = routings[0];
  c.up = turn % DN_TYPE_COUNT;
  c.gate = turn % 4 == 1 ? DN_Q5_1 : c.up;
  c.down = draw(w, 2) ? c.up : draw(w, DN_TYPE_COUNT);
  c.router = draw(w, 4) ? DN_F32 : draw(w, 2) ? DN_BF16 : c.up;
  c.width = draw_width(w, c.gate, c.up);
  c.routing.width = draw_width(w, c.down, c.down);
  c.routing.renormalized = draw(w, 3);
  if (!dn_quantized(c.up) || !dn_quantized(c.down)) c.quant = form >= DN_FORM_Q8 || draw(w, 2) ? DN_Q8_0 : DN_F32;
  c.biases = turn % 3 == 0;
  if (c.biases) c.activation = (dn_activation){DN_CLAMPED, 1.702F, 1.5F};
  c.shares = turn % 3 == 1;
  c.shared_gate = draw(w, 2) ? c.router : DN_F16;
  c.scale = draw(w, 3) ? 0 : 0.25F;
  c.rigged = turn % 2;
  // The tokens that are rigged alike crowd into the same experts, and fill more than a tile of each.
  c.tokens = direct ? 1 + 2 * c.rigged + 4 * (turn / 2 % 2) : (1 + 2 * c.rigged) * v->tile_tokens + 1;
  c.choice = (dn_experts_choice){next_router(w, turn, c.tokens), *v, *v};
  // Stacks in about two shards, since each has shaders of its own.
  uint32_t widths = DN_CEIL_DIV(2 * dn_padded(c.routing.width), dn_padded(c.width));
  return try_mixture(w, &c, turn % 5 < 2 ? (c.routing.count * widths + 1) / 2 : 0);
}

// What experts add to a kernel hardly depends on its tiles, so the brief suite takes those that compile quickest. Only
// in the other direct one can the number of slots divide that of the slices.
static bool is_brief(const dn_matmul_variant *v) {
  return v->classes & DN_CLASS_SOFTWARE || (v->kernel == DN_MATMUL_VECTOR && v->classes & DN_CLASS_SMALL);
}

bool dn_check_mixtures(const dn_suite *suite, dunlin_error *err) {
  walk w = {suite, dn_gpu_caps(suite->gpu), .err = err};
  bool brief = suite->depth == DN_SUITE_BRIEF;
  uint32_t turn = draw(&w, 1000);
  for (const dn_matmul_variant *v = dn_matmul_variants; v < dn_matmul_variants + dn_matmul_variant_count; v++) {
    if (!wanted(&w, v->classes) || matmul_too_slow(&w, v) || (brief && !is_brief(v))) continue;
    dn_form forms[DN_FORM_Q16 + 1];
    uint32_t count = 0;
    for (dn_form form = DN_FORM_F32; form <= DN_FORM_Q16; form++)
      if (dn_experts_run(w.caps, routings, v, form)) forms[count++] = form;
    uint32_t cases = brief ? 2 : count * (suite->depth == DN_SUITE_FULL ? DN_TYPE_COUNT : 2);
    for (uint32_t i = 0, first = draw(&w, 6); count && i < cases; i++)
      if (!try_variant(&w, v, forms[(first + i * count / cases) % count], turn++)) return false;
  }
  return true;
}
