#include "options.h"

const command commands[] = {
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
    {0},
};

#define AT(field) offsetof(cli, field)
#define ENGINE(field) AT(engine_options.field)
#define SERVER(field) AT(server_options.field)
#define SAMPLING(field) AT(request_options.sampling.field)

const option options[] = {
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
    {"--port", NULL, "N", SERVE, U32, SERVER(port), "0 picks a free one", 0, UINT16_MAX},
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
    {"--tier", NULL, "TIER", LOADS | INFO | CHECK | TUNE, TIER, ENGINE(tier), "the kernels to use",
     .choices = "matrix subgroup baseline"},
    {"--checks", NULL, NULL, LOADS | CHECK | TUNE, FLAG, ENGINE(checks),
     "turn on validation and robustness, as in a browser"},
    {"--context", NULL, "N", LOADS | INFO, U32, ENGINE(context), "tokens in the KV cache", 1},
    {"--chunk", NULL, "N", LOADS | INFO | TUNE, U32, ENGINE(chunk), "most prompt tokens in a step", 1},
    {"--quant", NULL, "TYPE", LOADS | INFO | TUNE, TEXT, ENGINE(quant), "quantize float weights at load",
     .choices = "q4_0 q8_0"},
    {"--kv", NULL, "TYPE[,TYPE]", LOADS | INFO | TUNE, TEXT, ENGINE(kv), "cached keys and values",
     .choices = "f16 q8_0 q4_0 int8 turbo4"},
    {"--lookup", NULL, NULL, RUN | CHAT | SERVE, FLAG, ENGINE(lookup), "speculate from the text so far"},
    {"--draft", NULL, "MODEL", RUN | CHAT | SERVE, TEXT, AT(draft_name), "speculate with a smaller model"},
    {"--dump-shaders", NULL, "DIR", LOADS, TEXT, AT(shader_folder), "write the composed WGSL into a folder"},
    {0},
};

const option *next_option(const command *cmd, const option *from) {
  while (from->name && !(from->commands & cmd->bit)) from++;
  return from->name ? from : NULL;
}
