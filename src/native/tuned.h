// The winners of `dunlin tune` on disk: a file for each adapter, driver and tier in the user's cache folder.
#pragma once

#include "ops/winners.h"

// They lie in `storage`, which starts empty and is the caller's to free. A file that is missing, is damaged or was
// made for other tables gives none.
dn_winners dn_load_winners(const dn_caps *caps, dn_buf *storage);
// Adds one to the file, in place of any with its key.
bool dn_store_winner(const dn_caps *caps, dn_winner winner, dunlin_error *err);
