// The suite's cases for the recurrent mixers.
#include "check/recurrent.h"
#include "check/walk.h"

static const dn_recurrence nets[] = {
    // taps, key heads, value heads, key size, value size
    {4, 1, 2, 128, 128}, {4, 3, 6, 48, 32}, {2, 2, 6, 16, 80},
    {3, 5, 5, 80, 48},   {8, 1, 4, 64, 16}, {4, 1, 1, 208, 256},
};
enum { USUAL_NETS = 4 };

static bool try_case(walk *w, dn_recurrent_case c) {
  const dn_recurrence *d = &c.shape.sizes;
  if (!dn_fit_recurrent(w->caps, &c.shape, &c.variant) || !is_mine(w)) return true;
  dn_buf name = {0};
  const dn_recurrent_variant *v = &c.variant;
  if (c.shape.mixer == DN_SHORT_CONV)
    dn_buf_printf(&name, "recurrent/short %u over %u: %u channels", v->chunk, v->short_threads, c.shape.width);
  else if (c.stepwise)
    dn_buf_printf(&name, "recurrent/step over %u", v->step_threads);
  else
    dn_buf_printf(&name, "recurrent/%s %ux%u over %u", v->matrix ? "matrix" : "threads", v->chunk, v->columns,
                  v->workers);
  if (c.shape.mixer == DN_DELTA_NET)
    dn_buf_printf(&name, ": %u/%u heads of %ux%u", d->value_heads, d->key_heads, d->key_size, d->value_size);
  dn_buf_printf(&name, ", %u taps, %u tokens, to %s%s", d->taps, c.runs->count, dn_form_name(c.form),
                c.magnitude ? ", large values" : "");
  dn_verdict verdict;
  dn_trial trial = {w->suite->gpu, w->suite->seed + w->cases};
  return report(w, dn_check_recurrent(&trial, &c, &verdict, w->err), &name, verdict);
}

// A run of several chunks with a checkpoint anywhere; one that starts a sequence and ends at a chunk's edge; one
// shorter than the convolution; and a single token.
static dn_recurrent_case ragged(walk *w, const dn_recurrent_variant *v, dn_recurrent_shape shape) {
  dn_recurrent_case c = {*v, shape, .parts = 1 + draw(w, 2)};
  const uint32_t positions[] = {1 + draw(w, 20), 0, 1 + draw(w, 4), 7};
  const uint32_t counts[] = {3 * v->chunk + draw(w, v->chunk), v->chunk - 1 + draw(w, 3), 2, 1};
  for (uint32_t s = 0; s < DN_CASE_RUNS; s++) {
    c.runs[s].position = positions[s];
    c.runs[s].count = counts[s];
    c.runs[s].checkpoint_after = s % 2 ? 0 : 1 + draw(w, counts[s] - 1);
    c.runs[s].moves = !draw(w, 3);
  }
  c.form = dn_choose_form(w->caps, draw(w, 2) ? 1 : 64, draw(w, 2));
  if (draw(w, 2)) c.magnitude = 1e5;
  return c;
}

static dn_recurrent_case of_net(walk *w, const dn_recurrent_variant *v, dn_recurrence sizes) {
  sizes.tiled = draw(w, 2);
  sizes.rates = draw(w, 2);
  return ragged(w, v, (dn_recurrent_shape){DN_DELTA_NET, sizes, .epsilon = 1e-6F});
}

static bool try_variant(walk *w, const dn_recurrent_variant *v, uint32_t *turn) {
  static const uint32_t widths[] = {70, 528, 32, 4100};
  dn_suite_depth depth = w->suite->depth;
  size_t choices = depth == DN_SUITE_FULL ? DN_COUNT(nets) : USUAL_NETS;
  bool last_resort = v == &dn_recurrent_variants[dn_recurrent_variant_count - 1]; // and quick to compile
  for (size_t i = 0; i < (depth == DN_SUITE_BRIEF && !last_resort ? 1 : choices); i++) {
    dn_recurrence sizes = nets[++*turn % choices];
    dn_recurrent_case stepwise = of_net(w, v, sizes);
    stepwise.stepwise = true;
    dn_recurrent_shape convolution = {DN_SHORT_CONV, {sizes.taps}, widths[draw(w, DN_COUNT(widths))]};
    if (!try_case(w, of_net(w, v, sizes)) || !try_case(w, stepwise) || !try_case(w, ragged(w, v, convolution)))
      return false;
  }
  // No drift, in a head that hardly forgets.
  dn_recurrent_case c = of_net(w, v, (dn_recurrence){4, 1, 1, 32, 32});
  c.runs->count = 2000;
  return depth == DN_SUITE_BRIEF || try_case(w, c);
}

bool dn_check_recurrences(const dn_suite *suite, dunlin_error *err) {
  walk w = {suite, dn_gpu_caps(suite->gpu), .err = err};
  uint32_t turn = draw(&w, USUAL_NETS);
  for (size_t i = 0; i < dn_recurrent_variant_count; i++)
    if (wanted(&w, dn_recurrent_variants[i].classes) && !try_variant(&w, &dn_recurrent_variants[i], &turn))
      return false;
  return true;
}
