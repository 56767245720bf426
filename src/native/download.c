// Brings one file of a repository into the cache. A blob gets its name only once it is whole and checked; until then
// it is HASH.incomplete, which a later attempt goes on with.
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>

#include "format/names.h"
#include "native/repo.h"
#include "os/disk.h"

enum { MAX_ATTEMPTS = 4, HEAD_SIZE = 64, PIECE_SIZE = 32 << 10 };

typedef struct {
  dn_repo *repo;
  const dn_repo_file *file;
  dn_disk_file *part;
  uint64_t have;
  bool fresh; // no byte of the current reply has been taken
} download;

static void report(const download *d) {
  const dunlin_progress *progress = &d->repo->progress;
  if (progress->report) progress->report(progress->user, d->file->path, d->have, d->file->size);
}

static bool receive(void *user, bool whole, dn_str bytes, dunlin_error *err) {
  download *d = user;
  if (d->fresh && whole) { // from the start, whatever was asked for: what is kept goes only if this looks like the file
    if (!dn_check_stand_in(bytes, err) || !dn_disk_empty(d->part, err)) return false;
    d->have = 0;
  }
  d->fresh = false;
  if (bytes.size > d->file->size - d->have) {
    (void)dn_disk_empty(d->part, NULL);
    return dn_fail(err, DUNLIN_ERROR_FORMAT, "the server sent more than the file's %" PRIu64 " bytes", d->file->size);
  }
  if (!dn_disk_append(d->part, bytes.data, bytes.size, err)) return false;
  d->have += bytes.size;
  if (d->have < d->file->size) report(d);
  return true;
}

// A transfer that breaks off is taken up again, as long as it has got somewhere.
static bool transfer(download *d, const char *url, dunlin_error *err) {
  const char *what = dn_repo_text(d->repo, "cannot download %s", d->file->path);
  for (int attempt = 1; d->have < d->file->size; attempt++) {
    dn_http_get get = {.url = url, .from = d->have, .receive = receive, .user = d};
    dunlin_error cause = {0};
    d->fresh = true;
    if (dn_repo_get(d->repo, &get, what, &cause) && d->have < d->file->size) {
      bool other_file = get.status == 200 && !d->fresh; // whole, yet short: nothing to go on from
      if (other_file) (void)dn_disk_empty(d->part, NULL);
      dn_error_set(&cause, other_file ? DUNLIN_ERROR_FORMAT : DUNLIN_ERROR_IO,
                   "%s: the server sent less than the file's %" PRIu64 " bytes", what, d->file->size);
    }
    if (cause.status == DUNLIN_ERROR_FORMAT || (cause.status && d->fresh)) return dn_fail_as(err, &cause);
    if (d->have < d->file->size && attempt == MAX_ATTEMPTS)
      return dn_fail(err, cause.status, "%s (cut short at %" PRIu64 " of %" PRIu64 " bytes; try again to resume)",
                     cause.message, d->have, d->file->size);
  }
  return true;
}

// Whether the first bytes suit the file's name.
static bool check_start(const download *d, dunlin_error *err) {
  char head[HEAD_SIZE] = "";
  dn_str start = {head, (size_t)DN_MIN(d->file->size, (uint64_t)sizeof head)};
  if (!dn_disk_read(d->part, 0, head, start.size, err)) return false;
  const char *path = d->file->path;
  bool suits = dn_check_stand_in(start, NULL) &&
               (!dn_has_suffix(dn_str_of(path), ".gguf") || memcmp(head, "GGUF", 4) == 0) &&
               (!dn_has_suffix(dn_str_of(path), ".safetensors") || head[8] == '{') &&
               (!dn_has_suffix(dn_str_of(path), ".json") || !memchr(head, 0, start.size));
  if (suits) return true;
  (void)dn_disk_empty(d->part, NULL);
  return dn_fail(err, DUNLIN_ERROR_FORMAT, "cannot download %s: what the server sent is no such kind of file", path);
}

