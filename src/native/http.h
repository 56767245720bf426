// GET requests, on libcurl.
#pragma once

#include "base/base.h"

typedef struct {
  const char *url;
  const char *token; // or NULL. It goes to the URL's own scheme, host and port, and to no other on a redirect
  uint64_t from;     // the first byte wanted
  // Takes the next bytes of a successful reply's body. The first start at `from`, or at zero if `whole`.
  bool (*receive)(void *user, bool whole, dn_str bytes, dunlin_error *err);
  void *user;
  dn_buf *next_page; // if not NULL, is given the URL of the reply's Link with rel="next"

  long status; // of the reply, or zero if none came
} dn_http_get;

// Connections that successive requests reuse.
typedef struct dn_http dn_http;

dn_http *dn_http_new(dunlin_error *err);
void dn_http_free(dn_http *http);
// Fails on any status but 200 and 206.
bool dn_http_run(dn_http *http, dn_http_get *get, dunlin_error *err);
// Appends a path, percent-encoded but for its slashes.
void dn_http_add_path(dn_buf *url, const char *path);
