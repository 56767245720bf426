// Walks the residual stream back from the logits, a block at a time.
#include <string.h>

#include "format/architecture.h"
#include "format/onnx/match.h"

#define SKIP_NORM "SkipSimplifiedLayerNormalization"

// A state of the residual stream: an earlier one plus what a block adds. The first is the embedding alone.
typedef struct {
  const dn_onnx_value *before, *added;
} stream;

static stream sum_of(const dn_onnx_node *node) {
  // What comes earlier in the graph is the stream.
  const dn_onnx_value *a = node->inputs[0], *b = node->inputs[1];
  return a && b && a->node && b->node && a->node->order > b->node->order ? (stream){b, a} : (stream){a, b};
}

static stream stream_at(const dn_onnx_value *value) {
  if (!value) return (stream){0};
  bool sums = dn_onnx_maker(value, "Add") || (dn_onnx_maker(value, SKIP_NORM) && value->output == 3);
  return sums ? sum_of(value->node) : (stream){value};
}

// Checks a tensor's shape, and counts it.
static dn_tensor take(const dn_onnx_match *m, const dn_onnx_value *user, dn_tensor t, uint32_t rows, uint32_t cols) {
  static const char *const names[] = {[2] = "INT2", [4] = "INT4", [8] = "INT8"};
  if (m->err->status || !user || (!t.rows && !t.cols)) return (dn_tensor){0};
  if (t.rows != rows || t.cols != cols)
    dn_error_set(m->err, DUNLIN_ERROR_FORMAT,
                 "a weight before %.120s is %u x %u, but the model's sizes make it %u x %u", user->name, t.rows, t.cols,
                 rows, cols);
  dn_census *census = &m->result->census;
  dunlin_tensor_type *type = &census->types[t.nbits.bits == 2 ? DN_Q2_K : t.type];
  *type = (dunlin_tensor_type){t.nbits.bits ? names[t.nbits.bits] : dn_types[t.type].name, type->tensors + 1,
                               type->bytes + dn_tensor_bytes(&t)};
  census->parameters += (uint64_t)rows * cols;
  return t;
}

static dn_tensor take_gains(const dn_onnx_match *m, const dn_onnx_value *value, const dn_onnx_value *gains,
                            double epsilon, uint32_t size) {
  float *known = &m->result->description.norm_epsilon;
  if (!(epsilon >= 1e-30 && epsilon <= 1) || (*known && *known != (float)epsilon))
    dn_onnx_refuse_value(m, value, "all norms must have one epsilon, from 1e-30 to 1");
  else
    *known = (float)epsilon;
  return take(m, value, dn_onnx_floats(m, gains), 1, size);
}

// Takes the norm that makes the value, and gives the state that it reads.
static stream take_norm(const dn_onnx_match *m, const dn_onnx_value *value, dn_tensor *gains) {
  bool skips = dn_onnx_maker(value, SKIP_NORM);
  const dn_onnx_node *node = dn_onnx_expect(m, value, skips ? SKIP_NORM : "SimplifiedLayerNormalization");
  if (!node) return (stream){0};
  double axis = dn_onnx_number(node, "axis", -1);
  if (node->inputs[2 + skips] || (axis != -1 && axis != 2))
    dn_onnx_refuse(m, node, "it must take each token alone, with no bias");
  *gains = take_gains(m, value, node->inputs[1 + skips], dn_onnx_number(node, "epsilon", skips ? 1e-12F : 1e-5F),
                      m->result->description.width);
  return skips ? sum_of(node) : stream_at(node->inputs[0]);
}

// The same for the norm that starts a block, which must read the state that the block adds to.
static stream take_block_norm(const dn_onnx_match *m, stream after, const dn_onnx_value *value, dn_tensor *gains) {
  stream read = take_norm(m, value, gains), before = stream_at(after.before);
  if (read.before != before.before || read.added != before.added)
    dn_onnx_refuse_value(m, value, "it must read the residual stream that its block adds to");
  return before;
}

// If the value is silu(x), x.
static const dn_onnx_value *before_silu(const dn_onnx_value *value) {
  const dn_onnx_node *quick = dn_onnx_maker(value, "QuickGelu"), *mul = dn_onnx_maker(value, "Mul");
  if (dn_onnx_number(quick, "alpha", 0) == 1) return quick->inputs[0];
  for (uint32_t i = 0; mul && i < 2; i++)
    if (mul->inputs[i] && dn_onnx_input(dn_onnx_maker(mul->inputs[!i], "Sigmoid"), 0) == mul->inputs[i])
      return mul->inputs[i];
  return NULL;
}

static stream take_feed_forward(const dn_onnx_match *m, stream after, dn_tensor *tensors) {
  dn_description *d = &m->result->description;
  dn_onnx_linear down = dn_onnx_projection(m, after.added);
  const dn_onnx_node *mul = dn_onnx_expect(m, down.input, "Mul");
  uint32_t side = !before_silu(dn_onnx_input(mul, 0)), width = down.weights.cols;
  const dn_onnx_value *gated = before_silu(dn_onnx_input(mul, side));
  if (!gated) dn_onnx_refuse_value(m, dn_onnx_input(mul, 0), "a decoder has SiLU there");
  dn_onnx_linear gate = dn_onnx_projection(m, gated), up = dn_onnx_projection(m, dn_onnx_input(mul, !side));
  if (gate.input != up.input || gate.bias.rows || up.bias.rows || down.bias.rows || width > DN_MAX_FFN)
    dn_onnx_refuse(m, mul, "its block is too wide, has biases, or reads two inputs");
  d->ffn_width = DN_MAX(d->ffn_width, width);
  tensors[DN_DOWN] = take(m, after.added, down.weights, d->width, width);
  tensors[DN_GATE] = take(m, down.input, gate.weights, width, d->width);
  tensors[DN_UP] = take(m, down.input, up.weights, width, d->width);
  return take_block_norm(m, after, up.input, &tensors[DN_FFN_NORM]);
}

