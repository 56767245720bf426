#include "text/unicode.h"

#include <stdlib.h>
#include <utf8proc.h>

// utf8proc orders a run of combining marks in quadratic time, so a longer run is normalized in parts of this many.
// Unicode's stream-safe text has at most 30.
#define MAX_MARKS 256

size_t dn_utf8_size(uint8_t lead) { return (size_t)utf8proc_utf8class[lead]; }

dn_char dn_char_at(dn_str text, size_t offset) {
  if (offset == text.size) return (dn_char){-1, 0};
  const uint8_t *at = (const uint8_t *)text.data + offset;
  if (*at < 0x80) return (dn_char){*at, 1};
  int32_t code;
  utf8proc_ssize_t size = utf8proc_iterate(at, (utf8proc_ssize_t)(text.size - offset), &code);
  return size > 0 ? (dn_char){code, (size_t)size} : (dn_char){-1, 0};
}

dn_char dn_char_before(dn_str text, size_t offset) {
  while (offset--)
    if ((text.data[offset] & 0xc0) != 0x80) return dn_char_at(text, offset);
  return (dn_char){-1, 0};
}

size_t dn_utf8_valid_size(dn_str text) {
  size_t at = 0;
  for (size_t size; (size = dn_char_at(text, at).size);) at += size;
  return at;
}

static bool is_in(int32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  utf8proc_category_t category = utf8proc_category(code);
  return category >= first && category <= last;
}

bool dn_is_space(int32_t code) {
  return (code >= '\t' && code <= '\r') || code == 0x85 || is_in(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool dn_is_word(int32_t code) {
  return is_in(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) || utf8proc_category(code) == UTF8PROC_CATEGORY_PC;
}

static void compose(const char *text, size_t size, dn_buf *out) {
  uint8_t *composed = NULL;
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the enumeration is a set of flags
  utf8proc_option_t nfc = UTF8PROC_STABLE | UTF8PROC_COMPOSE;
  utf8proc_ssize_t length = utf8proc_map((const uint8_t *)text, (utf8proc_ssize_t)size, &composed, nfc);
  out->failed |= length < 0;
  if (length > 0) dn_buf_add(out, composed, (size_t)length);
  free(composed);
}

// Characters below U+0300 are composed already and never join what precedes them. So only each run of higher ones
// goes to utf8proc, with the character before it.
void dn_nfc(dn_str text, dn_buf *out) {
  size_t done = 0;
  for (size_t at = 0; at < text.size;) {
    if ((uint8_t)text.data[at] < 0xcc) { // U+0300 is CC 80
      at++;
      continue;
    }
    size_t start = at > done ? at - dn_char_before(text, at).size : at;
    dn_char c;
    for (size_t marks = 0; marks < MAX_MARKS && (c = dn_char_at(text, at)).code >= 0x300; at += c.size)
      marks = is_in(c.code, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME) ? marks + 1 : 0;
    dn_buf_add(out, text.data + done, start - done);
    compose(text.data + start, at - start, out);
    done = at;
  }
  dn_buf_add(out, text.data + done, text.size - done);
}
