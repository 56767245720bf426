// Loads a repository's model, from the cache where that can give it.
#include "native/hub.h"

#include <string.h>

#include "format/choice.h"
#include "native/repo.h"

bool dn_hub_is_name(const char *name) { return strncmp(name, "hf:", 3) == 0; }

static bool choose(dn_repo *repo, const char *quant, const char **file, dunlin_error *err) {
  dn_buf list = {0};
  for (size_t i = 0; i < dn_repo_file_count(repo); i++)
    dn_buf_add(&list, dn_repo_files(repo)[i].path, strlen(dn_repo_files(repo)[i].path) + 1);
  dn_str paths = {list.failed ? NULL : dn_arena_copy(&repo->arena, list.data, list.size), list.size};
  dn_buf_free(&list);
  return paths.data ? dn_choose_model(paths, quant, file, err) : dn_out_of_memory(err);
}

static bool load_snapshot(dn_repo *repo, const char *quant, dn_loaded *loaded, const char **path, dunlin_error *err) {
  dn_place place = {.fetch = dn_repo_fetch, .user = repo};
  const char *snapshot = dn_repo_text(repo, "%s/%s/snapshots/%s", repo->cache, repo->folder, repo->commit);
  place.folder = dn_repo_text(repo, "%s/", snapshot);
  if (repo->out_of_memory) return dn_out_of_memory(err);
  if (!choose(repo, quant, &place.file, err)) return false;
  *path = place.file ? dn_repo_text(repo, "%s%s", place.folder, place.file) : snapshot;
  return dn_files_load(&place, loaded, err);
}

// Without the hub's list of files, nothing says that a cached folder is complete, or which GGUF file is the default.
// Such a copy is used only when the hub cannot be asked.
static bool load_cached(dn_repo *repo, const char *quant, bool last_resort, dn_loaded *loaded, const char **path,
                        dunlin_error *err) {
  dn_http_free(repo->http);
  repo->http = NULL;
  if (!dn_repo_list_cached(repo) || !(repo->listed || quant || last_resort))
    return dn_fail(err, DUNLIN_ERROR_IO, "it is not in the cache");
  return load_snapshot(repo, quant, loaded, path, err);
}

static bool load(dn_repo *repo, const char *quant, bool update, dn_loaded *loaded, const char **path,
                 dunlin_error *err) {
  if (repo->offline)
    return load_cached(repo, quant, true, loaded, path, err) ||
           dn_fail(err, err->status, "%s (HF_HUB_OFFLINE is set)", err->message);
  if (!update && load_cached(repo, quant, false, loaded, path, NULL)) return true;
  if (!dn_repo_list_remote(repo, err)) return !update && load_cached(repo, quant, true, loaded, path, NULL);
  // The older commit stays the cache's until this one is complete.
  return load_snapshot(repo, quant, loaded, path, err) && dn_repo_adopt(repo, err);
}

bool dn_hub_load(const char *name, bool update, const dunlin_model_options *options, dn_loaded *loaded, dn_buf *path,
                 dunlin_error *err) {
  dn_str id = dn_hub_is_name(name) ? (dn_str){name + 3, strcspn(name + 3, ":")} : (dn_str){"", 0};
  const char *quant = id.data[id.size] && id.data[id.size + 1] ? id.data + id.size + 1 : NULL, *local = "";
  dunlin_error cause = {0};
  dn_repo repo;
  bool ok = dn_repo_open(&repo, id, &cause);
  if (options) repo.progress = options->progress;
  ok = ok && load(&repo, quant, update, loaded, &local, &cause);
  if (ok && path) dn_put(path, local);
  if (repo.out_of_memory || (path && path->failed)) ok = dn_out_of_memory(&cause);
  dn_repo_close(&repo);
  if (!ok) dn_loaded_free(loaded);
  return ok || dn_fail(err, cause.status, "%s: %s", name, cause.message);
}
