// A checkpoint's files on this machine, open for reading.
#pragma once

#include "format/loader.h"

typedef struct dn_files dn_files;

// Where a checkpoint is.
typedef struct {
  const char *folder; // with its final slash, or "" for the current one
  const char *file;   // within the folder; NULL if the folder is the model
  // If not NULL, called before each file is looked for: it may put the file there.
  bool (*fetch)(void *user, const char *name, dunlin_error *err);
  void *user;
} dn_place;

// A checkpoint that has been loaded, and its files. Start it as {0}.
typedef struct {
  dn_loader *loader;
  dn_files *files;
} dn_loaded;

// Runs a loader to its end. A failure leaves `loaded` empty.
bool dn_files_load(const dn_place *place, dn_loaded *loaded, dunlin_error *err);
void dn_loaded_free(dn_loaded *loaded);
void dn_files_close(dn_files *files);

// Reads the whole range into `to`. Several threads may call it at once.
bool dn_files_read(const dn_files *files, dn_range range, void *to, dunlin_error *err);
