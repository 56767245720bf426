// What the server's threads share, and the callbacks that libmicrohttpd runs on a connection's thread.
#pragma once

#include <microhttpd.h>

#include "metrics.h"
#include "os/os.h"
#include "queue.h"
#include "server.h"

typedef enum { LOADING, SERVING, DRAINING } phase;

struct server {
  server_options options;
  char url[320];
  bool exposed; // it listens beyond loopback
  int64_t started;
  struct MHD_Daemon *daemon;
  dunlin_engine *engine; // set before the phase leaves LOADING
  _Atomic phase phase;
  atomic_ullong nonce;
  pthread_mutex_t reading_large; // large bodies are read one at a time: each takes many times its size in memory
  queue queue;
  metrics metrics;
};

// The chat page, which the build embeds. The list ends with a NULL path.
typedef struct {
  const char *path, *type;
  const unsigned char *data;
  size_t size;
} page_file;

extern const page_file page_files[];

enum MHD_Result on_request(void *owner, struct MHD_Connection *connection, const char *url, const char *method,
                           const char *version, const char *upload, size_t *upload_size, void **state);
void on_request_end(void *owner, struct MHD_Connection *connection, void **state, enum MHD_RequestTerminationCode why);
