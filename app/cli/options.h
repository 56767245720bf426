// The tables of commands and options. Parsing, --help, the man page and the shells' completions all come from them.
#pragma once

#include "cli.h"

enum { RUN = 1, CHAT = 2, EVAL = 4, TOKENIZE = 8, BENCH = 16, PULL = 32, INFO = 64, CHECK = 128, SERVE = 256 };
enum { TUNE = 512, SAMPLES = RUN | CHAT | BENCH, LOADS = SAMPLES | EVAL | SERVE };
enum { MODEL_IS_OPTIONAL = INFO | CHECK };

typedef struct {
  const char *name;
  unsigned bit;
  bool (*run)(cli *);
  const char *summary;
  struct {
    const char *option, *value;
  } defaults[8];
} command;

typedef enum { FLAG, TEXT, TIER, U32, U64, REAL, LIST } value_kind; // LIST fills a `numbers`

typedef struct {
  const char *name, *alias;
  const char *value_name; // shells complete FILE, DIR and MODEL with paths
  unsigned commands;
  value_kind kind;
  size_t offset; // of its field in `cli`
  const char *help;
  double min, max;     // of a number; without a max, whole numbers end where their type does
  const char *choices; // the words that it takes, with spaces between them
} option;

// Each ends with a NULL name.
extern const command commands[];
extern const option options[];

// The first of a command's options from `from` on, or NULL.
const option *next_option(const command *cmd, const option *from);
#define FOR_EACH_OPTION(o, cmd) for (const option *(o) = options; ((o) = next_option(cmd, o)); (o)++)

// ---- help.c and completions.c, which print to stdout ----

void print_commands(void);
void print_options(const command *cmd);
void print_man_page(void);
void print_bash_completion(void);
void print_zsh_completion(void);
void print_fish_completion(void);
