// Opening a GPU on this machine.
#pragma once

#include "gpu/gpu.h"

// dn_gpu_open, with compiled shaders kept in the user's cache folder, and with the build's own Vulkan drivers as a
// last resort.
dn_gpu *dn_native_gpu(dn_gpu_options options, dunlin_error *err);
