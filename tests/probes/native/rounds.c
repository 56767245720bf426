// rounds_probe MODEL
//
// Reads {"tier", "chunk", "checks", "tokens", "rounds"} from stdin. A round is a list of prompts, as ids, which one
// engine is given together. Prints a line for each prompt: {"cached", "reply"}, greedy, as [id, logprob]s.
#include "../input.h"

enum { SEQUENCES = 3 };

static void check(bool ok, const dunlin_error *err) {
  if (ok) return;
  (void)fprintf(stderr, "%s\n", err->message);
  exit(1);
}

static dunlin_request *start(dunlin_engine *engine, yyjson_val *prompt, uint32_t tokens) {
  dunlin_error err = {DUNLIN_ERROR_MEMORY, "out of memory"};
  dunlin_tokens ids = {0};
  for (size_t i = 0; i < yyjson_arr_size(prompt); i++)
    check(dn_tokens_add(&ids, (uint32_t)yyjson_get_uint(yyjson_arr_get(prompt, i))), &err);
  dunlin_request_options options = {.max_tokens = tokens, .ignore_eos = true, .logprobs = true};
  dunlin_request *request = dunlin_generate(engine, ids.ids, ids.count, &options, &err);
  check(request, &err);
  dunlin_tokens_free(&ids);
  return request;
}

static void finish(dunlin_request *request) {
  dunlin_error err;
  dunlin_event event = {0};
  printf("{\"reply\":[");
  while (!event.finish) {
    check(dunlin_request_next(request, &event, &err), &err);
    printf("[%u,%g]%s", event.token, event.logprob, event.finish ? "" : ",");
  }
  printf("],\"cached\":%zu}\n", event.cached);
  dunlin_request_close(request);
}

int main(int argc, char **argv) {
  dunlin_error err = {DUNLIN_ERROR_ARGUMENT, "usage: rounds_probe MODEL, with a JSON object on stdin"};
  dn_buf input = {0};
  dn_str text = read_all(stdin, &input);
  yyjson_doc *doc = yyjson_read(text.data, text.size, 0);
  check(argc == 2 && doc, &err);
  yyjson_val *job = yyjson_doc_get_root(doc), *round;
  dunlin_engine_options options = {.checks = yyjson_is_true(yyjson_obj_get(job, "checks")),
                                   .chunk = number_of(job, "chunk"),
                                   .sequences = SEQUENCES};
  for (dunlin_tier tier = DUNLIN_TIER_AUTO; tier <= DUNLIN_TIER_MATRIX; tier++)
    if (dn_str_is(string_of(job, "tier"), dunlin_tier_name(tier))) options.tier = tier;
  dunlin_model *model = dunlin_model_open(argv[1], NULL, &err);
  dunlin_engine *engine = model ? dunlin_engine_open(model, &options, &err) : NULL;
  check(engine, &err);
  yyjson_arr_iter rounds = yyjson_arr_iter_with(yyjson_obj_get(job, "rounds"));
  while ((round = yyjson_arr_iter_next(&rounds))) {
    dunlin_request *requests[SEQUENCES];
    size_t count = DN_MIN(yyjson_arr_size(round), (size_t)SEQUENCES);
    for (size_t i = 0; i < count; i++) requests[i] = start(engine, yyjson_arr_get(round, i), number_of(job, "tokens"));
    for (size_t i = 0; i < count; i++) finish(requests[i]);
  }
  dunlin_engine_close(engine);
  dunlin_model_close(model);
  yyjson_doc_free(doc);
  dn_buf_free(&input);
  return 0;
}
