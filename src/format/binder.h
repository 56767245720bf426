// Takes tensors from a checkpoint's table by name, and checks each against the shape that the settings give it.
#pragma once

#include "format/checkpoint.h"
#include "format/family.h"

enum { DN_NO_LAYER = -1 };

// Failure is sticky, in the settings.
typedef struct {
  const dn_settings *settings;
  const dn_table *table;
  dn_census *census; // counts what is taken; or NULL
  const char *root;  // that names start with
  int layer;         // that names are looked up in
  char name[160];    // the last one, in full
} dn_binder;

// What a role asks of its tensor.
typedef struct {
  dn_wanted wanted;
  uint32_t cols, rows; // no rows: a vector
  bool stacked;        // it may have a third dimension, which counts as rows
  bool floats;         // as a vector must be
} dn_slot;

dn_entry *dn_bind_find(dn_binder *binder, dn_name name);
// The result has no rows if the tensor is absent or wrong.
dn_tensor dn_bind(dn_binder *binder, dn_name name, dn_slot slot);
// MXFP4 as a folder holds it: bytes of codes in NAME_blocks, and of scales in NAME_scales.
dn_tensor dn_bind_mxfp4(dn_binder *binder, const char *name, uint32_t rows, uint32_t cols);
// Fills in `routing.count` experts of the binder's layer.
void dn_bind_experts(dn_binder *binder, const dn_outline *outline, dn_expert *experts);
