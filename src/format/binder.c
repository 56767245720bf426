#include "format/binder.h"

#include <stdio.h>
#include <string.h>

dn_entry *dn_bind_find(dn_binder *b, dn_name name) {
  const char *spelled = dn_spelling(b->settings, name);
  if (!spelled) return NULL;
  if (b->layer == DN_NO_LAYER)
    (void)snprintf(b->name, sizeof b->name, "%s%s", b->root, spelled);
  else
    (void)snprintf(b->name, sizeof b->name, "%s%s.%d.%s", b->root, b->settings->gguf ? "blk" : "layers", b->layer,
                   spelled);
  return dn_table_find(b->table, b->name);
}

static dn_entry *find_wanted(dn_binder *b, dn_name name, dn_wanted wanted) {
  dn_entry *entry = wanted == DN_NEVER ? NULL : dn_bind_find(b, name);
  if (entry) entry->used = true;
  if (!entry && wanted == DN_ALWAYS)
    (void)dn_settings_fail(b->settings, DUNLIN_ERROR_FORMAT, "tensor %s is missing", b->name);
  return entry;
}

static bool refuse_type(const dn_binder *b, const dn_entry *entry) {
  return dn_settings_fail(b->settings, DUNLIN_ERROR_UNSUPPORTED, "the type %s of tensor %s is not supported",
                          entry->foreign ? entry->foreign : dn_types[entry->tensor.type].name, b->name);
}

static bool check_shape(const dn_binder *b, const dn_entry *entry, uint32_t rank, uint64_t rows, uint32_t cols) {
  if (entry->rank > rank)
    return dn_settings_fail(b->settings, DUNLIN_ERROR_FORMAT, "tensor %s has %u dimensions", b->name, entry->rank);
  return (entry->tensor.rows == rows && entry->tensor.cols == cols) ||
         dn_settings_fail(b->settings, DUNLIN_ERROR_FORMAT,
                          "tensor %s is %u x %u, but the model's sizes make it %.0f x %u", b->name, entry->tensor.rows,
                          entry->tensor.cols, (double)rows, cols);
}

static dn_tensor counted(const dn_binder *b, dn_tensor tensor) {
  if (!b->census) return tensor;
  uint64_t values = (uint64_t)tensor.rows * tensor.cols;
  const dn_type_info *type = &dn_types[tensor.type];
  b->census->parameters += values;
  b->census->types[tensor.type].name = type->name;
  b->census->types[tensor.type].tensors++;
  b->census->types[tensor.type].bytes += values / type->block * type->bytes;
  return tensor;
}

dn_tensor dn_bind(dn_binder *b, dn_name name, dn_slot slot) {
  const dn_entry *entry = find_wanted(b, name, slot.wanted);
  if (!entry) return (dn_tensor){0};
  bool fits = entry->foreign || ((slot.floats || !slot.rows) && dn_types[entry->tensor.type].block > 1)
                  ? refuse_type(b, entry)
                  : check_shape(b, entry, slot.stacked ? 3 : 2, DN_MAX(slot.rows, 1U), slot.cols);
  return fits ? counted(b, entry->tensor) : (dn_tensor){0};
}

static const dn_tensor *bind_bytes(dn_binder *b, const char *name, const char *suffix, uint64_t rows, uint32_t cols) {
  char whole[64];
  (void)snprintf(whole, sizeof whole, "%s_%s", name, suffix);
  const dn_entry *entry = find_wanted(b, (dn_name){NULL, whole}, DN_ALWAYS);
  if (!entry) return NULL;
  bool fits = entry->foreign && strcmp(entry->foreign, "U8") == 0 ? check_shape(b, entry, 4, rows, cols)
                                                                  : refuse_type(b, entry);
  return fits ? &entry->tensor : NULL;
}

dn_tensor dn_bind_mxfp4(dn_binder *b, const char *name, uint32_t rows, uint32_t cols) {
  if (cols % 32)
    (void)dn_settings_fail(b->settings, DUNLIN_ERROR_FORMAT, "rows of %u are not whole MXFP4 blocks", cols);
  const dn_tensor *codes = bind_bytes(b, name, "blocks", (uint64_t)rows * (cols / 32), 16);
  const dn_tensor *scales = bind_bytes(b, name, "scales", rows, cols / 32);
  if (!codes || !scales) return (dn_tensor){0};
  return counted(b, (dn_tensor){DN_MXFP4, rows, cols, codes->file, codes->offset, .nbits = {4, 32, 1},
                                .scales = {scales->file, scales->offset}});
}
