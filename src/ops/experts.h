// A mixture of experts: routing, which never leaves the GPU, and the experts' matmuls. kernels/experts/matmul.wgsl
// describes the two ways in which a step takes it, *direct* and *grouped*.
#pragma once

#include "ops/linear.h"
#include "ops/upload.h"

enum { DN_MAX_USED_EXPERTS = 32 };

// ---- Weights ----

// One layer's. Gate, up and down are stacks of all experts, and no shard cuts an expert.
typedef struct {
  dn_matrix router;      // in its file's type. A shared expert's gate of that type is the row after its padding...
  dn_matrix shared_gate; // ...and one of another type is here
  bool shares;           // it has either
  dn_matrix gate;        // absent when `up` holds the panels of both in turn
  dn_matrix up, down;
  dn_slice router_bias, gated_bias, down_bias; // optional
  dn_slice row_lengths;                        // of gate and up, over all experts
} dn_expert_weights;

// Creates the buffers and lists their contents in `uploader`. Experts of floats become `quant`, unless that is DN_F32.
dn_expert_weights dn_expert_weights_create(dn_uploader *uploader, const dn_routing *routing,
                                           const dn_layer_description *layer, dn_type quant);

// ---- Variants ----

// Constants of kernels/experts/router.wgsl.
typedef struct {
  uint32_t tile_tokens, lanes, my_rows, slices;
  uint32_t most_tokens; // if not zero, it is for steps of up to so many
  unsigned classes;
} dn_router_variant;

extern const dn_router_variant dn_router_variants[];
extern const size_t dn_router_variant_count;

// Vector variants of one token make a step direct. Tiled ones make it grouped, and must agree in their tokens.
typedef struct {
  dn_router_variant router;
  dn_matmul_variant up, down;
} dn_experts_choice;

dn_router_variant dn_choose_router(const dn_caps *caps, uint32_t tokens);
// What takes the place of the tuning's chunk.
uint32_t dn_experts_chunk(const dn_tuning *tuning, const dn_routing *routing);
// The most tokens that go the direct way.
uint32_t dn_direct_tokens(const dn_caps *caps, const dn_routing *routing);
// Whether a variant can serve a matmul of experts whose operand has this form.
bool dn_experts_run(const dn_caps *caps, const dn_routing *routing, const dn_matmul_variant *variant, dn_form form);

// ---- Steps ----

// These mirror kernels/experts/routes.wgsl.
typedef struct {
  uint32_t expert;
  float weight;
  uint32_t place;
} dn_route;

typedef struct {
  uint32_t pair;
  float weight;
} dn_route_member;

typedef struct {
  uint32_t expert, first, end;
} dn_route_tile;

// What all layers have in common.
typedef struct {
  dn_routing routing;
  uint32_t width;
  float epsilon, scale; // of the norm; and of what the block adds, unless it is zero
  dn_activation activation;
  uint32_t tokens, direct_tokens;    // the most in any step, and in a direct one
  dn_form direct_form, grouped_form; // of the gated values; the first also of `normed`
  bool apart;                        // in some layer, gate and up are two matrices
} dn_experts_shape;

// The scratch that they share.
typedef struct {
  dn_experts_shape shape;
  dn_slice logits;  // [token][dn_logit_width]
  dn_slice factors; // [token]: the shared expert's weight
  dn_slice routes, counts, members, tiles;
  dn_slice rows;              // a grouped step's input, and then its results: f32 [token][slot][padded width]
  dn_slice gates;             // f32, if they are apart
  dn_operand normed;          // the input of a direct step whose own is meant for tiles
  dn_operand direct, grouped; // the gated values
} dn_experts;

// The experts' logits, their padding, and the shared expert's.
static inline uint32_t dn_logit_width(const dn_routing *routing) { return dn_padded(routing->count) + 32; }

// How many experts so many tokens are expected to take between them, if routing is even.
double dn_experts_reached(const dn_routing *routing, uint32_t tokens);
// The most tokens of a step whose scratch fits the GPU's bindings.
uint32_t dn_experts_most_tokens(const dn_caps *caps, const dn_routing *routing, uint32_t width);
dn_experts dn_experts_create(dn_ops *ops, const dn_experts_shape *shape);

typedef struct {
  const dn_expert_weights *weights;
  dn_axis axis;    // that counts the tokens
  uint32_t tokens; // the most
  dn_experts_choice choice;
  dn_slice residual, gains; // of the block's norm
  const dn_operand *input;  // that norm's result
  dn_slice next_gains;      // optional, for a direct step: it also emits the new residual...
  const dn_operand *output; // ...as this deferred operand
} dn_experts_call;

// The choice for a call that lacks only that.
dn_experts_choice dn_choose_experts(const dn_caps *caps, const dn_experts_shape *shape, const dn_experts_call *call);
// Records all that reads the residual, to which others may then add. The router fills `logits` and `factors`.
void dn_route_tokens(dn_plan *plan, const dn_experts *experts, const dn_experts_call *call);
// Records the rest. A direct step adds to the residual and returns zero. A grouped one returns how many parts of each
// token it leaves in `rows`, for dn_norm to add.
uint32_t dn_apply_experts(dn_plan *plan, const dn_experts *experts, const dn_experts_call *call);
