// shaders_probe MODEL KV TIER VENDOR...: prints an engine's shaders on a described GPU of each vendor, which it
// composes and does not compile. Each starts with a comment that names it, and ends with a form feed.
#include <stdio.h>
#include <string.h>

#include "api/engine.h"
#include "gpu/caps.h"

static void print(void *user, const char *file, const char *constants, const char *wgsl) {
  (void)user;
  printf("// %s %s\n%s\f", file, constants, wgsl);
}

static bool compose(const dunlin_model *model, const char *kv, dunlin_tier tier, const char *vendor,
                    dunlin_error *err) {
  dn_caps caps = {{.kind = "discrete", .f16 = true},
                  .packed_dot = true,
                  .max_threads = 1024,
                  .workgroup_memory = 32768,
                  .max_binding = 1U << 30};
  (void)snprintf(caps.adapter.vendor, sizeof caps.adapter.vendor, "%s", vendor);
  dn_caps_offer_subgroups(&caps, 32, 32);
  dn_decoder_options resolved;
  if (!dn_caps_hold_to_tier(&caps, tier, err) ||
      !dn_resolve_options(model, &(dunlin_engine_options){.kv = kv, .shaders = {print}}, &resolved, err))
    return false;
  dn_decoder decoder;
  bool ok = dn_decoder_create(&decoder, NULL, &caps, &model->description, &resolved, err);
  dn_decoder_free(&decoder);
  return ok;
}

int main(int argc, char **argv) {
  if (argc < 5) return 2;
  dunlin_error err;
  dunlin_tier tier = strcmp(argv[3], "baseline") == 0 ? DUNLIN_TIER_BASELINE : DUNLIN_TIER_SUBGROUP;
  dunlin_model *model = dunlin_model_open(argv[1], NULL, &err);
  bool ok = model != NULL;
  for (int i = 4; ok && i < argc; i++) ok = compose(model, argv[2], tier, argv[i], &err);
  if (!ok) (void)fprintf(stderr, "%s\n", err.message);
  dunlin_model_close(model);
  return !ok;
}
