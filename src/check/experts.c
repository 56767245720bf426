// Each stage of a mixture is compared with a reference that starts from what the GPU gave that stage. So a near tie
// between two experts cannot make a sound result look wrong.
#include <math.h>
#include <string.h>

#include "check/check.h"
#include "check/products.h"

enum { RESIDUAL = 1, GAINS, NEXT_GAINS, TENSORS }; // seeds
enum { SAMPLED_ROWS = 12 };

typedef struct {
  const dn_experts_case *c;
  uint64_t seed;
  dn_ops ops;
  dn_layer_description layer;
  uint8_t *file;
  uint64_t file_size;
  float *residual, *gains, *next_gains;
  dn_experts experts;
  dn_experts_call call;
  dn_operand input, next;
  dn_norm_call last_norm;
  // What the GPU made:
  const float *logits, *factors, *result;
  const dn_route *routes;
  const void *input_data, *gated_data, *next_data;
  uint32_t *rows; // of each pair, in a grouped step
  // Room for one row of each:
  dn_rounded *weights;
  double *x;
  dn_verdict *verdict;
} trial;

static bool is_direct(const trial *t) { return t->c->choice.up.kernel == DN_MATMUL_VECTOR; }
static bool is_wild(const trial *t, uint32_t token) { return t->c->rigged && token % 3 == 2; }

// ---- Data ----

// Gives a tensor the next place in the file, and fills it if the file exists.
static dn_tensor place(trial *t, dn_type type, uint32_t rows, uint32_t cols, double size) {
  dn_tensor tensor = {type, rows, cols, .offset = t->file_size};
  if (t->file) dn_random_tensor(&tensor, t->file, dn_noise(t->seed + TENSORS, tensor.offset), size);
  t->file_size += rows * dn_row_bytes(&tensor);
  return tensor;
}

static void lay_out_file(trial *t) {
  const dn_experts_case *c = t->c;
  uint32_t width = c->width, own = c->routing.width;
  double size = 1 / sqrt(width);
  t->file_size = 0;
  t->layer.tensors[DN_ROUTER] = place(t, c->router, c->routing.count, width, size);
  if (c->shares) t->layer.tensors[DN_SHARED_GATE] = place(t, c->shared_gate, 1, width, size);
  if (c->biases) t->layer.tensors[DN_ROUTER_BIAS] = place(t, DN_F32, 1, c->routing.count, 1);
  for (dn_expert *e = t->layer.experts; e < t->layer.experts + c->routing.count; e++) {
    e->gate = place(t, c->gate, own, width, size);
    e->up = place(t, c->up, own, width, size);
    e->down = place(t, c->down, width, own, 1 / sqrt(own));
    if (!c->biases) continue;
    e->gate_bias = place(t, DN_F32, 1, own, 1);
    e->up_bias = place(t, DN_F32, 1, own, 1);
    e->down_bias = place(t, DN_F32, 1, width, 1);
  }
}

static bool make_data(trial *t) {
  const dn_experts_case *c = t->c;
  dn_ops *ops = &t->ops;
  t->residual = dn_normal_floats(ops, t->seed + RESIDUAL, dn_token_room(c->tokens), c->width, 0);
  t->gains = dn_normal_floats(ops, t->seed + GAINS, 1, c->width, 1);
  t->next_gains = dn_normal_floats(ops, t->seed + NEXT_GAINS, 1, c->width, 1);
  t->weights = dn_ops_alloc(ops, DN_MAX(c->width, c->routing.width), sizeof *t->weights);
  t->x = dn_ops_alloc(ops, DN_MAX(c->width, c->routing.width), sizeof *t->x);
  t->rows = dn_ops_alloc(ops, (size_t)c->tokens * c->routing.used, sizeof *t->rows);
  if (!(t->layer.experts = dn_ops_alloc(ops, c->routing.count, sizeof *t->layer.experts))) return false;
  lay_out_file(t);
  t->file = dn_ops_alloc(ops, 1, (size_t)t->file_size);
  if (t->file) lay_out_file(t);
  return dn_ops_check(ops, NULL);
}

// ---- References ----

// One row of a matrix times `x`, with its bias if there is one.
static dn_rounded affine(const trial *t, const dn_tensor *matrix, const dn_tensor *bias, uint32_t row, dn_type quant,
                         dn_form form) {
  dn_weight_row(matrix, t->file, row, quant, t->weights);
  dn_rounded sum = dn_row_product(t->weights, t->x, matrix->cols, form, t->ops.caps.tier);
  if (bias->rows) sum.value += dn_stored_value(DN_F32, t->file + bias->offset, row);
  sum.slack += 1e-6 * fabs(sum.value);
  return sum;
}

