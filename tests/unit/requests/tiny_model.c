// Writes the tiny models' files.
#define _POSIX_C_SOURCE 200809L // NOLINT(bugprone-reserved-identifier)
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "check/rig.h"
#include "os/disk.h"
#include "tiny.h"

enum { HEAD = WIDTH / 2 };

typedef struct {
  const char *name;
  uint32_t shape[3];
  float mean; // of a vector
} tensor;

// Each list starts with the head. Gemma and Qwen add one to their norms' gains.
// clang-format off
#define AT(n, name) "model.layers." #n "." name
#define OUTSIDE(gain) \
  {"lm_head.weight", {VOCABULARY, WIDTH}}, {"model.embed_tokens.weight", {VOCABULARY, WIDTH}}, \
  {"model.norm.weight", {WIDTH}, gain}
#define NORMS(n, gain) \
  {AT(n, "input_layernorm.weight"), {WIDTH}, gain}, {AT(n, "post_attention_layernorm.weight"), {WIDTH}, gain}
#define MLP(n) \
  {AT(n, "mlp.gate_proj.weight"), {WIDTH, WIDTH}}, {AT(n, "mlp.up_proj.weight"), {WIDTH, WIDTH}}, \
  {AT(n, "mlp.down_proj.weight"), {WIDTH, WIDTH}}
#define ATTENTION(n, queries) \
  {AT(n, "self_attn.q_proj.weight"), {queries, WIDTH}}, {AT(n, "self_attn.k_proj.weight"), {HEAD, WIDTH}}, \
  {AT(n, "self_attn.v_proj.weight"), {HEAD, WIDTH}}, {AT(n, "self_attn.o_proj.weight"), {WIDTH, WIDTH}}, \
  {AT(n, "self_attn.q_norm.weight"), {HEAD}}, {AT(n, "self_attn.k_norm.weight"), {HEAD}}
#define PHI_LAYER(n) NORMS(n, 1), \
  {AT(n, "self_attn.qkv_proj.weight"), {2 * WIDTH, WIDTH}}, {AT(n, "self_attn.o_proj.weight"), {WIDTH, WIDTH}}, \
  {AT(n, "mlp.gate_up_proj.weight"), {2 * WIDTH, WIDTH}}, {AT(n, "mlp.down_proj.weight"), {WIDTH, WIDTH}}
#define GEMMA_LAYER(n) NORMS(n, 0), MLP(n), ATTENTION(n, WIDTH), \
  {AT(n, "pre_feedforward_layernorm.weight"), {WIDTH}}, {AT(n, "post_feedforward_layernorm.weight"), {WIDTH}}

static const tensor phi[] = {OUTSIDE(1), PHI_LAYER(0), PHI_LAYER(1), {0}};
static const tensor gemma[] = {OUTSIDE(0), GEMMA_LAYER(0), GEMMA_LAYER(1), {0}};
static const tensor qwen[] = {
    OUTSIDE(0), NORMS(0, 0), MLP(0), NORMS(1, 0), MLP(1), ATTENTION(1, 2 * WIDTH),
    {AT(0, "linear_attn.in_proj_qkv.weight"), {2 * WIDTH, WIDTH}},
    {AT(0, "linear_attn.in_proj_z.weight"), {WIDTH, WIDTH}},
    {AT(0, "linear_attn.in_proj_b.weight"), {2, WIDTH}},
    {AT(0, "linear_attn.in_proj_a.weight"), {2, WIDTH}},
    {AT(0, "linear_attn.conv1d.weight"), {2 * WIDTH, 1, 4}},
    {AT(0, "linear_attn.A_log"), {2}, -5}, // it forgets slowly, so that a wrong state shows
    {AT(0, "linear_attn.dt_bias"), {2}},
    {AT(0, "linear_attn.norm.weight"), {HEAD}, 1},
    {AT(0, "linear_attn.out_proj.weight"), {WIDTH, WIDTH}},
    {0},
};
// clang-format on

static const struct {
  const tensor *tensors;
  const char *settings;
} families[] = {
    [TINY_PHI] = {phi, "\"model_type\":\"phi3\""},
    [TINY_GEMMA] = {gemma, "\"model_type\":\"gemma3_text\",\"query_pre_attn_scalar\":32,"
                           "\"layer_types\":[\"sliding_attention\",\"full_attention\"]"},
    [TINY_QWEN] = {qwen, "\"model_type\":\"qwen3_5_text\",\"layer_types\":[\"linear_attention\",\"full_attention\"],"
                         "\"linear_num_key_heads\":1,\"linear_num_value_heads\":2,\"linear_key_head_dim\":32,"
                         "\"linear_value_head_dim\":32,\"linear_conv_kernel_dim\":4"},
};

static float weight(uint64_t seed, const tensor *list, size_t t, size_t index) {
  const uint32_t *shape = list[t].shape;
  double noise = dn_normal(100 * seed + t, index);
  return (float)(shape[1] ? noise / sqrt(shape[2] ? shape[2] : shape[1]) : list[t].mean + noise / 4);
}

double tiny_head(uint64_t seed, uint32_t token, uint32_t column) {
  return weight(seed, phi, 0, token * WIDTH + column);
}

