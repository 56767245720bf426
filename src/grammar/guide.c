#include "grammar/guide.h"

#include <stdlib.h>
#include <string.h>

#include "grammar/notation.h"

enum { KEPT_STATES = 4096, KEPT_BYTES = 8 << 20 }; // past either, what was learned is forgotten
enum { MAX_GAP = 4 };                              // blanks and newlines after the `after` token

struct dn_guide {
  const dn_lexicon *lexicon;
  dn_grammar grammar;
  dn_automaton automaton;
  uint32_t state;
  uint32_t awaited; // the token that ends the free start, until it has come
  dn_buf masks;     // the first is that start's; states hold the numbers of the others
};

static dn_rule fixed_text(dn_guide *guide, const dunlin_part *part) {
  dn_grammar *g = &guide->grammar;
  const dn_lexicon *lexicon = guide->lexicon;
  const char *text = part->text;
  dunlin_tokens tokens = {0};
  dn_buf rules = {0};
  if (part->control && !g->failure.status)
    dn_encode(lexicon->tokenizer, dn_str_of(text), &(dn_encode_options){.control = true}, &tokens, &g->failure);
  for (size_t i = 0; i < tokens.count; i++) {
    uint32_t id = tokens.ids[i];
    if (!dn_lexicon_is_control(lexicon, id)) continue;
    dn_str name = dn_token_bytes(lexicon->tokenizer, id);
    const char *at = text;
    while (*at && strncmp(at, name.data, name.size) != 0) at++;
    if (!*at || id >= lexicon->count || dn_mask_has(lexicon->stops, id)) {
      dn_refuse(g, "the token %.*s cannot be part of a constraint", (int)name.size, name.data);
      break;
    }
    dn_buf_add(&rules, (dn_rule[]){dn_bytes(g, (dn_str){text, (size_t)(at - text)}), dn_control(g, id)},
               2 * sizeof(dn_rule));
    text = at + name.size;
  }
  dunlin_tokens_free(&tokens);
  dn_buf_add(&rules, &(dn_rule){dn_text(g, text)}, sizeof(dn_rule));
  return dn_sequence(g, &rules);
}

static dn_rule value(dn_guide *guide, const dunlin_part *part) {
  dn_grammar *g = &guide->grammar;
  if ((unsigned)part->notation > DUNLIN_NOTATION_XML)
    return dn_refuse(g, "a part of a constraint has no known notation");
  const char *fence = dn_fence_of(part->notation);
  if (fence && !g->fence_text) g->fence = fixed_text(guide, &(dunlin_part){g->fence_text = fence, .control = true});
  if (fence && strcmp(fence, g->fence_text) != 0) return dn_refuse(g, "a constraint has both Gemma's notation and XML");
  return dn_schema(g, dn_str_of(part->schema), part->notation);
}

static dn_rule form(dn_guide *guide, const dunlin_form *f) {
  dn_grammar *g = &guide->grammar;
  dn_buf rules = {0};
  for (size_t i = 0; i < f->count && !g->failure.status; i++) {
    const dunlin_part *part = &f->parts[i];
    dn_rule rule = !part->text == !part->schema ? dn_refuse(g, "a part of a constraint needs either a text or a schema")
                   : part->text                 ? fixed_text(guide, part)
                                                : value(guide, part);
    dn_buf_add(&rules, &rule, sizeof rule);
  }
  return dn_sequence(g, &rules);
}

static dn_rule reply(dn_guide *guide, const dunlin_constraint *c) {
  dn_grammar *g = &guide->grammar;
  if (c->schema && c->form_count) return dn_refuse(g, "a constraint has both a schema and forms");
  dn_rule rule = c->schema ? dn_schema(g, dn_str_of(c->schema), DUNLIN_NOTATION_JSON) : DN_NOTHING;
  for (size_t i = 0; i < c->form_count; i++) rule = dn_either(g, rule, form(guide, &c->forms[i]));
  if (c->separator) rule = dn_then(g, rule, dn_repeat(g, dn_then(g, dn_text(g, c->separator), rule), 0, DN_UNBOUNDED));
  if (!c->after) return rule;
  for (uint32_t id = 0; id < guide->lexicon->count; id++) // added tokens come last
    if (dn_str_is(dn_token_bytes(guide->lexicon->tokenizer, id), c->after) && !dn_mask_has(guide->lexicon->stops, id))
      guide->awaited = id;
  if (!*c->after || guide->awaited == DN_NO_TOKEN)
    return dn_refuse(g, "a constraint cannot start after \"%.100s\", which is not one token", c->after);
  return dn_then(g, dn_repeat(g, dn_either(g, dn_text(g, " "), dn_text(g, "\n")), 0, MAX_GAP), rule);
}

