#include "text/added.h"

#include <stdlib.h>
#include <string.h>

#include "text/unicode.h"

static size_t count_of(const dn_added_set *set) { return set->list.size / sizeof(dn_added); }

bool dn_added_insert(dn_added_set *set, dn_added token, dunlin_error *err) {
  if (!token.text.size || dn_utf8_valid_size(token.text) != token.text.size) return true;
  if (!(token.text.data = dn_arena_copy(&set->texts, token.text.data, token.text.size))) return dn_out_of_memory(err);
  set->starts[(uint8_t)token.text.data[0]] = true;
  dn_buf_add(&set->list, &token, sizeof token);
  return !set->list.failed || dn_out_of_memory(err);
}

static int compare(const void *first, const void *second) {
  dn_str a = ((const dn_added *)first)->text, b = ((const dn_added *)second)->text;
  int order = memcmp(a.data, b.data, DN_MIN(a.size, b.size));
  return order ? order : (a.size > b.size) - (a.size < b.size);
}

void dn_added_sort(dn_added_set *set) {
  if (count_of(set)) qsort(set->list.data, count_of(set), sizeof(dn_added), compare);
}

void dn_added_free(dn_added_set *set) {
  dn_buf_free(&set->list);
  dn_arena_free(&set->texts);
}

static bool overlaps_plain(const dn_encode_options *options, dn_span span) {
  size_t low = 0, high = options->plain_count; // finds the first plain span that ends after the start
  while (low < high) {
    size_t middle = low + (high - low) / 2;
    if (options->plain[middle].end > span.start)
      high = middle;
    else
      low = middle + 1;
  }
  return low < options->plain_count && options->plain[low].start < span.end;
}

static bool allowed(const dn_added *token, dn_str text, dn_span span, const dn_encode_options *options) {
  if ((token->control && !options->control) || (token->guarded && overlaps_plain(options, span))) return false;
  return !token->single_word ||
         (!dn_is_word(dn_char_before(text, span.start).code) && !dn_is_word(dn_char_at(text, span.end).code));
}

// Among sorted tokens that are longer than `depth` and agree before it, the first whose byte there is `byte` or more.
static const dn_added *lower_bound(const dn_added *low, const dn_added *high, size_t depth, unsigned byte) {
  while (low < high) {
    const dn_added *middle = low + (high - low) / 2;
    if ((uint8_t)middle->text.data[depth] >= byte)
      high = middle;
    else
      low = middle + 1;
  }
  return low;
}

// Walks the sorted list as a trie: [low, high) are the tokens that start with the `depth` bytes read so far.
static const dn_added *longest_at(const dn_added_set *set, dn_str text, size_t at, const dn_encode_options *options) {
  const dn_added *best = NULL, *low = (const dn_added *)set->list.data, *high = low + count_of(set);
  for (size_t depth = 0; low < high && at + depth < text.size;) {
    unsigned byte = (uint8_t)text.data[at + depth];
    low = lower_bound(low, high, depth, byte);
    high = lower_bound(low, high, depth, byte + 1);
    for (depth++; low < high && low->text.size == depth; low++)
      if (allowed(low, text, (dn_span){at, at + depth}, options)) best = low;
  }
  return best;
}

const dn_added *dn_added_next(const dn_added_set *set, dn_str text, size_t from, const dn_encode_options *options,
                              dn_span *span) {
  for (size_t at = from; at < text.size; at++) {
    const dn_added *token = set->starts[(uint8_t)text.data[at]] ? longest_at(set, text, at, options) : NULL;
    if (!token) continue;
    *span = (dn_span){at, at + token->text.size};
    dn_char c;
    while (token->lstrip && span->start > from && dn_is_space((c = dn_char_before(text, span->start)).code))
      span->start -= c.size;
    while (token->rstrip && dn_is_space((c = dn_char_at(text, span->end)).code)) span->end += c.size;
    return token;
  }
  return NULL;
}
