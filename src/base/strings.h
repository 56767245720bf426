// Looking for ASCII markers in text.
#pragma once

#include <string.h>

#include "base/base.h"

static inline bool dn_among(char c, const char *set) { return c && strchr(set, c); }
static inline bool dn_is_blank(char c) { return dn_among(c, " \t\r\n"); }
static inline int dn_lower(char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; }

static inline dn_str dn_str_from(dn_str text, size_t start) { return (dn_str){text.data + start, text.size - start}; }

static inline bool dn_has_prefix(dn_str text, const char *start) {
  return text.size >= strlen(start) && dn_str_is((dn_str){text.data, strlen(start)}, start);
}

static inline bool dn_has_prefix_in_any_case(dn_str text, const char *start) {
  for (size_t i = 0; start[i]; i++)
    if (i == text.size || dn_lower(text.data[i]) != dn_lower(start[i])) return false;
  return true;
}

// Without a byte order mark.
static inline dn_str dn_unmarked(dn_str text) {
  return dn_has_prefix(text, "\xef\xbb\xbf") ? dn_str_from(text, 3) : text;
}

static inline bool dn_has_suffix(dn_str text, const char *end) {
  return text.size >= strlen(end) && dn_str_is(dn_str_from(text, text.size - strlen(end)), end);
}

// Where `part` first starts, or SIZE_MAX.
static inline size_t dn_find(dn_str text, const char *part) {
  for (size_t at = 0, size = strlen(part); at + size <= text.size; at++)
    if (!size || (text.data[at] == *part && memcmp(text.data + at, part, size) == 0)) return at;
  return SIZE_MAX;
}

static inline bool dn_contains(dn_str text, const char *part) { return dn_find(text, part) != SIZE_MAX; }

// Where `word` stands among words with a space between them. If it is not there, that is their number.
static inline size_t dn_word_index(const char *words, dn_str word, bool *found) {
  size_t index = 0;
  for (*found = false; *words; index++) {
    size_t size = strcspn(words, " ");
    if ((*found = dn_str_equal((dn_str){words, size}, word))) break;
    words += size + (words[size] == ' ');
  }
  return index;
}

static inline dn_str dn_trimmed(dn_str text) {
  while (text.size && dn_is_blank(text.data[text.size - 1])) text.size--;
  while (text.size && dn_is_blank(*text.data)) text = dn_str_from(text, 1);
  return text;
}
