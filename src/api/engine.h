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
  dn_lexicon *lexicon; // once a request has had a constraint
};

// Checks the options against the model, and fills in the defaults that need no GPU.
bool dn_resolve_options(const dunlin_model *model, const dunlin_engine_options *options, dn_decoder_options *resolved,
                        dunlin_error *err);
// The host then feeds the weights, until dn_engine_loaded. It should set `core.clock`.
dunlin_engine *dn_engine_for(const dunlin_model *model, dn_gpu *gpu, const dn_decoder_options *options,
                             uint64_t entropy, dunlin_error *err);
// Sets up the options' speculation. The host then feeds a draft's weights too, until dn_decoder_loaded.
bool dn_engine_speculate(dunlin_engine *engine, const dunlin_engine_options *options, dunlin_error *err);
// Leaves the GPU to the host, which closes it afterwards.
void dn_engine_release(dunlin_engine *engine);

dunlin_engine *dn_request_engine(const dunlin_request *request);
