// Which model of a repository "hf:owner/name[:QUANT]" means.
#pragma once

#include "base/base.h"

// `paths` lists the repository's files, each ended by a NUL; `quant` may be NULL. Sets *file to one of those paths, or
// to NULL if the repository's folder is the model.
bool dn_choose_model(dn_str paths, const char *quant, const char **file, dunlin_error *err);
