#include "text/bpe.h"

#include <stdlib.h>
#include <string.h>

#include "text/unicode.h"

// ---- The ranks ----

bool dn_bpe_init_merges(dn_bpe *bpe, size_t count, dunlin_error *err) {
  if (count > DN_MAX_TOKENS)
    return dn_fail(err, DUNLIN_ERROR_FORMAT, "the tokenizer has %zu merges; the most is %u", count, DN_MAX_TOKENS);
  bpe->merges = calloc(count + 1, sizeof *bpe->merges);
  return bpe->merges || dn_out_of_memory(err);
}

// Lists mostly follow the order of the ids that they make, so the last merge's token and the next one are tried first.
// That spares a cache miss for each merge.
static uint32_t find_joined(const dn_vocab *vocab, dn_str left, dn_str right, uint32_t last) {
  char text[2 * DN_MAX_SPELLING];
  memcpy(text, left.data, left.size);
  memcpy(text + left.size, right.data, right.size);
  dn_str joined = {text, left.size + right.size};
  for (uint32_t id = last; id < last + 2 && id < vocab->count; id++)
    if (dn_str_equal(dn_vocab_spelling(vocab, id), joined)) return id;
  return dn_vocab_find(vocab, joined);
}

bool dn_bpe_add_merge(dn_bpe *bpe, const dn_vocab *vocab, dn_str left, dn_str right, dunlin_error *err) {
  dn_merge merge = {dn_vocab_find(vocab, left), dn_vocab_find(vocab, right), DN_NO_TOKEN};
  if (merge.left != DN_NO_TOKEN && merge.right != DN_NO_TOKEN)
    merge.id = find_joined(vocab, left, right, bpe->merges[bpe->listed].id);
  if (merge.id == DN_NO_TOKEN)
    return dn_fail(err, DUNLIN_ERROR_FORMAT, "merge %u, \"%.*s\" + \"%.*s\", names a token that the vocabulary lacks",
                   bpe->listed + 1, DN_QUOTE(left), DN_QUOTE(right));
  bpe->merges[++bpe->listed] = merge;
  return true;
}

bool dn_bpe_add_merge_line(dn_bpe *bpe, const dn_vocab *vocab, dn_str line, dunlin_error *err) {
  const char *space = line.size ? memchr(line.data + 1, ' ', line.size - 1) : NULL;
  if (!space)
    return dn_fail(err, DUNLIN_ERROR_FORMAT, "merge %u, \"%.*s\", is not a pair of tokens", bpe->listed + 1,
                   DN_QUOTE(line));
  size_t left = (size_t)(space - line.data);
  return dn_bpe_add_merge(bpe, vocab, (dn_str){line.data, left}, (dn_str){space + 1, line.size - left - 1}, err);
}

// The slot that holds the rank of this pair, or the empty one where it belongs; or NULL. `tag` is the slot's top byte.
static uint32_t *slot_of(const dn_bpe *bpe, uint32_t left, uint32_t right, uint32_t *tag) {
  uint64_t hash = ((uint64_t)left << 24 ^ right) * 0x9e3779b97f4a7c15u;
  *tag = (uint32_t)hash & ~DN_MAX_TOKENS;
  for (uint32_t i = 0; i < DN_MAX_PROBES; i++) {
    uint32_t *slot = &bpe->slots[((hash >> bpe->slot_shift) + i) & UINT64_MAX >> bpe->slot_shift];
    const dn_merge *merge = &bpe->merges[*slot & DN_MAX_TOKENS];
    if (!*slot || ((*slot & ~DN_MAX_TOKENS) == *tag && merge->left == left && merge->right == right)) return slot;
  }
  return NULL;
}

