// A repository's settings and its list of files.
#include "native/repo.h"

#include <stdlib.h>
#include <string.h>

#include "format/names.h"
#include "os/disk.h"

#define ALPHANUMERIC "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

enum { MAX_PAGES = 100, MAX_REPLY = 16 << 20 };

const char *dn_repo_text(dn_repo *repo, const char *format, ...) {
  dn_buf text = {0};
  va_list args;
  va_start(args, format);
  dn_buf_vprintf(&text, format, args);
  va_end(args);
  const char *kept = text.failed ? NULL : dn_arena_copy(&repo->arena, text.data, text.size);
  dn_buf_free(&text);
  repo->out_of_memory |= !kept;
  return repo->out_of_memory ? "" : kept;
}

// Moves a buffer's text into the arena.
static const char *keep(dn_repo *repo, dn_buf *buf) {
  repo->out_of_memory |= buf->failed;
  const char *text = dn_repo_text(repo, "%s", buf->data ? buf->data : "");
  dn_buf_free(buf);
  return text;
}

static const char *first_word(dn_repo *repo, const char *text) {
  text += strspn(text, " \t\r\n\xef\xbb\xbf"); // a byte order mark too
  return dn_repo_text(repo, "%.*s", (int)strcspn(text, " \t\r\n"), text);
}

// "" if it cannot be read.
static const char *file_text(dn_repo *repo, const char *path) {
  dn_buf contents = {0};
  dunlin_error err = {0};
  (void)dn_disk_read_file(path, &contents, &err);
  repo->out_of_memory |= err.status == DUNLIN_ERROR_MEMORY;
  return keep(repo, &contents);
}

static yyjson_doc *parse(dn_repo *repo, dn_str text) {
  yyjson_read_err problem;
  yyjson_doc *doc = yyjson_read_opts((char *)text.data, text.size, 0, NULL, &problem);
  repo->out_of_memory |= problem.code == YYJSON_READ_ERROR_MEMORY_ALLOCATION;
  return doc;
}

// ---- The environment ----

static const char *path_variable(dn_repo *repo, const char *name, const char *fallback) {
  dn_buf path = {0};
  return dn_disk_path_variable(name, &path) ? keep(repo, &path) : fallback;
}

static bool is_true(const char *variable) {
  const char *value = dn_os_variable(variable);
  static const char *const truths[] = {"1", "on", "yes", "true"};
  for (size_t i = 0; value && i < DN_COUNT(truths); i++)
    if (strlen(value) == strlen(truths[i]) && dn_has_prefix_in_any_case(dn_str_of(value), truths[i])) return true;
  return false;
}

static void read_environment(dn_repo *repo) {
  dn_buf caches = {0};
  const char *home = dn_disk_user_cache(&caches) ? dn_repo_text(repo, "%s/huggingface", keep(repo, &caches)) : NULL;
  home = path_variable(repo, "HF_HOME", home);
  repo->cache = path_variable(repo, "HUGGINGFACE_HUB_CACHE", home ? dn_repo_text(repo, "%s/hub", home) : NULL);
  repo->cache = path_variable(repo, "HF_HUB_CACHE", repo->cache);

  const char *token = dn_os_variable("HF_TOKEN");
  if (!token) token = dn_os_variable("HUGGING_FACE_HUB_TOKEN");
  if (!token)
    token = file_text(repo, path_variable(repo, "HF_TOKEN_PATH", home ? dn_repo_text(repo, "%s/token", home) : ""));
  token = first_word(repo, token);
  repo->token = *token ? token : NULL;

  const char *endpoint = dn_os_variable("HF_ENDPOINT");
  dn_str url = dn_str_of(endpoint ? endpoint : "https://huggingface.co");
  while (url.size && url.data[url.size - 1] == '/') url.size--;
  repo->endpoint = dn_repo_text(repo, "%.*s/", (int)url.size, url.data);
  repo->offline = is_true("HF_HUB_OFFLINE");
}

bool dn_repo_open(dn_repo *repo, dn_str id, dunlin_error *err) {
  *repo = (dn_repo){0};
  const char *owner = repo->id = dn_repo_text(repo, "%.*s", (int)id.size, id.data);
  read_environment(repo);
  if (repo->out_of_memory) return dn_out_of_memory(err);
  size_t size = strspn(owner, ALPHANUMERIC "-_.");
  const char *name = owner + size + (owner[size] == '/');
  // "--" would let two ids share a folder.
  if (owner[size] != '/' || name[strspn(name, ALPHANUMERIC "-_.")] || !dn_name_stays_inside(id) || strstr(owner, "--"))
    return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "a name on the hub is hf:owner/name or hf:owner/name:QUANT");
  if (!repo->cache) return dn_fail(err, DUNLIN_ERROR_IO, "no folder for the cache: set HF_HOME");
  repo->folder = dn_repo_text(repo, "models--%.*s--%s", (int)size, owner, name);
  return true;
}

