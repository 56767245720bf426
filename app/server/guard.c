#include "guard.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "os/os.h"

static bool listed(const char *list, const char *item) {
  for (size_t size; list && *(list += strspn(list, ", ")); list += size) {
    size = strcspn(list, ", ");
    if ((size == 1 && *list == '*') || (size == strlen(item) && strncasecmp(list, item, size) == 0)) return true;
  }
  return false;
}

bool host_allowed(const server_options *options, bool exposed, const char *host) {
  // A browser always sends Host, and a page that reaches an exposed server under another name still lacks the key.
  if (!host || (exposed && options->api_key)) return true;
  char name[256];
  bool bracketed = *host == '[';
  size_t size = strcspn(host += bracketed, bracketed ? "]" : ":");
  if (size >= sizeof name) return false;
  (void)snprintf(name, sizeof name, "%.*s", (int)size, host);
  dn_os_address address;
  if (dn_os_parse_address(name, &address) && (exposed || address.loopback)) return true;
  return listed("localhost", name) || listed(options->host, name) || listed(options->allowed_hosts, name);
}

bool origin_allowed(const server_options *options, const char *origin, const char *host) {
  if (!origin) return true;
  const char *authority = strstr(origin, "://");
  return (authority && host && strcasecmp(authority + strlen("://"), host) == 0) ||
         listed(options->allowed_origins, origin);
}

bool key_accepted(const server_options *options, const char *authorization) {
  static const char scheme[] = "Bearer ";
  if (!options->api_key) return true;
  if (!authorization || strncasecmp(authorization, scheme, strlen(scheme)) != 0) return false;
  // The time depends on the length of what was sent, and not on how much of it is right.
  const char *sent = authorization + strlen(scheme);
  size_t size = strlen(options->api_key), difference = strlen(sent) ^ size;
  for (size_t i = 0; sent[i]; i++) difference |= (unsigned char)(sent[i] ^ options->api_key[i % size]);
  return !difference;
}
