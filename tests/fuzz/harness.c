// What libFuzzer calls: writing the seeds, running a target, and mutating JSON.
#include "harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <yyjson.h>

// ---- Running ----

static const char *corpus;

void fuzz_fail(const char *condition, const char *file, int line) {
  (void)fprintf(stderr, "%s:%d: %s does not hold\n", file, line, condition);
  abort();
}

void fuzz_seed(dn_str input) {
  static unsigned count;
  dn_buf path = {0};
  dn_buf_printf(&path, "%s/seed-%u", corpus, count++);
  FILE *file = fopen(path.data, "wb");
  FUZZ_REQUIRE(file && fwrite(input.data, 1, input.size, file) == input.size && fclose(file) == 0);
  dn_buf_free(&path);
}

void fuzz_seed_json(const char *json) {
  dn_buf text = {0};
  for (; *json; json++) dn_buf_add(&text, *json == '\'' ? "\"" : json, 1);
  yyjson_doc *doc = yyjson_read(text.data, text.size, 0);
  FUZZ_REQUIRE(doc);
  fuzz_seed((dn_str){text.data, text.size});
  yyjson_doc_free(doc);
  dn_buf_free(&text);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
  (void)argc, (void)argv;
  if ((corpus = getenv("DUNLIN_FUZZ_CORPUS"))) fuzz_seeds();
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  fuzz_one((dn_str){(const char *)data, size});
  return 0;
}

// ---- Mutating JSON ----
// Few changes to its bytes leave JSON readable, and the library that reads it gives no coverage to steer by.

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

enum { MAX_DEPTH = 200, ROOM = 64 };

static size_t below(unsigned *seed, size_t count) { return (*seed = *seed * 1664525 + 1013904223) / 256 % count; }

typedef struct {
  yyjson_mut_doc *doc;
  dn_buf nodes; // of yyjson_mut_val *: values, and objects' keys
  unsigned *seed;
} tree;

static bool list_nodes(tree *t, yyjson_mut_val *node, int depth) {
  dn_buf_add(&t->nodes, (void *)&node, sizeof(void *));
  size_t count = yyjson_mut_is_ctn(node) ? yyjson_mut_get_len(node) * (1 + yyjson_mut_is_obj(node)) : 0;
  yyjson_mut_val *child = node->uni.ptr; // the children are a ring
  for (size_t i = 0; i < count; i++, child = child->next)
    if (depth == MAX_DEPTH || !list_nodes(t, child, depth + 1)) return false;
  return true;
}

// False unless the text is an object or an array. Close the tree either way.
static bool open_tree(tree *t, const uint8_t *data, size_t size) {
  yyjson_doc *doc = yyjson_read((const char *)data, size, 0);
  t->doc = yyjson_doc_mut_copy(doc, NULL);
  yyjson_doc_free(doc);
  return t->doc && yyjson_mut_is_ctn(t->doc->root) && list_nodes(t, t->doc->root, 0);
}

// Writes a tree that has `changed`, and returns its size; or 0 if it is no longer JSON, or does not fit.
static size_t close_tree(tree *t, bool changed, uint8_t *out, size_t max_size) {
  size_t size = 0;
  char *text = changed ? yyjson_mut_write(t->doc, 0, &size) : NULL;
  if (!text || size > max_size) size = 0;
  if (size) memcpy(out, text, size);
  free(text);
  yyjson_mut_doc_free(t->doc);
  dn_buf_free(&t->nodes);
  return size;
}

static yyjson_mut_val *any_node(const tree *t) {
  return ((yyjson_mut_val **)t->nodes.data)[below(t->seed, t->nodes.size / sizeof(void *))];
}

// Puts a part of `from`, with its key if it has one, into a container or in the place of a value.
static void graft(tree *t, const tree *from) {
  yyjson_mut_val *node = any_node(t), *source = any_node(from);
  yyjson_mut_val *copy = yyjson_mut_val_mut_copy(t->doc, source);
  if (yyjson_mut_is_obj(node) && yyjson_mut_is_str(source) && source->next)
    yyjson_mut_obj_put(node, copy, yyjson_mut_val_mut_copy(t->doc, source->next));
  else if (!yyjson_mut_arr_insert(node, copy, below(t->seed, yyjson_mut_arr_size(node) + 1)))
    node->tag = copy->tag, node->uni = copy->uni;
}

static void mutate_string(tree *t, yyjson_mut_val *node) {
  size_t size = yyjson_mut_get_len(node);
  char *text = malloc(size + ROOM);
  memcpy(text, yyjson_mut_get_str(node), size);
  node->uni = yyjson_mut_strncpy(t->doc, text, size = LLVMFuzzerMutate((uint8_t *)text, size, size + ROOM))->uni;
  yyjson_mut_set_strn(node, node->uni.str, size);
  free(text);
}

static void mutate_node(tree *t) {
  static const char *const numbers[] = {"0",     "1",          "-1",         "2",     "3",      "0.5",
                                        "255",   "65536",      "2147483647", "1e308", "1e-320", "9007199254740993",
                                        "-1e19", "4294967295", "4294967296", "true",  "null",   "18446744073709551615"};
  yyjson_mut_val *node = any_node(t);
  size_t count = yyjson_mut_get_len(node);
  if (yyjson_mut_is_str(node)) {
    mutate_string(t, node);
  } else if (yyjson_mut_is_arr(node) && count) {
    yyjson_mut_arr_remove(node, below(t->seed, count));
  } else if (yyjson_mut_is_obj(node) && count) {
    yyjson_mut_obj_rotate(node, below(t->seed, count));
    yyjson_mut_obj_remove(node, node->uni.ptr);
  } else if (yyjson_mut_is_int(node) && below(t->seed, 2)) {
    yyjson_mut_set_sint(node, (int64_t)(node->uni.u64 + below(t->seed, 33) - 16));
  } else {
    const char *number = numbers[below(t->seed, DN_COUNT(numbers))];
    yyjson_mut_set_raw(node, number, strlen(number));
  }
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
  tree t = {.seed = &seed};
  bool json = below(&seed, 8) && open_tree(&t, data, size);
  if (json && below(&seed, 4))
    mutate_node(&t);
  else if (json)
    graft(&t, &t);
  size_t changed = close_tree(&t, json, data, max_size);
  return changed ? changed : LLVMFuzzerMutate(data, size, max_size);
}

// Other inputs are crossed by LLVMFuzzerMutate.
size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second, size_t second_size,
                                 uint8_t *out, size_t max_size, unsigned seed) {
  tree t = {.seed = &seed}, other = {.seed = &seed};
  bool json = open_tree(&t, first, first_size) && open_tree(&other, second, second_size);
  if (json) graft(&t, &other);
  close_tree(&other, false, NULL, 0);
  return close_tree(&t, json, out, max_size);
}
