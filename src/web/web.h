// The WebAssembly host. js/src/core.ts calls its exports, and js/src/device.ts serves its imports.
//
// An instance of the module holds one model and one engine, and JavaScript frees them by dropping it.
// An export that can fail returns a *reply*: JSON that lasts until the next export, or NULL with dn_web.error set.
// Byte counts that may pass 31 bits cross as doubles.
#pragma once

#include <yyjson.h>

#include "api/engine.h"
#include "format/loader.h"

#define DN_IMPORT(name) __attribute__((import_module("device"), import_name(#name)))
// Declares and starts to define the function that JavaScript knows as `name`.
#define DN_EXPORT(type, name, ...)                                                                                     \
  __attribute__((export_name(#name))) type dn_web_##name(__VA_ARGS__);                                                 \
  type dn_web_##name(__VA_ARGS__)

extern struct dn_web {
  dn_loader *loader;
  dn_file_request *request;
  dunlin_model *model;
  dn_caps caps;
  dunlin_engine *engine;
  dunlin_error error;
  dn_buf reply;
} dn_web;

// Starts a reply, adds to it, and ends it. Any of them may run out of memory, which the last reports.
void dn_reply_start(const char *format, ...) DN_PRINTF(1, 2);
#define dn_reply_add(...) dn_buf_printf(&dn_web.reply, __VA_ARGS__)
// Adds `"key":"text",` with the text escaped.
void dn_reply_text(const char *key, dn_str text);
const char *dn_reply_end(void);

// gpu.h, on the device that JavaScript has opened with these abilities.
dn_gpu *dn_web_gpu(const dn_caps *caps, dunlin_error *err);
