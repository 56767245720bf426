// The variants of the router, and choosing those of the matmuls for experts.
#include <math.h>

#include "ops/experts.h"

// The first row that is for the step counts. All fit WebGPU's default limits.
const dn_router_variant dn_router_variants[] = {
    // tokens, lanes, rows of each, slices, most tokens, classes
    {1, 4, 1, 64, 32, DN_CLASS_LARGE | DN_CLASS_SMALL},
    {8, 16, 2, 8, 0, DN_CLASS_LARGE},
    {4, 16, 1, 8, 0, DN_CLASS_SMALL},
    {1, 16, 1, 2, 0, DN_CLASS_SOFTWARE},
};
const size_t dn_router_variant_count = DN_COUNT(dn_router_variants);

dn_router_variant dn_choose_router(const dn_caps *caps, uint32_t tokens) {
  const dn_router_variant *v = dn_router_variants;
  while (!(v->classes & dn_tuning_for(caps).classes) || (v->most_tokens && tokens > v->most_tokens)) v++;
  return *v;
}

// An expert sees only its share of a step, so a dense model's chunk would leave it the smallest tiles. A token costs
// little beside the weights' size, in time and in scratch, so a sparse mixture can afford more of them.
uint32_t dn_experts_chunk(const dn_tuning *tuning, const dn_routing *routing) {
  uint32_t times = DN_MIN(routing->count / routing->used / 4, 4);
  return DN_MAX(DN_MIN(times * tuning->chunk, 4096), tuning->chunk);
}

// A direct step reads an expert once for each of its tokens. The least tile takes as long as about two such matvecs on
// an H100's matrix units, and by estimate as four without them, however few of its tokens there are.
uint32_t dn_direct_tokens(const dn_caps *caps, const dn_routing *routing) {
  uint32_t matvecs = caps->tier == DUNLIN_TIER_MATRIX ? 2 : 4;
  return DN_MAX(matvecs * routing->count / routing->used, DN_VECTOR_TOKENS);
}

bool dn_experts_run(const dn_caps *caps, const dn_routing *routing, const dn_matmul_variant *v, dn_form form) {
  if (v->kernel != DN_MATMUL_VECTOR) return v->tile_tokens % 16 == 0 && dn_matmul_runs(caps, v, form);
  dn_caps rest = *caps;
  rest.workgroup_memory -= 8 * (routing->count + routing->used) + 64; // for kernels/experts/top.wgsl
  return v->tile_tokens == 1 && dn_matmul_runs(&rest, v, form);
}

// The first that fits, for one token. On an H100 all shapes of workgroup come within 2% of each other.
static dn_matmul_variant choose_direct(const dn_caps *caps, const dn_routing *routing, dn_form form) {
  unsigned classes = dn_tuning_for(caps).classes;
  for (size_t i = 0; i < dn_matmul_variant_count; i++) {
    dn_matmul_variant v = dn_matmul_variants[i];
    v.tile_tokens = 1;
    if (v.kernel == DN_MATMUL_VECTOR && v.classes & classes && !v.most_panels &&
        dn_experts_run(caps, routing, &v, form))
      return v;
  }
  return (dn_matmul_variant){0};
}

// The tile that wastes least on padding and on being small. Real routers are far from even, so the tokens that an
// expert gets are taken to be distributed geometrically.
static dn_matmul_variant choose_grouped(const dn_caps *caps, double mean_tokens, dn_form input, dn_form gated) {
  unsigned classes = dn_tuning_for(caps).classes;
  dn_matmul_variant best = {0};
  double least = INFINITY;
  for (const dn_matmul_variant *v = dn_matmul_variants; v < dn_matmul_variants + dn_matmul_variant_count; v++) {
    if (v->kernel == DN_MATMUL_VECTOR || !(v->classes & classes) || !dn_matmul_runs(caps, v, input) ||
        !dn_matmul_runs(caps, v, gated))
      continue;
    double tiles = 1 / (1 - pow(mean_tokens / (mean_tokens + 1), v->tile_tokens));
    double cost = tiles * v->tile_tokens / v->speed;
    if (cost >= least) continue;
    best = *v;
    least = cost;
  }
  return best;
}

dn_experts_choice dn_choose_experts(const dn_caps *caps, const dn_experts_shape *shape, const dn_experts_call *call) {
  const dn_routing *routing = &shape->routing;
  const dn_expert_weights *weights = call->weights;
  dn_router_variant router = dn_choose_router(caps, call->tokens);
  if (call->tokens <= shape->direct_tokens) {
    dn_form input = call->input->deferred ? call->input->form : shape->direct_form;
    return (dn_experts_choice){router, choose_direct(caps, routing, input),
                               choose_direct(caps, routing, shape->direct_form)};
  }
  dn_form input = dn_staged_form(call->input->form, weights->up.type);
  if (weights->gate.rows) input = dn_staged_form(input, weights->gate.type);
  double mean_tokens = (double)call->tokens * routing->used / routing->count;
  dn_matmul_variant tiled = choose_grouped(caps, mean_tokens, input, shape->grouped_form);
  return (dn_experts_choice){router, tiled, tiled};
}
