#include "openai/choice.h"

#include <string.h>

// Where the stop string that ends first past `from` starts, or SIZE_MAX. Of those that end together, the longest.
static size_t find_stop(const dn_order *order, const dn_buf *text, size_t from) {
  size_t start = SIZE_MAX;
  for (size_t end = from + 1; end <= text->size && start == SIZE_MAX; end++)
    for (const dn_str *stop = order->stops; stop < order->stops + order->stop_count; stop++)
      if (stop->size <= end && memcmp(text->data + end - stop->size, stop->data, stop->size) == 0)
        start = DN_MIN(start, end - stop->size);
  return start;
}

static bool may_start_stop(const dn_order *order, const char *text, size_t size) {
  for (size_t i = 0; i < order->stop_count; i++)
    if (size < order->stops[i].size && memcmp(text, order->stops[i].data, size) == 0) return true;
  return false;
}

static void add_score(dn_choice *choice, const dunlin_event *event, size_t start) {
  dn_scored_token score = {
      {event->token, event->logprob}, event->top_count, .content = {start, choice->parser.content.size}};
  if (event->top_count) memcpy(score.top, event->top, event->top_count * sizeof *score.top);
  dn_buf_add(&choice->scores, &score, sizeof score);
}

static void cut_at_stop(dn_choice *choice, size_t start) {
  dn_buf_truncate(&choice->parser.content, start);
  const dn_scored_token *scores = (const dn_scored_token *)choice->scores.data;
  size_t count = choice->scores.size / sizeof *scores;
  while (count > choice->sent.scores && scores[count - 1].content.start >= start) count--;
  dn_buf_truncate(&choice->scores, count * sizeof *scores);
}

// False: out of memory.
static bool watch_for_call(dn_choice *choice, uint32_t token) {
  if (!dn_tokens_add(&choice->said, token)) return false;
  if (dn_parser_take_back_call(&choice->parser)) {
    choice->said.count = choice->at_rest;
    choice->phase = DN_REWOUND;
  } else if (dn_parser_at_rest(&choice->parser)) {
    choice->at_rest = choice->said.count;
  }
  return true;
}

bool dn_choice_add(dn_choice *choice, const dn_order *order, const dunlin_event *event, dn_str token) {
  dn_parser *parser = &choice->parser;
  dn_buf *content = &parser->content;
  dunlin_finish finish = event->finish;
  size_t before = content->size;
  if (!choice->tokens++) choice->cached = event->cached;
  if (order->endpoint == DUNLIN_CHAT_COMPLETIONS) {
    dn_parser_add(parser, (dn_str){event->text, event->size}, finish ? dn_str_of("") : token);
    if (order->strict_calls.form_count && choice->phase == DN_FREE && !finish && !watch_for_call(choice, event->token))
      return false;
    // A constraint ends its own reply. Without one, the model would go on to a second call.
    bool in_call = parser->state == DN_IN_ARGUMENTS;
    if (order->single_call && !order->constraint_field && dn_call_count(parser) && !in_call)
      finish = DUNLIN_FINISH_STOP;
    if (finish) dn_parser_end(parser);
  } else {
    dn_buf_add(content, event->text, event->size);
  }
  if (order->options.logprobs && event->finish != DUNLIN_FINISH_STOP) add_score(choice, event, before);

  size_t stop = order->stop_count ? find_stop(order, content, before) : SIZE_MAX;
  if (stop != SIZE_MAX) {
    cut_at_stop(choice, stop);
    finish = DUNLIN_FINISH_STOP;
  }
  if (finish) choice->finish = finish != DUNLIN_FINISH_STOP ? "length" : dn_call_count(parser) ? "tool_calls" : "stop";
  while (choice->settled < content->size &&
         (finish || !may_start_stop(order, content->data + choice->settled, content->size - choice->settled)))
    choice->settled++;
  return !dn_parser_failed(parser) && !choice->scores.failed;
}

size_t dn_choice_settled_scores(const dn_choice *choice) {
  const dn_scored_token *scores = (const dn_scored_token *)choice->scores.data;
  size_t count = choice->scores.size / sizeof *scores;
  while (!choice->finish && count > choice->sent.scores && scores[count - 1].content.end > choice->settled) count--;
  return count;
}

void dn_choice_free(dn_choice *choice) {
  dunlin_request_close(choice->request);
  dunlin_tokens_free(&choice->said);
  dn_parser_free(&choice->parser);
  dn_buf_free(&choice->scores);
  dn_buf_free(&choice->embedding);
}
