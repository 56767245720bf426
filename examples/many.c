// Continues several texts at once from one thread, and prints each token beside its text's number as it arrives.
//   many hf:HuggingFaceTB/SmolLM2-135M-Instruct "Once upon a time" "The capital of France is"
#include <dunlin.h>
#include <stdio.h>
#include <string.h>

enum { MOST = 8 };

static dunlin_request *start(dunlin_model *model, dunlin_engine *engine, const char *text, dunlin_error *err) {
  dunlin_tokens prompt = {0};
  dunlin_request *request = NULL;
  if (dunlin_tokenize(model, text, strlen(text), DUNLIN_TOKENIZE_BOS, &prompt, err))
    request = dunlin_generate(engine, prompt.ids, prompt.count, &(dunlin_request_options){.max_tokens = 8}, err);
  dunlin_tokens_free(&prompt);
  return request;
}

static bool finish_all(dunlin_engine *engine, dunlin_request **requests, int count, dunlin_error *err) {
  dunlin_event events[MOST] = {0};
  for (int open = count; open;) {
    if (!dunlin_engine_wait(engine, 0.005, err)) return false; // a server would also take new work here
    for (int i = 0; i < count; i++)
      while (!events[i].finish) {
        bool arrived;
        if (!dunlin_request_poll(requests[i], &events[i], &arrived, err)) return false;
        if (!arrived) break;
        printf("%d: %s\n", i, events[i].text);
        if (events[i].finish) open--;
      }
  }
  return true;
}

int main(int argc, char **argv) {
  int count = argc - 2, started = 0;
  if (count < 1 || count > MOST) {
    (void)fprintf(stderr, "usage: many MODEL TEXT... (at most %d)\n", MOST);
    return 2;
  }
  dunlin_error err = {0};
  dunlin_request *requests[MOST];
  dunlin_model *model = dunlin_model_open(argv[1], NULL, &err);
  dunlin_engine_options options = {.sequences = (uint32_t)count};
  dunlin_engine *engine = model ? dunlin_engine_open(model, &options, &err) : NULL;
  for (; engine && started < count; started++)
    if (!(requests[started] = start(model, engine, argv[2 + started], &err))) break;

  bool ok = started == count && finish_all(engine, requests, count, &err);
  if (!ok) (void)fprintf(stderr, "many: %s\n", err.message);
  while (started) dunlin_request_close(requests[--started]);
  dunlin_engine_close(engine);
  dunlin_model_close(model);
  return !ok;
}