static void compare_normed(const trial *t, dn_rounded got, double late_factor, double expected) {
  got = (dn_rounded){got.value * late_factor, got.slack * late_factor};
  dn_compare(t->verdict, got, expected, 1e-5 * fabs(expected) + 1e-9);
}

static void compare_router(const trial *t, const float *logits, uint32_t token) {
  const dn_experts_case *c = t->c;
  const dn_tensor *tensors = t->layer.tensors;
  const float *residual = t->residual + (size_t)token * dn_padded(c->width);
  double squares = 0;
  for (uint32_t i = 0; i < c->width; i++) squares += (double)residual[i] * residual[i];
  for (uint32_t i = 0; i < c->width; i++) t->x[i] = residual[i] * dn_inverse_rms(squares, c->width) * t->gains[i];
  double late = dn_late_factor(&t->input, t->input_data, token, c->width);
  for (uint32_t i = 0; i < c->width; i++)
    compare_normed(t, dn_operand_value(&t->input, t->input_data, token, i), late, t->x[i]);
  for (uint32_t i = 0; i < c->routing.count; i++) {
    dn_rounded logit = affine(t, &tensors[DN_ROUTER], &tensors[DN_ROUTER_BIAS], i, DN_F32, DN_FORM_F32);
    dn_compare(t->verdict, (dn_rounded){logits[(size_t)token * dn_logit_width(&c->routing) + i]}, logit.value,
               logit.slack);
  }
  if (!c->shares) return;
  dn_rounded logit = affine(t, &tensors[DN_SHARED_GATE], &(dn_tensor){0}, 0, DN_F32, DN_FORM_F32);
  dn_compare(t->verdict, (dn_rounded){t->factors[token]}, 1 / (1 + exp(-logit.value)), logit.slack);
}

// Whether a token's experts exist and differ, as they must whatever its logits.
static bool routes_are_sound(const dn_routing *routing, const dn_route *routes) {
  bool taken[DN_MAX_EXPERTS] = {0};
  for (uint32_t slot = 0; slot < routing->used; slot++) {
    if (routes[slot].expert >= routing->count || taken[routes[slot].expert]) return false;
    taken[routes[slot].expert] = true;
  }
  return true;
}

static void compare_routes(const trial *t, const dn_route *routes, const float *logits) {
  const dn_routing *routing = &t->c->routing;
  double total = 0, best = logits[routes->expert];
  for (uint32_t i = 0; i < (routing->renormalized ? routing->used : routing->count); i++)
    total += exp(logits[routing->renormalized ? routes[i].expert : i] - best);
  for (uint32_t slot = 0; slot < routing->used; slot++) {
    uint32_t expert = routes[slot].expert, rank = 0;
    for (uint32_t i = 0; i < routing->count; i++)
      rank += logits[i] > logits[expert] || (logits[i] == logits[expert] && i < expert);
    dn_compare(t->verdict, (dn_rounded){rank}, slot, 0.01);
    double weight = exp(logits[expert] - best) / total;
    dn_compare(t->verdict, (dn_rounded){routes[slot].weight}, weight, 1e-5 * weight);
  }
}

// Finds each pair's row from the tiles, which must hold every pair once, under its own expert.
static bool find_rows(trial *t) {
  const dn_route_member *members = dn_rig_read(&t->ops, t->experts.members);
  const uint32_t *count = dn_rig_read(&t->ops, t->experts.tiles);
  if (!members || !count || *count >= t->experts.tiles.size / sizeof(dn_route_tile)) return false;
  const dn_route_tile *tiles = (const void *)(count + 1);
  uint32_t pairs = t->c->tokens * t->c->routing.used, found = 0;
  memset(t->rows, 0xff, pairs * sizeof *t->rows);
  for (const dn_route_tile *tile = tiles; tile < tiles + *count; tile++)
    for (uint32_t row = tile->first; row < DN_MIN(tile->end, tile->first + t->c->choice.up.tile_tokens); row++) {
      if (row >= t->experts.members.size / sizeof *members) return false;
      uint32_t pair = members[row].pair;
      if (pair >= pairs || t->rows[pair] != UINT32_MAX || t->routes[pair].expert != tile->expert) return false;
      t->rows[pair] = row;
      found++;
    }
  return found == pairs;
}

static dn_rounded gated_value(const trial *t, uint32_t token, uint32_t slot, uint32_t i) {
  uint32_t used = t->c->routing.used;
  if (is_direct(t))
    return dn_operand_value(&t->experts.direct, t->gated_data, token, (i / 32 * used + slot) * 32 + i % 32);
  return dn_operand_value(&t->experts.grouped, t->gated_data, t->rows[token * used + slot], i);
}

