// Asks a model one question and prints the reply as it arrives.
//   hello hf:HuggingFaceTB/SmolLM2-135M-Instruct "What is the capital of France?"
#include <dunlin.h>
#include <stdio.h>

int main(int argc, char **argv) {
  if (argc != 3) {
    (void)fprintf(stderr, "usage: hello MODEL QUESTION\n");
    return 2;
  }
  dunlin_error err = {0};
  dunlin_message question = {.role = "user", .content = argv[2]};
  dunlin_request_options options = {.max_tokens = 256}; // zero means default: sampling is greedy
  dunlin_tokens prompt = {0};
  dunlin_engine *engine = NULL;
  dunlin_request *request = NULL;

  dunlin_model *model = dunlin_model_open(argv[1], NULL, &err);
  if (model && dunlin_chat_prompt(model, &question, 1, &prompt, &err)) engine = dunlin_engine_open(model, NULL, &err);
  if (engine) request = dunlin_generate(engine, prompt.ids, prompt.count, &options, &err);

  dunlin_event event = {0};
  while (request && !event.finish && dunlin_request_next(request, &event, &err)) {
    printf("%s%s", event.text, event.finish ? "\n" : "");
    (void)fflush(stdout);
  }
  if (err.status != DUNLIN_OK) (void)fprintf(stderr, "hello: %s\n", err.message);

  dunlin_request_close(request);
  dunlin_engine_close(engine);
  dunlin_tokens_free(&prompt);
  dunlin_model_close(model);
  return err.status != DUNLIN_OK;
}