void dn_repo_close(dn_repo *repo) {
  dn_http_free(repo->http);
  dn_buf_free(&repo->files);
  dn_arena_free(&repo->arena);
}

// ---- Lists of files ----

static bool is_hash(const char *text, size_t digits) {
  return text && strlen(text) == digits && strspn(text, "0123456789abcdef") == digits;
}

static bool set_commit(dn_repo *repo, const char *commit) {
  dn_buf_truncate(&repo->files, 0);
  repo->listed = false;
  if (!is_hash(commit, DN_SHA1_DIGITS)) return false;
  memcpy(repo->commit, commit, sizeof repo->commit);
  return true;
}

static void add_file(dn_repo *repo, const char *path, const char *blob, uint64_t size) {
  dn_repo_file file = {dn_repo_text(repo, "%s", path), blob ? dn_repo_text(repo, "%s", blob) : NULL, size};
  dn_buf_add(&repo->files, &file, sizeof file);
  repo->out_of_memory |= repo->files.failed;
}

const dn_repo_file *dn_repo_find(const dn_repo *repo, const char *path) {
  for (size_t i = 0; i < dn_repo_file_count(repo); i++)
    if (strcmp(dn_repo_files(repo)[i].path, path) == 0) return &dn_repo_files(repo)[i];
  return NULL;
}

// A tree is {"format_version": 1, "files": {PATH: {"size", "blob_id", "lfs_sha256", "lfs_size", "xet_hash"}}}, where
// only a large file has the last three. Its paths and hashes become names on this machine, so each is checked: a
// file whose path would leave the snapshot is left out.
static bool read_tree(dn_repo *repo, const char *text) {
  yyjson_doc *doc = parse(repo, dn_str_of(text));
  yyjson_val *root = yyjson_doc_get_root(doc);
  bool ok = yyjson_get_uint(yyjson_obj_get(root, "format_version")) == 1;
  yyjson_obj_iter each = yyjson_obj_iter_with(yyjson_obj_get(root, "files"));
  while (ok && yyjson_obj_iter_has_next(&each)) {
    yyjson_val *path = yyjson_obj_iter_next(&each);
    yyjson_val *file = yyjson_obj_iter_get_val(path), *size = yyjson_obj_get(file, "size");
    const char *large = yyjson_get_str(yyjson_obj_get(file, "lfs_sha256"));
    const char *blob = large ? large : yyjson_get_str(yyjson_obj_get(file, "blob_id"));
    ok = is_hash(blob, large ? DN_SHA256_DIGITS : DN_SHA1_DIGITS) && yyjson_is_uint(size);
    if (ok && dn_name_stays_inside(dn_json_text(path)))
      add_file(repo, yyjson_get_str(path), blob, yyjson_get_uint(size));
  }
  yyjson_doc_free(doc);
  if (!ok) dn_buf_truncate(&repo->files, 0);
  return repo->listed = ok;
}

static const char *tree_path(dn_repo *repo) {
  return dn_repo_text(repo, "%s/%s/trees/%s.json", repo->cache, repo->folder, repo->commit);
}

static const char *ref_path(dn_repo *repo) { return dn_repo_text(repo, "%s/%s/refs/main", repo->cache, repo->folder); }

bool dn_repo_list_cached(dn_repo *repo) {
  if (!set_commit(repo, first_word(repo, file_text(repo, ref_path(repo))))) return false;
  if (read_tree(repo, file_text(repo, tree_path(repo)))) return true;
  dn_buf names = {0};
  dn_disk_list(dn_repo_text(repo, "%s/%s/snapshots/%s", repo->cache, repo->folder, repo->commit), &names);
  for (size_t at = 0; at < names.size; at += strlen(names.data + at) + 1) add_file(repo, names.data + at, NULL, 0);
  repo->out_of_memory |= names.failed;
  dn_buf_free(&names);
  return true;
}

bool dn_repo_adopt(dn_repo *repo, dunlin_error *err) {
  return strcmp(file_text(repo, ref_path(repo)), repo->commit) == 0 ||
         dn_disk_write_file(ref_path(repo), repo->commit, DN_SHA1_DIGITS, err);
}

// ---- The hub's API ----

bool dn_repo_get(dn_repo *repo, dn_http_get *get, const char *what, dunlin_error *err) {
  get->token = strncmp(get->url, repo->endpoint, strlen(repo->endpoint)) == 0 ? repo->token : NULL;
  dunlin_error cause;
  if (dn_http_run(repo->http, get, &cause)) return true;
  const char *meaning = get->status == 404 ? ": the hub does not have it" : "";
  if (get->status == 401 || get->status == 403) // the hub answers so for a private repository and for none at all
    meaning = repo->token ? ": it does not exist, or the token gives no access to it"
                          : ": it does not exist, or it is private or gated and needs HF_TOKEN";
  return dn_fail(err, cause.status, "%s: %s%s", what, cause.message, meaning);
}

