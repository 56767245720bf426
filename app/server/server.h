// The HTTP server. Each connection has a thread, which reads its request and makes the prompt; the thread that opened
// the engine runs every call.
#pragma once

#include "dunlin.h"

typedef struct {
  const char *host;                            // the address to listen on
  uint32_t port;                               // 0: any free one
  const char *name;                            // of the model, in replies
  const char *api_key;                         // NULL: none is asked for
  bool no_auth;                                // an address other than loopback may go without a key
  const char *allowed_hosts, *allowed_origins; // lists with commas, or "*"; NULL: none
  uint32_t sequences, queue;                   // requests that run, and that may wait besides
  uint32_t max_body;                           // bytes
  uint32_t max_connections;
  uint32_t idle_seconds, drain_seconds;
} server_options;

typedef struct server server;

// Listens, and answers 503 until server_run. The options' strings must outlive the server.
server *server_open(const server_options *options, dunlin_error *err);
// Serves until SIGTERM or SIGINT, then lets the open requests finish. False: the engine has failed.
bool server_run(server *s, dunlin_engine *engine, dunlin_error *err);
// Close the server before its engine.
void server_close(server *s);
