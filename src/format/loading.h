// What the loader's files share. Each step either finishes the load, fails, or makes one request and names the step
// that takes its answer.
#pragma once

#include "format/architecture.h"
#include "format/onnx/import.h"

enum { FIRST_READ = 4096 };

// A folder's text files, in the order that they are read. The index is read only if there is no single file of
// weights, and ONNX Runtime GenAI's settings only if there are no safetensors.
enum { CONFIG, GENERATION, TOKENIZER, TOKENIZER_CONFIG, TEMPLATE, INDEX, GENAI, TEXT_COUNT };

typedef bool dn_load_step(dn_loader *l);

struct dn_loader {
  dn_load_step *next;
  dn_file_request request;
  dunlin_error err;
  dn_arena arena;
  dn_checkpoint result;

  const char *name; // of the file in hand, which messages start with; or NULL
  uint64_t size;
  dn_buf bytes; // its start

  const char *files[DN_MAX_FILES]; // that hold tensors, by number
  uint32_t file_count, file;       // `file` is in hand
  uint32_t text;                   // is in hand
  size_t regime;                   // whose rotary divisors are in hand
  uint64_t alike;                  // bytes with which the head and the embedding both start

  dn_table table;
  dn_settings settings;
  const dn_outline *outline;
  dn_tensor divisors[2];
  dn_buf texts[TEXT_COUNT];
  yyjson_doc *json[TEXT_COUNT];
  dn_gguf *gguf; // the header of the first part...
  dn_buf header; // ...and its bytes

  const char *graph;    // the ONNX file, if one was named
  dn_str folder;        // what the names of its text files start with
  bool exported;        // only ONNX will do
  uint32_t guesses;     // at the name of an ONNX file
  dunlin_error refusal; // of config.json
  dn_onnx *onnx;
};

bool dn_ask_open(dn_loader *l, const char *name, dn_load_step *then);
// Adds the range to `bytes`.
bool dn_ask_range(dn_loader *l, dn_range range, dn_load_step *then);
// Makes `bytes` hold the first `size` of the file in hand, or all of a shorter one.
bool dn_ask_start(dn_loader *l, size_t size, dn_load_step *then);
// The answer to dn_ask_open, for a file that must be there.
bool dn_check_found(dn_loader *l);
// Gives the file a number, unless it has one.
bool dn_add_file(dn_loader *l, dn_str name);
bool dn_next_file(dn_loader *l, dn_load_step *opened, dn_load_step *after_last);

void dn_add_stop(dn_checkpoint *c, uint64_t id);
// Gives the table's tensors their roles.
bool dn_describe_table(dn_loader *l);

// The first steps: for a GGUF file, a folder, and an ONNX file.
dn_load_step dn_start_gguf, dn_start_folder, dn_start_graph;