static bool collect(void *user, bool whole, dn_str bytes, dunlin_error *err) {
  (void)whole;
  dn_buf *body = user;
  dn_buf_add(body, bytes.data, bytes.size);
  if (body->failed) return dn_out_of_memory(err);
  return body->size <= MAX_REPLY || dn_fail(err, DUNLIN_ERROR_IO, "the reply is larger than %d MiB", MAX_REPLY >> 20);
}

static yyjson_doc *get_json(dn_repo *repo, const char *url, dn_buf *next_page, dunlin_error *err) {
  dn_buf body = {0};
  dn_http_get get = {.url = url, .receive = collect, .user = &body, .next_page = next_page};
  yyjson_doc *doc = NULL;
  if (dn_repo_get(repo, &get, "cannot list the repository", err) && !(doc = parse(repo, dn_buf_text(&body))))
    dn_error_set(err, DUNLIN_ERROR_IO, "%s answered with %s, not with JSON", repo->endpoint,
                 dn_check_stand_in(dn_buf_text(&body), NULL) ? "something else" : "an HTML page");
  dn_buf_free(&body);
  return doc;
}

// From the API's {"type", "path", "size", "oid", "lfs": {"oid", "size"}, "xetHash"} to an entry of a tree.
// False: out of memory.
static bool add_to_tree(yyjson_mut_doc *tree, yyjson_mut_val *files, yyjson_val *item) {
  static const char *const fields[][2] = {
      {"size", "/size"},         {"blob_id", "/oid"},      {"lfs_sha256", "/lfs/oid"},
      {"lfs_size", "/lfs/size"}, {"xet_hash", "/xetHash"},
  };
  yyjson_val *path = yyjson_obj_get(item, "path");
  if (!yyjson_equals_str(yyjson_obj_get(item, "type"), "file") || !yyjson_is_str(path)) return true;
  yyjson_mut_val *file = yyjson_mut_obj(tree);
  bool ok = yyjson_mut_obj_add(files, yyjson_val_mut_copy(tree, path), file);
  for (size_t i = 0; ok && i < DN_COUNT(fields); i++) {
    yyjson_val *value = yyjson_ptr_get(item, fields[i][1]);
    ok = !value || yyjson_mut_obj_add_val(tree, file, fields[i][0], yyjson_val_mut_copy(tree, value));
  }
  return ok;
}

static bool bad_list(const dn_repo *repo, dunlin_error *err) {
  return dn_fail(err, DUNLIN_ERROR_IO, "%s sent a list of files that makes no sense", repo->endpoint);
}

static bool get_pages(dn_repo *repo, yyjson_mut_doc *tree, yyjson_mut_val *files, dunlin_error *err) {
  const char *url =
      dn_repo_text(repo, "%sapi/models/%s/tree/%s?recursive=true&expand=false", repo->endpoint, repo->id, repo->commit);
  for (int page = 0; *url; page++) {
    dn_buf next = {0};
    yyjson_doc *doc = get_json(repo, url, &next, err);
    url = keep(repo, &next);
    if (!doc) return false;
    bool ok = page < MAX_PAGES && yyjson_is_arr(yyjson_doc_get_root(doc));
    yyjson_arr_iter each = yyjson_arr_iter_with(yyjson_doc_get_root(doc));
    while (ok && yyjson_arr_iter_has_next(&each))
      repo->out_of_memory |= !add_to_tree(tree, files, yyjson_arr_iter_next(&each));
    yyjson_doc_free(doc);
    if (!ok) return bad_list(repo, err);
  }
  return !repo->out_of_memory || dn_out_of_memory(err);
}

static bool get_tree(dn_repo *repo, dunlin_error *err) {
  yyjson_mut_doc *tree = yyjson_mut_doc_new(NULL);
  yyjson_mut_val *root = yyjson_mut_obj(tree), *files = yyjson_mut_obj_add_obj(tree, root, "files");
  bool ok = (files && yyjson_mut_obj_add_uint(tree, root, "format_version", 1)) || dn_out_of_memory(err);
  ok = ok && get_pages(repo, tree, files, err);
  char *text = ok ? yyjson_mut_val_write(root, 0, NULL) : NULL;
  ok = ok && (text || dn_out_of_memory(err)) && (read_tree(repo, text) || bad_list(repo, err)) &&
       dn_disk_write_file(tree_path(repo), text, strlen(text), err);
  free(text);
  yyjson_mut_doc_free(tree);
  return ok;
}

bool dn_repo_list_remote(dn_repo *repo, dunlin_error *err) {
  if (!(repo->http = dn_http_new(err))) return false;
  yyjson_doc *doc =
      get_json(repo, dn_repo_text(repo, "%sapi/models/%s/revision/main", repo->endpoint, repo->id), NULL, err);
  bool ok = doc && (set_commit(repo, yyjson_get_str(yyjson_obj_get(yyjson_doc_get_root(doc), "sha"))) ||
                    dn_fail(err, DUNLIN_ERROR_IO, "%s named no commit", repo->endpoint));
  yyjson_doc_free(doc);
  return ok && (read_tree(repo, file_text(repo, tree_path(repo))) || get_tree(repo, err));
}
