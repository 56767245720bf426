// The loader, driven by a host whose files are a header in memory followed by zeros.
#include <math.h>
#include <string.h>

#include "../testing.h"
#include "format/loader.h"

enum { WIDTH = 32, TENSOR_COUNT = 11 };

typedef struct {
  const char *name;
  dn_buf head;
  uint64_t size;
} file;

typedef struct {
  file files[2]; // the weights; then config.json, for a folder
  bool gguf;
  uint64_t furthest; // byte of the weights' file that was read
} host;

// A llama of one layer and one head. Rows: 0 for a vector, 1 for the width, 2 for the feed-forward width.
static const struct {
  const char *gguf, *json;
  int rows, cols;
} tensors[TENSOR_COUNT] = {
    {"blk.0.ffn_gate", "model.layers.0.mlp.gate_proj", 2, 1},
    {"blk.0.ffn_up", "model.layers.0.mlp.up_proj", 2, 1},
    {"blk.0.ffn_down", "model.layers.0.mlp.down_proj", 1, 2},
    {"blk.0.ffn_norm", "model.layers.0.post_attention_layernorm", 0, 1},
    {"blk.0.attn_norm", "model.layers.0.input_layernorm", 0, 1},
    {"blk.0.attn_q", "model.layers.0.self_attn.q_proj", 1, 1},
    {"blk.0.attn_k", "model.layers.0.self_attn.k_proj", 1, 1},
    {"blk.0.attn_v", "model.layers.0.self_attn.v_proj", 1, 1},
    {"blk.0.attn_output", "model.layers.0.self_attn.o_proj", 1, 1},
    {"token_embd", "model.embed_tokens", 1, 1},
    {"output_norm", "model.norm", 0, 1},
};

static void put(dn_buf *to, uint64_t value, size_t size) {
  for (size_t i = 0; i < size; i++) dn_buf_add(to, &(uint8_t){(uint8_t)(value >> 8 * i)}, 1);
}

static void put_string(dn_buf *to, const char *text, const char *more) {
  put(to, strlen(text) + strlen(more), 8);
  dn_buf_printf(to, "%s%s", text, more);
}

static host make_gguf(uint32_t width, uint32_t ffn) {
  const struct {
    const char *key;
    uint32_t kind, bits;
  } numbers[] = {
      {"block_count", 4, 1},           {"embedding_length", 4, width},
      {"feed_forward_length", 5, ffn}, {"attention.head_count", 4, width / WIDTH},
      {"context_length", 4, 64},       {"attention.layer_norm_rms_epsilon", 6, 0x38000000},
  };
  host h = {.files[0].name = "a.gguf", .gguf = true};
  dn_buf *b = &h.files[0].head;
  dn_buf_printf(b, "GGUF");
  put(b, 3, 4);
  put(b, TENSOR_COUNT, 8);
  put(b, DN_COUNT(numbers) + 2, 8);
  put_string(b, "general.architecture", "");
  put(b, 8, 4);
  put_string(b, "llama", "");
  put_string(b, "tokenizer.ggml.tokens", "");
  put(b, 9 | (uint64_t)8 << 32, 8); // an array of strings
  put(b, 2, 8);
  put_string(b, "a", "");
  put_string(b, "bc", "");
  for (size_t i = 0; i < DN_COUNT(numbers); i++) {
    put_string(b, "llama.", numbers[i].key);
    put(b, numbers[i].kind | (uint64_t)numbers[i].bits << 32, 8);
  }
  uint64_t sizes[] = {1, width, ffn}, offset = 0;
  for (size_t i = 0; i < TENSOR_COUNT; i++) {
    put_string(b, tensors[i].gguf, ".weight");
    put(b, 2, 4);
    put(b, sizes[tensors[i].cols], 8);
    put(b, sizes[tensors[i].rows], 8);
    put(b, 0, 4); // F32
    put(b, offset, 8);
    offset += 4 * sizes[tensors[i].rows] * sizes[tensors[i].cols];
  }
  h.files[0].size = DN_ROUND_UP(b->size, 32) + offset;
  return h;
}

static host make_folder(uint32_t width, uint32_t ffn) {
  host h = {.files = {{"model.safetensors"}, {"config.json"}}};
  dn_buf json = {0};
  unsigned long long sizes[] = {1, width, ffn}, offset = 0;
  for (size_t i = 0; i < TENSOR_COUNT; i++) {
    unsigned long long rows = sizes[tensors[i].rows], cols = sizes[tensors[i].cols], end = offset + 4 * rows * cols;
    dn_buf_printf(&json, "%c\"%s.weight\":{\"dtype\":\"F32\",\"shape\":[%llu,%llu],\"data_offsets\":[%llu,%llu]}",
                  i ? ',' : '{', tensors[i].json, rows, cols, offset, end);
    offset = end;
  }
  put_string(&h.files[0].head, json.data, "}");
  dn_buf_free(&json);
  dn_buf_printf(&h.files[1].head,
                "{\"model_type\":\"llama\",\"num_hidden_layers\":1,\"hidden_size\":%u,\"intermediate_size\":%u,"
                "\"num_attention_heads\":%u,\"max_position_embeddings\":64,\"rms_norm_eps\":1e-5,"
                "\"rope_scaling\":{\"type\":\"yarn\",\"factor\":4},\"tie_word_embeddings\":true}",
                width, ffn, width / WIDTH);
  h.files[0].size = h.files[0].head.size + offset;
  h.files[1].size = h.files[1].head.size;
  return h;
}

static host make(int form, uint32_t width, uint32_t ffn) {
  return form ? make_folder(width, ffn) : make_gguf(width, ffn);
}

