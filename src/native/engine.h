// The part of dunlin_engine_open that follows dn_engine_for.
#pragma once

#include "api/engine.h"
#include "base/clock.h"


// Sets up speculation and a clock, reads the weights, and waits for the kernels.
bool dn_engine_load(dunlin_engine *engine, const dunlin_engine_options *options, dunlin_error *err);
