// Who may ask. Without these checks any web page could use a server on loopback: directly, or through a name of its
// own that it points at 127.0.0.1.
#pragma once

#include "server.h"

// Each takes a header's value, or NULL if the request has none. `exposed`: the server listens beyond loopback.
bool host_allowed(const server_options *options, bool exposed, const char *host);
bool origin_allowed(const server_options *options, const char *origin, const char *host);
bool key_accepted(const server_options *options, const char *authorization);
