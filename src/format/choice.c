#include "format/choice.h"

#include <string.h>

#include "format/names.h"

static bool lists(dn_str paths, const char *path) {
  for (size_t at = 0; at < paths.size; at += strlen(paths.data + at) + 1)
    if (strcmp(paths.data + at, path) == 0) return true;
  return false;
}

static bool lists_suffix(dn_str paths, const char *suffix) {
  for (size_t at = 0; at < paths.size; at += strlen(paths.data + at) + 1)
    if (dn_has_suffix(dn_str_of(paths.data + at), suffix)) return true;
  return false;
}

// For a model with this suffix, or the first part of one: its path without that or the part's numbers. Otherwise empty.
static dn_str model_stem(const char *path, const char *suffix) {
  size_t stem = dn_has_suffix(dn_str_of(path), suffix) ? strlen(path) - strlen(suffix) : 0;
  uint32_t part, parts;
  if (dn_name_split(path, &stem, &part, &parts) && part != 1) stem = 0;
  for (const char *at = path; *at; at++) // a projector for images, and the statistics that quantizing used
    if (dn_has_prefix_in_any_case(dn_str_of(at), "mmproj") || dn_has_prefix_in_any_case(dn_str_of(at), "imatrix.gguf"))
      stem = 0;
  return (dn_str){path, stem};
}

// How well a model answers to `quant`: 2 if its stem ends with that word, 1 if it holds it, and 0 if neither.
// An underscore may come before the word but not after it, so that Q4_K does not match Q4_K_M.
static int match(dn_str stem, const char *quant) {
  int best = 0;
  for (size_t at = 0, end = strlen(quant); end <= stem.size; at++, end++) {
    if ((at && !strchr("-._/", stem.data[at - 1])) ||
        !dn_has_prefix_in_any_case((dn_str){stem.data + at, end - at}, quant))
      continue;
    if (end == stem.size) return 2;
    if (strchr("-./", stem.data[end])) best = 1;
  }
  return best;
}

bool dn_choose_model(dn_str paths, const char *quant, const char **file, dunlin_error *err) {
  bool onnx = !lists_suffix(paths, ".gguf");
  const char *wanted = quant ? quant : onnx ? "q4f16" : "Q4_K_M", *only = NULL;
  dn_buf choices = {0};
  size_t count = 0;
  int best = 0;
  *file = NULL;
  if (!quant && (lists(paths, "model.safetensors") || lists(paths, "model.safetensors.index.json") ||
                 (onnx && lists(paths, "genai_config.json"))))
    return true;
  for (size_t at = 0; at < paths.size; at += strlen(paths.data + at) + 1) {
    dn_str stem = model_stem(paths.data + at, onnx ? ".onnx" : ".gguf");
    if (!stem.size) continue;
    size_t word = onnx ? 0 : stem.size; // GenAI's exports differ only in their folders
    while (word && !strchr("-./", stem.data[word - 1])) word--;
    dn_buf_printf(&choices, "%s%.*s", count++ ? ", " : "", (int)(stem.size - word), stem.data + word);
    only = stem.data;
    // Among equals the shortest name is the plainest: model-Q4_K_M before model-UD-Q4_K_M, or before its parts.
    int score = match(stem, wanted);
    if (score > best || (score && score == best && strlen(stem.data) < strlen(*file))) *file = stem.data;
    best = DN_MAX(best, score);
  }
  if (!*file && !quant && count == 1) *file = only;
  bool ok = *file || (!quant && !count);
  if (!ok && count)
    dn_error_set(err, DUNLIN_ERROR_ARGUMENT, "no %s file: name one of %s", wanted, choices.failed ? "" : choices.data);
  else if (!ok)
    dn_error_set(err, DUNLIN_ERROR_ARGUMENT, "no %s file: the repository has no GGUF model and no ONNX export", wanted);
  dn_buf_free(&choices);
  return ok;
}
