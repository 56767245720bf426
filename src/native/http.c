#include "native/http.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "os/os.h"

enum { CONNECT_SECONDS = 15, STALL_SECONDS = 300, MAX_REDIRECTS = 10 };

typedef struct {
  CURL *curl;
  dn_http_get *get;
  dunlin_error err;
} transfer;

dn_http *dn_http_new(dunlin_error *err) {
  CURL *curl = curl_easy_init();
  if (!curl) dn_error_set(err, DUNLIN_ERROR_IO, "libcurl failed to start");
  return curl;
}

void dn_http_free(dn_http *http) { curl_easy_cleanup(http); }

static const char *reply_header(CURL *curl, const char *name) {
  struct curl_header *header;
  return curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK ? header->value : "";
}

// NOLINTNEXTLINE(readability-non-const-parameter): libcurl sets the type
static size_t on_body(char *data, size_t one, size_t size, void *user) {
  (void)one;
  transfer *t = user;
  dn_http_get *get = t->get;
  (void)curl_easy_getinfo(t->curl, CURLINFO_RESPONSE_CODE, &get->status);
  if (get->status != 200 && get->status != 206) return 0;
  char asked[40];
  (void)snprintf(asked, sizeof asked, "bytes %" PRIu64 "-", get->from);
  if (get->status == 206 && strncmp(reply_header(t->curl, "Content-Range"), asked, strlen(asked)) != 0)
    return dn_fail(&t->err, DUNLIN_ERROR_IO, "the server sent a range other than %s", asked);
  return get->receive(get->user, get->status == 200, (dn_str){data, size}, &t->err) ? size : 0;
}

// A Link header is a list of `<url>; rel="name"`.
static void find_next_page(const char *links, dn_buf *url) {
  const char *end = strstr(links, ">; rel=\"next\""), *start = end;
  while (start && start > links && start[-1] != '<') start--;
  if (end) dn_buf_add(url, start, (size_t)(end - start));
}

static CURLcode set_options(transfer *t, const char *range, char *problem) {
  const char *bundle = dn_os_variable("CURL_CA_BUNDLE"), *folder = dn_os_variable("SSL_CERT_DIR");
  if (!bundle) bundle = dn_os_variable("SSL_CERT_FILE");
  CURL *curl = t->curl;
  CURLcode code = CURLE_OK;
#define SET(option, value) (code = code ? code : curl_easy_setopt(curl, CURLOPT_##option, value))
  SET(ERRORBUFFER, problem);
  SET(URL, t->get->url);
  SET(PROTOCOLS_STR, "http,https");
  SET(REDIR_PROTOCOLS_STR, strncmp(t->get->url, "https:", 6) == 0 ? "https" : "http,https");
  SET(FOLLOWLOCATION, 1L);
  SET(MAXREDIRS, (long)MAX_REDIRECTS);
  SET(USERAGENT, "dunlin/" DUNLIN_VERSION);
  SET(NOSIGNAL, 1L);
  SET(CONNECTTIMEOUT, (long)CONNECT_SECONDS);
  SET(LOW_SPEED_LIMIT, 1L);
  SET(LOW_SPEED_TIME, (long)STALL_SECONDS);
  SET(BUFFERSIZE, 1L << 19);
  SET(WRITEFUNCTION, on_body);
  SET(WRITEDATA, t);
  if (t->get->from) SET(RANGE, range);
  if (t->get->token) SET(HTTPAUTH, (long)CURLAUTH_BEARER); // libcurl drops it when a redirect leaves the origin
  if (t->get->token) SET(XOAUTH2_BEARER, t->get->token);
  if (bundle) SET(CAINFO, bundle);
  if (folder) SET(CAPATH, folder);
#undef SET
  return code;
}

bool dn_http_run(dn_http *http, dn_http_get *get, dunlin_error *err) {
  transfer t = {http, get};
  char range[24], problem[CURL_ERROR_SIZE] = "";
  (void)snprintf(range, sizeof range, "%" PRIu64 "-", get->from);
  get->status = 0;
  CURLcode code = set_options(&t, range, problem);
  if (!code) code = curl_easy_perform(t.curl);
  (void)curl_easy_getinfo(t.curl, CURLINFO_RESPONSE_CODE, &get->status);
  bool good = get->status == 200 || get->status == 206, redirected = get->status / 100 == 3;
  if (good && !code && get->next_page) find_next_page(reply_header(t.curl, "Link"), get->next_page);
  curl_easy_reset(t.curl); // it keeps its connections, and forgets this stack frame
  if (t.err.status) return dn_fail_as(err, &t.err);
  if (code && (good || redirected || !get->status))
    return dn_fail(err, DUNLIN_ERROR_IO, "%s", *problem ? problem : curl_easy_strerror(code));
  return good || dn_fail(err, DUNLIN_ERROR_IO, "HTTP %ld", get->status);
}

void dn_http_add_path(dn_buf *url, const char *path) {
  for (; *path; path += *path == '/') {
    int size = (int)strcspn(path, "/");
    char *part = size ? curl_easy_escape(NULL, path, size) : NULL;
    url->failed |= size && !part;
    path += size;
    dn_buf_printf(url, "%s%.1s", part ? part : "", path);
    curl_free(part);
  }
}
