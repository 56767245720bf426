// Rotary settings to frequencies, as `transformers` defines each rope type.
#include "format/architecture.h"

static const dn_name partial = {NULL, "partial_rotary_factor"};

typedef struct {
  dn_settings settings; // the rope settings: in config.json, an object of their own
  double theta;
  uint32_t context, original_context;
  const dn_family *family;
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
    double turns = (double)r->original_context * r->rotary->frequencies[0][i] / DN_TURN;
    slow_down(r, i, by, (turns - few) / fmax(many - few, 1e-9));
  }
}

// The index, not a whole number, of the pair that makes so many turns within the original context.
static double pair_that_turns(const rope *r, double turns) {
  return r->rotary->channels * log(r->original_context / (turns * DN_TURN)) / (2 * log(r->theta));
}

static double yarn_gain(const rope *r, double by) {
  double growth = 0.1 * log(fmax(by, 1));
  double above = dn_setting_number(&r->settings, (dn_name){NULL, "mscale"}, !!r->settings.gguf, 0, 1e3);
  double below =
      dn_setting_number(&r->settings, (dn_name){"rope.scaling.yarn_log_multiplier", "mscale_all_dim"}, 0, 0, 1e3);
  return positive(r, (dn_name){"rope.scaling.yarn_attn_factor", "attention_factor"},
                  above && below ? (1 + above * growth) / (1 + below * growth) : 1 + growth);
}

