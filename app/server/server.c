// Listening, the engine's loop, and draining.
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "http.h"

enum {
  SPARE_CONNECTIONS = 64, // accepted past the limit, to be told so
  STACK_BYTES = 8 << 20,  // a chat template recurses
};

// ---- Listening ----

static bool open_listener(server *s, intptr_t *listener, dunlin_error *err) {
  const server_options *o = &s->options;
  uint16_t port = (uint16_t)o->port;
  dn_os_address address;
  const char *problem = dn_os_find_address(o->host, port, &address);
  if (problem) return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "--host: cannot find '%s': %s", o->host, problem);
  s->exposed = !address.loopback;
  if (s->exposed && !o->api_key && !o->no_auth)
    return dn_fail(err, DUNLIN_ERROR_ARGUMENT,
                   "other machines can reach %s: give --api-key, or --no-auth to serve anyone", o->host);
  if ((problem = dn_os_listen(&address, listener, &port)))
    return dn_fail(err, DUNLIN_ERROR_IO, "cannot listen on %s port %u: %s", o->host, o->port, problem);
  bool bracket = strchr(o->host, ':');
  (void)snprintf(s->url, sizeof s->url, "http://%s%s%s:%u", bracket ? "[" : "", o->host, bracket ? "]" : "", port);
  return true;
}

static void on_connection(void *owner, struct MHD_Connection *connection, void **state,
                          enum MHD_ConnectionNotificationCode code) {
  (void)connection, (void)state;
  ((server *)owner)->metrics.connections += code == MHD_CONNECTION_NOTIFY_STARTED ? 1U : -1U;
}

static bool start(server *s, dunlin_error *err) {
  const server_options *o = &s->options;
  if (o->api_key && !*o->api_key) return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "the API key is empty");
  s->nonce = dn_os_random();
  intptr_t listener = -1;
  if (!open_listener(s, &listener, err)) return false;
  struct MHD_OptionItem settings[] = {
      {MHD_OPTION_LISTEN_SOCKET, listener},
      {MHD_OPTION_CONNECTION_LIMIT, (intptr_t)o->max_connections + SPARE_CONNECTIONS},
      {MHD_OPTION_CONNECTION_TIMEOUT, o->idle_seconds},
      {MHD_OPTION_THREAD_STACK_SIZE, STACK_BYTES},
      {MHD_OPTION_END},
  };
  s->daemon = MHD_start_daemon(MHD_USE_THREAD_PER_CONNECTION | MHD_USE_AUTO_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL,
                               NULL, on_request, s, MHD_OPTION_ARRAY, settings, MHD_OPTION_NOTIFY_COMPLETED,
                               on_request_end, s, MHD_OPTION_NOTIFY_CONNECTION, on_connection, s, MHD_OPTION_END);
  return s->daemon || dn_fail(err, DUNLIN_ERROR_IO, "cannot start the HTTP server");
}

server *server_open(const server_options *options, dunlin_error *err) {
  server *s = malloc(sizeof *s);
  if (!s) return (void)dn_out_of_memory(err), NULL;
  *s =
      (server){*options, .started = time(NULL), .reading_large = PTHREAD_MUTEX_INITIALIZER, .queue = QUEUE_INITIALIZER};
  if (start(s, err)) return s;
  free(s);
  return NULL;
}

void server_close(server *s) {
  if (!s) return;
  MHD_stop_daemon(s->daemon);
  free(s);
}

// ---- Serving ----

bool server_run(server *s, dunlin_engine *engine, dunlin_error *err) {
  dn_os_catch(DN_CATCH_TERMINATION_TOO);
  s->engine = engine;
  s->phase = SERVING;
  (void)fprintf(stderr, "Serving at %s\n", s->url);
  bool ok = true;
  while (ok && !dn_os_caught()) ok = queue_turn(&s->queue, engine, err);

  // It goes on listening, so that a proxy gets a 503 and tries another replica.
  s->phase = DRAINING;
  double deadline = dn_os_seconds() + s->options.drain_seconds;
  while (ok && s->metrics.calls && dn_os_caught() < 2 && dn_os_seconds() < deadline)
    ok = queue_turn(&s->queue, engine, err);
  queue_close(&s->queue, ok ? "the server is shutting down" : err->message);
  for (int i = 0; i < 100 && s->metrics.calls; i++) // those errors are on their way out
    dn_os_sleep(10);
  return ok;
}
