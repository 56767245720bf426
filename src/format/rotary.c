// Rotary settings to frequencies, as `transformers` defines each rope type.
#include "format/architecture.h"

#define TURN 6.283185307179586

typedef struct {
  dn_settings settings; // the rope settings: in config.json, an object of their own
  double theta;
  uint32_t context, original_context;
  dn_rotary *rotary;
} rope;

static double positive(const rope *r, dn_name key, double fallback) {
  return dn_setting_number(&r->settings, key, fallback, 1e-6, 1e12);
}

static double factor(const rope *r, double fallback) {
  return positive(r, (dn_name){"rope.scaling.factor", "factor"}, fallback);
}

// Slows pair i by `by` where `kept` is 0 or less, leaves it where that is 1 or more, and blends in between.
static void slow_down(const rope *r, uint32_t i, double by, double kept) {
  kept = fmin(fmax(kept, 0), 1);
  float *frequency = &r->rotary->frequencies[0][i];
  r->rotary->frequencies[1][i] = *frequency = (float)(*frequency * (kept + (1 - kept) / by));
}

static void scale_linear(const rope *r) {
  // In GGUF this is the type when none is named, the factor has an older key, and zero means no scaling.
  double by = dn_setting_number(&r->settings, (dn_name){"rope.scale_linear"}, 0, 0, 1e12);
  by = dn_setting_number(&r->settings, (dn_name){"rope.scaling.factor", "factor"}, r->settings.gguf ? by : DN_REQUIRED,
                         0, 1e12);
  for (uint32_t i = 0; by >= 1e-6 && i < r->rotary->channels / 2; i++) slow_down(r, i, by, 0);
}

// By how many turns a pair makes within the original context: few are slowed, many are kept.
static void scale_llama3(const rope *r) {
  double by = factor(r, DN_REQUIRED), few = positive(r, (dn_name){NULL, "low_freq_factor"}, DN_REQUIRED);
  double many = positive(r, (dn_name){NULL, "high_freq_factor"}, DN_REQUIRED);
  for (uint32_t i = 0; i < r->rotary->channels / 2; i++) {
    double turns = (double)r->original_context * r->rotary->frequencies[0][i] / TURN;
    slow_down(r, i, by, (turns - few) / fmax(many - few, 1e-9));
  }
}

// The index, not a whole number, of the pair that makes so many turns within the original context.
static double pair_that_turns(const rope *r, double turns) {
  return r->rotary->channels * log(r->original_context / (turns * TURN)) / (2 * log(r->theta));
}

// The same idea, but it blends by the pair's index and has a gain.
static void scale_yarn(const rope *r) {
  static const dn_name refused[] = {{"rope.scaling.yarn_log_multiplier", "mscale_all_dim"},
                                    {"rope.scaling.yarn_ext_factor"}};
  dn_settings_refuse(&r->settings, refused, DN_COUNT(refused));
  double by = factor(r, (double)r->context / r->original_context);
  double first = pair_that_turns(r, positive(r, (dn_name){"rope.scaling.yarn_beta_fast", "beta_fast"}, 32));
  double last = pair_that_turns(r, positive(r, (dn_name){"rope.scaling.yarn_beta_slow", "beta_slow"}, 1));
  bool whole = dn_setting_count(&r->settings, (dn_name){NULL, "truncate"}, 1, 0, 1);
  first = fmax(whole ? floor(first) : first, 0);
  last = fmin(whole ? ceil(last) : last, r->rotary->channels - 1);
  for (uint32_t i = 0; i < r->rotary->channels / 2; i++)
    slow_down(r, i, by, 1 - (i - first) / (last == first ? 0.001 : last - first));
  r->rotary->gain *=
      (float)positive(r, (dn_name){"rope.scaling.yarn_attn_factor", "attention_factor"}, 1 + 0.1 * log(fmax(by, 1)));
}

static void scale_longrope(const rope *r) {
  r->rotary->long_after = r->original_context;
  if (r->settings.gguf) return; // its gain is attn_factor, and its divisors are tensors
  double by = fmax(factor(r, (double)r->context / r->original_context), 1);
  r->rotary->gain =
      (float)positive(r, (dn_name){NULL, "attention_factor"}, sqrt(1 + log(by) / log(fmax(r->original_context, 2))));
  for (size_t regime = 0; regime < 2 && !r->settings.err->status; regime++) {
    const char *key = regime ? "long_factor" : "short_factor";
    yyjson_val *list = yyjson_obj_get(r->settings.json, key);
    float divisors[DN_MAX_HEAD_SIZE / 2] = {0};
    uint32_t pairs = r->rotary->channels / 2;
    for (uint32_t i = 0; i < pairs; i++) divisors[i] = (float)yyjson_get_num(yyjson_arr_get(list, i));
    if (yyjson_arr_size(list) == pairs)
      (void)dn_rotary_divide(r->rotary, regime, divisors, r->settings.err);
    else
      dn_error_set(r->settings.err, DUNLIN_ERROR_FORMAT, "%s is not a list of %u numbers", key, pairs);
  }
}

