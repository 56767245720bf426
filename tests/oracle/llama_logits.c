// Writes llama.cpp's logits for each position as rows of f32, with flash attention, on a GPU if a backend has one.
// usage: llama_logits BACKEND_FOLDER MODEL FILE CHUNK KV_TYPE ID...       KV_TYPE is a number of enum ggml_type
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>

static int number(const char *text) { return (int)strtol(text, NULL, 10); }

int main(int argc, char **argv) {
  if (argc < 7) return 2;
  int chunk = number(argv[4]), count = argc - 6;
  ggml_backend_load_all_from_path(argv[1]);
  struct llama_model *model = llama_model_load_from_file(argv[2], llama_model_default_params());
  struct llama_context_params options = llama_context_default_params();
  options.n_ctx = (uint32_t)count; // rounded up to 256, it also picks LongRoPE's regime
  options.n_batch = options.n_ubatch = (uint32_t)chunk;
  options.type_k = options.type_v = (enum ggml_type)number(argv[5]);
  options.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
  options.n_threads = options.n_threads_batch = 1;
  struct llama_context *context = model ? llama_init_from_model(model, options) : NULL;
  FILE *file = context ? fopen(argv[3], "wb") : NULL;
  if (!file) return 1;

  size_t vocabulary = (size_t)llama_vocab_n_tokens(llama_model_get_vocab(model));
  struct llama_batch batch = llama_batch_init(chunk, 0, 1);
  bool ok = true;
  for (int at = 0; ok && at < count;) {
    for (batch.n_tokens = 0; batch.n_tokens < chunk && at < count; at++) {
      int i = batch.n_tokens++;
      batch.token[i] = number(argv[6 + at]);
      batch.pos[i] = at;
      batch.n_seq_id[i] = 1;
      batch.seq_id[i][0] = 0;
      batch.logits[i] = true;
    }
    ok = llama_decode(context, batch) == 0;
    for (int i = 0; ok && i < batch.n_tokens; i++)
      ok = fwrite(llama_get_logits_ith(context, i), sizeof(float), vocabulary, file) == vocabulary;
  }
  llama_batch_free(batch);
  llama_free(context);
  llama_model_free(model);
  return fclose(file) != 0 || !ok;
}