static bool same_heads(const dn_onnx_heads *a, const dn_onnx_heads *b) {
  return a->heads == b->heads && a->kv_heads == b->kv_heads && a->head_size == b->head_size && a->scale == b->scale &&
         a->softcap == b->softcap && a->window == b->window && a->cos == b->cos && a->sin == b->sin &&
         a->interleaved == b->interleaved && a->channels == b->channels;
}

static stream take_attention(const dn_onnx_match *m, stream after, dn_tensor *tensors, dn_onnx_heads *heads) {
  uint32_t width = m->result->description.width;
  dn_onnx_linear out = dn_onnx_projection(m, after.added);
  dn_onnx_attention a = dn_onnx_attention_of(m, out.input);
  if (heads->heads && !same_heads(heads, &a.heads))
    dn_onnx_refuse_value(m, out.input, "it differs from the next layer's");
  *heads = a.heads;
  tensors[DN_OUT] = take(m, after.added, out.weights, width, heads->heads * heads->head_size);
  tensors[DN_OUT_BIAS] = take(m, after.added, out.bias, 1, width);
  for (uint32_t i = 0; i < 3; i++) {
    uint32_t rows = (i ? heads->kv_heads : heads->heads) * heads->head_size;
    if (a.qkv[i].input != a.qkv[0].input) dn_onnx_refuse_value(m, out.input, "Q, K and V must have one input");
    tensors[DN_Q + i] = take(m, out.input, a.qkv[i].weights, rows, width);
    tensors[DN_Q_BIAS + i] = take(m, out.input, a.qkv[i].bias, 1, rows);
    if (i < 2 && a.gains[i])
      tensors[DN_Q_NORM + i] = take_gains(m, out.input, a.gains[i], a.epsilons[i], heads->head_size);
  }
  return take_block_norm(m, after, a.qkv[0].input, &tensors[DN_ATTN_NORM]);
}

// An export may give its head only the last tokens. The engine picks its own.
static const dn_onnx_value *all_tokens(const dn_onnx_value *value) {
  if (dn_onnx_maker(value, "Unsqueeze")) value = value->node->inputs[0];
  bool picks = dn_onnx_number(dn_onnx_maker(value, "Gather"), "axis", 0) == 1 ||
               dn_onnx_is_integer(dn_onnx_input(dn_onnx_maker(value, "Slice"), 3), 1);
  return picks ? value->node->inputs[0] : value;
}

static bool same_address(dn_address a, dn_address b) { return a.file == b.file && a.offset == b.offset; }

static bool same_tensor(const dn_tensor *a, const dn_tensor *b) {
  bool same = a->type == b->type && a->column_step == b->column_step && a->signed_codes == b->signed_codes;
  for (dn_part part = 0; part < DN_PART_COUNT; part++)
    same &= same_address(dn_part_address(a, part), dn_part_address(b, part)) &&
            dn_part_bytes(a, part) == dn_part_bytes(b, part);
  return same;
}

bool dn_onnx_describe(const dn_onnx_match *m, dn_arena *arena, dn_onnx_heads *heads) {
  dn_description *d = &m->result->description;
  if (!dn_onnx_check_nodes(m)) return false;
  for (const dn_onnx_node *node = m->graph->nodes; node; node = node->next) d->layer_count += dn_onnx_attends(node);
  const dn_onnx_value *logits = m->graph->logits;
  dn_onnx_linear head = dn_onnx_projection(m, logits);
  d->width = head.weights.cols;
  d->vocabulary = head.weights.rows;
  if (head.bias.rows) dn_onnx_refuse_value(m, logits, "the head has a bias");
  if (!d->layer_count || d->layer_count > DN_MAX_LAYERS || d->width > DN_MAX_WIDTH || d->vocabulary > DN_MAX_VOCABULARY)
    dn_onnx_refuse_value(m, logits, "the model has no layers, or is too large");
  if (m->err->status) return false;
  if (!(d->layers = dn_arena_alloc(arena, d->layer_count, sizeof *d->layers))) return dn_out_of_memory(m->err);

  stream at = take_norm(m, all_tokens(head.input), &d->output_norm);
  for (uint32_t i = d->layer_count; i-- && !m->err->status;) {
    d->layers[i].kv_layer = i;
    at = take_attention(m, take_feed_forward(m, at, d->layers[i].tensors), d->layers[i].tensors, heads);
  }
  if (at.added) dn_onnx_refuse_value(m, at.added, "a decoder adds nothing to its embedding");
  d->embedding = take(m, at.before, dn_onnx_embedding(m, at.before), d->vocabulary, d->width);
  if (!same_tensor(&head.weights, &d->embedding)) d->head = take(m, logits, head.weights, d->vocabulary, d->width);
  if (m->err->status) return false;

  bool slides = heads->window > 0 && heads->window < d->max_context;
  d->window = slides ? (uint32_t)heads->window : 0;
  d->embedding_scale = d->block_scale = d->logit_scale = 1;
  d->kind_count = 1;
  d->kinds[0] = (dn_attention_kind){
      heads->heads, heads->kv_heads, heads->head_size, slides, .scale = (float)heads->scale, (float)heads->softcap};
  return true;
}
