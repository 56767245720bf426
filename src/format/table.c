#include "format/table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static bool measure(const dn_listing *listing, const dn_type_info *type, dn_entry *entry, dunlin_error *err) {
  dn_tensor *tensor = &entry->tensor;
  uint64_t cols = listing->rank ? listing->dims[0] : 1, rows = 1;
  for (uint32_t i = 1; i < listing->rank; i++)
    rows = rows > INT32_MAX || listing->dims[i] > INT32_MAX ? UINT64_MAX : rows * listing->dims[i];
  if (cols > INT32_MAX / 4 || rows > INT32_MAX)
    return dn_fail(err, DUNLIN_ERROR_FORMAT, "tensor %.*s has an impossible shape", DN_QUOTE(listing->name));
  if (cols % type->block)
    return dn_fail(err, DUNLIN_ERROR_FORMAT, "tensor %.*s has rows of %" PRIu64 ", not whole %s blocks",
                   DN_QUOTE(listing->name), cols, type->name);
  tensor->rows = (uint32_t)rows;
  tensor->cols = (uint32_t)cols;
  if (listing->offset > INT64_MAX / 2)
    return dn_fail(err, DUNLIN_ERROR_FORMAT, "tensor %.*s has an impossible offset", DN_QUOTE(listing->name));
  tensor->offset = listing->start + listing->offset;
  entry->bytes = cols / type->block * type->bytes * rows;
  uint64_t end = tensor->offset + entry->bytes; // each is under 2^63
  if (end > listing->file_size)
    return dn_fail(err, DUNLIN_ERROR_FORMAT,
                   "the file is cut short: it has %" PRIu64 " bytes, but tensor %.*s ends at %" PRIu64,
                   listing->file_size, DN_QUOTE(listing->name), end);
  return true;
}

static bool make_entry(dn_table *table, const dn_listing *listing, dn_entry *entry, dunlin_error *err) {
  if (dn_table_size(table) == DN_MAX_TENSORS)
    return dn_fail(err, DUNLIN_ERROR_FORMAT, "more than %d tensors", DN_MAX_TENSORS);
  if (!listing->name.size || listing->name.size > 512 || memchr(listing->name.data, 0, listing->name.size))
    return dn_fail(err, DUNLIN_ERROR_FORMAT, "a tensor's name is empty, too long or holds a NUL");
  *entry = (dn_entry){.rank = listing->rank, .tensor.file = listing->file};
  if (!(entry->name = dn_arena_copy(&table->names, listing->name.data, listing->name.size)))
    return dn_out_of_memory(err);
  for (dn_type type = 0; type < DN_TYPE_COUNT; type++) {
    if (!dn_str_is(listing->type, dn_types[type].name)) continue;
    entry->tensor.type = type;
    return measure(listing, &dn_types[type], entry, err);
  }
  entry->foreign = dn_arena_copy(&table->names, listing->type.data, DN_MIN(listing->type.size, (size_t)32));
  if (!entry->foreign) return dn_out_of_memory(err);
  return !dn_str_is(listing->type, "U8") || measure(listing, &(dn_type_info){"U8", 1, 1}, entry, err);
}

const dn_entry *dn_table_add(dn_table *table, const dn_listing *listing, dunlin_error *err) {
  dn_entry entry;
  if (!make_entry(table, listing, &entry, err)) return NULL;
  dn_entry *slot = dn_buf_extend(&table->entries, sizeof entry);
  if (slot)
    *slot = entry;
  else
    (void)dn_out_of_memory(err);
  return slot;
}

static int by_name(const void *a, const void *b) {
  return strcmp(((const dn_entry *)a)->name, ((const dn_entry *)b)->name);
}

// Those that have no bytes come first.
static int by_place(const void *first, const void *second) {
  const dn_entry *a = first, *b = second;
  if (!a->bytes || !b->bytes) return !b->bytes - !a->bytes;
  if (a->tensor.file != b->tensor.file) return a->tensor.file < b->tensor.file ? -1 : 1;
  return (a->tensor.offset > b->tensor.offset) - (a->tensor.offset < b->tensor.offset);
}

bool dn_table_sort(dn_table *table, dunlin_error *err) {
  dn_entry *entries = dn_table_entries(table);
  size_t count = dn_table_size(table);
  if (!count) return true;
  qsort(entries, count, sizeof *entries, by_place);
  for (const dn_entry *a = entries, *b = a + 1; b < entries + count; a = b++)
    if (a->bytes && a->tensor.file == b->tensor.file && a->tensor.offset + a->bytes > b->tensor.offset)
      return dn_fail(err, DUNLIN_ERROR_FORMAT, "tensors %.120s and %.120s overlap", a->name, b->name);
  qsort(entries, count, sizeof *entries, by_name);
  for (size_t i = 1; i < count; i++)
    if (by_name(&entries[i - 1], &entries[i]) == 0)
      return dn_fail(err, DUNLIN_ERROR_FORMAT, "tensor %.120s is listed twice", entries[i].name);
  return true;
}

dn_entry *dn_table_find(const dn_table *table, const char *name) {
  if (!table->entries.data) return NULL;
  return bsearch(&(dn_entry){.name = name}, table->entries.data, dn_table_size(table), sizeof(dn_entry), by_name);
}

void dn_table_free(dn_table *table) {
  dn_buf_free(&table->entries);
  dn_arena_free(&table->names);
}
