// Lines from a terminal. Windows's console edits them itself; elsewhere libedit does.
#include <stdlib.h>
#include <string.h>

#include "cli.h"

#define PROMPT "> "

#ifdef _WIN32

struct editor {
  char unused;
};

editor *editor_open(void) { return calloc(1, sizeof(editor)); }

void editor_close(editor *e) { free(e); }

bool editor_read(editor *e, dn_buf *line) {
  (void)e;
  (void)fputs(PROMPT, stderr);
  return dn_os_read_console(line);
}

#else

#include <histedit.h>

struct editor {
  EditLine *line;
  History *history;
};

static const char *prompt(EditLine *line) {
  (void)line;
  return PROMPT;
}

// Empties the line and enters it.
static unsigned char discard_line(EditLine *line, int key) {
  (void)key;
  const LineInfoW *text = el_wline(line);
  el_deletestr(line, el_cursor(line, (int)(text->lastchar - text->buffer)));
  el_push(line, "\n");
  return CC_REFRESH;
}

editor *editor_open(void) {
  dn_os_use_utf8_locale(); // libedit drops every letter past ASCII in the "C" locale
  editor *e = malloc(sizeof *e);
  if (e) *e = (editor){el_init("dunlin", stdin, stderr, stderr), history_init()};
  if (!e || !e->line || !e->history) return editor_close(e), NULL;
  history(e->history, &(HistEvent){0}, H_SETSIZE, 1000);
  el_set(e->line, EL_HIST, history, e->history);
  el_set(e->line, EL_PROMPT, prompt);
  el_set(e->line, EL_EDITOR, "emacs");
  el_set(e->line, EL_SIGNAL, 1);
  // While editing, Ctrl-C is a key. As a signal, libedit misses it between two reads.
  el_set(e->line, EL_SETTY, "-d", "-intr", NULL);
  el_set(e->line, EL_ADDFN, "discard-line", "Discard the line", discard_line);
  el_set(e->line, EL_BIND, "^C", "discard-line", NULL);
  el_source(e->line, NULL);
  return e;
}

void editor_close(editor *e) {
  if (e && e->line) el_end(e->line);
  if (e && e->history) history_end(e->history);
  free(e);
}

bool editor_read(editor *e, dn_buf *line) {
  const char *typed = el_gets(e->line, &(int){0});
  if (!typed) return note("%s", ""), dn_os_caught(); // a signal discards the line too
  if (*typed != '\n') history(e->history, &(HistEvent){0}, H_ENTER, typed);
  dn_put(line, typed);
  return true;
}

#endif
