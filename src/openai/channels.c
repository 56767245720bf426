// gpt-oss's format, Harmony. A reply is a run of messages, HEADER <|message|> BODY <|end|>, and each header says where
// its body goes: "<|start|>assistant<|channel|>analysis", or "<|channel|>commentary to=functions.NAME json".
// Only whole tokens are markers here, so a body may quote them.
#include "base/strings.h"
#include "openai/parser.h"

enum { MAX_HEADER = 512 };

const dn_thought_markers dn_analysis_channel = {"<|channel|>analysis<|message|>", "<|end|>"};

static void begin_body(dn_parser *p) {
  static const char recipient[] = "to=functions.";
  dn_str header = dn_buf_text(&p->held);
  size_t at = dn_find(header, recipient);
  const char *name = at == SIZE_MAX ? "" : header.data + at + strlen(recipient);
  p->state = dn_contains(header, "analysis") ? DN_IN_THOUGHT : DN_IN_CONTENT;
  if (!dn_parser_begin_call(p, (dn_str){name, strcspn(name, " \n")}, dn_str_of(""), DN_IN_ARGUMENTS)) {
    dn_buf *text = p->state == DN_IN_THOUGHT ? &p->reasoning : &p->content;
    if (text->size) dn_put(text, "\n\n");
  }
  dn_buf_truncate(&p->held, 0);
}

// What is held as a header is content after all, if the model has written no marker or goes on too long.
static void give_up_header(dn_parser *p) {
  dn_buf_add(&p->content, p->held.data, p->held.size);
  dn_buf_truncate(&p->held, 0);
  p->state = DN_IN_CONTENT;
}

void dn_channels_add(dn_parser *p, dn_str text, dn_str token) {
  bool end = dn_str_is(token, "<|end|>"), message = dn_str_is(token, "<|message|>");
  bool marker = end || message || dn_str_is(token, "<|start|>") || dn_str_is(token, "<|channel|>") ||
                dn_str_is(token, "<|constrain|>");
  if (marker && p->thought && !end) return; // a constraint waits for the end of this message
  if (marker) {
    if (p->state == DN_IN_HEADER && p->held.size) dn_put(&p->held, " ");
    if (end) dn_buf_truncate(&p->held, 0);
    p->state = DN_IN_HEADER;
    p->marked = true;
    p->thought = NULL;
    if (message) begin_body(p);
  } else if (p->state == DN_IN_HEADER) {
    dn_buf_add(&p->held, text.data, text.size);
    if (p->held.size > MAX_HEADER) give_up_header(p);
  } else if (p->state == DN_IN_ARGUMENTS) {
    dn_buf_add(&p->arguments, text.data, text.size);
    dn_last_call(p)->arguments.end = p->arguments.size;
  } else {
    dn_buf_add(p->state == DN_IN_THOUGHT ? &p->reasoning : &p->content, text.data, text.size);
  }
}

void dn_channels_end(dn_parser *p) {
  if (p->state == DN_IN_HEADER && !p->marked) give_up_header(p);
}
