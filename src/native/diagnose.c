// The calls that look at the GPU's work: checks and profiles.
#include <stdlib.h>

#include "api/engine.h"
#include "check/suite.h"
#include "native/gpu.h"

bool dunlin_check(const dunlin_engine_options *given, bool full, dunlin_check_fn receive, void *user,
                  dunlin_error *err) {
  dunlin_engine_options options = given ? *given : (dunlin_engine_options){0};
  dn_suite suite = {dn_native_gpu((dn_gpu_options){options.adapter, options.tier, options.checks}, err),
                    1,
                    full ? DN_SUITE_FULL : DN_SUITE_SAMPLE,
                    .own_class = !full,
                    .receive = receive,
                    user};
  bool ok = suite.gpu && dn_check_matmuls(&suite, err) && dn_check_mixtures(&suite, err) &&
            dn_check_attentions(&suite, err) && dn_check_recurrences(&suite, err);
  dn_gpu_close(suite.gpu);
  return ok;
}

bool dunlin_profile_start(dunlin_engine *engine, dunlin_error *err) {
  dn_ops *ops = &engine->core.decoder.ops;
  if (!ops->caps.timestamps)
    return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "profiling needs an engine that was opened with the option `profile`");
  free(ops->profile);
  ops->profile = calloc(1, sizeof *ops->profile);
  return ops->profile || dn_out_of_memory(err);
}

bool dunlin_profile_finish(dunlin_engine *engine, dunlin_dispatch_fn receive, void *user, dunlin_error *err) {
  dn_ops *ops = &engine->core.decoder.ops;
  dn_profile *profile = ops->profile;
  if (!profile) return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "no profile was started");
  ops->profile = NULL;
  const uint64_t *times = profile->whole ? dn_rig_timers(ops, profile->whole) : NULL;
  for (size_t i = 0; times && i < profile->whole; i++) {
    dunlin_dispatch *dispatch = &profile->dispatches[i];
    dispatch->start = (double)(times[2 * i] - times[0]) / 1e9;
    dispatch->duration = (double)(times[2 * i + 1] - times[2 * i]) / 1e9;
    receive(user, dispatch);
  }
  free(profile);
  return dn_ops_check(ops, err);
}
