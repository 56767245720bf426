#include "channels.h"

#include <stdio.h>
#include <string.h>

void channels_start(channels *ch, const dunlin_model *model, const dunlin_tokens *prompt) {
  static const char text[] = "<|message|><|end|><|start|>assistant";
  enum { OPENING = 2 }; // the tokens after the first two
  dunlin_tokens t = {0};
  if (dunlin_tokenize(model, text, strlen(text), DUNLIN_TOKENIZE_CONTROL, &t, NULL) && t.count == 2 + OPENING &&
      prompt->count >= OPENING &&
      memcmp(prompt->ids + prompt->count - OPENING, t.ids + 2, OPENING * sizeof *t.ids) == 0)
    *ch = (channels){t.ids[0], t.ids[1], IN_HEADER};
  dunlin_tokens_free(&t);
}

const char *channels_replace(channels *ch, uint32_t token, const char *text) {
  if (ch->state == PLAIN) return NULL;
  if (token == ch->end) {
    const char *closing = ch->state == IN_THOUGHT ? "\n</think>\n\n" : "\n\n";
    *ch = (channels){ch->message, ch->end, IN_HEADER};
    return closing;
  }
  if (ch->state != IN_HEADER) return NULL;
  size_t used = strlen(ch->header);
  (void)snprintf(ch->header + used, sizeof ch->header - used, "%s", text);
  if (token == ch->message) ch->state = strstr(ch->header, "analysis") ? IN_THOUGHT : IN_ANSWER;
  return ch->state == IN_THOUGHT ? "<think>\n" : "";
}
