// Completion scripts for bash, zsh and fish.
#include <string.h>

#include "options.h"

static bool takes(const option *o, const char *value_name) {
  return o->value_name && strcmp(o->value_name, value_name) == 0;
}

static bool takes_file(const option *o) { return takes(o, "FILE") || takes(o, "MODEL"); }

// For the inside of single quotes. Each character of `special` gets a backslash.
static void print_quoted(const char *text, const char *special) {
  for (; *text; text++)
    if (*text == '\'')
      printf("'\\''");
    else
      printf("%s%c", strchr(special, *text) ? "\\" : "", *text);
}

// ---- bash ----

static void print_bash_command(const command *cmd) {
  printf("  %s)\n    case $previous in\n", cmd->name);
  FOR_EACH_OPTION (o, cmd) {
    if (o->kind == FLAG) continue;
    printf("    %s%s%s) ", o->name, o->alias ? "|" : "", o->alias ? o->alias : "");
    if (o->choices) printf("words='%s' ", o->choices);
    printf("paths=%s ;;\n", takes_file(o) ? "-f" : takes(o, "DIR") ? "-d" : "");
  }
  printf("    *) [[ $current != -* ]] || paths= words='--help");
  FOR_EACH_OPTION (o, cmd) printf(" %s%s%s", o->name, o->alias ? " " : "", o->alias ? o->alias : "");
  printf("' ;;\n    esac ;;\n");
}

void print_bash_completion(void) {
  printf("_dunlin() {\n"
         "  local current=$2 previous=$3 words= paths=-f line\n"
         "  [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}\n"
         "  ((COMP_CWORD == 1)) && paths= words='--help --version");
  for (const command *cmd = commands; cmd->name; cmd++) printf(" %s", cmd->name);
  printf("' || case ${COMP_WORDS[1]} in\n");
  for (const command *cmd = commands; cmd->name; cmd++) print_bash_command(cmd);
  printf(
      "  esac\n"
      "  COMPREPLY=()\n"
      "  [[ -z $paths ]] || compopt -o filenames 2>/dev/null\n"
      "  while IFS= read -r line; do COMPREPLY+=(\"$line\"); done < <(compgen $paths -W \"$words\" -- \"$current\")\n"
      "}\n"
      "complete -F _dunlin dunlin\n");
}

// ---- zsh ----

static void print_zsh_option(const option *o, const char *name) {
  printf(" \\\n    '%s%s[", name, o->kind != FLAG && name[1] == '-' ? "=" : "");
  print_quoted(o->help, "[]");
  printf("]");
  if (o->choices)
    printf(":%s:(%s)", o->value_name, o->choices);
  else if (o->kind != FLAG)
    printf(":%s:%s", o->value_name, takes_file(o) ? "_files" : takes(o, "DIR") ? "_files -/" : " ");
  printf("'");
}

void print_zsh_completion(void) {
  printf("#compdef dunlin\nif ((CURRENT == 2)); then\n  local -a choices=(\n");
  for (const command *cmd = commands; cmd->name; cmd++) {
    printf("    '%s:", cmd->name);
    print_quoted(cmd->summary, "");
    printf("'\n");
  }
  printf("  )\n  _describe command choices\n  return\nfi\nshift words\n((CURRENT--))\ncase $words[1] in\n");
  for (const command *cmd = commands; cmd->name; cmd++) {
    printf("%s)\n  _arguments -S '--help[print the options]' ':MODEL:_files'", cmd->name);
    FOR_EACH_OPTION (o, cmd) {
      print_zsh_option(o, o->name);
      if (o->alias) print_zsh_option(o, o->alias);
    }
    printf(" ;;\n");
  }
  printf("esac\n");
}

// ---- fish ----

static void print_fish_name(const char *name) {
  printf(name[1] == '-' ? " -l %s" : " -s %s", name + strspn(name, "-"));
}

static void print_fish_description(const char *text) {
  printf(" -d '");
  print_quoted(text, "");
  printf("'\n");
}

void print_fish_completion(void) {
  for (const command *cmd = commands; cmd->name; cmd++) {
    printf("complete -c dunlin -n __fish_use_subcommand -f -a %s", cmd->name);
    print_fish_description(cmd->summary);
    FOR_EACH_OPTION (o, cmd) {
      printf("complete -c dunlin -n '__fish_seen_subcommand_from %s'", cmd->name);
      print_fish_name(o->name);
      if (o->alias) print_fish_name(o->alias);
      if (o->kind != FLAG) printf(takes_file(o) ? " -r" : " -x");
      if (o->choices || takes(o, "DIR")) printf(" -a '%s'", o->choices ? o->choices : "(__fish_complete_directories)");
      print_fish_description(o->help);
    }
  }
}
