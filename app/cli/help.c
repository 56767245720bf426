// --help and the man page.
#include <string.h>

#include "options.h"

static const char purpose[] = "runs language models on WebGPU";
static const char model_help[] = "MODEL is a GGUF or ONNX file, a Hugging Face folder, or hf:owner/name[:QUANT].";
static const char other_uses[] =
    "`dunlin COMMAND --help` lists a command's options; `dunlin --version` prints the version.\n"
    "`dunlin --generate man|bash|zsh|fish` prints the man page or a shell's completions.";

typedef struct {
  char usage[64], meaning[256];
} description;

// "-n, --max-tokens N", and its help with its choices and its default.
static description describe(const command *cmd, const option *o) {
  description d;
  (void)snprintf(d.usage, sizeof d.usage, "%s%s%s%s%s", o->name, o->alias ? ", " : "", o->alias ? o->alias : "",
                 o->value_name ? " " : "", o->value_name ? o->value_name : "");
  const char *usual = NULL;
  for (size_t i = 0; i < DN_COUNT(cmd->defaults) && cmd->defaults[i].option; i++)
    if (strcmp(cmd->defaults[i].option, o->name) == 0) usual = cmd->defaults[i].value;
  (void)snprintf(d.meaning, sizeof d.meaning, "%s%s%s%s%s%s", o->help, o->choices ? "; one of: " : "",
                 o->choices ? o->choices : "", usual ? " (default " : "", usual ? usual : "", usual ? ")" : "");
  return d;
}

static const char *operands(const command *cmd) {
  return cmd->bit & MODEL_IS_OPTIONAL ? "[MODEL] [OPTIONS]" : "MODEL [OPTIONS]";
}

void print_commands(void) {
  printf("dunlin %s.\n\nUsage: dunlin COMMAND MODEL [OPTIONS]\n\n", purpose);
  for (const command *cmd = commands; cmd->name; cmd++) printf("  %-10s%s\n", cmd->name, cmd->summary);
  printf("\n%s\n%s\n", model_help, other_uses);
}

void print_options(const command *cmd) {
  printf("%s.\n\nUsage: dunlin %s %s\n\n", cmd->summary, cmd->name, operands(cmd));
  FOR_EACH_OPTION (o, cmd) {
    description d = describe(cmd, o);
    printf("  %-23s %s\n", d.usage, d.meaning);
  }
  printf("  %-23s %s\n\n%s\n", "-h, --help", "print this help", model_help);
}

// ---- The man page ----

// A line of roff, in which `this` is bold.
static void roff(const char *start, const char *text) {
  printf("%s", start);
  for (bool bold = false; *text; text++) {
    bold ^= *text == '`';
    if (*text == '`')
      printf("\\f%c", bold ? 'B' : 'R');
    else
      printf("%s%c", *text == '-' ? "\\" : "", *text);
  }
  printf("\n");
}

static void roff_item(const char *term, const char *meaning) {
  roff(".TP\n.B ", term);
  roff("", meaning);
}

void print_man_page(void) {
  printf(".TH DUNLIN 1 \"\" \"dunlin %s\"\n.nh\n.ad l\n.SH NAME\ndunlin \\- %s\n", DUNLIN_VERSION, purpose);
  roff(".SH SYNOPSIS\n", "`dunlin` COMMAND MODEL [OPTIONS]");
  roff(".SH DESCRIPTION\n", model_help);
  roff(".PP\n", other_uses);
  printf(".SH COMMANDS\n");
  for (const command *cmd = commands; cmd->name; cmd++) {
    printf(".SS dunlin %s %s\n%s.\n", cmd->name, operands(cmd), cmd->summary);
    FOR_EACH_OPTION (o, cmd) {
      description d = describe(cmd, o);
      roff_item(d.usage, d.meaning);
    }
  }
  roff(".SH EXIT STATUS\n", "0 for success, 1 for a failure, and 2 for a wrong command line.");
  roff(".SH SEE ALSO\n", "The manual in share/doc/dunlin, which starts at README.md.");
}
