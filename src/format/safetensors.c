#include "format/safetensors.h"

#include <inttypes.h>

#include "format/settings.h"

bool dn_safetensors_header_size(dn_str head, uint64_t file_size, size_t *size, dunlin_error *err) {
  uint64_t length = head.size < 8 ? 0 : dn_little_endian(head.data, 8);
  if (length > DN_MAX_HEADER) return dn_fail(err, DUNLIN_ERROR_FORMAT, "not a safetensors file");
  if (8 + length > file_size)
    return dn_fail(err, DUNLIN_ERROR_FORMAT, "the file is cut short: its header runs past its %" PRIu64 " bytes",
                   file_size);
  *size = 8 + (size_t)length;
  return true;
}

// `record` is {"dtype": "F32", "shape": [outermost, ...], "data_offsets": [start, end]}.
static bool add_tensor(dn_listing *listing, yyjson_val *record, dn_table *table, dunlin_error *err) {
  yyjson_val *shape = yyjson_obj_get(record, "shape"), *offsets = yyjson_obj_get(record, "data_offsets");
  yyjson_val *start = yyjson_arr_get(offsets, 0), *end = yyjson_arr_get(offsets, 1);
  size_t rank = yyjson_arr_size(shape);
  listing->type = dn_json_text(yyjson_obj_get(record, "dtype"));
  bool sound = listing->type.size && listing->type.data[0] != 'Q' && // the block types are GGUF's alone
               yyjson_is_arr(shape) && rank <= DN_COUNT(listing->dims) && yyjson_is_uint(start) && yyjson_is_uint(end);
  for (size_t i = 0; sound && i < rank; i++) {
    sound = yyjson_is_uint(yyjson_arr_get(shape, i));
    listing->dims[rank - 1 - i] = yyjson_get_uint(yyjson_arr_get(shape, i));
  }
  if (!sound)
    return dn_fail(err, DUNLIN_ERROR_FORMAT, "tensor %.*s has a bad dtype, shape or offsets", DN_QUOTE(listing->name));
  listing->rank = (uint32_t)rank;
  listing->offset = yyjson_get_uint(start);

  const dn_entry *entry = dn_table_add(table, listing, err);
  if (!entry) return false;
  return (entry->foreign && !entry->bytes) || listing->offset + entry->bytes == yyjson_get_uint(end) ||
         dn_fail(err, DUNLIN_ERROR_FORMAT, "tensor %.*s has offsets that disagree with its shape",
                 DN_QUOTE(listing->name));
}

bool dn_safetensors_list(dn_str header, uint32_t file, uint64_t file_size, dn_table *table, dunlin_error *err) {
  yyjson_doc *doc = dn_json_parse((dn_str){header.data + 8, header.size - 8}, err);
  bool ok = doc;
  yyjson_obj_iter records = yyjson_obj_iter_with(yyjson_doc_get_root(doc));
  while (ok && yyjson_obj_iter_has_next(&records)) {
    yyjson_val *name = yyjson_obj_iter_next(&records);
    dn_listing listing = {.name = dn_json_text(name), .file = file, .start = header.size, .file_size = file_size};
    ok = dn_str_is(listing.name, "__metadata__") || add_tensor(&listing, yyjson_obj_iter_get_val(name), table, err);
  }
  yyjson_doc_free(doc);
  return ok;
}