static void compare_gated(const trial *t, uint32_t token, const dn_route *routes) {
  const dn_experts_case *c = t->c;
  double late = dn_late_factor(&t->input, t->input_data, token, c->width);
  for (uint32_t i = 0; i < c->width; i++) t->x[i] = dn_operand_value(&t->input, t->input_data, token, i).value * late;
  for (uint32_t slot = 0; slot < c->routing.used; slot++)
    for (uint32_t row = 0; row < c->routing.width; row++) {
      if (!dn_sampled(row, c->routing.width, SAMPLED_ROWS)) continue;
      const dn_expert *e = &t->layer.experts[routes[slot].expert];
      dn_rounded gate = affine(t, &e->gate, &e->gate_bias, row, c->quant, c->form);
      dn_rounded gated = dn_gated(c->activation, gate, affine(t, &e->up, &e->up_bias, row, c->quant, c->form));
      dn_compare(t->verdict, gated_value(t, token, slot, row), gated.value, gated.slack);
    }
}

static void compare_result(const trial *t, uint32_t token, const dn_route *routes) {
  const dn_experts_case *c = t->c;
  const float *result = t->result + (size_t)token * dn_padded(c->width);
  double squares = 0, late = dn_late_factor(&t->next, t->next_data, token, c->width);
  for (uint32_t i = 0; i < c->width; i++) squares += (double)result[i] * result[i];
  for (uint32_t row = 0; row < c->width; row++) {
    if (!dn_sampled(row, c->width, SAMPLED_ROWS)) continue;
    dn_rounded sum = {t->residual[(size_t)token * dn_padded(c->width) + row]};
    sum.slack = 1e-6 * fabs(sum.value);
    for (uint32_t slot = 0; slot < c->routing.used; slot++) {
      const dn_expert *e = &t->layer.experts[routes[slot].expert];
      for (uint32_t i = 0; i < c->routing.width; i++) t->x[i] = gated_value(t, token, slot, i).value;
      dn_rounded own = affine(t, &e->down, &e->down_bias, row, c->quant, c->gated_form);
      double weight = routes[slot].weight * (c->scale ? c->scale : 1);
      sum = (dn_rounded){sum.value + weight * own.value, sum.slack + weight * own.slack};
    }
    dn_compare(t->verdict, (dn_rounded){result[row]}, sum.value, sum.slack);
    double normed = result[row] * dn_inverse_rms(squares, c->width) * t->next_gains[row];
    compare_normed(t, dn_operand_value(&t->next, t->next_data, token, row), late, normed);
  }
}

static void compare(trial *t, const float *router_logits, uint32_t token_budget) {
  const dn_routing *routing = &t->c->routing;
  bool sound = is_direct(t) || find_rows(t);
  for (uint32_t token = 0; sound && token < t->c->tokens; token++) {
    const dn_route *routes = t->routes + (size_t)token * routing->used;
    sound = routes_are_sound(routing, routes);
    if (!sound || is_wild(t, token)) continue;
    compare_routes(t, routes, t->logits + (size_t)token * dn_logit_width(routing));
    if (!dn_sampled(token, t->c->tokens, token_budget)) continue;
    compare_router(t, router_logits, token);
    compare_gated(t, token, routes);
    compare_result(t, token, routes);
  }
  if (!sound) t->verdict->error = INFINITY;
}

// ---- Running ----

static void rig_logits(trial *t) {
  static const uint32_t wild[] = {0x7fffffff, 0xffffffff, 0x7fc00000, 0x7f800000, 0xff800000};
  uint32_t bits[DN_MAX_EXPERTS];
  for (uint32_t token = 0; token < t->c->tokens && dn_ops_check(&t->ops, NULL); token++) {
    if (token % 3 == 0) continue;
    for (uint32_t i = 0; i < t->c->routing.count; i++) // for half of the wild tokens, all alike
      bits[i] = is_wild(t, token) ? wild[dn_noise(t->seed + token, i * (token % 2)) % DN_COUNT(wild)] : 0;
    dn_slice row = {t->experts.logits.buffer, (uint64_t)token * dn_logit_width(&t->c->routing) * sizeof *bits};
    dn_gpu_write(t->ops.gpu, row, bits, t->c->routing.count * sizeof *bits);
  }
}

