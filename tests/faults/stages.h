// Work done through the public API, in stages that faults are injected into.
#pragma once

#include "dunlin.h"

typedef struct {
  const char *name; // of the model
  dunlin_engine_options options;
  dunlin_model *model;
  dunlin_engine *engine;
  uint64_t results; // a stage adds a hash of each of its own, in any order
  dunlin_error err;
} world;

typedef struct {
  const char *name;
  enum { NEEDS_NOTHING, NEEDS_MODEL, NEEDS_ENGINE } needs;
  bool (*run)(world *w); // it closes what it opens
} stage;

// NULL if there is none.
const stage *stage_named(const char *name);
