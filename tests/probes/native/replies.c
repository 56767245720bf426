// replies_probe MODEL walk|sample COUNT
//
// Reads a JSON schema from each line of stdin, and prints a JSON line for each of COUNT replies under it: {"text"},
// with null if it did not finish, or {"error"}. `sample` runs the model. `walk` picks among each mask's tokens at
// random, with no GPU, and reports on stderr how long the masks took.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <yyjson.h>

#include "api/engine.h"
#include "check/rig.h"

enum { MAX_TOKENS = 600, MAX_REPLIES = 16 };

typedef struct {
  const dunlin_model *model;
  uint32_t size; // of the vocabulary
  dunlin_engine *engine;
  dn_lexicon *lexicon;
  // Tokens that close something are favoured, or a random reply would hardly end.
  dunlin_bias closers[DUNLIN_MAX_BIASES];
  uint32_t closer_count;
  uint64_t draws, masks;
  double seconds, longest;
  dunlin_error err;
} probe;

static void print(const char *key, const char *text, size_t size) {
  yyjson_mut_doc *doc = yyjson_mut_doc_new(NULL);
  char *json = yyjson_mut_val_write(text ? yyjson_mut_strn(doc, text, size) : yyjson_mut_null(doc), 0, NULL);
  printf("{\"%s\":%s}\n", json ? key : "error", json ? json : "\"the reply is not UTF-8\"");
  free(json);
  yyjson_mut_doc_free(doc);
}

static void print_reply(const probe *p, bool ok, bool finished, dn_buf *text) {
  if (ok)
    print("text", finished ? text->data : NULL, text->size);
  else
    print("error", p->err.message, strlen(p->err.message));
  dn_buf_free(text);
}

static uint32_t below(probe *p, uint32_t limit) { return (uint32_t)(dn_noise(1, p->draws++) % limit); }

static uint32_t pick(probe *p, const uint32_t *mask) {
  uint32_t way = below(p, 5), reach = way == 2 ? DN_MIN(p->size, 300) : p->size; // single bytes come first
  for (uint32_t i = 0, first = below(p, p->closer_count); way < 2 && i < p->closer_count; i++)
    if (dn_mask_has(mask, p->closers[(first + i) % p->closer_count].token))
      return p->closers[(first + i) % p->closer_count].token;
  for (uint32_t i = 0, first = below(p, reach); i < p->size; i++)
    if (dn_mask_has(mask, (first + i) % p->size)) return (first + i) % p->size;
  return DN_NO_TOKEN;
}

static void walk(probe *p, const char *schema) {
  dn_guide *guide = dn_guide_create(p->lexicon, &(dunlin_constraint){schema}, &p->err);
  dn_buf text = {0};
  bool ok = guide, finished = false;
  for (int i = 0; ok && !finished && i < MAX_TOKENS; i++, p->masks++) {
    clock_t start = clock();
    const uint32_t *mask = dn_guide_mask(guide, &p->err);
    double seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
    p->seconds += seconds;
    p->longest = DN_MAX(p->longest, seconds);
    uint32_t id = mask ? pick(p, mask) : 0;
    ok = mask && dn_guide_accept(guide, id, &p->err);
    dn_str bytes = dn_token_bytes(p->model->tokenizer, id);
    if (!(finished = dn_model_stops_at(p->model, id))) dn_buf_add(&text, bytes.data, bytes.size);
  }
  print_reply(p, ok, finished, &text);
  dn_guide_free(guide);
}

static void sample(probe *p, const char *schema, size_t count) {
  dunlin_request *requests[MAX_REPLIES];
  dunlin_request_options options = {{1}, MAX_TOKENS / 4, .biases = p->closers, p->closer_count, {schema}};
  for (size_t i = 0; i < count; i++) {
    options.sampling.seed = ++p->draws;
    requests[i] = dunlin_generate(p->engine, &(uint32_t){below(p, p->size)}, 1, &options, &p->err);
  }
  for (size_t i = 0; i < count; i++) {
    dn_buf text = {0};
    dunlin_event event = {0};
    bool ok = requests[i];
    while (ok && !event.finish) {
      ok = dunlin_request_next(requests[i], &event, &p->err);
      if (ok) dn_buf_add(&text, event.text, event.size);
    }
    print_reply(p, ok, event.finish == DUNLIN_FINISH_STOP, &text);
    dunlin_request_close(requests[i]);
  }
}

static bool run(probe *p, bool walks, size_t count) {
  p->size = DN_MAX(p->model->description.vocabulary, dn_tokenizer_size(p->model->tokenizer));
  for (uint32_t id = 0; id < p->size && p->closer_count < DUNLIN_MAX_BIASES; id++) {
    dn_str bytes = dn_token_bytes(p->model->tokenizer, id);
    if (dn_model_stops_at(p->model, id) || (bytes.size && *bytes.data && strchr("\"]},", *bytes.data)))
      p->closers[p->closer_count++] = (dunlin_bias){id, 6};
  }
  dunlin_engine_options options = {.tier = DUNLIN_TIER_SUBGROUP, .context = 512, .chunk = 4, .sequences = 4};
  if (walks
          ? !(p->lexicon = dn_lexicon_of(p->model->tokenizer, p->size, p->model->stops, p->model->stop_count, &p->err))
          : !(p->engine = dunlin_engine_open(p->model, &options, &p->err)))
    return false;
  static char line[1 << 20];
  while (fgets(line, sizeof line, stdin)) {
    for (size_t i = 0; walks && i < count; i++) walk(p, line);
    if (!walks) sample(p, line, count);
  }
  if (p->masks)
    (void)fprintf(stderr, "%llu masks: %.0f us on average, %.0f us at most\n", (unsigned long long)p->masks,
                  1e6 * p->seconds / (double)p->masks, 1e6 * p->longest);
  return true;
}

int main(int argc, char **argv) {
  if (argc != 4) return 2;
  static probe p;
  dunlin_model *model = dunlin_model_open(argv[1], NULL, &p.err);
  p.model = model;
  bool ok = model && run(&p, strcmp(argv[2], "walk") == 0, DN_MIN(strtoul(argv[3], NULL, 10), MAX_REPLIES));
  if (!ok) (void)fprintf(stderr, "%s\n", p.err.message);
  dunlin_engine_close(p.engine);
  dn_lexicon_free(p.lexicon);
  dunlin_model_close(model);
  return !ok;
}
