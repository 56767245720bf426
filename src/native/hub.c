// Which model of a repository is meant, and whether the cache can give it.
#include "native/hub.h"

#include <string.h>

#include "format/names.h"
#include "native/repo.h"

#define DEFAULT_QUANT "Q4_K_M"

bool dn_hub_is_name(const char *name) { return strncmp(name, "hf:", 3) == 0; }

// For a GGUF model, or the first part of one: its path without ".gguf" or the part's numbers. Otherwise empty.
static dn_str model_stem(const char *path) {
  size_t stem = dn_name_ends_with(path, ".gguf") ? strlen(path) - strlen(".gguf") : 0;
  uint32_t part, parts;
  if (dn_name_split(path, &stem, &part, &parts) && part != 1) stem = 0;
  for (const char *at = path; *at; at++) // a projector for images, and the statistics that quantizing used
    if (dn_starts_with(dn_str_of(at), "mmproj") || dn_starts_with(dn_str_of(at), "imatrix.gguf")) stem = 0;
  return (dn_str){path, stem};
}

// How well a model answers to `quant`: 2 if its stem ends with that word, 1 if it holds it, and 0 if neither.
// An underscore may come before the word but not after it, so that Q4_K does not match Q4_K_M.
static int match(dn_str stem, const char *quant) {
  int best = 0;
  for (size_t at = 0, end = strlen(quant); end <= stem.size; at++, end++) {
    if ((at && !strchr("-._/", stem.data[at - 1])) || !dn_starts_with((dn_str){stem.data + at, end - at}, quant))
      continue;
    if (end == stem.size) return 2;
    if (strchr("-./", stem.data[end])) best = 1;
  }
  return best;
}

// Sets *gguf to the file that `quant` picks, or to NULL if the repository's folder is the model.
static bool choose(dn_repo *repo, const char *quant, const char **gguf, dunlin_error *err) {
  const char *wanted = quant ? quant : DEFAULT_QUANT, *only = NULL;
  dn_buf choices = {0};
  size_t count = 0;
  int best = 0;
  *gguf = NULL;
  if (!quant && (dn_repo_find(repo, "model.safetensors") || dn_repo_find(repo, "model.safetensors.index.json")))
    return true;
  for (size_t i = 0; i < dn_repo_file_count(repo); i++) {
    dn_str stem = model_stem(dn_repo_files(repo)[i].path);
    if (!stem.size) continue;
    size_t word = stem.size;
    while (word && !strchr("-./", stem.data[word - 1])) word--;
    dn_buf_printf(&choices, "%s%.*s", count++ ? ", " : "", (int)(stem.size - word), stem.data + word);
    only = stem.data;
    // Among equals the shortest name is the plainest: model-Q4_K_M before model-UD-Q4_K_M, or before its parts.
    int score = match(stem, wanted);
    if (score > best || (score && score == best && strlen(stem.data) < strlen(*gguf))) *gguf = stem.data;
    best = DN_MAX(best, score);
  }
  if (!*gguf && !quant && count == 1) *gguf = only;
  bool ok = *gguf || (!quant && !count);
  if (!ok && count)
    dn_error_set(err, DUNLIN_ERROR_ARGUMENT, "no %s file: name one of %s", wanted, choices.failed ? "" : choices.data);
  else if (!ok)
    dn_error_set(err, DUNLIN_ERROR_ARGUMENT, "no %s file: the repository has no GGUF model", wanted);
  dn_buf_free(&choices);
  return ok;
}

static bool load_snapshot(dn_repo *repo, const char *quant, dn_loaded *loaded, const char **path, dunlin_error *err) {
  dn_place place = {.fetch = dn_repo_fetch, .user = repo};
  const char *snapshot = dn_repo_text(repo, "%s/%s/snapshots/%s", repo->cache, repo->folder, repo->commit);
  place.folder = dn_repo_text(repo, "%s/", snapshot);
  if (repo->out_of_memory) return dn_out_of_memory(err);
  if (!choose(repo, quant, &place.gguf, err)) return false;
  *path = place.gguf ? dn_repo_text(repo, "%s%s", place.folder, place.gguf) : snapshot;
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
  if (ok && path) dn_buf_printf(path, "%s", local);
  if (repo.out_of_memory || (path && path->failed)) ok = dn_out_of_memory(&cause);
  dn_repo_close(&repo);
  if (!ok) dn_loaded_free(loaded);
  return ok || dn_fail(err, cause.status, "%s: %s", name, cause.message);
}
