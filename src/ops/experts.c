#include "ops/experts.h"

#include <math.h>

enum { ROW_ALIGNMENT = 16 }; // of an expert's rows in a grouped step: an operand's tile

static uint32_t most_rows(const dn_routing *routing, uint32_t tokens) {
  return tokens * routing->used + (ROW_ALIGNMENT - 1) * DN_MIN(routing->count, tokens * routing->used);
}

// An expert's last tile may hold a single row.
static uint32_t most_tiles(const dn_routing *routing, uint32_t tokens, uint32_t tile_tokens) {
  uint32_t pairs = tokens * routing->used, experts = DN_MIN(routing->count, pairs);
  return experts + (pairs - experts) / tile_tokens;
}

double dn_experts_reached(const dn_routing *routing, uint32_t tokens) {
  return routing->count * (1 - pow(1 - (double)routing->used / routing->count, tokens));
}

uint32_t dn_experts_most_tokens(const dn_caps *caps, const dn_routing *routing, uint32_t width) {
  uint64_t rows = caps->max_binding / (4ULL * dn_padded(DN_MAX(width, routing->width)));
  rows -= DN_MIN(rows, dn_token_room(ROW_ALIGNMENT * routing->count));
  return (uint32_t)DN_MIN(rows / routing->used, DN_MAX_WORKGROUPS);
}

dn_experts dn_experts_create(dn_ops *ops, const dn_experts_shape *shape) {
  const dn_routing *routing = &shape->routing;
  uint64_t room = dn_token_room(shape->tokens);
  uint32_t width = dn_padded(routing->width), direct = DN_MIN(shape->direct_tokens, shape->tokens);
  dn_experts e = {*shape};
  e.logits = dn_ops_buffer(ops, room * dn_logit_width(routing) * sizeof(float));
  e.factors = dn_ops_buffer(ops, room * sizeof(float));
  e.routes = dn_ops_buffer(ops, room * routing->used * sizeof(dn_route));
  e.direct = dn_operand_create(ops, shape->direct_form, direct, routing->used * width, false);
  if (direct > DN_VECTOR_TOKENS) e.normed = dn_operand_create(ops, shape->direct_form, direct, shape->width, true);
  e.direct.tile = e.normed.tile = 1; // each token is read alone
  uint64_t gate_rows = (uint64_t)direct * routing->used;
  if (shape->tokens > direct) {
    uint32_t rows = most_rows(routing, shape->tokens);
    e.counts = dn_ops_buffer(ops, dn_logit_width(routing) * sizeof(uint32_t));
    e.members = dn_ops_buffer(ops, rows * sizeof(dn_route_member));
    e.tiles = dn_ops_buffer(ops, (1 + most_tiles(routing, shape->tokens, ROW_ALIGNMENT)) * sizeof(dn_route_tile));
    e.rows = dn_ops_buffer(ops, 4ULL * dn_token_room(rows) * dn_padded(shape->width)); // no form is wider than f32
    e.grouped = dn_operand_create(ops, shape->grouped_form, rows, width, false);
    gate_rows = rows;
  }
  if (shape->apart) e.gates = dn_ops_buffer(ops, gate_rows * width * sizeof(float));
  return e;
}

static bool is_direct(const dn_experts_call *call) { return call->choice.up.kernel == DN_MATMUL_VECTOR; }

static bool norms_again(const dn_experts_call *call) { return is_direct(call) && !call->input->deferred; }

// Gives the next dispatch all that kernels know about routes.
static void offer_routes(dn_plan *plan, const dn_experts *e) {
  const dn_routing *routing = &e->shape.routing;
  dn_plan_set(plan, "EXPERTS=%u USED=%u RENORMALIZED=%d LOGIT_WIDTH=%u", routing->count, routing->used,
              routing->renormalized, dn_logit_width(routing));
  dn_plan_bind(plan, "logits", e->logits);
  dn_plan_bind(plan, "routes", e->routes);
  dn_plan_bind(plan, "counts", e->counts);
  dn_plan_bind(plan, "members", e->members);
  dn_plan_bind(plan, "tiles", e->tiles);
}

static void add_logits(dn_plan *plan, const dn_experts *e, const dn_experts_call *call, const dn_matrix *matrix,
                       uint32_t first_column) {
  const dn_router_variant *v = &call->choice.router;
  for (uint32_t first = 0; first < matrix->rows; first += matrix->shard_rows) {
    uint32_t rows = dn_plan_shard(plan, matrix, first);
    offer_routes(plan, e);
    dn_plan_set(plan, "TILE_TOKENS=%u LANES=%u MY_ROWS=%u SLICES=%u", v->tile_tokens, v->lanes, v->my_rows, v->slices);
    dn_plan_set(plan, "FIRST_COLUMN=%u EPSILON=%u BIAS=%d SHARED_AT=%u CLEARS=%d", first_column + first,
                dn_float_bits(e->shape.epsilon), call->weights->router_bias.size != 0,
                call->weights->shares ? dn_padded(e->shape.routing.count) : 0, !is_direct(call));
    dn_plan_bind(plan, "residual", call->residual);
    dn_plan_bind(plan, "gains", call->gains);
    dn_plan_bind(plan, "bias", call->weights->router_bias);
    dn_plan_bind(plan, "factors", e->factors);
    dn_launch launch = dn_matrix_work("router", matrix, rows);
    launch.grid[0] = (dn_extent){DN_FIXED, rows / (v->lanes * v->my_rows)};
    launch.grid[1] = (dn_extent){call->axis, v->tile_tokens};
    dn_plan_add(plan, "experts/router.wgsl", launch);
  }
}

