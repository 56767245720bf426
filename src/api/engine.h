// What stands behind the public dunlin_engine and dunlin_request, without the waiting: that is the host's.
#pragma once

#include "api/model.h"
#include "engine/engine.h"

struct dunlin_engine {
  const dunlin_model *model;
  dn_gpu *gpu; // the host's
  dn_engine core;
  uint64_t entropy; // from the host, for requests that name no seed
  dunlin_error notice;
};

// Checks the options against the model, and fills in the defaults that need no GPU.
bool dn_resolve_options(const dunlin_model *model, const dunlin_engine_options *options, dn_decoder_options *resolved,
                        dunlin_error *err);
// The host then feeds the weights, until dn_engine_loaded.
dunlin_engine *dn_engine_for(const dunlin_model *model, dn_gpu *gpu, const dn_decoder_options *options,
                             uint64_t entropy, dunlin_error *err);
// Leaves the GPU to the host, which closes it afterwards.
void dn_engine_release(dunlin_engine *engine);

dunlin_engine *dn_request_engine(const dunlin_request *request);
// Advances the engine, and gives the request's next event if it has one by now.
bool dn_request_poll(dunlin_request *request, dunlin_event *event, bool *arrived, dunlin_error *err);
