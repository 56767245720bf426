// The tensors that a checkpoint's files list, by name, before anything is known of the model.
#pragma once

#include "format/tensor.h"

enum {
  DN_MAX_HEADER = 100 << 20, // bytes of a file's header, or of a JSON file
  DN_MAX_TENSORS = 1 << 18,  // in a checkpoint
};

typedef struct {
  const char *name;
  const char *foreign; // NULL, or the name of a type that dunlin lacks: then, but for U8, nothing else has been checked
  uint32_t rank;
  dn_tensor tensor; // all but the innermost dimension count as rows
  uint64_t bytes;
  bool used;
} dn_entry;

// Start it as {0}.
typedef struct {
  dn_buf entries; // of dn_entry
  dn_arena names;
} dn_table;

// A tensor as one file's header states it.
typedef struct {
  dn_str name, type; // "Q4_K"
  uint32_t rank;
  uint64_t dims[8]; // innermost first
  uint32_t file;
  uint64_t start, offset; // of the file's data, and of the tensor within that
  uint64_t file_size;
} dn_listing;

// Checks the shape and that the bytes lie within the file. The entry lasts until the next is added.
const dn_entry *dn_table_add(dn_table *table, const dn_listing *listing, dunlin_error *err);
// Call it after the last add and before the first find. It refuses a name that occurs twice, and tensors that
// overlap: a small file could otherwise ask for any amount of memory.
bool dn_table_sort(dn_table *table, dunlin_error *err);
dn_entry *dn_table_find(const dn_table *table, const char *name);
void dn_table_free(dn_table *table);

static inline size_t dn_table_size(const dn_table *table) { return table->entries.size / sizeof(dn_entry); }
static inline dn_entry *dn_table_entries(const dn_table *table) { return (dn_entry *)table->entries.data; }