// A blob is named by its SHA-256 if it is in Git LFS, and otherwise as Git names it. It is read back, since an earlier
// process may have begun it.
static bool name_part(const download *d, bool large, char name[2 * EVP_MAX_MD_SIZE + 1], dunlin_error *err) {
  EVP_MD_CTX *hash = EVP_MD_CTX_new();
  char piece[PIECE_SIZE];
  size_t size = large ? 0 : (size_t)snprintf(piece, sizeof piece, "blob %" PRIu64, d->have) + 1;
  bool read = true, ok = hash && EVP_DigestInit_ex(hash, large ? EVP_sha256() : EVP_sha1(), NULL) &&
                         EVP_DigestUpdate(hash, piece, size);
  for (uint64_t at = 0; ok && at < d->have; at += sizeof piece) {
    size = (size_t)DN_MIN(d->have - at, (uint64_t)sizeof piece);
    read = dn_disk_read(d->part, at, piece, size, err);
    ok = read && EVP_DigestUpdate(hash, piece, size);
  }
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned count = 0;
  ok = ok && EVP_DigestFinal_ex(hash, digest, &count);
  EVP_MD_CTX_free(hash);
  for (size_t i = 0; i < count; i++) (void)snprintf(name + 2 * i, 3, "%02x", digest[i]);
  return ok || (read && dn_fail(err, DUNLIN_ERROR_IO, "libcrypto cannot compute the hash of %s", d->file->path));
}

static bool check_hash(const download *d, dunlin_error *err) {
  char name[2 * EVP_MAX_MD_SIZE + 1] = "";
  bool large = strlen(d->file->blob) == DN_SHA256_DIGITS;
  if (!name_part(d, large, name, err)) return false;
  if (strcmp(name, d->file->blob) == 0) return true;
  (void)dn_disk_empty(d->part, NULL);
  return dn_fail(err, DUNLIN_ERROR_FORMAT,
                 "cannot download %s: it is damaged, for its %s is not the hub's (try again to fetch it afresh)",
                 d->file->path, large ? "SHA-256" : "SHA-1");
}

static bool download_blob(dn_repo *repo, const dn_repo_file *file, const char *blob, dunlin_error *err) {
  const char *part = dn_repo_text(repo, "%s.incomplete", blob);
  download d = {.repo = repo, .file = file};
  dn_buf url = {0};
  dn_buf_printf(&url, "%s%s/resolve/%s/", repo->endpoint, repo->id, repo->commit);
  dn_http_add_path(&url, file->path);
  bool ok = url.failed ? dn_out_of_memory(err) : (d.part = dn_disk_open(part, DN_OS_APPEND, &d.have, err)) != NULL;
  if (ok && d.have > file->size) {
    ok = dn_disk_empty(d.part, err);
    d.have = 0;
  }
  ok = ok && transfer(&d, url.data, err) && check_start(&d, err) && check_hash(&d, err) &&
       dn_disk_publish(d.part, blob, err);
  if (ok) report(&d);
  uint64_t kept;
  if (!ok && dn_os_look(part, &kept) == DN_OS_FILE && !kept) dn_os_remove(part);
  dn_disk_close(d.part);
  dn_buf_free(&url);
  return ok;
}

static bool is_whole(const char *path, const dn_repo_file *file) {
  uint64_t size;
  return dn_os_look(path, &size) == DN_OS_FILE && size == file->size;
}

bool dn_repo_fetch(void *user, const char *path, dunlin_error *err) {
  dn_repo *repo = user;
  const dn_repo_file *file = dn_repo_find(repo, path);
  const char *link = dn_repo_text(repo, "%s/%s/snapshots/%s/%s", repo->cache, repo->folder, repo->commit, path);
  if (!file || !file->blob || is_whole(link, file)) return true;

  const char *blob = dn_repo_text(repo, "%s/%s/blobs/%s", repo->cache, repo->folder, file->blob);
  if (!is_whole(blob, file)) {
    if (!repo->http) return dn_fail(err, DUNLIN_ERROR_IO, "%s is not in the cache", path);
    const char *lock_path = dn_repo_text(repo, "%s/.locks/%s/%s.lock", repo->cache, repo->folder, file->blob);
    dn_disk_file *lock = dn_disk_open(lock_path, DN_OS_LOCK, NULL, err);
    bool ok =
        lock && (is_whole(blob, file) || download_blob(repo, file, blob, err)); // the last holder may have done it
    dn_disk_close(lock);
    if (!ok) return false;
  }
  const char *target = dn_repo_text(repo, "../../blobs/%s", file->blob);
  for (const char *slash = path; (slash = strchr(slash, '/')); slash++) target = dn_repo_text(repo, "../%s", target);
  return dn_disk_link(target, link, err);
}
