// The commands that load no weights: tokenize, pull and info.
#include <inttypes.h>
#include <stdlib.h>

#include "cli.h"

bool tokenize_command(cli *c) {
  if (!open_model(c) || !read_bytes(c, "-")) return false;
  if (!dunlin_tokenize(c->model, c->input.data, c->input.size, 0, &c->tokens, &c->err)) return false;
  for (size_t i = 0; i < c->tokens.count; i++) printf("%s%" PRIu32, i ? " " : "", c->tokens.ids[i]);
  printf("\n");
  return true;
}

bool pull_command(cli *c) {
  char *path = dunlin_pull(c->model_name, &(dunlin_model_options){.progress = {show_progress}}, &c->err);
  if (!path) return false;
  printf("%s\n", path);
  free(path);
  return true;
}

static double megabytes(uint64_t size) { return (double)size / 1e6; }

static void print_adapters(void) {
  dunlin_adapter_info adapters[32];
  size_t count = dunlin_adapters(adapters, DN_COUNT(adapters));
  printf("WebGPU: %s\n", dunlin_webgpu_version());
  if (!count) printf("No adapter was found.\n");
  for (size_t i = 0; i < count; i++) {
    const dunlin_adapter_info *a = &adapters[i];
    printf("Adapter %zu%s: %s\n", i, i ? "" : " (default)", a->name);
    printf("  kind           %s, on %s\n  driver         %s\n", a->kind, a->backend, a->driver);
    printf("  tier           %s\n  f16            %s\n", dunlin_tier_name(a->tier), a->f16 ? "yes" : "no");
    if (a->subgroup_max) printf("  subgroups      %" PRIu32 " to %" PRIu32 "\n", a->subgroup_min, a->subgroup_max);
    if (a->memory) printf("  memory         %.0f MB\n", megabytes(a->memory));
  }
}

static void print_layers(const dunlin_model_info *m) {
  printf("  layers         %" PRIu32 " of width %" PRIu32, m->layers, m->width);
  if (m->ffn_width) printf(", feed-forward %" PRIu32, m->ffn_width);
  printf("\n  heads          %" PRIu32 " of size %" PRIu32 ", %" PRIu32 " for keys and values\n", m->heads,
         m->head_size, m->kv_heads);
  if (m->window) printf("  window         %" PRIu32 " tokens, on %" PRIu32 " layers\n", m->window, m->window_layers);
  if (m->recurrent_layers) printf("  recurrent      %" PRIu32 " layers\n", m->recurrent_layers);
  if (m->experts)
    printf("  experts        %" PRIu32 " of width %" PRIu32 ", %" PRIu32 " for each token\n", m->experts,
           m->expert_width, m->experts_used);
}

static bool print_model(cli *c) {
  const dunlin_model_info *m = &c->model_info;
  dunlin_engine_options options = c->engine_options;
  if (!options.context) options.context = DN_MIN(m->max_context, DUNLIN_DEFAULT_CONTEXT);
  dunlin_memory memory;
  if (m->architecture && !dunlin_memory_needed(c->model, &options, &memory, &c->err)) return false;

  printf("Model: %s\n", c->model_name);
  printf("  architecture   %s\n", m->architecture ? m->architecture : "none: a vocabulary only");
  printf("  tokenizer      %s\n", m->has_tokenizer ? "yes" : "no");
  printf("  chat template  %s\n", m->has_chat_template ? "yes" : "no");
  if (!m->architecture) return true;
  printf("  parameters     %" PRIu64 "\n", m->parameters);
  print_layers(m);
  printf("  vocabulary     %" PRIu32 "\n  max context    %" PRIu32 "\n", m->vocabulary, m->max_context);
  for (const dunlin_tensor_type *t = m->types; t < m->types + m->type_count; t++)
    printf("  %-14s %" PRIu32 " tensors, %.1f MB\n", t->name, t->tensors, megabytes(t->bytes));
  printf("  GPU memory     %.1f MB: weights %.1f, cache %.1f for %" PRIu32 " tokens, scratch %.1f\n",
         megabytes(memory.weights + memory.cache + memory.scratch), megabytes(memory.weights), megabytes(memory.cache),
         options.context, megabytes(memory.scratch));
  return true;
}

bool info_command(cli *c) {
  if (c->model_name && !(open_model(c) && print_model(c))) return false;
  print_adapters();
  return true;
}
