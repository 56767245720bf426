// dunlin serve: OpenAI's API over HTTP.
#include <stdlib.h>
#include <string.h>

#include "cli.h"

// The last part of the model's path: replies do not show the server's folders.
static void name_model(const char *path, char *name, size_t capacity) {
  char copy[4096];
  (void)snprintf(copy, sizeof copy, "%s", path);
  for (size_t end = strlen(copy); end > 1 && !*dn_os_file_name(copy);) copy[--end] = 0;
  (void)snprintf(name, capacity, "%s", dn_os_file_name(copy));
}

bool serve_command(cli *c) {
  server_options options = c->server_options;
  char name[256];
  name_model(c->model_name, name, sizeof name);
  if (!options.name) options.name = name;
  if (!options.api_key) options.api_key = getenv("DUNLIN_API_KEY");
  options.sequences = c->engine_options.sequences;
  // A wrong address or a port in use shows before the slow work.
  server *s = server_open(&options, &c->err);
  bool ok = s && open_model(c) && open_engine(c, 1, 2 * DUNLIN_DEFAULT_CONTEXT) && server_run(s, c->engine, &c->err);
  server_close(s);
  return ok;
}
