// Reads the command line into a `cli`.
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/strings.h"
#include "options.h"

// ---- Values. `name` is the option as the user spelt it. ----

static bool parse_whole(cli *c, const option *o, const char *name, const char *text, size_t size, uint64_t *out) {
  uint64_t min = (uint64_t)o->min, max = o->max ? (uint64_t)o->max : o->kind == U64 ? UINT64_MAX : UINT32_MAX;
  char *end;
  errno = 0;
  *out = strtoull(text, &end, 10);
  if (isdigit((unsigned char)*text) && end == text + size && !errno && *out >= min && *out <= max) return true;
  return fail(c, "%s: '%.*s' is not a whole number from %" PRIu64 " to %" PRIu64, name, (int)size, text, min, max);
}

static bool parse_real(cli *c, const option *o, const char *name, const char *text, float *out) {
  char *end;
  double value = strtod(text, &end);
  if (end == text || *end || isspace((unsigned char)*text) || !(value >= o->min && value <= o->max))
    return fail(c, "%s: '%s' is not a number from %g to %g", name, text, o->min, o->max);
  *out = (float)value;
  return true;
}

static bool parse_list(cli *c, const option *o, const char *name, const char *text, numbers *list) {
  free(list->values);
  *list = (numbers){calloc(strlen(text) + 2, sizeof *list->values), 0};
  if (!list->values) return out_of_memory(c);
  if (strcmp(text, "none") == 0) return true;
  do {
    size_t size = strcspn(text, ",");
    uint64_t value;
    if (!parse_whole(c, o, name, text, size, &value)) return false;
    list->values[list->count++] = (uint32_t)value;
    text += size;
  } while (*text++);
  return true;
}

static bool parse_tier(cli *c, const char *text, dunlin_tier *tier) {
  for (int t = DUNLIN_TIER_AUTO; t <= DUNLIN_TIER_MATRIX; t++)
    if (strcmp(text, dunlin_tier_name(*tier = (dunlin_tier)t)) == 0) return true;
  return fail(c, "--tier: '%s' is not matrix, subgroup or baseline", text);
}

// One of the option's choices, or several with commas between them.
static bool check_choices(cli *c, const option *o, const char *name, const char *text) {
  do {
    dn_str word = {text, strcspn(text, ",")};
    bool found;
    dn_word_index(o->choices, word, &found);
    if (!found) return fail(c, "%s: '%.*s' is not one of: %s", name, DN_QUOTE(word), o->choices);
    text += word.size;
  } while (*text++);
  return true;
}

static bool set_option(cli *c, const option *o, const char *name, const char *text) {
  void *field = (char *)c + o->offset;
  uint64_t whole;
  switch (o->kind) {
  case FLAG: *(bool *)field = true; break;
  case TEXT: *(const char **)field = text; return !o->choices || check_choices(c, o, name, text);
  case TIER: return parse_tier(c, text, field);
  case REAL: return parse_real(c, o, name, text, field);
  case LIST: return parse_list(c, o, name, text, field);
  case U64: return parse_whole(c, o, name, text, strlen(text), field);
  case U32:
    if (!parse_whole(c, o, name, text, strlen(text), &whole)) return false;
    *(uint32_t *)field = (uint32_t)whole;
  }
  return true;
}

// ---- Arguments ----

static bool is_help(const char *word) { return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0; }

static const option *find_option(const command *cmd, const char *name) {
  FOR_EACH_OPTION (o, cmd)
    if (strcmp(name, o->name) == 0 || (o->alias && strcmp(name, o->alias) == 0)) return o;
  return NULL;
}

// Reads `--name value` or `--name=value` from the NULL-ended `*words`, and leaves that at the last word used.
static bool parse_option(cli *c, const command *cmd, char ***words) {
  char *name = **words, *value = strchr(name, '=');
  if (value) *value++ = 0;
  const option *o = find_option(cmd, name);
  if (!o) return fail(c, "%s has no option %s; see `dunlin %s --help`", cmd->name, name, cmd->name);
  if (o->kind == FLAG && value) return fail(c, "%s takes no value", name);
  if (o->kind != FLAG && !value && !(value = *++*words)) return fail(c, "%s needs a value: %s", name, o->value_name);
  return set_option(c, o, name, value);
}

static bool check_inputs(cli *c, const command *cmd) {
  int inputs = !!c->prompt + !!c->file + !!c->ids.count;
  if (!c->model_name && !(cmd->bit & MODEL_IS_OPTIONAL))
    return fail(c, "%s needs a MODEL; see `dunlin %s --help`", cmd->name, cmd->name);
  if (cmd->bit == RUN && inputs != 1) return fail(c, "run needs exactly one of -p, -f and --ids");
  if (cmd->bit == EVAL && inputs != 1) return fail(c, "eval needs exactly one of -f and --ids");
  if (c->system && (c->raw || c->ids.count)) return fail(c, "--system does not go with --raw or --ids");
  if (cmd->bit == BENCH && !c->prompt_sizes.count && !c->depths.count) return fail(c, "bench has no test to run");
  return true;
}

static bool parse_arguments(cli *c, const command *cmd, char **words) {
  for (size_t i = 0; i < DN_COUNT(cmd->defaults) && cmd->defaults[i].option; i++) {
    const char *name = cmd->defaults[i].option;
    if (!set_option(c, find_option(cmd, name), name, cmd->defaults[i].value)) return false;
  }
  for (bool options_ended = false; *words; words++) {
    if (options_ended || **words != '-') {
      if (c->model_name)
        return fail(c, "unexpected argument '%s' after the model '%s'%s", *words, c->model_name,
                    cmd->bit == RUN ? "; a prompt follows -p" : "");
      c->model_name = *words;
    } else if (strcmp(*words, "--") == 0) {
      options_ended = true;
    } else if (is_help(*words)) {
      print_options(cmd);
      return true;
    } else if (!parse_option(c, cmd, &words)) {
      return false;
    }
  }
  c->command = cmd->run;
  return check_inputs(c, cmd);
}

static bool generate(cli *c, const char *kind) {
  static const struct {
    const char *kind;
    void (*print)(void);
  } files[] = {{"man", print_man_page},
               {"bash", print_bash_completion},
               {"zsh", print_zsh_completion},
               {"fish", print_fish_completion}};
  for (size_t i = 0; i < DN_COUNT(files); i++)
    if (strcmp(kind, files[i].kind) == 0) return files[i].print(), true;
  return fail(c, "--generate takes one of man, bash, zsh and fish");
}

bool parse_command_line(cli *c, int argc, char **argv) {
  if (argc < 2) return fail(c, "no command was given; see `dunlin --help`");
  for (const command *cmd = commands; cmd->name; cmd++)
    if (strcmp(argv[1], cmd->name) == 0) return parse_arguments(c, cmd, argv + 2);
  if (strcmp(argv[1], "--generate") == 0) return generate(c, argc == 3 ? argv[2] : "");
  if (is_help(argv[1]) || strcmp(argv[1], "help") == 0)
    print_commands();
  else if (strcmp(argv[1], "--version") == 0)
    printf("dunlin %s (%s)\n", DUNLIN_VERSION, dunlin_webgpu_version());
  else
    return fail(c, "unknown %s '%s'; see `dunlin --help`", *argv[1] == '-' ? "option" : "command", argv[1]);
  return true;
}
