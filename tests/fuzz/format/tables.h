// What a reader must guarantee of the tensors that it lists.
#pragma once

#include "../harness.h"
#include "format/table.h"

// An input is the start of a file of this size.
#define FILE_SIZE (1ULL << 33)

// Frees the table.
static inline void check_table(dn_table *table, bool listed, uint64_t header, dunlin_error *err) {
  bool sound = listed && dn_table_sort(table, err);
  if (!sound) FUZZ_REFUSED(*err);
  uint64_t total = 0;
  for (size_t i = 0; sound && i < dn_table_size(table); i++) {
    const dn_entry *entry = &dn_table_entries(table)[i];
    FUZZ_REQUIRE(dn_table_find(table, entry->name) == entry);
    if (entry->foreign) continue;
    const dn_tensor *tensor = &entry->tensor;
    FUZZ_REQUIRE(tensor->cols % dn_types[tensor->type].block == 0);
    FUZZ_REQUIRE(tensor->offset >= header && tensor->offset <= FILE_SIZE);
    FUZZ_REQUIRE((double)dn_row_bytes(tensor) * tensor->rows <= (double)(FILE_SIZE - tensor->offset));
    total += dn_tensor_bytes(tensor);
  }
  FUZZ_REQUIRE(total <= FILE_SIZE);
  dn_table_free(table);
}
