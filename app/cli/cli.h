// The dunlin program. A function that fails returns false and leaves the cause in cli.err, for main to print.
#pragma once

#include <stdio.h>

#include "dunlin.h"
#include "os/os.h"
#include "server.h"

typedef struct {
  uint32_t *values;
  size_t count;
} numbers;

// One invocation: what its command line said, and what it has opened. main releases all of it.
typedef struct cli {
  bool (*command)(struct cli *); // NULL: the command line has been answered already, as for --help
  const char *model_name, *draft_name, *prompt, *file, *system, *logits, *trace;
  bool raw, json, full;
  numbers ids, prompt_sizes, depths;
  uint32_t repetitions, tune_seconds;
  const char *shader_folder;
  dunlin_engine_options engine_options;
  dunlin_request_options request_options;
  server_options server_options;

  dunlin_model *model, *draft;
  dunlin_model_info model_info;
  dunlin_engine *engine;
  dunlin_engine_info engine_info;
  dn_buf input; // a file, or a line of a chat
  dunlin_tokens tokens;
  unsigned shader_count;
  int shader_errno;
  dunlin_error err;
} cli;

// ---- arguments.c ----

bool parse_command_line(cli *c, int argc, char **argv);

// ---- The commands ----

bool run_command(cli *c);
bool chat_command(cli *c);
bool serve_command(cli *c);
bool eval_command(cli *c);
bool tokenize_command(cli *c);
bool bench_command(cli *c);
bool pull_command(cli *c);
bool info_command(cli *c);
bool check_command(cli *c);
bool tune_command(cli *c);

// ---- profile.c ----

// Start it as {0}.
typedef struct {
  struct yyjson_mut_doc *trace;
  double clock; // where the next test starts in it
  bool failed;
} profile;

// Ends the engine's profile of one test: prints it for --profile, and adds it to the trace for --trace.
bool finish_profile(cli *c, profile *p, const char *test);
bool close_profile(cli *c, profile *p, bool write);

// ---- shaders.c ----

// For --dump-shaders: makes the folder and sets the engine's option; ask afterwards whether all went well.
bool start_shader_dump(cli *c, dunlin_engine_options *options);
bool shaders_written(cli *c);

// ---- io.c: errors, output and input ----

#define fail(c, ...) dn_fail(&(c)->err, DUNLIN_ERROR_IO, __VA_ARGS__)
#define out_of_memory(c) dn_out_of_memory(&(c)->err)
// Prints c->err, if there is one, and clears it.
void print_error(cli *c);
// A line on stderr.
void note(const char *format, ...) DN_PRINTF(1, 2);
// Writes text that others made. On a terminal, control characters other than newline and tab are not passed on.
void write_untrusted(FILE *to, const char *text, size_t size);
bool flush_output(cli *c);
// Draws a bar on stderr, if that is a terminal.
void show_progress(void *user, const char *what, uint64_t done, uint64_t total);

// Reads a file, or stdin for "-", into c->input.
bool read_bytes(cli *c, const char *path);
// The same, through clean_text.
bool read_text(cli *c, const char *path);
// Removes a byte order mark and turns CRLF into LF, in place. `name` says what the text is, for the error.
bool clean_text(cli *c, const char *name, dn_buf *text);

// ---- editor.c ----

typedef struct editor editor;

editor *editor_open(void);
void editor_close(editor *e);
// Appends a line from the terminal, or nothing if it was discarded. False at the end of the input.
bool editor_read(editor *e, dn_buf *line);

// ---- session.c: the model, the engine and a reply ----

bool open_model(cli *c);
// Moves --ids into c->tokens.
bool take_ids(cli *c);
// Opens the engine for a job that cannot run in fewer than `needed` tokens of context and has use for `wanted`.
bool open_engine(cli *c, uint64_t needed, uint64_t wanted);
// Generates from c->tokens to stdout, and to `copy` unless it is NULL, until the reply ends or is interrupted.
bool stream_reply(cli *c, dn_buf *copy);
