// A header is: "GGUF", u32 version, u64 tensor count, u64 key count, the keys with their values, then for each tensor
// its name, u32 rank, u64 dimensions, u32 type and u64 offset. The data starts at the next multiple of the alignment.
// Parsing walks all of it once with bounds checks, so that look-ups and cursors need none.
#include "format/gguf.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, ARRAY, U64, I64, F64, KIND_COUNT };
enum { MAX_KEYS = 1 << 16, MAX_RANK = 4, MIN_PAIR_BYTES = 13 };

// For a string, the bytes of its length.
static const uint8_t kind_bytes[KIND_COUNT] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 0, 8, 8, 8};

// By ggml's type number. Those that dn_types lacks are here to be refused by name.
static const char *const type_names[] = {
    "F32",    "F16",   "Q4_0",         "Q4_1",   [6] = "Q5_0",   "Q5_1",    "Q8_0",   "Q8_1",    "Q2_K",
    "Q3_K",   "Q4_K",  "Q5_K",         "Q6_K",   "Q8_K",         "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S",
    "IQ4_NL", "IQ3_S", "IQ2_S",        "IQ4_XS", "I8",           "I16",     "I32",    "I64",     "F64",
    "IQ1_M",  "BF16",  [34] = "TQ1_0", "TQ2_0",  [39] = "MXFP4", "NVFP4",   "Q1_0",
};

typedef struct {
  dn_str key;
  bool is_array;
  dn_gguf_array values; // a scalar is an array of one
} pair;

struct dn_gguf {
  dn_str table; // the tensors' records
  uint64_t tensor_count, alignment, data_start, file_size;
  size_t pair_count;
  pair pairs[]; // sorted by key
};

// ---- Parsing ----

typedef struct {
  dn_str bytes;
  size_t at;
  uint64_t wanted; // set by the first read past the end, to how many bytes it needed; later reads give zeros
} reader;

static dn_str take(reader *r, uint64_t count, uint64_t size) {
  uint64_t end = r->at + DN_MIN(count, (uint64_t)1 << 56) * size;
  if (!r->wanted && end > r->bytes.size) r->wanted = end;
  if (r->wanted) return (dn_str){"", 0};
  dn_str taken = {r->bytes.data + r->at, (size_t)end - r->at};
  r->at = (size_t)end;
  return taken;
}

static uint64_t take_number(reader *r, size_t size) {
  dn_str bytes = take(r, 1, size);
  return dn_little_endian(bytes.data, bytes.size);
}

static dn_str take_string(reader *r) { return take(r, take_number(r, 8), 1); }

static bool take_pair(reader *r, pair *p, dunlin_error *err) {
  p->key = take_string(r);
  uint64_t kind = take_number(r, 4), count = 1;
  if ((p->is_array = kind == ARRAY)) {
    kind = take_number(r, 4);
    count = take_number(r, 8);
  }
  if (kind >= KIND_COUNT || kind == ARRAY)
    return dn_fail(err, DUNLIN_ERROR_FORMAT, "key %.*s holds an unknown kind of value (%" PRIu64 ")", DN_QUOTE(p->key),
                   kind);
  p->values = (dn_gguf_array){(size_t)count, (uint32_t)kind, (const uint8_t *)r->bytes.data + r->at};
  if (kind != STRING) take(r, count, kind_bytes[kind]);
  for (; kind == STRING && count && !r->wanted; count--) take_string(r);
  return true;
}

static bool take_tensor(reader *r, dn_listing *listing, uint32_t *type, dunlin_error *err) {
  listing->name = take_string(r);
  listing->rank = (uint32_t)take_number(r, 4);
  if (listing->rank > MAX_RANK)
    return dn_fail(err, DUNLIN_ERROR_FORMAT, "tensor %.*s has %u dimensions", DN_QUOTE(listing->name), listing->rank);
  for (uint32_t i = 0; i < listing->rank; i++) listing->dims[i] = take_number(r, 8);
  while (listing->rank > 1 && listing->dims[listing->rank - 1] == 1) listing->rank--;
  *type = (uint32_t)take_number(r, 4);
  listing->offset = take_number(r, 8);
  return true;
}

