// A checkpoint's files on this machine, open for reading.
#pragma once

#include "format/description.h"

typedef struct dn_files dn_files;

// Reads the whole range into `to`. Several threads may call it at once.
bool dn_files_read(const dn_files *files, dn_range range, void *to, dunlin_error *err);
