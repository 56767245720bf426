// The command line: one table of commands and one of options drive both parsing and --help.
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

enum { RUN = 1, CHAT = 2, EVAL = 4, TOKENIZE = 8, BENCH = 16, PULL = 32, INFO = 64, CHECK = 128, SERVE = 256 };
enum { TUNE = 512, SAMPLES = RUN | CHAT | BENCH, LOADS = SAMPLES | EVAL | SERVE };

typedef struct {
  const char *name;
  unsigned bit;
  bool (*run)(cli *);
  const char *summary;
  struct {
    const char *option, *value;
  } defaults[8];
} command;

static const command commands[] = {
    {"run", RUN, run_command, "Answer one prompt"},
    {"chat", CHAT, chat_command, "Hold a conversation", {{"--temp", "0.6"}, {"--top-p", "0.9"}}},
    {"serve",
     SERVE,
     serve_command,
     "Serve OpenAI's API and a chat page",
     {{"--host", "127.0.0.1"},
      {"--port", "8080"},
      {"--parallel", "16"},
      {"--queue", "256"},
      {"--max-body", "8388608"},
      {"--max-connections", "512"},
      {"--idle", "60"},
      {"--drain", "30"}}},
    {"eval", EVAL, eval_command, "Print the perplexity of a text, or write its logits"},
    {"tokenize", TOKENIZE, tokenize_command, "Print the token ids of stdin"},
    {"bench", BENCH, bench_command, "Measure speed", {{"-p", "512"}, {"-d", "0"}, {"-n", "128"}, {"-r", "5"}}},
    {"pull", PULL, pull_command, "Download hf:owner/name[:QUANT] and print its path"},
    {"info", INFO, info_command, "Describe the adapters, and a model if one is named"},
    {"check", CHECK, check_command, "Compare the kernels with their references on this GPU"},
    {"tune", TUNE, tune_command, "Find and store this GPU's fastest kernels for a model", {{"--seconds", "60"}}},
};

typedef enum { FLAG, TEXT, TIER, U32, U64, REAL, LIST } value_kind; // LIST fills a `numbers`

typedef struct {
  const char *name, *alias, *value_name;
  unsigned commands;
  value_kind kind;
  size_t offset; // of its field in `cli`
  const char *help;
  double min, max; // of a number; whole numbers also end where their type does
} option;

#define AT(field) offsetof(cli, field)
#define ENGINE(field) AT(engine_options.field)
#define SERVER(field) AT(server_options.field)
#define SAMPLING(field) AT(request_options.sampling.field)