static int by_key(const void *first, const void *second) {
  dn_str a = ((const pair *)first)->key, b = ((const pair *)second)->key;
  return a.size != b.size ? (a.size > b.size) - (a.size < b.size) : memcmp(a.data, b.data, a.size);
}

static bool sort_pairs(dn_gguf *gguf, dunlin_error *err) {
  qsort(gguf->pairs, gguf->pair_count, sizeof *gguf->pairs, by_key);
  for (size_t i = 1; i < gguf->pair_count; i++)
    if (by_key(&gguf->pairs[i - 1], &gguf->pairs[i]) == 0)
      return dn_fail(err, DUNLIN_ERROR_FORMAT, "key %.*s is given twice", DN_QUOTE(gguf->pairs[i].key));
  return true;
}

// Returns true, with r->wanted set, also when the bytes run out.
static bool take_header(reader *r, dn_gguf **out, dunlin_error *err) {
  dn_str magic = take(r, 4, 1);
  if (!r->wanted && !dn_str_is(magic, "GGUF")) return dn_fail(err, DUNLIN_ERROR_FORMAT, "not a GGUF file");
  uint64_t version = take_number(r, 4), tensor_count = take_number(r, 8), pair_count = take_number(r, 8);
  if (r->wanted) return true;
  if (version == 3 << 24) return dn_fail(err, DUNLIN_ERROR_UNSUPPORTED, "big-endian GGUF is not supported");
  if (version != 2 && version != 3)
    return dn_fail(err, DUNLIN_ERROR_UNSUPPORTED, "GGUF version %" PRIu64 " is not supported", version);
  if (pair_count > MAX_KEYS || tensor_count > DN_MAX_TENSORS)
    return dn_fail(err, DUNLIN_ERROR_FORMAT, "the header claims %" PRIu64 " keys and %" PRIu64 " tensors", pair_count,
                   tensor_count);
  reader least = *r;
  take(&least, pair_count, MIN_PAIR_BYTES);
  if ((r->wanted = least.wanted)) return true;

  dn_gguf *gguf = *out = calloc(1, sizeof *gguf + (size_t)pair_count * sizeof(pair));
  if (!gguf) return dn_out_of_memory(err);
  while (gguf->pair_count < pair_count && !r->wanted)
    if (!take_pair(r, &gguf->pairs[gguf->pair_count++], err)) return false;
  size_t table_start = r->at;
  for (uint64_t i = 0; i < tensor_count && !r->wanted; i++)
    if (!take_tensor(r, &(dn_listing){0}, &(uint32_t){0}, err)) return false;
  if (r->wanted) return true;
  if (!sort_pairs(gguf, err)) return false;

  const char *key = "general.alignment";
  int64_t alignment = 32;
  if ((dn_gguf_has(gguf, key) && !dn_gguf_integer(gguf, key, &alignment)) || alignment <= 0 || alignment > INT32_MAX ||
      alignment & (alignment - 1))
    return dn_fail(err, DUNLIN_ERROR_FORMAT, "%s is not a power of two", key);
  gguf->table = (dn_str){r->bytes.data + table_start, r->at - table_start};
  gguf->tensor_count = tensor_count;
  gguf->alignment = (uint64_t)alignment;
  gguf->data_start = DN_ROUND_UP(r->at, gguf->alignment);
  return true;
}

dn_gguf *dn_gguf_parse(dn_str head, uint64_t file_size, size_t *needed, dunlin_error *err) {
  reader r = {.bytes = head};
  dn_gguf *gguf = NULL;
  *needed = 0;
  bool sound = take_header(&r, &gguf, err);
  if (sound && gguf && !r.wanted) {
    gguf->file_size = file_size;
    return gguf;
  }
  dn_gguf_free(gguf);
  if (!sound) return NULL;
  if (r.wanted > file_size)
    dn_error_set(err, DUNLIN_ERROR_FORMAT,
                 "the file is cut short or damaged: its header runs past its %" PRIu64 " bytes", file_size);
  else if (r.wanted > DN_MAX_HEADER)
    dn_error_set(err, DUNLIN_ERROR_FORMAT, "the header is larger than %d MiB", DN_MAX_HEADER >> 20);
  else // doubling keeps the work of all attempts linear
    *needed = (size_t)DN_MIN(DN_MAX(r.wanted, 2 * (uint64_t)head.size), DN_MIN(file_size, (uint64_t)DN_MAX_HEADER));
  return NULL;
}

