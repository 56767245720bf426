// The public calls on models that need files, the network or the clock.
#include "api/model.h"

#include <string.h>
#include <time.h>

#include "format/names.h"
#include "native/hub.h"
#include "os/os.h"

static bool load_local(const char *path, dn_loaded *loaded, dunlin_error *err) {
  dn_os_kind kind = dn_os_look(path, NULL);
  if (kind == DN_OS_ABSENT)
    return dn_fail(err, DUNLIN_ERROR_IO, "%s: no such file or folder (a model on the hub is named hf:owner/name)",
                   path);
  // Links are not resolved: in a Hugging Face cache, the other parts of a model are beside the link.
  const char *file = dn_os_file_name(path);
  if (kind == DN_OS_FILE && dn_has_suffix(dn_str_of(file), ".onnx"))
    file = path + dn_name_export_root(path, (size_t)(file - path));
  dn_buf folder = {0};
  dn_buf_add(&folder, path, kind == DN_OS_FILE ? (size_t)(file - path) : strlen(path));
  if (kind == DN_OS_FOLDER && *file) dn_buf_add(&folder, "/", 1);
  dunlin_error cause;
  dn_place place = {folder.data, kind == DN_OS_FILE ? file : NULL};
  bool ok = folder.failed ? dn_out_of_memory(&cause) : dn_files_load(&place, loaded, &cause);
  dn_buf_free(&folder);
  if (!ok && kind == DN_OS_FOLDER) return dn_fail(err, cause.status, "%s: %s", path, cause.message);
  return ok || dn_fail_as(err, &cause);
}

dunlin_model *dunlin_model_open(const char *name, const dunlin_model_options *options, dunlin_error *err) {
  dn_loaded loaded = {0};
  if (!name || !*name) {
    dn_error_set(err, DUNLIN_ERROR_ARGUMENT, "no model was named");
    return NULL;
  }
  if (!(dn_hub_is_name(name) ? dn_hub_load(name, false, options, &loaded, NULL, err) : load_local(name, &loaded, err)))
    return NULL;
  dunlin_error cause;
  dunlin_model *model = dn_model_from_checkpoint(dn_loader_result(loaded.loader), &cause);
  if (model) {
    model->files = loaded.files;
    loaded.files = NULL;
  } else {
    dn_error_set(err, cause.status, "%s: %s", name, cause.message);
  }
  dn_loaded_free(&loaded);
  return model;
}

void dunlin_model_close(dunlin_model *model) {
  if (model) dn_files_close(model->files);
  dn_model_release(model);
}

char *dunlin_pull(const char *name, const dunlin_model_options *options, dunlin_error *err) {
  dn_loaded loaded = {0};
  dn_buf path = {0};
  if (!dn_hub_load(name ? name : "", true, options, &loaded, &path, err)) dn_buf_free(&path);
  dn_loaded_free(&loaded);
  return path.data;
}

bool dunlin_chat_prompt(const dunlin_model *model, const dunlin_message *messages, size_t count, dunlin_tokens *out,
                        dunlin_error *err) {
  return dn_model_chat_prompt(model, messages, count, time(NULL), out, err);
}
