// dunlin chat: a conversation, one message a line, from a terminal or a pipe.
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

typedef struct {
  editor *editor;           // NULL when lines come from a pipe
  dunlin_message *messages; // owns each content
  size_t count;
} chat;

static bool open_editor(cli *c, chat *s) {
  if (!(s->editor = editor_open())) return out_of_memory(c);
  note("Ctrl-C stops a reply, /clear starts again, Ctrl-D leaves.");
  return true;
}

static bool read_piped(cli *c, dn_buf *line) {
  for (int byte = 0; byte != '\n' && !line->failed && (byte = getchar()) != EOF;)
    dn_buf_add(line, &(char){(char)byte}, 1);
  return ferror(stdin) ? fail(c, "cannot read stdin: %s", strerror(errno)) : line->size > 0;
}

// Reads a line, with its newline. False is the end of the input, or a failure if c->err is set.
static bool read_line(cli *c, chat *s, dn_buf *line) {
  line->size = 0;
  dn_buf_add(line, "", 0);
  dn_os_catch(s->editor ? DN_CATCH_INTERRUPT : DN_CATCH_NOTHING);
  bool read = s->editor ? editor_read(s->editor, line) : read_piped(c, line);
  return line->failed ? out_of_memory(c) : read;
}

static bool add_message(cli *c, chat *s, const char *role, const char *content) {
  dunlin_message *messages = realloc(s->messages, (s->count + 1) * sizeof *messages);
  if (messages) s->messages = messages;
  char *copy = messages ? strdup(content) : NULL;
  if (!copy) return out_of_memory(c);
  s->messages[s->count++] = (dunlin_message){role, copy};
  return true;
}

static void keep_messages(chat *s, size_t count) {
  while (s->count > count) free((char *)s->messages[--s->count].content);
}

// Adds the question and its reply to the conversation. Without a reply, it leaves the conversation as it was.
static bool take_turn(cli *c, chat *s, const char *question) {
  dn_buf reply = {0};
  size_t before = s->count;
  c->tokens.count = 0;
  dn_os_catch(DN_CATCH_INTERRUPT);
  bool ok = add_message(c, s, "user", question) &&
            dunlin_chat_prompt(c->model, s->messages, s->count, &c->tokens, &c->err) && stream_reply(c, &reply) &&
            (!reply.size || add_message(c, s, "assistant", reply.data));
  if (!ok || !reply.size) keep_messages(s, before);
  dn_buf_free(&reply);
  return ok;
}

static bool handle_line(cli *c, chat *s, dn_buf *input) {
  if (!clean_text(c, "the input", input)) return false;
  char *line = input->data;
  line[strcspn(line, "\n")] = 0;
  if (strcmp(line, "/clear") != 0) return strspn(line, " \t") == strlen(line) || take_turn(c, s, line);
  keep_messages(s, c->system ? 1 : 0);
  return true;
}

static bool converse(cli *c, chat *s) {
  bool all_answered = true;
  while (read_line(c, s, &c->input)) {
    if (handle_line(c, s, &c->input)) continue;
    if (c->err.status != DUNLIN_ERROR_CONTEXT && c->err.status != DUNLIN_ERROR_ARGUMENT) return false;
    print_error(c);
    all_answered = false;
  }
  // Someone at a terminal has seen the refusals; a script learns of them from the exit status.
  return c->err.status == DUNLIN_OK && (all_answered || s->editor);
}

bool chat_command(cli *c) {
  if (!open_model(c)) return false;
  if (!c->model_info.has_tokenizer) return fail(c, "%s has no tokenizer: use `dunlin run --ids`", c->model_name);
  if (!c->model_info.has_chat_template) return fail(c, "%s has no chat template: use `dunlin run`", c->model_name);
  chat s = {0};
  bool terminal = dn_os_is_terminal(stdin) && dn_os_is_terminal(stderr);
  bool ok = open_engine(c, 1, DUNLIN_DEFAULT_CONTEXT) && (!terminal || open_editor(c, &s)) &&
            (!c->system || add_message(c, &s, "system", c->system)) && converse(c, &s);
  keep_messages(&s, 0);
  free(s.messages);
  editor_close(s.editor);
  return ok;
}
