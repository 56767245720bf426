// Plays the engine's part in a chat call, with any reply and no GPU. The fuzzers use it too.
#pragma once

#include "grammar/guide.h"
#include "openai/reply.h"

typedef struct {
  const dn_lexicon *lexicon; // NULL: constraints are not applied
  dunlin_tokens said;        // the reply starts so. Under masks it goes on at random; otherwise it ends with `finish`
  dunlin_finish finish;
  uint32_t random, max_tokens;
  dunlin_tokens favoured; // or a random reply would hardly end
  dn_buf outputs;         // the chunks or the whole reply, each with a comma after it
} player;

static inline uint32_t draw(player *p, size_t limit) {
  return (uint32_t)((p->random = p->random * 1664525 + 1013904223) / 256 % limit);
}

// DN_NO_TOKEN for an empty mask.
static inline uint32_t pick(player *p, const uint32_t *mask) {
  for (size_t tries = p->favoured.count * draw(p, 2); tries--;) {
    uint32_t id = p->favoured.ids[draw(p, p->favoured.count)];
    if (dn_mask_has(mask, id)) return id;
  }
  uint32_t chosen = DN_NO_TOKEN;
  for (uint32_t id = 0, allowed = 0; id < p->lexicon->count; id++)
    if (dn_mask_has(mask, id) && !draw(p, ++allowed)) chosen = id;
  return chosen;
}

// Runs the reply's first choice to its end.
static inline bool play(player *p, dn_reply *reply, dunlin_error *err) {
  const dn_order *order = &reply->order;
  const dn_tokenizer *tokenizer = order->model->tokenizer;
  const dunlin_constraint *next = order->constraint_field ? &order->options.constraint : NULL;
  dn_choice *choice = reply->choices;
  dn_guide *guide = NULL;
  dn_text_stream stream = {0};
  dn_buf piece = {0};
  bool ok = true;
  for (size_t i = 0; ok && !choice->finish; i++) {
    if (choice->phase == DN_REWOUND) choice->phase = DN_MASKED, next = &order->strict_calls, i = p->said.count;
    if (next && p->lexicon && !(guide = dn_guide_create(p->lexicon, next, err))) ok = false;
    const uint32_t *mask = guide ? dn_guide_mask(guide, err) : NULL;
    dunlin_event event = {i < p->said.count ? p->said.ids[i] : mask ? pick(p, mask) : dn_tokenizer_eos(tokenizer)};
    if (!(ok = ok && (!guide || (mask && dn_guide_accept(guide, event.token, err))))) break;
    next = NULL;
    dn_buf_truncate(&piece, 0);
    if (dn_token_ends_reply(tokenizer, event.token))
      event.finish = p->finish;
    else
      dn_text_stream_add(&stream, tokenizer, event.token, &piece);
    if (i >= p->said.count + p->max_tokens && !event.finish) event.finish = DUNLIN_FINISH_LENGTH;
    event.text = piece.data, event.size = piece.size;
    ok = dn_choice_add(choice, order, &event, dn_token_bytes(tokenizer, event.token)) || dn_out_of_memory(err);
    while (order->stream && dn_write_chunk(reply, 0, &p->outputs)) dn_put(&p->outputs, ",");
  }
  if (ok && !order->stream) dn_write_whole(reply, &p->outputs), dn_put(&p->outputs, ",");
  dn_guide_free(guide);
  dn_buf_free(&piece);
  return ok;
}