bool dn_bpe_index_merges(dn_bpe *bpe, const dn_vocab *vocab, dunlin_error *err) {
  unsigned bits = 1;
  while (1u << bits < 2 * bpe->listed) bits++;
  bpe->slot_shift = 64 - bits;
  if (!(bpe->slots = calloc((size_t)1 << bits, sizeof *bpe->slots))) return dn_out_of_memory(err);
  for (uint32_t rank = 1, tag; rank <= bpe->listed; rank++) {
    const dn_merge *merge = &bpe->merges[rank];
    if (vocab->tokens[merge->id].kind != DN_TOKEN_NORMAL) continue;
    uint32_t *slot = slot_of(bpe, merge->left, merge->right, &tag);
    if (!slot) return dn_fail(err, DUNLIN_ERROR_FORMAT, "the hashes of more than %u merges collide", DN_MAX_PROBES);
    *slot = tag | rank;
  }
  return true;
}

bool dn_bpe_init_scores(dn_bpe *bpe, const dn_vocab *vocab, dunlin_error *err) {
  if (!(bpe->ranks = malloc(vocab->count * sizeof *bpe->ranks))) return dn_out_of_memory(err);
  for (uint32_t id = 0; id < vocab->count; id++) dn_bpe_set_score(bpe, id, 0);
  return true;
}

// A float's bits rise with its magnitude, so flipping those of the positive ones gives ranks that fall as scores
// rise. Only a NaN would get rank 0.
void dn_bpe_set_score(dn_bpe *bpe, uint32_t id, float score) {
  uint32_t bits = 0;
  if (score != 0) memcpy(&bits, &score, sizeof bits); // -0 ties with 0
  bpe->ranks[id] = score < 0 ? bits : bits ^ 0x7fffffff;
}

void dn_bpe_free(dn_bpe *bpe) {
  free(bpe->merges);
  free(bpe->slots);
  free(bpe->ranks);
}

// ---- Merging a word ----

// A part of the word. Symbols form a list by index, which ends in a sentinel that starts where the word ends.
typedef struct {
  uint32_t id;    // DN_NO_TOKEN: a character that has no token
  uint32_t start; // byte in the word
  uint32_t previous, next;
  uint32_t rank, merged; // of the merge with the next symbol; rank 0 if there is none, or this symbol is gone
} symbol;

typedef struct {
  const dn_bpe *bpe;
  const dn_vocab *vocab;
  dn_str word;
  symbol *symbols; // [count + 1]
  uint32_t count;
  uint64_t *heap; // a binary min-heap of rank << 32 | symbol. An entry is stale when the symbol's rank differs
  size_t queued;
} merger;

static void push(merger *m, uint64_t key) {
  size_t i = m->queued++;
  for (; i && key < m->heap[(i - 1) / 2]; i = (i - 1) / 2) m->heap[i] = m->heap[(i - 1) / 2];
  m->heap[i] = key;
}

static uint64_t pop(merger *m) {
  uint64_t top = m->heap[0], last = m->heap[--m->queued];
  size_t i = 0;
  for (size_t child; (child = 2 * i + 1) < m->queued; i = child) {
    child += m->heap[child + 1] < m->heap[child]; // one past the end is `last`, which stops the loop
    if (last <= m->heap[child]) break;
    m->heap[i] = m->heap[child];
  }
  m->heap[i] = last;
  return top;
}

// Queues the merge of symbol `i` with the next one, if they have one.
static void consider(merger *m, uint32_t i) {
  symbol *left = &m->symbols[i], *right = &m->symbols[left->next];
  left->rank = 0;
  if (left->next == m->count) return;
  if (m->bpe->merges) {
    uint32_t tag;
    const uint32_t *slot = slot_of(m->bpe, left->id, right->id, &tag);
    left->rank = slot ? *slot & DN_MAX_TOKENS : 0;
    left->merged = m->bpe->merges[left->rank].id;
  } else {
    dn_str joined = {m->word.data + left->start, m->symbols[right->next].start - left->start};
    left->merged = dn_vocab_find_normal(m->vocab, joined);
    if (left->merged != DN_NO_TOKEN) left->rank = m->bpe->ranks[left->merged];
  }
  if (left->rank) push(m, (uint64_t)left->rank << 32 | i);
}

