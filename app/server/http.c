// Requests: the checks that headers allow, the routes, and the replies.
#include "http.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <yyjson.h>

#include "guard.h"

#define JSON "application/json"

enum { LARGE_BODY = 256 << 10 };

typedef struct exchange exchange;

typedef struct {
  const char *method, *path; // "/v1" may come before the path
  enum MHD_Result (*answer)(exchange *);
  bool keyless;
  dunlin_endpoint endpoint;
} route;

// One request and its response.
struct exchange {
  server *server;
  struct MHD_Connection *connection;
  const char *path;
  const route *route;
  const char *origin; // an allowed one, to name in the response
  dn_buf body;
  size_t received; // of the body, kept or not
  bool counted;    // among the open calls
  bool submitted;
  job job;
  double start;
  unsigned status;
};

static const char *header(const exchange *x, const char *name) {
  return MHD_lookup_connection_value(x->connection, MHD_HEADER_KIND, name);
}

// ---- Responses ----

static enum MHD_Result respond(exchange *x, unsigned status, const char *type, struct MHD_Response *response) {
  if (!response) return MHD_NO;
  bool preflight = status == 204 && x->origin;
  const char *const headers[][2] = {
      {"Content-Type", type},
      {"Cache-Control", "no-store"},
      {"X-Content-Type-Options", "nosniff"},
      {"Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'"},
      {"X-Accel-Buffering", x->job.events ? "no" : NULL}, // nginx would hold the chunks back
      {"Access-Control-Allow-Origin", x->origin},
      {"Access-Control-Allow-Headers", preflight ? header(x, "Access-Control-Request-Headers") : NULL},
      {"Access-Control-Max-Age", preflight ? "600" : NULL},
      {"Allow", status == 405 ? x->route->method : NULL},
      {"WWW-Authenticate", status == 401 ? "Bearer" : NULL},
      {"Retry-After", status == 429 || status == 503 ? "1" : NULL},
      {"Connection", status == 503 ? "close" : NULL},
  };
  enum MHD_Result ok = MHD_YES;
  for (size_t i = 0; ok && i < DN_COUNT(headers); i++)
    if (headers[i][1] && *headers[i][1]) ok = MHD_add_response_header(response, headers[i][0], headers[i][1]);
  if (ok) ok = MHD_queue_response(x->connection, x->status = status, response);
  MHD_destroy_response(response);
  return ok;
}

// It frees the text.
static enum MHD_Result respond_with(exchange *x, unsigned status, const char *type, char *text) {
  struct MHD_Response *response = text ? MHD_create_response_from_buffer_copy(strlen(text), text) : NULL;
  free(text);
  return respond(x, status, type, response);
}

__attribute__((format(printf, 4, 5))) static enum MHD_Result refuse(exchange *x, unsigned status, const char *code,
                                                                    const char *format, ...) {
  char message[256];
  va_list args;
  va_start(args, format);
  (void)vsnprintf(message, sizeof message, format, args);
  va_end(args);
  return respond_with(x, status, JSON, dunlin_error_json((int)status, code, message));
}

static enum MHD_Result refuse_size(exchange *x) {
  return refuse(x, 413, "request_too_large", "the body is larger than the %u bytes of --max-body",
                x->server->options.max_body);
}

static enum MHD_Result refuse_phase(exchange *x) {
  return x->server->phase == LOADING ? refuse(x, 503, "loading", "the model is loading")
                                     : refuse(x, 503, "shutting_down", "the server is shutting down");
}

static enum MHD_Result refuse_load(exchange *x) {
  const server_options *o = &x->server->options;
  return refuse(x, 429, "queue_full", "%u requests are running and %u are waiting, which is all that --queue allows",
                o->sequences, o->queue);
}

// ---- Calls ----

static bool hung_up(const exchange *x) {
  const union MHD_ConnectionInfo *info = MHD_get_connection_info(x->connection, MHD_CONNECTION_INFO_CONNECTION_FD);
  return !info || dn_os_hung_up((intptr_t)info->connect_fd);
}

// False: the client has gone. Time spent waiting for the engine is not the client's idleness.
static bool wait_for_output(exchange *x) {
  MHD_set_connection_option(x->connection, MHD_CONNECTION_OPTION_TIMEOUT, 0U);
  bool ready;
  do ready = job_wait(&x->server->queue, &x->job);
  while (!ready && !hung_up(x));
  MHD_set_connection_option(x->connection, MHD_CONNECTION_OPTION_TIMEOUT, x->server->options.idle_seconds);
  return ready;
}

