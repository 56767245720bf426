// The bytes of a GGUF header.
#include "format/gguf.h"

#include "../gguf_writer.h"
#include "tables.h"

static const char *const keys[] = {"general.alignment", "s", "f", "b", "texts", "numbers"};

void fuzz_seeds(void) {
  static const char json[] = "{\"general.alignment\":64,\"s\":\"llama\",\"f\":0.5,\"b\":true,\"texts\":[\"a\",\"\","
                             "\"bc\"],\"numbers\":[1,-2]}";
  yyjson_doc *doc = yyjson_read(json, strlen(json), 0);
  for (uint32_t type = 0; type < 42; type += 3) {
    dn_buf file = {0};
    gguf_metadata(&file, "", yyjson_doc_get_root(doc), 3);
    for (uint32_t i = 0; i < 3; i++)
      gguf_tensor(&file, (dn_str){&"abc"[i], 1}, (uint64_t[]){512, 256, 256}, i + 1, type + i, (uint64_t)i << 28);
    fuzz_seed(dn_buf_text(&file));
    dn_buf_free(&file);
  }
  yyjson_doc_free(doc);
}

static bool within(dn_str part, dn_str whole) {
  return part.data >= whole.data && part.size <= (size_t)(whole.data + whole.size - part.data);
}

static void look_up(const dn_gguf *gguf, const char *key, dn_str input) {
  dn_str text;
  double number;
  dn_gguf_array array;
  bool found = dn_gguf_integer(gguf, key, &(int64_t){0}) || dn_gguf_number(gguf, key, &number);
  if (dn_gguf_string(gguf, key, &text)) FUZZ_REQUIRE(!found && within(text, input));
  FUZZ_REQUIRE(!found || dn_gguf_has(gguf, key));
  if (!dn_gguf_array_of(gguf, key, &array)) return;
  while (dn_gguf_next_string(&array, &text)) FUZZ_REQUIRE(within(text, input));
  while (dn_gguf_next_number(&array, &number)) {
  }
  FUZZ_REQUIRE(!array.left);
}

void fuzz_one(dn_str input) {
  size_t needed;
  dunlin_error err = {0};
  dn_gguf *gguf = dn_gguf_parse(input, FILE_SIZE, &needed, &err);
  if (!gguf) {
    FUZZ_REQUIRE(err.status ? !needed : needed > input.size && needed <= DN_MAX_HEADER);
    return;
  }
  for (size_t i = 0; i < DN_COUNT(keys); i++) look_up(gguf, keys[i], input);
  dn_table table = {0};
  check_table(&table, dn_gguf_list(gguf, 0, &table, &err), 24, &err);
  dn_gguf_free(gguf);
}