static size_t mask_bytes(const dn_guide *guide) { return guide->lexicon->words * sizeof(uint32_t); }

static bool check(const dn_guide *guide, dunlin_error *err) {
  const dunlin_error *failure = &guide->automaton.failure;
  if (failure->status) return dn_fail_as(err, failure);
  return !guide->masks.failed || dn_out_of_memory(err);
}

static bool start(dn_guide *guide, const dunlin_constraint *constraint, dunlin_error *err) {
  dn_grammar_start(&guide->grammar);
  dn_rule rule = reply(guide, constraint);
  if (!dn_grammar_finish(&guide->grammar, err)) return false;
  if (!dn_node_at(&guide->grammar, rule)->productive)
    return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "the schema accepts no value that can be written");
  guide->automaton = (dn_automaton){&guide->grammar};
  guide->state = dn_automaton_start(&guide->automaton, rule);
  uint32_t *free_mask = dn_buf_extend(&guide->masks, mask_bytes(guide));
  for (uint32_t i = 0; free_mask && i < guide->lexicon->words; i++) free_mask[i] = ~guide->lexicon->stops[i];
  return check(guide, err);
}

dn_guide *dn_guide_create(const dn_lexicon *lexicon, const dunlin_constraint *constraint, dunlin_error *err) {
  dn_guide *guide = malloc(sizeof *guide);
  if (!guide) return (void)dn_out_of_memory(err), NULL;
  *guide = (dn_guide){lexicon, .awaited = DN_NO_TOKEN};
  if (start(guide, constraint, err)) return guide;
  dn_guide_free(guide);
  return NULL;
}

void dn_guide_free(dn_guide *guide) {
  if (!guide) return;
  dn_automaton_free(&guide->automaton);
  dn_grammar_free(&guide->grammar);
  dn_buf_free(&guide->masks);
  free(guide);
}

const uint32_t *dn_guide_mask(dn_guide *guide, dunlin_error *err) {
  dn_automaton *a = &guide->automaton;
  size_t size = mask_bytes(guide);
  if (guide->awaited != DN_NO_TOKEN) return (const void *)guide->masks.data;
  if (dn_state_count(a) > KEPT_STATES || guide->masks.size + a->members.size + a->stacks.size > KEPT_BYTES) {
    guide->state = dn_automaton_forget(a, guide->state);
    dn_buf_truncate(&guide->masks, size);
  }
  if (!check(guide, err)) return NULL;
  if (!dn_state_at(a, guide->state)->mask) {
    dn_state_at(a, guide->state)->mask = (uint32_t)(guide->masks.size / size);
    uint32_t *mask = dn_buf_extend(&guide->masks, size);
    if (mask) dn_lexicon_mask(guide->lexicon, a, guide->state, mask);
  }
  return check(guide, err) ? (const void *)(guide->masks.data + dn_state_at(a, guide->state)->mask * size) : NULL;
}

bool dn_guide_accept(dn_guide *guide, uint32_t id, dunlin_error *err) {
  dn_automaton *a = &guide->automaton;
  const uint32_t *mask = dn_guide_mask(guide, err);
  if (!mask) return false;
  if (id >= guide->lexicon->count || !dn_mask_has(mask, id))
    return dn_fail(err, DUNLIN_ERROR_ARGUMENT, "token %u does not fit the constraint", id);
  a->work = 0;
  if (guide->awaited != DN_NO_TOKEN) {
    if (id == guide->awaited) guide->awaited = DN_NO_TOKEN;
  } else if (!dn_mask_has(guide->lexicon->stops, id)) {
    bool control = dn_lexicon_is_control(guide->lexicon, id);
    dn_str bytes = dn_token_bytes(guide->lexicon->tokenizer, id);
    if (control) guide->state = dn_state_after(a, guide->state, 256 + id);
    for (size_t i = 0; !control && i < bytes.size; i++)
      guide->state = dn_state_next(a, guide->state, (uint8_t)bytes.data[i]);
  }
  return check(guide, err);
}