static ssize_t read_output(void *user, uint64_t position, char *to, size_t capacity) {
  (void)position;
  exchange *x = user;
  if (!wait_for_output(x)) return MHD_CONTENT_READER_END_WITH_ERROR;
  size_t size = job_read(&x->server->queue, &x->job, to, capacity);
  return size                 ? (ssize_t)size
         : x->job.body.failed ? MHD_CONTENT_READER_END_WITH_ERROR
                              : MHD_CONTENT_READER_END_OF_STREAM;
}

static bool is_full(const server *s, unsigned others) {
  return others >= (uint64_t)s->options.sequences + s->options.queue;
}

// It frees the body.
static dunlin_call *open_call(exchange *x) {
  server *s = x->server;
  dunlin_call_options options = {s->options.name, time(NULL), s->nonce += 0xd1342543de82ef95}; // odd: none repeats
  bool large = x->body.size > LARGE_BODY;
  if (large) pthread_mutex_lock(&s->reading_large);
  dunlin_call *call = dunlin_call_open(s->engine, x->route->endpoint, x->body.data, x->body.size, &options);
  if (large) pthread_mutex_unlock(&s->reading_large);
  dn_buf_free(&x->body);
  return call;
}

// The status waits for the first output, so that a stream's error is an HTTP error too.
static enum MHD_Result answer_call(exchange *x) {
  server *s = x->server;
  // Counted before the phase is read, so that a drain either sees this call or is seen by it.
  x->counted = true;
  bool full = is_full(s, s->metrics.calls++);
  if (s->phase != SERVING) return refuse_phase(x);
  if (full) return refuse_load(x);
  x->start = dn_os_seconds();
  if (!(x->job.call = open_call(x))) return refuse(x, 503, NULL, "out of host memory");
  if (!(x->submitted = queue_submit(&s->queue, &x->job))) {
    dunlin_call_close(x->job.call);
    return refuse_phase(x);
  }
  if (!wait_for_output(x)) return MHD_NO;
  bool events = x->job.events; // it and the status are settled now, as is a body that is no stream
  if (events) observe(&s->metrics.first_output, dn_os_seconds() - x->start);
  if (!events && x->job.body.failed) return refuse(x, 503, NULL, "out of host memory");
  uint64_t size = events ? MHD_SIZE_UNKNOWN : x->job.body.size;
  return respond(x, (unsigned)x->job.status, events ? "text/event-stream" : JSON,
                 MHD_create_response_from_callback(size, 16384, read_output, x, NULL));
}

// ---- The other routes ----

static enum MHD_Result answer_health(exchange *x) {
  return x->server->phase == SERVING ? respond_with(x, 200, JSON, strdup("{\"status\":\"ok\"}")) : refuse_phase(x);
}

static enum MHD_Result answer_models(exchange *x) {
  yyjson_val name = {0};
  yyjson_set_str(&name, x->server->options.name);
  char *id = yyjson_val_write(&name, YYJSON_WRITE_ALLOW_INVALID_UNICODE | YYJSON_WRITE_ESCAPE_UNICODE, NULL);
  size_t size = id ? strlen(id) + 128 : 0;
  char *json = id ? malloc(size) : NULL;
  bool list = strcmp(x->path, "/models") == 0;
  if (json)
    (void)snprintf(json, size, "%s{\"id\":%s,\"object\":\"model\",\"created\":%lld,\"owned_by\":\"dunlin\"}%s",
                   list ? "{\"object\":\"list\",\"data\":[" : "", id, (long long)x->server->started, list ? "]}" : "");
  free(id);
  return respond_with(x, 200, JSON, json);
}

static enum MHD_Result answer_metrics(exchange *x) {
  dn_buf text = {0};
  dunlin_statistics statistics = queue_statistics(&x->server->queue);
  write_metrics(&text, &x->server->metrics, &statistics);
  if (text.failed) return dn_buf_free(&text), MHD_NO;
  return respond_with(x, 200, "text/plain; version=0.0.4; charset=utf-8", text.data);
}

static const page_file *find_file(const char *path) {
  for (const page_file *file = page_files; file->path; file++)
    if (strcmp(file->path, path) == 0) return file;
  return NULL;
}

static enum MHD_Result answer_page(exchange *x) {
  const page_file *file = find_file(x->path);
  return respond(x, 200, file->type, MHD_create_response_from_buffer_static(file->size, file->data));
}

