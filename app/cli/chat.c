// dunlin chat: a conversation, one message a line, from a terminal or a pipe.
#include <errno.h>
#include <histedit.h>
#include <langinfo.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"

typedef struct {
  EditLine *editor; // NULL when lines come from a pipe
  History *history;
  dunlin_message *messages; // owns each content
  size_t count;
} chat;

static const char *editor_prompt(EditLine *editor) {
  (void)editor;
  return "> ";
}

// Empties the line and enters it.
static unsigned char discard_line(EditLine *editor, int key) {
  (void)key;
  const LineInfoW *line = el_wline(editor);
  int length = (int)(line->lastchar - line->buffer);
  el_deletestr(editor, el_cursor(editor, length));
  el_push(editor, "\n");
  return CC_REFRESH;
}

static bool open_editor(cli *c, chat *s) {
  // libedit decodes keys by the locale, and drops every letter past ASCII in the "C" locale.
  if (!setlocale(LC_CTYPE, "") || strcmp(nl_langinfo(CODESET), "UTF-8") != 0) (void)setlocale(LC_CTYPE, "C.UTF-8");
  s->editor = el_init("dunlin", stdin, stderr, stderr);
  s->history = history_init();
  if (!s->editor || !s->history) return out_of_memory(c);
  history(s->history, &(HistEvent){0}, H_SETSIZE, 1000);
  el_set(s->editor, EL_HIST, history, s->history);
  el_set(s->editor, EL_PROMPT, editor_prompt);
  el_set(s->editor, EL_EDITOR, "emacs");
  el_set(s->editor, EL_SIGNAL, 1);
  // While editing, Ctrl-C is a key. As a signal, libedit misses it between two reads.
  el_set(s->editor, EL_SETTY, "-d", "-intr", NULL);
  el_set(s->editor, EL_ADDFN, "discard-line", "Discard the line", discard_line);
  el_set(s->editor, EL_BIND, "^C", "discard-line", NULL);
  el_source(s->editor, NULL);
  note("Ctrl-C stops a reply, /clear starts again, Ctrl-D leaves.");
  return true;
}

// Returns a line to free, with its newline. NULL is the end of the input, or a failure if c->err is set.
static char *read_line(cli *c, chat *s, size_t *size) {
  char *line = NULL;
  catch_interrupt(s->editor != NULL);
  if (s->editor) {
    const char *typed = el_gets(s->editor, &(int){0});
    if (!typed) note("%s", "");
    if (!typed && !interrupted()) return NULL;
    if (typed && *typed != '\n') history(s->history, &(HistEvent){0}, H_ENTER, typed);
    if ((line = strdup(typed ? typed : ""))) *size = strlen(line); // a signal discards the line too
    if (!line) (void)out_of_memory(c);
    return line;
  }
  ssize_t got = getline(&line, &(size_t){0}, stdin);
  *size = (size_t)got;
  if (got >= 0) return line;
  if (!feof(stdin)) set_error(c, "cannot read stdin: %s", strerror(errno));
  free(line);
  return NULL;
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
  char *reply = NULL;
  size_t size = 0, before = s->count;
  FILE *copy = open_memstream(&reply, &size);
  if (!copy) return out_of_memory(c);
  c->tokens.count = 0;
  catch_interrupt(true);
  bool ok = add_message(c, s, "user", question) &&
            dunlin_chat_prompt(c->model, s->messages, s->count, &c->tokens, &c->err) && stream_reply(c, copy);
  bool lost = ferror(copy);
  if ((fclose(copy) != 0 || lost) && ok) ok = out_of_memory(c);
  ok = ok && add_message(c, s, "assistant", reply);
  if (!ok || !size) keep_messages(s, before);
  free(reply);
  return ok;
}

static bool handle_line(cli *c, chat *s, char *line, size_t size) {
  if (!clean_text(c, "the input", line, &size)) return false;
  char *newline = strchr(line, '\n');
  if (newline) *newline = 0;
  if (strcmp(line, "/clear") != 0) return strspn(line, " \t") == strlen(line) || take_turn(c, s, line);
  keep_messages(s, c->system ? 1 : 0);
  return true;
}

static bool converse(cli *c, chat *s) {
  bool all_answered = true;
  size_t size = 0;
  for (char *line; (line = read_line(c, s, &size));) {
    bool ok = handle_line(c, s, line, size);
    free(line);
    if (ok) continue;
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
  bool terminal = isatty(STDIN_FILENO) && isatty(STDERR_FILENO);
  bool ok = open_engine(c, 1, DUNLIN_DEFAULT_CONTEXT) && (!terminal || open_editor(c, &s)) &&
            (!c->system || add_message(c, &s, "system", c->system)) && converse(c, &s);
  keep_messages(&s, 0);
  free(s.messages);
  if (s.editor) el_end(s.editor);
  if (s.history) history_end(s.history);
  return ok;
}