static void create_scratch(trial *t) {
  const dn_experts_case *c = t->c;
  dn_ops *ops = &t->ops;
  uint32_t width = dn_padded(c->width);
  dn_experts_shape shape = {
      c->routing,    c->width,      DN_CHECK_EPSILON, c->scale, c->activation, c->tokens, is_direct(t) ? c->tokens : 1,
      c->gated_form, c->gated_form, c->gate != c->up};
  t->experts = dn_experts_create(ops, &shape);
  const dn_experts *e = &t->experts;
  const dn_slice stale[] = {e->logits, e->factors, e->routes, e->counts,        e->members,
                            e->tiles,  e->rows,    e->gates,  e->direct.buffer, e->grouped.buffer};
  for (size_t i = 0; i < DN_COUNT(stale); i++) dn_rig_poison(ops, stale[i]);
  t->input = dn_operand_create(ops, c->form, c->tokens, c->width, true);
  t->next = dn_operand_create(ops, c->form, c->tokens, c->width, true);
  t->call = (dn_experts_call){NULL,
                              DN_TOKENS,
                              c->tokens,
                              c->choice,
                              dn_rig_floats(ops, t->residual, (size_t)dn_token_room(c->tokens) * width),
                              dn_rig_floats(ops, t->gains, width),
                              &t->input};
  t->last_norm =
      (dn_norm_call){DN_TOKENS, t->call.residual,  dn_rig_floats(ops, t->next_gains, width), c->width, DN_CHECK_EPSILON,
                     e->rows,   .output = &t->next};
  if (!t->next.deferred) return;
  t->call.next_gains = t->last_norm.gains;
  t->call.output = &t->next;
}

// Uploads the weights once more, and records the router and the rest.
static void add_copy(trial *t, dn_plan *router, dn_plan *rest) {
  dn_uploader uploader;
  dn_upload_start(&uploader, &t->ops, DN_UPLOAD_BATCH);
  dn_expert_weights weights = dn_expert_weights_create(&uploader, &t->c->routing, &t->layer, t->c->quant);
  dn_rig_upload(&uploader, t->file);
  dn_experts_call call = t->call;
  call.weights = &weights;
  dn_route_tokens(router, &t->experts, &call);
  t->last_norm.part_count = dn_apply_experts(rest, &t->experts, &call);
  if (!call.output) dn_norm(rest, &t->last_norm);
}

// Returns the router's own logits.
static const float *run_once(trial *t, const dn_plan *router, const dn_plan *rest, const dn_step_shape *shape) {
  if (dn_ops_check(&t->ops, NULL))
    dn_gpu_write(t->ops.gpu, t->call.residual, t->residual, (size_t)t->call.residual.size);
  dn_rig_run(router, shape);
  const float *logits = dn_rig_read(&t->ops, t->experts.logits);
  if (t->c->rigged) rig_logits(t);
  dn_rig_run(rest, shape);
  return logits;
}

static void run(trial *t, double warm_up) {
  const dn_experts_case *c = t->c;
  const dn_experts *e = &t->experts;
  dn_ops *ops = &t->ops;
  dn_step_shape shape = {{[DN_TOKENS] = c->tokens}};
  dn_plan norm = {ops}, router = {ops}, rest = {ops}, timed = {ops};
  create_scratch(t);
  dn_norm(&norm,
          &(dn_norm_call){DN_TOKENS, t->call.residual, t->call.gains, c->width, DN_CHECK_EPSILON, .output = &t->input});
  add_copy(t, &router, &rest);
  dn_rig_run(&norm, &shape);
  const float *router_logits = run_once(t, &router, &rest, &shape);
  t->logits = dn_rig_read(ops, e->logits);
  t->factors = dn_rig_read(ops, e->factors);
  t->routes = dn_rig_read(ops, e->routes);
  if (is_direct(t) && !t->input.deferred) t->input = e->normed;
  t->input_data = dn_rig_read(ops, t->input.buffer);
  t->gated_data = dn_rig_read(ops, is_direct(t) ? e->direct.buffer : e->grouped.buffer);
  t->next_data = dn_rig_read(ops, t->next.buffer);
  t->result = dn_rig_read(ops, t->call.residual);
  if (dn_ops_check(ops, NULL)) compare(t, router_logits, warm_up > 0 ? 3 : 100);

  if (warm_up > 0) {
    uint64_t taken = DN_MIN(c->tokens * c->routing.used, c->routing.count);
    uint32_t copies = dn_rig_copies(ops, t->file_size / c->routing.count * taken);
    for (uint32_t i = 0; i < copies; i++) add_copy(t, &timed, &timed);
    t->verdict->micros = dn_rig_time(&timed, &shape, warm_up) / copies;
  } else {
    run_once(t, &router, &rest, &shape);
    const void *again = dn_rig_read(ops, t->call.residual);
    if (again && memcmp(again, t->result, (size_t)t->call.residual.size) != 0) t->verdict->error = INFINITY;
  }
  dn_plan_free(&norm);
  dn_plan_free(&router);
  dn_plan_free(&rest);
  dn_plan_free(&timed);
}

bool dn_check_mixture(const dn_trial *given, const dn_experts_case *c, dn_verdict *verdict, dunlin_error *err) {
  trial t = {c, given->seed * 16, .verdict = verdict};
  *verdict = (dn_verdict){0};
  dn_trial_start(given, &t.ops);
  if (make_data(&t)) run(&t, given->warm_up);
  bool ok = dn_ops_check(&t.ops, err);
  dn_ops_end(&t.ops);
  return ok;
}