static const option options[] = {
    {"-p", "--prompt", "TEXT", RUN, TEXT, AT(prompt), "the prompt"},
    {"-f", "--file", "FILE", RUN | EVAL, TEXT, AT(file), "read the text from a file, or from stdin for -"},
    {"--ids", NULL, "1,2,3", RUN | EVAL, LIST, AT(ids), "token ids in place of text"},
    {"--raw", NULL, NULL, RUN, FLAG, AT(raw), "continue the text, with no chat template"},
    {"--system", NULL, "TEXT", RUN | CHAT, TEXT, AT(system), "the system message"},
    {"-n", "--max-tokens", "N", RUN | CHAT, U32, AT(request_options.max_tokens), "most tokens in a reply", 1},
    {"--logits", NULL, "FILE", EVAL, TEXT, AT(logits), "write a row of little-endian f32 logits for each position"},

    {"-p", "--prompts", "N,N", BENCH, LIST, AT(prompt_sizes), "prompt lengths to time, or none", 1},
    {"-d", "--depths", "N,N", BENCH, LIST, AT(depths), "numbers of cached tokens to time decoding after, or none"},
    {"-n", "--tokens", "N", BENCH, U32, AT(request_options.max_tokens), "tokens in a decode test", 1},
    {"-r", "--repetitions", "N", BENCH, U32, AT(repetitions), "timed runs of each test", 1},
    {"--json", NULL, NULL, BENCH, FLAG, AT(json), "print JSON"},
    {"--profile", NULL, NULL, BENCH, FLAG, ENGINE(profile), "print the GPU time of each operator"},
    {"--trace", NULL, "FILE", BENCH, TEXT, AT(trace), "write the same as a Chrome trace"},
    {"--full", NULL, NULL, CHECK, FLAG, AT(full), "every case of every variant, not a sample"},
    {"--seconds", NULL, "N", TUNE, U32, AT(tune_seconds), "how long it may take"},

    {"--host", NULL, "ADDRESS", SERVE, TEXT, SERVER(host), "where to listen"},
    {"--port", NULL, "N", SERVE, U32, SERVER(port), "0 picks a free one"},
    {"--alias", NULL, "NAME", SERVE, TEXT, SERVER(name), "the model's name in replies"},
    {"--api-key", NULL, "KEY", SERVE, TEXT, SERVER(api_key), "ask for this key; DUNLIN_API_KEY does the same"},
    {"--no-auth", NULL, NULL, SERVE, FLAG, SERVER(no_auth), "serve other machines without a key"},
    {"--allow-host", NULL, "A,B", SERVE, TEXT, SERVER(allowed_hosts), "further names of this server, or *"},
    {"--allow-origin", NULL, "A,B", SERVE, TEXT, SERVER(allowed_origins), "web origins that may call it, or *"},
    {"--parallel", NULL, "N", SERVE, U32, ENGINE(sequences), "replies that run together", 1},
    {"--queue", NULL, "N", SERVE, U32, SERVER(queue), "requests that may wait besides"},
    {"--max-body", NULL, "BYTES", SERVE, U32, SERVER(max_body), "the largest request", 1},
    {"--max-connections", NULL, "N", SERVE, U32, SERVER(max_connections), "open at once", 1},
    {"--idle", NULL, "SECONDS", SERVE, U32, SERVER(idle_seconds), "close a connection that is silent so long", 1},
    {"--drain", NULL, "SECONDS", SERVE, U32, SERVER(drain_seconds), "how long replies may go on after SIGTERM"},

    {"--temp", NULL, "T", SAMPLES, REAL, SAMPLING(temperature), "temperature; 0 is greedy", 0, 100},
    {"--top-k", NULL, "K", SAMPLES, U32, SAMPLING(top_k), "keep the K likeliest tokens; 0 keeps all"},
    {"--top-p", NULL, "P", SAMPLES, REAL, SAMPLING(top_p), "keep the likeliest tokens that add up to P", 0, 1},
    {"--min-p", NULL, "P", SAMPLES, REAL, SAMPLING(min_p), "drop tokens under P times the likeliest", 0, 1},
    {"--repeat-penalty", NULL, "X", SAMPLES, REAL, SAMPLING(repeat_penalty),
     "divide the logits of tokens seen so far by X", 0, 100},
    {"--presence-penalty", NULL, "X", SAMPLES, REAL, SAMPLING(presence_penalty),
     "subtract X from the logits of tokens in the reply", -100, 100},
    {"--frequency-penalty", NULL, "X", SAMPLES, REAL, SAMPLING(frequency_penalty),
     "subtract X for each time that a token is in the reply", -100, 100},
    {"--seed", NULL, "N", SAMPLES, U64, SAMPLING(seed), "make sampling repeatable; 0 picks a new seed"},

    {"--adapter", NULL, "NAME", LOADS | CHECK | TUNE, TEXT, ENGINE(adapter),
     "a number from `dunlin info`, or part of a name"},
    {"--tier", NULL, "TIER", LOADS | INFO | CHECK | TUNE, TIER, ENGINE(tier),
     "the kernels to use: matrix, subgroup or baseline"},
    {"--checks", NULL, NULL, LOADS | CHECK | TUNE, FLAG, ENGINE(checks),
     "turn on validation and robustness, as in a browser"},
    {"--context", NULL, "N", LOADS | INFO, U32, ENGINE(context), "tokens in the KV cache", 1},
    {"--chunk", NULL, "N", LOADS | INFO | TUNE, U32, ENGINE(chunk), "most prompt tokens in a step", 1},
    {"--quant", NULL, "TYPE", LOADS | INFO | TUNE, TEXT, ENGINE(quant),
     "quantize float weights to q4_0 or q8_0 at load"},
    {"--kv", NULL, "TYPE[,TYPE]", LOADS | INFO | TUNE, TEXT, ENGINE(kv),
     "cached keys and values: f16, q8_0, q4_0, int8 or turbo4"},
    {"--lookup", NULL, NULL, RUN | CHAT | SERVE, FLAG, ENGINE(lookup), "speculate from the text so far"},
    {"--draft", NULL, "MODEL", RUN | CHAT | SERVE, TEXT, AT(draft_name), "speculate with a smaller model"},
    {"--dump-shaders", NULL, "DIR", LOADS, TEXT, AT(shader_folder), "write the composed WGSL into a folder"},
};