// One symbol for each byte or, for SentencePiece, each character.
static void make_symbols(merger *m) {
  for (uint32_t at = 0, size; at < m->word.size; at += size) {
    uint8_t first = (uint8_t)m->word.data[at];
    bool byte_level = m->vocab->byte_level;
    size = byte_level ? 1 : (uint32_t)dn_utf8_size(first);
    uint32_t id =
        byte_level ? m->vocab->byte_ids[first] : dn_vocab_find_normal(m->vocab, (dn_str){m->word.data + at, size});
    if (byte_level && id == DN_NO_TOKEN && m->bpe->unknown == DN_NO_TOKEN) continue; // its neighbours may merge
    m->symbols[m->count] = (symbol){id, at, m->count - 1, m->count + 1};
    m->count++;
  }
  m->symbols[m->count] = (symbol){.start = (uint32_t)m->word.size};
}

static void merge_symbols(merger *m) {
  for (uint32_t i = 0; i < m->count; i++) consider(m, i);
  while (m->queued) {
    uint64_t key = pop(m);
    uint32_t i = (uint32_t)key;
    symbol *left = &m->symbols[i], *right = &m->symbols[left->next];
    if (left->rank != key >> 32) continue;
    left->id = left->merged;
    left->next = right->next;
    right->rank = 0;
    m->symbols[left->next].previous = i;
    consider(m, i);
    if (i) consider(m, left->previous);
  }
}

static bool has_byte_tokens(const merger *m, uint32_t start, uint32_t end) {
  while (start < end && m->vocab->byte_ids[(uint8_t)m->word.data[start]] != DN_NO_TOKEN) start++;
  return start == end;
}

static bool emit_symbols(const merger *m, dunlin_tokens *out) {
  bool ok = true, after_unknown = false;
  for (uint32_t i = 0; ok && i != m->count; i = m->symbols[i].next) {
    const symbol *s = &m->symbols[i];
    uint32_t end = m->symbols[s->next].start;
    bool unknown = s->id == DN_NO_TOKEN && !has_byte_tokens(m, s->start, end);
    if (s->id != DN_NO_TOKEN)
      ok = dn_tokens_add(out, s->id);
    else if (!unknown)
      for (uint32_t at = s->start; ok && at < end; at++)
        ok = dn_tokens_add(out, m->vocab->byte_ids[(uint8_t)m->word.data[at]]);
    else if (m->bpe->unknown != DN_NO_TOKEN && !(after_unknown && m->bpe->fuse_unknown))
      ok = dn_tokens_add(out, m->bpe->unknown);
    after_unknown = unknown;
  }
  return ok;
}

bool dn_bpe_encode(const dn_bpe *bpe, const dn_vocab *vocab, dn_str word, dn_buf *scratch, dunlin_tokens *out,
                   dunlin_error *err) {
  uint32_t whole = bpe->whole_words ? dn_vocab_find_word(vocab, word) : DN_NO_TOKEN;
  if (whole != DN_NO_TOKEN) return dn_tokens_add(out, whole) || dn_out_of_memory(err);

  // The heap starts with under n entries, and each of the under n merges takes one and adds at most two.
  size_t n = word.size + 1, unit = 2 * sizeof(uint64_t) + sizeof(symbol);
  dn_buf_truncate(scratch, 0);
  uint64_t *heap = n < UINT32_MAX / unit ? dn_buf_extend(scratch, n * unit) : NULL;
  if (!heap) return dn_fail(err, DUNLIN_ERROR_MEMORY, "out of host memory for a word of %zu bytes", word.size);
  merger m = {bpe, vocab, word, .symbols = (symbol *)(heap + 2 * n), .heap = heap};
  make_symbols(&m);
  merge_symbols(&m);
  return emit_symbols(&m, out) || dn_out_of_memory(err);
}
