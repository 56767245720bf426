// The JSON of a safetensors header.
#include "format/safetensors.h"

#include "tables.h"

void fuzz_seeds(void) {
  fuzz_seed_json("{'__metadata__':{'format':'pt'},'a':{'dtype':'F32','shape':[2,3],'data_offsets':[0,24]},"
                 "'b':{'dtype':'BF16','shape':[65536,65536,0],'data_offsets':[24,24]}}");
  fuzz_seed_json("{'a':{'dtype':'U8','shape':[1,2,3,16],'data_offsets':[4294967296,4294967392]},"
                 "'b':{'dtype':'F16','shape':[],'data_offsets':[0,2]},"
                 "'c':{'dtype':'I64','shape':[1],'data_offsets':[8,16]}}");
}

void fuzz_one(dn_str input) {
  dn_buf header = {0};
  dn_buf_add(&header, &(uint64_t){input.size}, 8);
  dn_buf_add(&header, input.data, input.size);
  size_t size;
  dunlin_error err = {0};
  FUZZ_REQUIRE(dn_safetensors_header_size(dn_buf_text(&header), FILE_SIZE, &size, &err) && size == header.size);
  dn_table table = {0};
  check_table(&table, dn_safetensors_list(dn_buf_text(&header), 0, FILE_SIZE, &table, &err), size, &err);
  dn_buf_free(&header);
}
