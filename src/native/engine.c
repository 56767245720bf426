// The calls that wait: they drive the core with reads from files and with dn_gpu_wait.
#include "api/engine.h"
#include "native/files.h"
#include "native/gpu.h"
#include "native/tuned.h"
#include "os/os.h"

static bool load_weights(dn_decoder *decoder, const dunlin_model *model, dunlin_progress progress, dunlin_error *err) {
  dn_gpu *gpu = decoder->ops.gpu;
  dn_uploader *uploader = &decoder->uploader;
  for (; dn_ops_check(&decoder->ops, err); dn_gpu_poll(gpu)) {
    dn_range range;
    void *to = dn_upload_next(uploader, &range);
    if (to) {
      if (!dn_files_read(model->files, range, to, err)) return false;
      dn_upload_commit(uploader);
      if (progress.report) progress.report(progress.user, "weights", uploader->bytes_done, uploader->bytes);
    } else if (dn_decoder_loaded(decoder)) {
      return true;
    } else {
      dn_gpu_wait(gpu);
    }
  }
  return false;
}

static bool load(dunlin_engine *engine, const dunlin_engine_options *options, dunlin_error *err) {
  dn_engine *core = &engine->core;
  core->clock = dn_os_seconds;
  return dn_engine_speculate(engine, options, err) &&
         load_weights(&core->decoder, engine->model, options->progress, err) &&
         (!options->draft || load_weights(core->speculator.draft, options->draft, options->progress, err));
}

// `tier` becomes the one that was tried.
static dunlin_engine *open_in_tier(const dunlin_model *model, const dunlin_engine_options *options,
                                   const dn_decoder_options *resolved, dunlin_tier *tier, dunlin_error *err) {
  dn_gpu *gpu = dn_native_gpu((dn_gpu_options){options->adapter, *tier, options->checks, options->profile}, err);
  if (!gpu) return NULL;
  *tier = dn_gpu_caps(gpu)->tier;
  dn_buf file = {0};
  dn_decoder_options tuned = *resolved;
  tuned.winners = dn_load_winners(dn_gpu_caps(gpu), &file);
  dunlin_engine *engine = dn_engine_for(model, gpu, &tuned, dn_os_random(), err);
  dn_buf_free(&file);
  if (engine && load(engine, options, err)) return engine;
  dn_engine_release(engine);
  dn_gpu_close(gpu);
  return NULL;
}

dunlin_engine *dunlin_engine_open(const dunlin_model *model, const dunlin_engine_options *given, dunlin_error *err) {
  dunlin_engine_options options = given ? *given : (dunlin_engine_options){0};
  dn_decoder_options resolved;
  if (!dn_resolve_options(model, &options, &resolved, err)) return NULL;
  resolved.plans_on_demand = resolved.sequences == 1 && !resolved.shaders.receive; // a server should never stall
  dunlin_tier tier = options.tier;
  dunlin_error failure;
  dunlin_engine *engine = open_in_tier(model, &options, &resolved, &tier, &failure);
  // Subgroup matrices are a draft of WGSL, which another version of Dawn or of a driver may not compile.
  if (!engine && failure.status == DUNLIN_ERROR_GPU && !options.tier && tier == DUNLIN_TIER_MATRIX) {
    dunlin_error notice;
    dn_error_set(&notice, DUNLIN_ERROR_GPU, "using the subgroup tier, because the matrix tier failed: %s",
                 failure.message);
    tier = DUNLIN_TIER_SUBGROUP;
    if ((engine = open_in_tier(model, &options, &resolved, &tier, &failure))) engine->notice = notice;
  }
  if (!engine) dn_fail_as(err, &failure);
  return engine;
}

void dunlin_engine_close(dunlin_engine *engine) {
  if (!engine) return;
  dn_gpu *gpu = engine->gpu;
  dn_engine_release(engine);
  dn_gpu_close(gpu);
}

bool dunlin_request_next(dunlin_request *request, dunlin_event *event, dunlin_error *err) {
  for (bool arrived; dunlin_request_poll(request, event, &arrived, err); dn_gpu_wait(dn_request_engine(request)->gpu))
    if (arrived) return true;
  return false;
}

bool dunlin_engine_wait(dunlin_engine *engine, double seconds, dunlin_error *err) {
  dn_engine *core = &engine->core;
  bool ok = dn_engine_advance(core, err);
  if (ok && !core->news && core->scheduler.jobs) {
    core->awaited = true;
    dn_gpu_wait_for(engine->gpu, seconds > 0 ? (uint64_t)(DN_MIN(seconds, 1e6) * 1e9) : 0);
    ok = dn_engine_advance(core, err);
  }
  core->news = false;
  return ok;
}

bool dunlin_evaluate(dunlin_engine *engine, const uint32_t *ids, size_t count, dunlin_logits_fn receive, void *user,
                     dunlin_error *err) {
  dn_engine *core = &engine->core;
  if (core->scheduler.jobs) return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "cannot evaluate while a request is running");
  if (!dn_engine_accepts(core, ids, count, err)) return false;
  dn_evaluation evaluation = {ids, count};
  for (size_t position = 0; position < count; position++) {
    if (position == evaluation.end) dn_evaluation_request(core, &evaluation);
    const float *logits;
    while (!(logits = dn_evaluation_row(core, &evaluation, position))) {
      if (!dn_ops_check(&core->decoder.ops, err)) return false;
      dn_gpu_wait(engine->gpu);
    }
    if (!receive(user, position, logits)) break;
  }
  return true;
}
