// A file is an array of dn_winner, and then a checksum of it and of the tables that its rows point into.
#include "native/tuned.h"

#include <string.h>

#include "os/disk.h"

static uint64_t hash(uint64_t state, const void *data, size_t size) {
  for (size_t i = 0; i < size; i++) state = (state ^ ((const uint8_t *)data)[i]) * 0x100000001b3;
  return state;
}

static uint64_t checksum(const void *data, size_t size) {
  uint64_t sum = hash(1, DUNLIN_VERSION, sizeof DUNLIN_VERSION);
  sum = hash(sum, dn_matmul_variants, dn_matmul_variant_count * sizeof *dn_matmul_variants);
  sum = hash(sum, dn_decode_variants, dn_decode_variant_count * sizeof *dn_decode_variants);
  sum = hash(sum, dn_tiled_variants, dn_tiled_variant_count * sizeof *dn_tiled_variants);
  return hash(sum, data, size);
}

static bool find_path(const dn_caps *caps, dn_buf *path) {
  const char *texts[] = {caps->adapter.name, caps->adapter.driver, caps->adapter.backend};
  uint64_t name = 1;
  for (size_t i = 0; i < DN_COUNT(texts); i++) name = hash(name, texts[i], strlen(texts[i]) + 1);
  if (!dn_disk_cache_dir(path)) return false;
  dn_buf_printf(path, "/tuning/%016llx-%s", (unsigned long long)name, dunlin_tier_name(caps->tier));
  return !path->failed;
}

dn_winners dn_load_winners(const dn_caps *caps, dn_buf *storage) {
  dn_buf path = {0};
  uint64_t sum;
  bool read = find_path(caps, &path) && dn_disk_read_file(path.data, storage, NULL);
  dn_buf_free(&path);
  if (!read || storage->size % sizeof(dn_winner) != sizeof sum) return (dn_winners){0};
  size_t size = storage->size - sizeof sum;
  memcpy(&sum, storage->data + size, sizeof sum);
  return (dn_winners){(const void *)storage->data, sum == checksum(storage->data, size) ? size / sizeof(dn_winner) : 0};
}

bool dn_store_winner(const dn_caps *caps, dn_winner winner, dunlin_error *err) {
  dn_buf path = {0}, storage = {0}, file = {0};
  dn_winners old = dn_load_winners(caps, &storage);
  const dn_winner *replaced = dn_find_winner(old, winner.key);
  dn_buf_add(&file, &winner, sizeof winner);
  for (size_t i = 0; i < old.count; i++)
    if (&old.list[i] != replaced) dn_buf_add(&file, &old.list[i], sizeof winner);
  uint64_t sum = checksum(file.data, file.size);
  dn_buf_add(&file, &sum, sizeof sum);
  bool ok = (!file.failed || dn_out_of_memory(err)) &&
            (find_path(caps, &path) ||
             dn_fail(err, DUNLIN_ERROR_IO, "there is no cache folder to store the results in: set XDG_CACHE_HOME")) &&
            dn_disk_write_file(path.data, file.data, file.size, err);
  dn_buf_free(&path);
  dn_buf_free(&storage);
  dn_buf_free(&file);
  return ok;
}
