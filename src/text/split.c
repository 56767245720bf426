#include "text/split.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <string.h>

#include "base/strings.h"
#include "text/unicode.h"

enum { BASE_WORK = 4096, WORK_PER_BYTE = 512 }; // in items of a pattern tried, and bytes passed over

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

// Rewrites an Oniguruma pattern for PCRE2, whose \s also takes U+180E. Returns a construct that the two read
// differently and that has no rewriting here, or whose work cannot be metered; or NULL.
static const char *translate(dn_str pattern, dn_buf *out) {
  for (const char *c = pattern.data, *end = c + pattern.size; c < end; c++) {
    bool escape = *c == '\\' && c + 1 < end;
    if (escape && (c[1] == 'h' || c[1] == 'H')) return "\\h";
    if ((escape && dn_among(c[1], "123456789gk")) || (end - c >= 4 && memcmp(c, "(?P=", 4) == 0))
      return "a back reference";
    if (end - c >= 2 && memcmp(c, "&&", 2) == 0) return "&&";
    if (end - c >= 3 && is_digit(*c) && memcmp(c + 1, "}+", 2) == 0) return "{n}+";
    if (escape && (c[1] == 's' || c[1] == 'S'))
      dn_buf_printf(out, "\\%c{White_Space}", c[1] == 's' ? 'p' : 'P');
    else
      dn_buf_add(out, c, 1 + escape);
    c += escape;
  }
  return NULL;
}

static bool fail_with_code(dunlin_error *err, const char *doing, int code) {
  PCRE2_UCHAR reason[128];
  pcre2_get_error_message(code, reason, sizeof reason);
  bool memory = code == PCRE2_ERROR_NOMEMORY || code == PCRE2_ERROR_HEAP_FAILED;
  return dn_fail(err, memory ? DUNLIN_ERROR_MEMORY : DUNLIN_ERROR_UNSUPPORTED,
                 "cannot %s the pre-tokenizer's pattern: %s", doing, (const char *)reason);
}

static bool compile(dn_str pattern, uint32_t options, dn_buf *source, pcre2_code **code, dunlin_error *err) {
  const char *foreign = translate(pattern, source);
  if (foreign) return dn_fail(err, DUNLIN_ERROR_UNSUPPORTED, "%s in a pre-tokenizer pattern is not supported", foreign);
  if (source->failed) return dn_out_of_memory(err);
  int failure;
  PCRE2_SIZE offset;
  options |= PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  *code = pcre2_compile((PCRE2_SPTR)source->data, source->size, options, &failure, &offset, NULL);
  if (!*code) return fail_with_code(err, "compile", failure);
  (void)pcre2_jit_compile(*code, PCRE2_JIT_COMPLETE); // where it fails, as in WebAssembly, pcre2_match interprets
  return true;
}

static bool add(dn_splitter *splitter, dn_str pattern, dn_split_mode mode, uint32_t options, dunlin_error *err) {
  if (splitter->count == DN_MAX_SPLITS)
    return dn_fail(err, DUNLIN_ERROR_UNSUPPORTED, "the pre-tokenizer has more than %d patterns", DN_MAX_SPLITS);
  dn_buf source = {0};
  bool ok = compile(pattern, options, &source, &splitter->steps[splitter->count].code, err);
  if (ok) splitter->steps[splitter->count++].mode = mode;
  dn_buf_free(&source);
  return ok;
}

bool dn_splitter_add(dn_splitter *splitter, const char *pattern, dunlin_error *err) {
  return add(splitter, dn_str_of(pattern), DN_SPLIT_ISOLATE, 0, err);
}

bool dn_splitter_add_foreign(dn_splitter *splitter, dn_str pattern, dn_split_mode mode, dunlin_error *err) {
  return add(splitter, pattern, mode, PCRE2_AUTO_CALLOUT, err);
}

void dn_splitter_free(dn_splitter *splitter) {
  for (size_t i = 0; i < splitter->count; i++) pcre2_code_free(splitter->steps[i].code);
}

typedef struct {
  const dn_splitter *splitter;
  pcre2_match_data *match;
  pcre2_match_context *limits;
  dn_word_fn receive;
  void *user;
  dunlin_error *err;
  uint64_t work_left;
  size_t position; // at the last callout
} splitting;

// PCRE2's own limit counts neither a scan nor more than one match, so a pattern could look to the end from each byte.
static int meter(pcre2_callout_block *at, void *user) {
  splitting *s = user;
  size_t work = 1 + DN_MAX(at->current_position, s->position) - DN_MIN(at->current_position, s->position);
  if (work > s->work_left) return PCRE2_ERROR_MATCHLIMIT;
  s->work_left -= work;
  s->position = at->current_position;
  return 0;
}

// Cuts text[start, end) with this step and those after it.
static bool cut(splitting *s, size_t step, const char *text, size_t start, size_t end) {
  if (start == end) return true;
  text += start;
  size_t size = end - start, done = 0;
  if (step == s->splitter->count) return s->receive(s->user, (dn_str){text, size});

  const PCRE2_SIZE *found = pcre2_get_ovector_pointer(s->match);
  bool gaps = s->splitter->steps[step].mode == DN_SPLIT_ISOLATE;
  for (size_t from = 0; from < size;) {
    s->position = from;
    int code = pcre2_match(s->splitter->steps[step].code, (PCRE2_SPTR)text, size, from, PCRE2_NO_UTF_CHECK, s->match,
                           s->limits);
    if (code == PCRE2_ERROR_NOMATCH) break;
    if (code < 0) return fail_with_code(s->err, "match", code);
    size_t first = found[0], last = found[1]; // the next step overwrites them
    if ((gaps && !cut(s, step + 1, text, done, first)) || !cut(s, step + 1, text, first, last)) return false;
    from = done = last;
    if (first == last && last < size) from += dn_utf8_size((uint8_t)text[last]);
  }
  return !gaps || cut(s, step + 1, text, done, size);
}

bool dn_split(const dn_splitter *splitter, dn_str text, dn_word_fn receive, void *user, dunlin_error *err) {
  splitting s = {splitter, pcre2_match_data_create(1, NULL), pcre2_match_context_create(NULL), receive, user, err};
  bool ok = (s.match && s.limits) || dn_out_of_memory(err);
  if (ok) {
    // A sound pattern backs up over a run of spaces or capitals a few times, however long the run is.
    pcre2_set_match_limit(s.limits, (uint32_t)DN_MIN(100000 + 64 * (uint64_t)text.size, UINT32_MAX));
    pcre2_set_heap_limit(s.limits, (uint32_t)DN_MIN(1024 + text.size / 4, UINT32_MAX)); // KiB
    pcre2_set_callout(s.limits, meter, &s);
    s.work_left = BASE_WORK + WORK_PER_BYTE * (uint64_t)text.size;
    ok = cut(&s, 0, text.data, 0, text.size);
  }
  pcre2_match_data_free(s.match);
  pcre2_match_context_free(s.limits);
  return ok;
}
