#include "native/files.h"

#include <stdlib.h>

#include "os/disk.h"

struct dn_files {
  dn_disk_file *open[DN_MAX_FILES];
};

static bool open_file(const dn_place *place, dn_files *files, dn_file_request *request, dunlin_error *err) {
  if (place->fetch && !place->fetch(place->user, request->open, err)) return false;
  dn_disk_file **file = &files->open[request->range.file];
  dn_buf path = {0};
  dn_buf_printf(&path, "%s%s", place->folder, request->open);
  bool ok = !path.failed || dn_out_of_memory(err);
  if (ok && dn_os_look(path.data, NULL) != DN_OS_ABSENT) {
    dn_disk_close(*file);
    *file = dn_disk_open(path.data, DN_OS_READ, &request->file_size, err);
    ok = request->found = *file;
  }
  dn_buf_free(&path);
  return ok;
}

static bool serve(const dn_place *place, dn_loader *loader, dn_files *files, dunlin_error *err) {
  for (dn_file_request *request; dn_loader_advance(loader, &request, err);) {
    if (!request) return true;
    if (!(request->open ? open_file(place, files, request, err)
                        : dn_files_read(files, request->range, request->to, err)))
      break;
  }
  return false;
}

bool dn_files_load(const dn_place *place, dn_loaded *loaded, dunlin_error *err) {
  *loaded = (dn_loaded){dn_loader_new(place->file, err), calloc(1, sizeof *loaded->files)};
  bool ok = loaded->loader && loaded->files ? serve(place, loaded->loader, loaded->files, err) : dn_out_of_memory(err);
  if (!ok) dn_loaded_free(loaded);
  return ok;
}

void dn_loaded_free(dn_loaded *loaded) {
  dn_loader_free(loaded->loader);
  dn_files_close(loaded->files);
  *loaded = (dn_loaded){0};
}

void dn_files_close(dn_files *files) {
  for (size_t i = 0; files && i < DN_MAX_FILES; i++) dn_disk_close(files->open[i]);
  free(files);
}

bool dn_files_read(const dn_files *files, dn_range range, void *to, dunlin_error *err) {
  return dn_disk_read(files->open[range.file], range.offset, to, range.size, err);
}