void dn_gguf_free(dn_gguf *gguf) { free(gguf); }

bool dn_gguf_list(const dn_gguf *gguf, uint32_t file, dn_table *table, dunlin_error *err) {
  reader r = {.bytes = gguf->table};
  for (uint64_t i = 0; i < gguf->tensor_count; i++) {
    dn_listing listing = {.file = file, .start = gguf->data_start, .file_size = gguf->file_size};
    uint32_t type;
    if (!take_tensor(&r, &listing, &type, err)) return false;
    if (listing.offset % gguf->alignment)
      return dn_fail(err, DUNLIN_ERROR_FORMAT, "tensor %.*s is not aligned", DN_QUOTE(listing.name));
    char number[24];
    (void)snprintf(number, sizeof number, "number %u", type);
    listing.type = dn_str_of(type < DN_COUNT(type_names) && type_names[type] ? type_names[type] : number);
    if (!dn_table_add(table, &listing, err)) return false;
  }
  return true;
}

// ---- Look-ups ----

static const pair *find(const dn_gguf *gguf, const char *key) {
  return bsearch(&(pair){dn_str_of(key)}, gguf->pairs, gguf->pair_count, sizeof *gguf->pairs, by_key);
}

static bool values_of(const dn_gguf *gguf, const char *key, bool is_array, dn_gguf_array *values) {
  const pair *p = find(gguf, key);
  if (!p || p->is_array != is_array) return false;
  *values = p->values;
  return true;
}

// Steps over a number, or over a string's length.
static uint64_t next_bits(dn_gguf_array *array) {
  size_t size = kind_bytes[array->kind];
  array->left--;
  array->at += size;
  return dn_little_endian(array->at - size, size);
}

// A u64 above INT64_MAX saturates.
static bool next_integer(dn_gguf_array *array, int64_t *value) {
  if (!array->left || array->kind == STRING || array->kind == F32 || array->kind == F64) return false;
  uint64_t bits = next_bits(array);
  switch (array->kind) {
  case I8: *value = (int64_t)(bits ^ 0x80) - 0x80; break;
  case I16: *value = (int16_t)bits; break;
  case I32: *value = (int32_t)bits; break;
  case I64: *value = (int64_t)bits; break;
  default: *value = (int64_t)DN_MIN(bits, (uint64_t)INT64_MAX);
  }
  return true;
}

bool dn_gguf_next_number(dn_gguf_array *array, double *value) {
  if (!array->left || array->kind == STRING) return false;
  int64_t integer;
  if (next_integer(array, &integer)) {
    *value = (double)integer;
    return true;
  }
  union {
    uint32_t bits;
    float value;
  } narrow;
  uint64_t bits = next_bits(array);
  narrow.bits = (uint32_t)bits;
  if (array->kind == F32)
    *value = narrow.value;
  else
    memcpy(value, &bits, sizeof bits);
  return true;
}

bool dn_gguf_next_string(dn_gguf_array *array, dn_str *value) {
  if (!array->left || array->kind != STRING) return false;
  value->size = (size_t)next_bits(array);
  value->data = (const char *)array->at;
  array->at += value->size;
  return true;
}

bool dn_gguf_has(const dn_gguf *gguf, const char *key) { return find(gguf, key); }

bool dn_gguf_array_of(const dn_gguf *gguf, const char *key, dn_gguf_array *array) {
  return values_of(gguf, key, true, array);
}

bool dn_gguf_string(const dn_gguf *gguf, const char *key, dn_str *value) {
  dn_gguf_array one;
  return values_of(gguf, key, false, &one) && dn_gguf_next_string(&one, value);
}

bool dn_gguf_integer(const dn_gguf *gguf, const char *key, int64_t *value) {
  dn_gguf_array one;
  return values_of(gguf, key, false, &one) && next_integer(&one, value);
}

bool dn_gguf_number(const dn_gguf *gguf, const char *key, double *value) {
  dn_gguf_array one;
  return values_of(gguf, key, false, &one) && dn_gguf_next_number(&one, value);
}