void dn_route_tokens(dn_plan *plan, const dn_experts *experts, const dn_experts_call *call) {
  add_logits(plan, experts, call, &call->weights->router, 0);
  add_logits(plan, experts, call, &call->weights->shared_gate, dn_padded(experts->shape.routing.count));
  if (norms_again(call))
    dn_norm(plan, &(dn_norm_call){call->axis, call->residual, call->gains, experts->shape.width, experts->shape.epsilon,
                                  .output = &experts->normed});
}

// Chooses each token's experts, and copies its input to their rows.
static void group_tokens(dn_plan *plan, const dn_experts *e, const dn_experts_call *call, const dn_operand *grouped) {
  offer_routes(plan, e);
  dn_plan_add(plan, "experts/choose.wgsl", (dn_launch){"choose experts", {{call->axis}}});
  offer_routes(plan, e);
  dn_plan_set(plan, "TILE_TOKENS=%u", call->choice.up.tile_tokens);
  dn_plan_input(plan, call->input);
  dn_plan_output(plan, grouped);
  dn_plan_add(plan, "experts/spread.wgsl", (dn_launch){"group tokens", {{call->axis}}});
}

// A matmul on a stack, with a dispatch for each shard.
static void add_matmul(dn_plan *plan, const dn_experts *e, const dn_experts_call *call, const dn_matmul_call *whole) {
  const dn_routing *routing = &e->shape.routing;
  const dn_matrix *stack = whole->matrix;
  bool direct = is_direct(call), mixes = stack == &call->weights->down;
  uint32_t rows = stack->rows / routing->count;
  for (uint32_t first = 0; first < stack->rows; first += stack->shard_rows) {
    uint32_t experts = dn_plan_shard(plan, stack, first) / rows;
    dn_matmul_call part = *whole;
    if (direct && mixes && first + stack->shard_rows < stack->rows) // every shard adds to a sum that the last finishes
      part.bias = part.gains = (dn_slice){0};
    offer_routes(plan, e);
    dn_plan_set(plan, "DIRECT=%d GROUPED=%d MIXES=%d FIRST_EXPERT=%u SHARD_EXPERTS=%u", direct, !direct, mixes,
                first / rows, experts);
    dn_launch launch = dn_plan_matmul(plan, &part, 0, rows);
    if (direct) {
      launch.grid[2].n = mixes ? 1 : routing->used;
    } else {
      // Workgroups that run together share their tokens, and those that find no tile come last.
      launch.grid[0] = launch.grid[1];
      launch.grid[1].n = most_tiles(routing, call->tokens, whole->choice.variant->tile_tokens);
    }
    launch.flops = launch.flops * routing->used * experts / routing->count;
    launch.bytes =
        (uint64_t)((double)launch.bytes * dn_experts_reached(routing, call->tokens) * experts / routing->count);
    dn_plan_add(plan, dn_matmul_file(whole->choice.variant), launch);
  }
}

uint32_t dn_apply_experts(dn_plan *plan, const dn_experts *e, const dn_experts_call *call) {
  const dn_expert_weights *weights = call->weights;
  const dn_routing *routing = &e->shape.routing;
  bool direct = is_direct(call);
  dn_operand input = norms_again(call) ? e->normed : *call->input;
  if (!direct) {
    input.buffer = e->rows;
    group_tokens(plan, e, call, &input);
  }

  dn_matmul_call up = {.label = "experts' gate",
                       .axis = call->axis,
                       .matrix = &weights->gate,
                       .input = &input,
                       .epsilon = e->shape.epsilon,
                       .choice = {&call->choice.up, 1},
                       .result = e->gates,
                       .result_width = dn_padded(routing->width) * (direct ? routing->used : 1)};
  add_matmul(plan, e, call, &up);
  up.paired = !weights->gate.rows;
  up.label = up.paired ? "experts' gate and up" : "experts' up";
  up.matrix = &weights->up;
  up.epilogue = DN_EPILOGUE_GATE;
  up.activation = e->shape.activation;
  up.bias = weights->gated_bias;
  up.row_lengths = weights->row_lengths;
  up.output = direct ? &e->direct : &e->grouped;
  add_matmul(plan, e, call, &up);

  dn_matmul_call down = {.label = "experts' down",
                         .axis = call->axis,
                         .matrix = &weights->down,
                         .input = up.output,
                         .choice = {&call->choice.down, 1},
                         .epilogue = direct ? DN_EPILOGUE_ADD : DN_EPILOGUE_STORE,
                         .result = direct ? call->residual : e->rows,
                         .result_width = dn_padded(e->shape.width),
                         .bias = weights->down_bias,
                         .gains = call->next_gains,
                         .output = call->output,
                         .scale = e->shape.scale};
  add_matmul(plan, e, call, &down);
  return direct ? 0 : routing->used;
}
