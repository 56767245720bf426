// What the commands share: opening the model and the engine, and streaming a reply.
#include <inttypes.h>
#include <string.h>

#include "channels.h"
#include "cli.h"

bool open_model(cli *c) {
  dunlin_model_options options = {.progress = {show_progress}};
  if (!(c->model = dunlin_model_open(c->model_name, &options, &c->err))) return false;
  dunlin_model_describe(c->model, &c->model_info);
  if (c->draft_name) c->engine_options.draft = c->draft = dunlin_model_open(c->draft_name, &options, &c->err);
  return !c->draft_name || c->draft;
}

bool take_ids(cli *c) {
  uint32_t vocabulary = c->model_info.vocabulary;
  for (size_t i = 0; c->model_info.architecture && i < c->ids.count; i++)
    if (c->ids.values[i] >= vocabulary)
      return fail(c, "--ids: token %" PRIu32 " is past the vocabulary of %" PRIu32, c->ids.values[i], vocabulary);
  c->tokens = (dunlin_tokens){c->ids.values, c->ids.count, c->ids.count};
  c->ids = (numbers){0};
  return true;
}

bool open_engine(cli *c, uint64_t needed, uint64_t wanted) {
  dunlin_engine_options options = c->engine_options;
  uint32_t most = c->model_info.max_context;
  if (!options.context) options.context = wanted < most ? (uint32_t)wanted : most;
  // The engine would refuse as well, but only after loading the weights.
  if (c->model_info.architecture && needed > options.context)
    return fail(c, "%" PRIu64 " tokens do not fit the context of %" PRIu32, needed, options.context);
  options.profile |= c->trace != NULL;
  options.progress.report = show_progress;
  if (!start_shader_dump(c, &options)) return false;
  if (!(c->engine = dunlin_engine_open(c->model, &options, &c->err)) || !shaders_written(c)) return false;

  dunlin_engine_describe(c->engine, &c->engine_info);
  if (c->engine_info.adapter.software)
    note("%s on the CPU through %s, which is slow.", options.adapter ? "Running" : "No GPU was found: running",
         c->engine_info.adapter.name);
  if (c->engine_info.notice) note("%s", c->engine_info.notice);
  return true;
}

static const char *why_it_ended(dunlin_finish finish) {
  switch (finish) {
  case DUNLIN_RUNNING: return "; interrupted";
  case DUNLIN_FINISH_LENGTH: return "; stopped at the token limit";
  case DUNLIN_FINISH_CONTEXT: return "; the context is full";
  default: return "";
  }
}

bool stream_reply(cli *c, dn_buf *copy) {
  double start = dn_os_seconds(), first = start, last = start;
  dunlin_request *request = dunlin_generate(c->engine, c->tokens.ids, c->tokens.count, &c->request_options, &c->err);
  if (!request) return false;
  dunlin_event event = {0};
  channels ch = {0};
  channels_start(&ch, c->model, &c->tokens);
  size_t count = 0;
  bool ok;
  while ((ok = dunlin_request_next(request, &event, &c->err))) {
    last = dn_os_seconds();
    if (!count++) first = last;
    const char *other = channels_replace(&ch, event.token, event.text);
    bool kept = copy && !other && ch.state != IN_THOUGHT;
    if (c->model_info.has_tokenizer)
      write_untrusted(stdout, other ? other : event.text, other ? strlen(other) : event.size);
    else
      printf("%s%" PRIu32, count > 1 ? " " : "", event.token);
    if (kept) dn_put(copy, event.text);
    ok = flush_output(c) && (!kept || !copy->failed || out_of_memory(c));
    if (!ok || event.finish || dn_os_caught()) break;
  }
  dunlin_request_close(request);
  if (count) printf("\n");
  if (!ok || !flush_output(c)) return false;

  double prompt_rate = (double)(c->tokens.count - event.cached) / (first - start);
  char reply_rate[48] = "too few to time";
  if (last > first)
    (void)snprintf(reply_rate, sizeof reply_rate, "%.1f tokens/s", (double)(count - 1) / (last - first));
  note("[prompt: %zu tokens, %zu cached, %.1f tokens/s; reply: %zu tokens, %s%s]", c->tokens.count, event.cached,
       prompt_rate, count, reply_rate, why_it_ended(event.finish));
  return true;
}