static void release(host *h) {
  for (size_t i = 0; i < DN_COUNT(h->files); i++) dn_buf_free(&h->files[i].head);
}

// Serves a request for `*current`, the last file opened.
static void serve(host *h, dn_file_request *request, const file **current) {
  for (const file *f = h->files; request->open && f < h->files + DN_COUNT(h->files); f++) {
    if (!f->name || strcmp(f->name, request->open) != 0) continue;
    request->found = true;
    request->file_size = (*current = f)->size;
  }
  if (request->open) return;
  const file *f = *current;
  uint64_t end = request->range.offset + request->range.size;
  assert_true(request->range.size && end <= f->size);
  if (f == h->files) h->furthest = DN_MAX(h->furthest, end);
  for (uint64_t at = request->range.offset; at < end; at++)
    ((char *)request->to)[at - request->range.offset] = (char)(at < f->head.size ? f->head.data[at] : 0);
}

static void check_tensor(const host *h, const dn_tensor *tensor, uint32_t rows, uint32_t cols) {
  assert_true(tensor->rows == rows && tensor->cols == cols && tensor->file == 0);
  assert_true(tensor->offset <= h->files[0].size && dn_tensor_bytes(tensor) <= h->files[0].size - tensor->offset);
}

// What the GPU relies on.
static void check_description(const host *h, const dn_description *d) {
  const dn_tensor *layer = d->layers[0].tensors;
  assert_int_equal(d->layer_count, 1);
  check_tensor(h, &d->embedding, d->vocabulary, d->width);
  check_tensor(h, &d->output_norm, 1, d->width);
  check_tensor(h, &layer[DN_Q], d->kinds->heads * d->kinds->head_size, d->width);
  check_tensor(h, &layer[DN_V], d->kinds->kv_heads * d->kinds->head_size, d->width);
  check_tensor(h, &layer[DN_GATE], d->ffn_width, d->width);
  check_tensor(h, &layer[DN_DOWN], d->width, d->ffn_width);
  assert_true(d->kinds->rotary.channels <= d->kinds->head_size && isfinite(d->kinds->rotary.gain) &&
              d->norm_epsilon > 0);
  for (uint32_t i = 0; i < d->kinds->rotary.channels / 2; i++)
    assert_true(isfinite(d->kinds->rotary.frequencies[0][i]));
}

// Returns where the last tensor starts, or zero with `err` filled.
static uint64_t load(host *h, dunlin_error *err) {
  dn_loader *loader = dn_loader_new(h->gguf ? h->files[0].name : NULL, err);
  const file *current = h->files;
  dn_file_request *request;
  *err = (dunlin_error){0};
  bool ok = dn_loader_advance(loader, &request, err);
  for (; ok && request; ok = dn_loader_advance(loader, &request, err)) serve(h, request, &current);
  const dn_description *d = &dn_loader_result(loader)->description;
  assert_true(ok == !err->status && ok == !err->message[0]);
  if (ok && d->architecture) check_description(h, d);
  uint64_t last = ok ? d->output_norm.offset : 0;
  dn_loader_free(loader);
  return last;
}

static void a_file_above_4_gib_loads_from_its_header(void **state) {
  (void)state;
  for (int form = 0; form < 2; form++) {
    host h = make(form, 8192, 65536);
    dunlin_error err;
    assert_int_equal(load(&h, &err), h.files[0].size - 4 * 8192);
    assert_true(h.files[0].size > UINT32_MAX && h.furthest <= 4096);
    release(&h);
  }
}

static void a_file_cut_anywhere_is_refused(void **state) {
  (void)state;
  for (int form = 0; form < 2; form++) {
    host h = make(form, WIDTH, 64);
    for (file *f = &h.files[0]; f->size--; f->size -= f->size > 2 * f->head.size ? 100 : 0) {
      dunlin_error err;
      assert_int_equal(load(&h, &err), 0);
      assert_int_equal(err.status, DUNLIN_ERROR_FORMAT);
      assert_non_null(strstr(err.message, "cut short"));
    }
    release(&h);
  }
}

static void a_damaged_header_is_refused_or_sound(void **state) {
  (void)state;
  static const char likely[] = "\0\1\2\x08\x09\x20\x7f\x80\xff"
                               "01249-e.,\"[]";
  uint64_t random = 1;
  size_t loaded = 0, rounds = 10000;
  for (size_t round = 0; round < rounds; round++) {
    host h = make(round % 3 != 0, WIDTH, 64);
    dn_buf *head = &h.files[round % 3 == 2].head;
    for (size_t i = 0; i <= round % 2; i++) {
      random = random * 6364136223846793005U + 1442695040888963407U;
      head->data[(random >> 40) % head->size] = likely[(random >> 24) % (sizeof likely - 1)];
    }
    dunlin_error err;
    loaded += load(&h, &err) != 0;
    release(&h);
  }
  assert_true(loaded > 0 && loaded < rounds / 2);
}

static void halves_widen_exactly(void **state) {
  (void)state;
  const uint8_t bytes[] = {0x00, 0x3c, 0xff, 0xfb, 0x01, 0x00, 0x00, 0x7c, 0x01, 0x7e};
  float values[5];
  dn_widen(DN_F16, bytes, 5, values);
  assert_true(values[0] == 1 && values[1] == -65504 && values[2] == 0x1p-24F && isinf(values[3]) && isnan(values[4]));
  dn_widen(DN_BF16, bytes, 1, values);
  assert_true(values[0] == 0x1p-7F);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_file_above_4_gib_loads_from_its_header),
      cmocka_unit_test(a_file_cut_anywhere_is_refused),
      cmocka_unit_test(a_damaged_header_is_refused_or_sound),
      cmocka_unit_test(halves_widen_exactly),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
