// Loads a checkpoint's description without blocking and without opening a file: it asks its host.
//
//   while (dn_loader_advance(loader, &request, err) && request) serve(request);
//
// The host may take any time over a request. Only headers, JSON and a few tiny tensors are asked for.
#pragma once

#include "format/checkpoint.h"

enum { DN_MAX_FILES = 512 };

typedef struct {
  // If not NULL, a path within the checkpoint's folder. The host sets `found` and `file_size`, and from then on knows
  // the file by the number `range.file`, which is under DN_MAX_FILES and may have stood for another before.
  const char *open;
  bool found;
  uint64_t file_size;
  // Otherwise the host copies this range, which lies within the file, to `to`.
  dn_range range;
  void *to;
} dn_file_request;

typedef struct dn_loader dn_loader;

// `file` names a GGUF file, any part of a split one, or an ONNX file, within the folder. NULL: the folder is a Hugging
// Face model or an ONNX export.
dn_loader *dn_loader_new(const char *file, dunlin_error *err);
void dn_loader_free(dn_loader *loader);

// Takes the answer to the last request and gives the next, or NULL when the checkpoint is ready. A failure is final.
bool dn_loader_advance(dn_loader *loader, dn_file_request **request, dunlin_error *err);
const dn_checkpoint *dn_loader_result(const dn_loader *loader);
