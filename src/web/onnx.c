// The package has no room for src/format/onnx, so here every import is refused at its start.
#include "format/onnx/import.h"

dn_onnx *dn_onnx_new(yyjson_val *genai, yyjson_val *config, dn_checkpoint *result, dn_arena *arena, dunlin_error *err) {
  (void)genai, (void)config, (void)result, (void)arena;
  dn_error_set(err, DUNLIN_ERROR_UNSUPPORTED, "the JS package reads no ONNX exports: use GGUF or safetensors");
  return NULL;
}

void dn_onnx_free(dn_onnx *onnx) { (void)onnx; }

bool dn_onnx_advance(dn_onnx *onnx, dn_file_request *request) {
  (void)onnx, (void)request;
  return false;
}
