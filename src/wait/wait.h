// Blocking until the GPU has done something, which the core never does. Failure is sticky, and ends each wait.
#pragma once

#include "ops/upload.h"

bool dn_wait_compiled(const dn_ops *ops, dunlin_error *err);
// The contents of a buffer that is being read back, or NULL.
const void *dn_wait_mapped(const dn_ops *ops, const dn_buffer *readback);
// Runs an uploader until it is done, from files that lie in memory.
void dn_wait_uploaded(dn_uploader *uploader, const void *const *files);
