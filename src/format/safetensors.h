// The header of a safetensors file: a little-endian u64 length, then that much JSON, then the data.
#pragma once

#include "format/table.h"

// How many bytes the header has, the length included. `head` is the file's first eight, or all of a shorter one.
bool dn_safetensors_header_size(dn_str head, uint64_t file_size, size_t *size, dunlin_error *err);
// Adds the tensors of a whole header to `table`, as those of file number `file`.
bool dn_safetensors_list(dn_str header, uint32_t file, uint64_t file_size, dn_table *table, dunlin_error *err);
