// Imports an ONNX export of a decoder. Like the loader, which drives it, it asks for the bytes that it needs.
#pragma once

#include "format/json.h"
#include "format/loader.h"

typedef struct dn_onnx dn_onnx;

// Takes the family and the length of context from genai_config.json's "model" or, without that, from config.json.
// `result` gets a description, whose layers come from `arena`, and a census. All must outlive the importer.
dn_onnx *dn_onnx_new(yyjson_val *genai, yyjson_val *config, dn_checkpoint *result, dn_arena *arena, dunlin_error *err);
void dn_onnx_free(dn_onnx *onnx);

// Takes the answer to `request` and makes it the next one. The first answer is the graph's file, opened as number 0.
// Once it has finished, the request has neither `open` nor `to`.
bool dn_onnx_advance(dn_onnx *onnx, dn_file_request *request);