static const struct {
  dn_name name;
  void (*scale)(const rope *r);
} types[] = {
    {{"none", "default"}, NULL},    {{"linear", "linear"}, scale_linear},       {{NULL, "llama3"}, scale_llama3},
    {{"yarn", "yarn"}, scale_yarn}, {{"longrope", "longrope"}, scale_longrope},
};

static void scale(const rope *r, const dn_architecture *architecture) {
  const dn_settings *s = &r->settings;
  dn_name key = {"rope.scaling.type", "rope_type"};
  if (!dn_setting_exists(s, key)) key.json = "type";
  dn_str type = dn_setting_text(s, key, s->gguf ? "linear" : "default");
  if (!s->gguf && architecture->phi_rotary && (dn_str_is(type, "su") || dn_str_is(type, "yarn")))
    type = dn_str_of("longrope");
  for (size_t i = 0; i < DN_COUNT(types); i++) {
    if (!dn_spelling(s, types[i].name) || !dn_str_is(type, dn_spelling(s, types[i].name))) continue;
    if (types[i].scale) types[i].scale(r);
    return;
  }
  (void)dn_settings_fail(s, DUNLIN_ERROR_UNSUPPORTED, "the rope type %.*s is not supported", DN_QUOTE(type));
}

uint32_t dn_rotary_original_context(const dn_settings *settings, double fallback) {
  dn_name key = {"rope.scaling.original_context_length", "original_max_position_embeddings"};
  return dn_setting_count(settings, key, fallback, 1, UINT32_MAX);
}

// A number that config.json may give among the rope settings or, failing that, at its top level.
static double inherited(const rope *r, const dn_settings *top, dn_name key, double fallback, double min, double max) {
  return dn_setting_number(dn_setting_exists(&r->settings, key) ? &r->settings : top, key, fallback, min, max);
}

void dn_describe_rotary(const dn_settings *settings, const dn_architecture *architecture, dn_description *description) {
  static const dn_name refused[] = {{"rope.dimension_sections", "mrope_section"}, {NULL, "full_attention"}};
  dn_rotary *rotary = &description->kinds->rotary;
  rope r = {.settings = *settings, .context = description->max_context, .rotary = rotary};
  r.settings.json = yyjson_obj_get(settings->json, "rope_scaling");
  if (!yyjson_obj_size(r.settings.json)) r.settings.json = yyjson_obj_get(settings->json, "rope_parameters");
  dn_settings_refuse(&r.settings, refused, DN_COUNT(refused));
  r.theta = inherited(&r, settings, (dn_name){"rope.freq_base", "rope_theta"}, 10000, 2, 1e12);
  // For this one the top level wins, and Phi's always has it.
  bool phi = architecture->phi_rotary && !settings->gguf;
  r.original_context =
      dn_rotary_original_context(settings, phi ? 4096 : dn_rotary_original_context(&r.settings, r.context));

  double part = inherited(&r, settings, (dn_name){NULL, "partial_rotary_factor"}, 1, 0, 1);
  if (part != 1 && !phi)
    (void)dn_settings_fail(settings, DUNLIN_ERROR_UNSUPPORTED, "partial_rotary_factor is not supported in a %s model",
                           description->architecture);
  rotary->channels = dn_setting_count(settings, (dn_name){"rope.dimension_count"},
                                      floor(description->kinds->head_size * part), 0, description->kinds->head_size);
  if (!rotary->channels || rotary->channels % 2)
    (void)dn_settings_fail(settings, DUNLIN_ERROR_UNSUPPORTED, "rotary over %u channels is not supported",
                           rotary->channels);
  rotary->interleaved = settings->gguf && architecture->permuted;
  rotary->gain = (float)positive(&r, (dn_name){"rope.scaling.attn_factor"}, 1);
  for (uint32_t i = 0; i < rotary->channels / 2; i++)
    rotary->frequencies[0][i] = rotary->frequencies[1][i] = (float)pow(r.theta, -2.0 * i / rotary->channels);
  scale(&r, architecture);
}

bool dn_rotary_divide(dn_rotary *rotary, size_t regime, const float *divisors, dunlin_error *err) {
  for (uint32_t i = 0; i < rotary->channels / 2; i++) {
    if (!(divisors[i] >= 1e-6F && isfinite(divisors[i])))
      return dn_fail(err, DUNLIN_ERROR_FORMAT, "rotary factor %u is %g, not a positive number", i, divisors[i]);
    rotary->frequencies[regime][i] /= divisors[i];
  }
  return true;
}