static void write_weights(dn_buf *file, tiny_options options) {
  const tensor *list = families[options.family].tensors;
  dn_buf data = {0};
  dn_buf_extend(file, 8);
  for (size_t t = 0; list[t].name; t++) {
    size_t count = 1;
    dn_buf_printf(file, "%s\"%s\":{\"dtype\":\"F32\",\"shape\":", t ? "," : "{", list[t].name);
    for (size_t i = 0; i < 3 && list[t].shape[i]; count *= list[t].shape[i++])
      dn_buf_printf(file, "%s%u", i ? "," : "[", list[t].shape[i]);
    dn_buf_printf(file, "],\"data_offsets\":[%zu,", data.size);
    float scale = options.overflows && (strstr(list[t].name, "mlp") || strstr(list[t].name, "post")) ? 1e10F : 1;
    for (size_t i = 0; i < count; i++)
      dn_buf_add(&data, &(float){scale * weight(options.seed, list, t, i)}, sizeof(float));
    dn_buf_printf(file, "%zu]}", data.size);
  }
  dn_buf_printf(file, "}");
  memcpy(file->data, &(uint64_t){file->size - 8}, 8);
  dn_buf_add(file, data.data, data.size);
  dn_buf_free(&data);
}

static void write_long_rope(dn_buf *file) {
  dn_buf_printf(file, ",\"original_max_position_embeddings\":%d,\"rope_scaling\":{\"type\":\"longrope\"", SWITCH);
  for (int regime = 0; regime < 2; regime++) {
    dn_buf_printf(file, ",\"%s_factor\":[1", regime ? "long" : "short");
    for (int pair = 1; pair < HEAD / 2; pair++) dn_buf_printf(file, ",%d", 1 + regime * pair);
    dn_buf_printf(file, "]");
  }
  dn_buf_printf(file, "}");
}

static void write_config(dn_buf *file, tiny_options options) {
  dn_buf_printf(file,
                "{%s,\"hidden_size\":%d,\"intermediate_size\":%d,\"num_hidden_layers\":2,\"num_attention_heads\":2,"
                "\"num_key_value_heads\":1,\"head_dim\":%d,\"vocab_size\":%d,\"rms_norm_eps\":1e-5,\"eos_token_id\":%d,"
                "\"max_position_embeddings\":16777216,\"rope_theta\":1000,\"tie_word_embeddings\":false",
                families[options.family].settings, WIDTH, WIDTH, HEAD, VOCABULARY, STOP);
  if (options.window) dn_buf_printf(file, ",\"sliding_window\":%u", options.window);
  if (options.family == TINY_PHI) write_long_rope(file);
  dn_buf_printf(file, "}");
}

// The ids below 256 are the bytes. Most others are pieces of JSON, some of which straddle its syntax.
static void write_tokenizer(dn_buf *file) {
  static const char *const words[] = {
      "{\\\"",    "\\\":", "\\\":\\\"", "\\\",", "\\\",\\\"", "\\\"}",    "\\\"]", "\\\"\\\"", "},",
      "}}",       "],",    "[{",        "{}",    "[]",        "true",     "false", "null",     "tr",
      "12",       "00",    "007",       "-1",    ".5",        "e+",       "ab",    "abc",      "abcd",
      "abcdefgh", "a\\\"", "bc\\\"}",   "\\\\n", "\\\\u",     "\\\\\\\"", "ĠĠ",    "Ġ\\\"",    "ĊĠĠ",
      ",Ċ",       "Ã©",    "aÃ",        "©b",    "âĤ¬",
  };
  _Static_assert(256 + DN_COUNT(words) == STOP, "the added tokens follow");
  dn_buf_printf(file, "{\"pre_tokenizer\":{\"type\":\"ByteLevel\",\"add_prefix_space\":false},\"decoder\":{\"type\":"
                      "\"ByteLevel\"},\"model\":{\"type\":\"BPE\",\"merges\":[],\"vocab\":{");
  for (int byte = 0, spare = 256; byte < 256; byte++) {
    bool printable = byte > ' ' && (byte < 0x7f || byte > 0xa0) && byte != 0xad;
    dn_buf_printf(file, "%s\"\\u%04x\":%d", byte ? "," : "", printable ? byte : spare++, byte);
  }
  for (size_t i = 0; i < DN_COUNT(words); i++) dn_buf_printf(file, ",\"%s\":%zu", words[i], 256 + i);
  dn_buf_printf(
      file,
      "}},\"added_tokens\":[{\"id\":%d,\"content\":\"<|endoftext|>\",\"special\":true},{\"id\":%d,\"content\":"
      "\"<|call|>\",\"special\":true},{\"id\":%d,\"content\":\"</think>\",\"special\":false}]}",
      STOP, CALL, THOUGHT);
}

// The model keeps its files open, so they can go at once.
dunlin_model *open_tiny(tiny_options options) {
  static const char *const names[] = {"model.safetensors", "config.json", "tokenizer.json"};
  dn_buf files[3] = {0};
  write_weights(&files[0], options);
  write_config(&files[1], options);
  write_tokenizer(&files[2]);
  char folder[] = "/tmp/dunlin-tiny-XXXXXX", paths[3][64];
  assert_non_null(mkdtemp(folder));
  for (size_t i = 0; i < 3; i++) {
    (void)snprintf(paths[i], sizeof *paths, "%s/%s", folder, names[i]);
    assert_ok(dn_disk_write_file(paths[i], files[i].data, files[i].size, &last_error));
    dn_buf_free(&files[i]);
  }
  dunlin_model *model = dunlin_model_open(folder, NULL, &last_error);
  for (size_t i = 0; i < 3; i++) dn_os_remove(paths[i]);
  rmdir(folder);
  assert_ok(model);
  return model;
}