// ---- Values. `name` is the option as the user spelt it. ----

static bool parse_whole(cli *c, const option *o, const char *name, const char *text, size_t size, uint64_t *out) {
  uint64_t min = (uint64_t)o->min, max = o->kind == U64 ? UINT64_MAX : UINT32_MAX;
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

static bool set_option(cli *c, const option *o, const char *name, const char *text) {
  void *field = (char *)c + o->offset;
  uint64_t whole;
  switch (o->kind) {
  case FLAG: *(bool *)field = true; break;
  case TEXT: *(const char **)field = text; break;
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

// ---- Help ----

static const char model_help[] = "MODEL is a GGUF file, a Hugging Face folder, or hf:owner/name[:QUANT].";

static void print_commands(void) {
  printf("dunlin runs language models on WebGPU.\n\nUsage: dunlin COMMAND MODEL [OPTIONS]\n\n");
  for (size_t i = 0; i < COUNT(commands); i++) printf("  %-10s%s\n", commands[i].name, commands[i].summary);
  printf("\n%s\n`dunlin COMMAND --help` lists a command's options; `dunlin --version` prints the version.\n",
         model_help);
}

static void print_options(const command *cmd) {
  printf("%s.\n\nUsage: dunlin %s %s [OPTIONS]\n\n", cmd->summary, cmd->name,
         cmd->bit & (INFO | CHECK) ? "[MODEL]" : "MODEL");
  for (const option *o = options; o < options + COUNT(options); o++) {
    if (!(o->commands & cmd->bit)) continue;
    int width = printf("  %s%s%s %s", o->name, o->alias ? ", " : "", o->alias ? o->alias : "",
                       o->value_name ? o->value_name : "");
    printf("%*s%s", 26 - width, "", o->help);
    for (size_t i = 0; i < COUNT(cmd->defaults) && cmd->defaults[i].option; i++)
      if (strcmp(cmd->defaults[i].option, o->name) == 0) printf(" (default %s)", cmd->defaults[i].value);
    printf("\n");
  }
  printf("  %-24s%s\n\n%s\n", "-h, --help", "print this help", model_help);
}

// ---- Arguments ----

static bool is_help(const char *word) { return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0; }

static const option *find_option(const command *cmd, const char *name) {
  for (const option *o = options; o < options + COUNT(options); o++)
    if (o->commands & cmd->bit && (strcmp(name, o->name) == 0 || (o->alias && strcmp(name, o->alias) == 0))) return o;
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
  if (!c->model_name && !(cmd->bit & (INFO | CHECK)))
    return fail(c, "%s needs a MODEL; see `dunlin %s --help`", cmd->name, cmd->name);
  if (cmd->bit == RUN && inputs != 1) return fail(c, "run needs exactly one of -p, -f and --ids");
  if (cmd->bit == EVAL && inputs != 1) return fail(c, "eval needs exactly one of -f and --ids");
  if (c->system && (c->raw || c->ids.count)) return fail(c, "--system does not go with --raw or --ids");
  if (cmd->bit == BENCH && !c->prompt_sizes.count && !c->depths.count) return fail(c, "bench has no test to run");
  return true;
}

static bool parse_arguments(cli *c, const command *cmd, char **words) {
  for (size_t i = 0; i < COUNT(cmd->defaults) && cmd->defaults[i].option; i++) {
    const char *name = cmd->defaults[i].option;
    if (!set_option(c, find_option(cmd, name), name, cmd->defaults[i].value)) return false;
  }
  for (bool options_ended = false; *words; words++) {
    if (options_ended || **words != '-') {
      if (c->model_name) return fail(c, "unexpected argument '%s' after the model '%s'", *words, c->model_name);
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

bool parse_command_line(cli *c, int argc, char **argv) {
  if (argc < 2) return fail(c, "no command was given; see `dunlin --help`");
  for (size_t i = 0; i < COUNT(commands); i++)
    if (strcmp(argv[1], commands[i].name) == 0) return parse_arguments(c, &commands[i], argv + 2);
  if (is_help(argv[1]))
    print_commands();
  else if (strcmp(argv[1], "--version") == 0)
    printf("dunlin %s (%s)\n", DUNLIN_VERSION, dunlin_webgpu_version());
  else
    return fail(c, "unknown %s '%s'; see `dunlin --help`", *argv[1] == '-' ? "option" : "command", argv[1]);
  return true;
}
