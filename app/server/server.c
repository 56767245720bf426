// Listening, the engine's loop, and draining.
#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "http.h"

enum {
  SPARE_CONNECTIONS = 64, // accepted past the limit, to be told so
  STACK_BYTES = 8 << 20,  // a chat template recurses
};

__attribute__((format(printf, 2, 3))) static bool complain(dunlin_error *err, const char *format, ...) {
  va_list args;
  va_start(args, format);
  (void)vsnprintf(err->message, sizeof err->message, format, args);
  va_end(args);
  err->status = DUNLIN_ERROR_IO;
  return false;
}

// ---- Listening ----

typedef union {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
} address;

// A name may have both kinds of address. More clients try IPv4.
static bool resolve(const server_options *o, address *at, dunlin_error *err) {
  if (o->port > UINT16_MAX) return complain(err, "--port: %u is above %u", o->port, UINT16_MAX);
  char port[16];
  (void)snprintf(port, sizeof port, "%u", o->port);
  struct addrinfo *found, hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  int problem = getaddrinfo(o->host, port, &hints, &found);
  if (problem) return complain(err, "--host: cannot find '%s': %s", o->host, gai_strerror(problem));
  for (const struct addrinfo *a = found; a && at->any.sa_family != AF_INET; a = a->ai_next)
    if (a->ai_addrlen <= sizeof *at) memcpy(at, a->ai_addr, a->ai_addrlen);
  freeaddrinfo(found);
  return true;
}

// The socket, or -1.
static int listen_at(server *s, address *at, dunlin_error *err) {
  const server_options *o = &s->options;
  bool v4 = at->any.sa_family == AF_INET, bracket = strchr(o->host, ':');
  s->exposed = v4 ? ntohl(at->v4.sin_addr.s_addr) >> 24 != 127 : !IN6_IS_ADDR_LOOPBACK(&at->v6.sin6_addr);
  if (s->exposed && !o->api_key && !o->no_auth)
    return complain(err, "other machines can reach %s: give --api-key, or --no-auth to serve anyone", o->host), -1;
  socklen_t size = v4 ? sizeof at->v4 : sizeof at->v6;
  int fd = socket(at->any.sa_family, SOCK_STREAM, 0);
  if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) || bind(fd, &at->any, size) ||
      listen(fd, SOMAXCONN) || getsockname(fd, &at->any, &size)) {
    complain(err, "cannot listen on %s port %u: %s", o->host, o->port, strerror(errno));
    if (fd >= 0) close(fd);
    return -1;
  }
  (void)snprintf(s->url, sizeof s->url, "http://%s%s%s:%u", bracket ? "[" : "", o->host, bracket ? "]" : "",
                 ntohs(v4 ? at->v4.sin_port : at->v6.sin6_port));
  return fd;
}

static void on_connection(void *owner, struct MHD_Connection *connection, void **state,
                          enum MHD_ConnectionNotificationCode code) {
  (void)connection, (void)state;
  ((server *)owner)->metrics.connections += code == MHD_CONNECTION_NOTIFY_STARTED ? 1U : -1U;
}

static bool start(server *s, dunlin_error *err) {
  const server_options *o = &s->options;
  if (o->api_key && !*o->api_key) return complain(err, "the API key is empty");
  unsigned long long nonce;
  if (getentropy(&nonce, sizeof nonce)) return complain(err, "no random numbers: %s", strerror(errno));
  s->nonce = nonce;
  address at = {0};
  int fd = resolve(o, &at, err) ? listen_at(s, &at, err) : -1;
  if (fd < 0) return false;
  sigaction(SIGPIPE, &(struct sigaction){.sa_handler = SIG_IGN}, NULL);
  struct MHD_OptionItem settings[] = {
      {MHD_OPTION_LISTEN_SOCKET, fd},
      {MHD_OPTION_CONNECTION_LIMIT, (intptr_t)o->max_connections + SPARE_CONNECTIONS},
      {MHD_OPTION_CONNECTION_TIMEOUT, o->idle_seconds},
      {MHD_OPTION_THREAD_STACK_SIZE, STACK_BYTES},
      {MHD_OPTION_END},
  };
  s->daemon = MHD_start_daemon(MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL,
                               NULL, on_request, s, MHD_OPTION_ARRAY, settings, MHD_OPTION_NOTIFY_COMPLETED,
                               on_request_end, s, MHD_OPTION_NOTIFY_CONNECTION, on_connection, s, MHD_OPTION_END);
  return s->daemon || complain(err, "cannot start the HTTP server");
}

server *server_open(const server_options *options, dunlin_error *err) {
  server *s = malloc(sizeof *s);
  if (!s) return complain(err, "out of host memory"), NULL;
  *s =
      (server){*options, .started = time(NULL), .reading_large = PTHREAD_MUTEX_INITIALIZER, .queue = QUEUE_INITIALIZER};
  if (start(s, err)) return s;
  free(s);
  return NULL;
}

const char *server_url(const server *s) { return s->url; }

void server_close(server *s) {
  if (!s) return;
  MHD_stop_daemon(s->daemon);
  free(s);
}

// ---- Serving ----

static atomic_int signals;

static void on_signal(int number) { signals += number != 0; }

bool server_run(server *s, dunlin_engine *engine, dunlin_error *err) {
  struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
  sigaction(SIGTERM, &action, NULL);
  sigaction(SIGINT, &action, NULL);
  s->engine = engine;
  s->phase = SERVING;
  (void)fprintf(stderr, "Serving at %s\n", s->url);
  bool ok = true;
  while (ok && !signals) ok = queue_turn(&s->queue, engine, err);

  // It goes on listening, so that a proxy gets a 503 and tries another replica.
  s->phase = DRAINING;
  double deadline = monotonic_seconds() + s->options.drain_seconds;
  while (ok && s->metrics.calls && signals < 2 && monotonic_seconds() < deadline)
    ok = queue_turn(&s->queue, engine, err);
  queue_close(&s->queue, ok ? "the server is shutting down" : err->message);
  for (int i = 0; i < 100 && s->metrics.calls; i++) // those errors are on their way out
    nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
  return ok;
}
