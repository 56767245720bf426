// Opening a model, and what needs no GPU.
#include "format/choice.h"
#include "web/web.h"

// Replies {gguf?, folder}: the file that `quant` picks among these paths, as dn_choose_model takes them.
DN_EXPORT(const char *, choose, const char *paths, size_t size, const char *quant) {
  const char *gguf;
  if (!dn_choose_model((dn_str){paths, size}, *quant ? quant : NULL, &gguf, &dn_web.error)) return NULL;
  dn_reply_start("{");
  if (gguf) dn_reply_text("gguf", dn_str_of(gguf));
  dn_reply_add("\"folder\":%s}", gguf ? "false" : "true");
  return dn_reply_end();
}

static const char *finish_model(void) {
  dn_web.model = dn_model_from_checkpoint(dn_loader_result(dn_web.loader), &dn_web.error);
  dn_loader_free(dn_web.loader);
  dn_web.loader = NULL;
  return dn_web.model ? "null" : NULL;
}

// Replies with the loader's next request, {open, file} or {file, offset, size, to}; or with null once the model is
// open. `size` answers the last request to open a file: it is negative if there is no such file.
DN_EXPORT(const char *, openNext, double size) {
  dn_file_request *request = dn_web.request;
  if (request && request->open && size >= 0) {
    request->found = true;
    request->file_size = (uint64_t)size;
  }
  if (!dn_loader_advance(dn_web.loader, &dn_web.request, &dn_web.error)) return NULL;
  if (!(request = dn_web.request)) return finish_model();
  dn_reply_start("{");
  if (request->open) dn_reply_text("open", dn_str_of(request->open));
  dn_reply_add("\"file\":%u,\"offset\":%llu,\"size\":%zu,\"to\":%zu}", request->range.file, request->range.offset,
               request->range.size, (size_t)request->to);
  return dn_reply_end();
}

// `gguf` is empty for a Hugging Face folder. Replies as openNext does.
DN_EXPORT(const char *, open, const char *gguf) {
  dn_web.loader = dn_loader_new(*gguf ? gguf : NULL, &dn_web.error);
  return dn_web.loader ? dn_web_openNext(0) : NULL;
}

// Replies with the ids.
DN_EXPORT(const char *, tokenize, const char *text, size_t size, bool bos, bool control) {
  dunlin_tokens tokens = {0};
  unsigned flags = (bos ? DUNLIN_TOKENIZE_BOS : 0) | (control ? DUNLIN_TOKENIZE_CONTROL : 0);
  bool ok = dunlin_tokenize(dn_web.model, text, size, flags, &tokens, &dn_web.error);
  dn_reply_start("[");
  for (size_t i = 0; ok && i < tokens.count; i++) dn_reply_add("%s%u", i ? "," : "", tokens.ids[i]);
  dn_reply_add("]");
  dunlin_tokens_free(&tokens);
  return ok ? dn_reply_end() : NULL;
}
