// dunlin eval: the logits or the perplexity of a text.
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"
#include "os/disk.h"

// ---- Logits ----

typedef struct {
  cli *c;
  FILE *file;
} logits_writer;

static bool cannot_write(cli *c) { return fail(c, "cannot write %s: %s", c->logits, strerror(errno)); }

static bool write_row(void *user, size_t position, const float *logits) {
  (void)position;
  logits_writer *w = user;
  size_t count = w->c->model_info.vocabulary;
  if (dn_os_caught()) return fail(w->c, "interrupted");
  // Every host with WebGPU is little-endian.
  return fwrite(logits, sizeof *logits, count, w->file) == count || cannot_write(w->c);
}

static bool write_rows(cli *c, const char *path, const char *mode) {
  logits_writer w = {c, dn_os_stream(path, mode)};
  if (!w.file) return cannot_write(c);
  bool ok = dunlin_evaluate(c->engine, c->tokens.ids, c->tokens.count, write_row, &w, &c->err) && !c->err.status;
  return fclose(w.file) == 0 ? ok : ok && cannot_write(c);
}

// A file gets its name only once it is whole. A pipe or a device is written in place.
static bool write_logits(cli *c) {
  if (dn_os_is_special(c->logits)) return write_rows(c, c->logits, "wb");
  char *resolved = dn_os_real_path(c->logits); // so that a symbolic link stays one
  const char *path = resolved ? resolved : c->logits;
  dn_buf partial = {0};
  dn_os_catch(DN_CATCH_INTERRUPT);
  bool ok = dn_disk_scratch_name(path, &partial, &c->err) && write_rows(c, partial.data, "wbx") &&
            (dn_os_replace(partial.data, path) || dn_os_fail(&c->err, "write", c->logits));
  if (!ok && !partial.failed) dn_os_remove(partial.data);
  dn_buf_free(&partial);
  free(resolved);
  return ok;
}

// ---- Perplexity ----

typedef struct {
  const uint32_t *next; // next[i] follows position i of the window
  size_t count;         // of those
  uint32_t vocabulary;
  double loss; // in nats, summed over all windows
} scorer;

static bool score_row(void *user, size_t position, const float *logits) {
  scorer *s = user;
  if (position >= s->count) return true;
  float top = logits[0];
  for (uint32_t i = 1; i < s->vocabulary; i++) top = fmaxf(top, logits[i]);
  double sum = 0;
  for (uint32_t i = 0; i < s->vocabulary; i++) sum += expf(logits[i] - top);
  s->loss += log(sum) + top - logits[s->next[position]];
  return true;
}

// Windows overlap by one token, so that each token after the first is scored once. If the text starts with a
// beginning-of-sequence token, that takes the place of the shared token: models are not trained to do without it.
static bool print_perplexity(cli *c, bool bos) {
  uint32_t *ids = c->tokens.ids;
  size_t scored = c->tokens.count - 1, stride = c->engine_info.context - 1, windows = 0;
  scorer s = {.vocabulary = c->model_info.vocabulary};
  double start = dn_os_seconds();
  for (size_t at = 0; at < scored; at += stride, windows++) {
    if (bos) ids[at] = ids[0];
    s.next = ids + at + 1;
    s.count = DN_MIN(scored - at, stride);
    if (!dunlin_evaluate(c->engine, ids + at, s.count + 1, score_row, &s, &c->err)) return false;
  }
  if (!isfinite(s.loss)) return fail(c, "the model's logits are not finite");
  note("[perplexity over %zu tokens in %zu window%s; %.1f tokens/s]", scored, windows, windows == 1 ? "" : "s",
       (double)scored / (dn_os_seconds() - start));
  printf("%.4f\n", exp(s.loss / (double)scored));
  return true;
}

bool eval_command(cli *c) {
  if ((c->file && !read_text(c, c->file)) || !open_model(c)) return false;
  if (!(c->file ? dunlin_tokenize(c->model, "", 0, DUNLIN_TOKENIZE_BOS, &c->tokens, &c->err) : take_ids(c)))
    return false;
  bool bos = c->file && c->tokens.count;
  if (c->file && !dunlin_tokenize(c->model, c->input.data, c->input.size, 0, &c->tokens, &c->err)) return false;

  size_t count = c->tokens.count;
  if (!count) return fail(c, "%s holds no text", c->file);
  if (c->logits) return open_engine(c, count, count) && write_logits(c);
  if (count < 2) return fail(c, "perplexity needs at least two tokens");
  return open_engine(c, 2, count) && print_perplexity(c, bos);
}
