// Models named "hf:owner/name[:QUANT]".
#pragma once

#include "native/files.h"

bool dn_hub_is_name(const char *name);

// Loads the model from the cache, and first fetches the files that the loader asks for and the cache lacks. Without
// `update`, a complete cached copy is used with no network. `path`, if not NULL, is given the local file or folder.
bool dn_hub_load(const char *name, bool update, const dunlin_model_options *options, dn_loaded *loaded, dn_buf *path,
                 dunlin_error *err);
