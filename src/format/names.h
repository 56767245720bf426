// Checks on a file's name and first bytes, for the loader and for hosts that fetch files.
#pragma once

#include "base/strings.h"

// Refuses a web page or a Git LFS pointer that stands in for a file. `head` is any start of that file.
bool dn_check_stand_in(dn_str head, dunlin_error *err);

// Whether `name` is a relative path that stays inside its folder on every system.
bool dn_name_stays_inside(dn_str name);

// Reads the end of "model-00002-of-00003.gguf". `part` counts from 1; `stem` is the length of "model".
bool dn_name_split(const char *name, size_t *stem, uint32_t *part, uint32_t *parts);

// The length of a name's folder, with its slash.
size_t dn_name_folder(const char *name);
// The same, given that length, less a last folder `onnx`: transformers.js keeps an export's text files above it.
size_t dn_name_export_root(const char *name, size_t folder);
