// dunlin run: one prompt, one reply.
#include <string.h>

#include "cli.h"

static bool tokenize_prompt(cli *c, const char *text) {
  if (!c->model_info.has_tokenizer) return fail(c, "%s has no tokenizer: give the prompt with --ids", c->model_name);
  if (c->raw || (!c->model_info.has_chat_template && !c->system))
    return dunlin_tokenize(c->model, text, strlen(text), DUNLIN_TOKENIZE_BOS | DUNLIN_TOKENIZE_CONTROL, &c->tokens,
                           &c->err);
  dunlin_message messages[] = {{"system", c->system}, {"user", text}};
  return dunlin_chat_prompt(c->model, c->system ? messages : messages + 1, c->system ? 2 : 1, &c->tokens, &c->err);
}

bool run_command(cli *c) {
  if ((c->file && !read_text(c, c->file)) || !open_model(c)) return false;
  if (!(c->ids.count ? take_ids(c) : tokenize_prompt(c, c->file ? c->input.data : c->prompt))) return false;
  if (!c->tokens.count) return fail(c, "the prompt is empty");
  // Without -n, a long prompt still leaves room for a long reply.
  uint32_t reply = c->request_options.max_tokens ? c->request_options.max_tokens : DUNLIN_DEFAULT_CONTEXT / 2;
  uint64_t wanted = (uint64_t)c->tokens.count + reply;
  return open_engine(c, c->tokens.count, DN_MAX(wanted, DUNLIN_DEFAULT_CONTEXT)) && stream_reply(c, NULL);
}