static const route *find_route(exchange *x) {
  static const route page = {"GET", NULL, answer_page, .keyless = true};
  static const route routes[] = {
      {"POST", "/chat/completions", answer_call, .endpoint = DUNLIN_CHAT_COMPLETIONS},
      {"POST", "/completions", answer_call, .endpoint = DUNLIN_COMPLETIONS},
      {"POST", "/embeddings", answer_call, .endpoint = DUNLIN_EMBEDDINGS},
      {"GET", "/models", answer_models},
      {"GET", "/health", answer_health, .keyless = true},
      {"GET", "/metrics", answer_metrics},
  };
  if (find_file(x->path)) return &page;
  if (strncmp(x->path, "/v1/", 4) == 0) x->path += 3;
  const char *path = strncmp(x->path, "/models/", 8) == 0 ? "/models" : x->path; // any name means the loaded model
  for (size_t i = 0; i < DN_COUNT(routes); i++)
    if (strcmp(path, routes[i].path) == 0) return &routes[i];
  return NULL;
}

// ---- The life of a request ----

// Refuses what the headers show to be wrong, before any of the body is read.
static enum MHD_Result check_head(exchange *x, const char *method) {
  server *s = x->server;
  const server_options *o = &s->options;
  const char *host = header(x, "Host"), *origin = header(x, "Origin"), *length = header(x, "Content-Length");
  if (!host_allowed(o, s->exposed, host))
    return refuse(x, 403, "host_not_allowed", "the Host \"%.100s\" is not allowed: see --allow-host", host);
  if (!origin_allowed(o, origin, host))
    return refuse(x, 403, "origin_not_allowed", "the Origin \"%.100s\" is not allowed: see --allow-origin", origin);
  x->origin = origin;
  if (s->metrics.connections > o->max_connections)
    return refuse(x, 503, "too_many_connections", "all %u of --max-connections are in use", o->max_connections);
  const char *asked = x->path;
  if (!(x->route = find_route(x))) return refuse(x, 404, "unknown_url", "there is no %.100s", asked);
  if (strcmp(method, "OPTIONS") == 0) return respond(x, 204, NULL, MHD_create_response_empty(MHD_RF_NONE));
  if (strcmp(strcmp(method, "HEAD") == 0 ? "GET" : method, x->route->method) != 0)
    return refuse(x, 405, "method_not_allowed", "%.100s takes only %s", asked, x->route->method);
  if (!x->route->keyless && !key_accepted(o, header(x, "Authorization")))
    return refuse(x, 401, "invalid_api_key", "the API key is missing or wrong: send \"Authorization: Bearer KEY\"");
  if (length && strtoull(length, NULL, 10) > o->max_body) return refuse_size(x);
  if (x->route->answer != answer_call) return MHD_YES;
  if (s->phase != SERVING) return refuse_phase(x);
  return is_full(s, s->metrics.calls) ? refuse_load(x) : MHD_YES;
}

// libmicrohttpd takes no response in the middle of a body. So a chunked one that passes the limit is read on, unkept,
// to be refused at its end; at twice the limit the connection closes.
static enum MHD_Result receive(exchange *x, const char *data, size_t size) {
  uint64_t limit = x->server->options.max_body;
  x->received += size;
  if (x->received <= limit) dn_buf_add(&x->body, data, size);
  return !x->body.failed && x->received <= 2 * limit;
}

enum MHD_Result on_request(void *owner, struct MHD_Connection *connection, const char *url, const char *method,
                           const char *version, const char *upload, size_t *upload_size, void **state) {
  (void)version;
  exchange *x = *state;
  if (!x) {
    if (!(*state = x = malloc(sizeof *x))) return MHD_NO;
    *x = (exchange){owner, connection, url};
    return check_head(x, method);
  }
  size_t size = *upload_size;
  *upload_size = 0;
  if (size) return receive(x, upload, size);
  return x->received > x->server->options.max_body ? refuse_size(x) : x->route->answer(x);
}

void on_request_end(void *owner, struct MHD_Connection *connection, void **state, enum MHD_RequestTerminationCode why) {
  (void)connection;
  server *s = owner;
  exchange *x = *state;
  if (!x) return;
  if (x->submitted) job_finish(&s->queue, &x->job);
  bool whole = why == MHD_REQUEST_TERMINATED_COMPLETED_OK;
  s->metrics.responses[whole || x->status >= 400 ? x->status : STATUS_HUNG_UP]++;
  if (whole && x->submitted && x->status == 200) observe(&s->metrics.duration, dn_os_seconds() - x->start);
  if (x->counted) s->metrics.calls--;
  dn_buf_free(&x->body);
  free(x);
  *state = NULL;
}