// The same idea, but it blends by the pair's index and has a gain.
static void scale_yarn(const rope *r) {
  dn_settings_refuse(&r->settings, &(dn_name){"rope.scaling.yarn_ext_factor"}, 1);
  double by = factor(r, (double)r->context / r->original_context);
  double first = pair_that_turns(r, positive(r, (dn_name){"rope.scaling.yarn_beta_fast", "beta_fast"}, 32));
  double last = pair_that_turns(r, positive(r, (dn_name){"rope.scaling.yarn_beta_slow", "beta_slow"}, 1));
  bool whole = dn_setting_flag(&r->settings, (dn_name){NULL, "truncate"},
                               !r->settings.gguf || r->family->rope != DN_ROPE_UNROUNDED);
  first = fmax(whole ? floor(first) : first, 0);
  last = fmin(whole ? ceil(last) : last, r->rotary->channels - 1);
  for (uint32_t i = 0; i < r->rotary->channels / 2; i++)
    slow_down(r, i, by, 1 - (i - first) / (last == first ? 0.001 : last - first));
  r->rotary->gain *= (float)yarn_gain(r, by);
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

// Only the first pairs turn, but at the frequencies and with the partners that they have among all channels.
static void scale_proportional(const rope *r) {
  double part = dn_setting_number(&r->settings, partial, 1, 0, 1), by = factor(r, 1);
  for (uint32_t i = 0; i < r->rotary->channels / 2; i++)
    slow_down(r, i, i + 1 <= part * r->rotary->channels / 2 ? by : INFINITY, 0);
}

static const struct {
  dn_name name;
  void (*scale)(const rope *r);
} types[] = {
    {{"none", "default"}, NULL},
    {{"linear", "linear"}, scale_linear},
    {{NULL, "llama3"}, scale_llama3},
    {{"yarn", "yarn"}, scale_yarn},
    {{"longrope", "longrope"}, scale_longrope},
    {{NULL, "proportional"}, scale_proportional},
};

static dn_str type_of(const rope *r) {
  const dn_settings *s = &r->settings;
  dn_name key = {"rope.scaling.type", "rope_type"};
  if (!dn_setting_exists(s, key)) key.json = "type";
  dn_str type = dn_setting_text(s, key, s->gguf ? "linear" : "default");
  bool older = !s->gguf && r->family->rope == DN_ROPE_PHI && (dn_str_is(type, "su") || dn_str_is(type, "yarn"));
  return older ? dn_str_of("longrope") : type;
}

static void scale(const rope *r) {
  const dn_settings *s = &r->settings;
  dn_str type = type_of(r);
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

// config.json's rope settings: rope_scaling, or else rope_parameters. With two rotaries, that holds an object for each
// type of layer; or, in older files, it is about the layers that see everything.
static yyjson_val *rope_object(const dn_settings *s, const dn_family *family, bool local, const char *key) {
  yyjson_val *object = dn_setting_object(s, key);
  if (family->rope != DN_ROPE_TWO) return object;
  yyjson_val *global = yyjson_obj_get(object, "full_attention");
  return local ? yyjson_obj_get(object, "sliding_attention") : global ? global : object;
}

static uint32_t count_channels(const rope *r, const dn_settings *top, bool local, uint32_t head_size) {
  double part = dn_setting_number(dn_setting_exists(&r->settings, partial) ? &r->settings : top, partial, 1, 0, 1);
  if (dn_str_is(type_of(r), "proportional")) part = 1;
  if (part != 1 && r->family->rope != DN_ROPE_PHI && r->family->rope != DN_ROPE_SECTIONS)
    (void)dn_settings_fail(top, DUNLIN_ERROR_UNSUPPORTED, "%s is not supported in a %s model", partial.json,
                           r->family->name.gguf);
  dn_name key = {local ? "rope.dimension_count_swa" : "rope.dimension_count"};
  uint32_t channels = dn_setting_count(top, key, floor(head_size * part), 0, head_size);
  if (!channels || channels % 2)
    (void)dn_settings_fail(top, DUNLIN_ERROR_UNSUPPORTED, "rotary over %u channels is not supported", channels);
  return channels;
}

void dn_describe_rotary(const dn_outline *outline, bool local, dn_attention_kind *kind) {
  const dn_settings *top = outline->settings;
  const dn_family *family = outline->family;
  dn_rotary *rotary = &kind->rotary;
  local = local && family->rope == DN_ROPE_TWO;
  dn_settings newer = dn_settings_in(top, rope_object(top, family, local, "rope_parameters"));
  dn_settings older = dn_settings_in(top, rope_object(top, family, local, "rope_scaling"));
  rope r = {older.json ? older : newer, .context = outline->description->max_context, .family = family,
            .rotary = rotary};
  if (top->gguf && !local) r.settings = *top; // GGUF's scaling is for the other layers alone
  dn_settings_refuse(&r.settings, &(dn_name){NULL, "full_attention"}, 1);
  if (family->rope != DN_ROPE_SECTIONS)
    dn_settings_refuse(&r.settings, &(dn_name){"rope.dimension_sections", "mrope_section"}, 1);

  dn_name theta = {"rope.freq_base", "rope_theta"}, local_theta = {"rope.freq_base_swa", "rope_local_base_freq"};
  r.theta = dn_setting_number(top, local ? local_theta : theta, 10000, 2, 1e12);
  if (family->rope == DN_ROPE_TWO) r.theta = dn_setting_number(&newer, theta, r.theta, 2, 1e12);
  r.theta = dn_setting_number(&r.settings, theta, r.theta, 2, 1e12);
  // For this one the top level wins, and Phi's always has it.
  bool phi = family->rope == DN_ROPE_PHI && !top->gguf;
  r.original_context = dn_rotary_original_context(top, phi ? 4096 : dn_rotary_original_context(&r.settings, r.context));

  rotary->channels = count_channels(&r, top, local, kind->head_size);
  rotary->interleaved = top->gguf && family->permuted;
  rotary->gain = (float)positive(&r, (dn_name){"rope.scaling.attn_factor"}, 1);
  for (uint32_t i = 0; i < rotary->channels / 2; i++)
    rotary->frequencies[0][i] = rotary->frequencies[1][i] = (float)pow(r.theta, -2.0 * i / rotary->channels);
  scale(&r);
  if (family->rope != DN_ROPE_GROWING) return;
  kind->query_growth = (float)dn_setting_number(
      &r.settings, (dn_name){"attention.temperature_scale", "llama_4_scaling_beta"}, 0, 0, 1e3);
  kind->growth_period = r.original_context;
}

bool dn_rotary_divide(dn_rotary *rotary, size_t regime, const float *divisors, dunlin_error *err) {
  for (uint32_t i = 0; i < rotary->channels / 2; i++) {
    if (!(divisors[i] >= 1e-6F && isfinite(divisors[i])))
      return dn_fail(err, DUNLIN_ERROR_FORMAT, "rotary factor %u is %g, not a positive number", i, divisors[i]);
    rotary->frequencies[regime][i] /= divisors[i];
  }
  return true;
}
