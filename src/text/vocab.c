#include "text/vocab.h"

#include <stdlib.h>
#include <string.h>

// GPT-2's alphabet: a printable Latin-1 byte spells itself, and the other 68 take U+0100 onwards, in order.
static void make_alphabet(dn_vocab *vocab) {
  memset(vocab->unspelled, -1, sizeof vocab->unspelled);
  for (unsigned byte = 0, spare = 0x100; byte < 256; byte++) {
    bool printable = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    vocab->letters[byte] = (uint16_t)(printable ? byte : spare++);
    vocab->unspelled[vocab->letters[byte]] = (int16_t)byte;
  }
}

bool dn_vocab_init(dn_vocab *vocab, bool byte_level, uint64_t count, dunlin_error *err) {
  if (!count || count > DN_MAX_TOKENS)
    return dn_fail(err, DUNLIN_ERROR_FORMAT, "the vocabulary has %llu tokens; it must have 1 to %u",
                   (unsigned long long)count, DN_MAX_TOKENS);
  uint32_t slots = 2;
  while (slots < 2 * count) slots *= 2;
  vocab->byte_level = byte_level;
  vocab->count = (uint32_t)count;
  vocab->slot_mask = slots - 1;
  vocab->tokens = calloc(vocab->count, sizeof *vocab->tokens);
  vocab->slots = calloc(slots, sizeof *vocab->slots);
  memset(vocab->byte_ids, 0xff, sizeof vocab->byte_ids);
  make_alphabet(vocab);
  return (vocab->tokens && vocab->slots && dn_buf_extend(&vocab->text, 0)) || dn_out_of_memory(err);
}

void dn_vocab_free(dn_vocab *vocab) {
  free(vocab->tokens);
  free(vocab->slots);
  dn_buf_free(&vocab->text);
}

// FNV-1a, with the well-mixed high bits folded into the low ones that choose a slot.
static uint32_t hash_of(dn_str text) {
  uint32_t hash = 2166136261u;
  for (size_t i = 0; i < text.size; i++) hash = (hash ^ (uint8_t)text.data[i]) * 16777619u;
  return hash ^ hash >> 15;
}

static uint32_t slot_id(uint32_t slot) { return (slot & DN_MAX_TOKENS) - 1; } // DN_NO_TOKEN for an empty one

// The slot that holds this spelling, or the empty one where it belongs; or NULL.
static uint32_t *slot_of(const dn_vocab *vocab, dn_str spelling, uint32_t hash) {
  for (uint32_t i = 0; i < DN_MAX_PROBES; i++) {
    uint32_t *slot = &vocab->slots[(hash + i) & vocab->slot_mask];
    if (!*slot || (*slot >> 24 == hash >> 24 && dn_str_equal(dn_vocab_spelling(vocab, slot_id(*slot)), spelling)))
      return slot;
  }
  return NULL;
}

uint32_t dn_vocab_find(const dn_vocab *vocab, dn_str spelling) {
  const uint32_t *slot = slot_of(vocab, spelling, hash_of(spelling));
  return slot ? slot_id(*slot) : DN_NO_TOKEN;
}

uint32_t dn_vocab_find_normal(const dn_vocab *vocab, dn_str spelling) {
  uint32_t id = spelling.size <= DN_MAX_SPELLING ? dn_vocab_find(vocab, spelling) : DN_NO_TOKEN;
  return id != DN_NO_TOKEN && vocab->tokens[id].kind == DN_TOKEN_NORMAL ? id : DN_NO_TOKEN;
}

uint32_t dn_vocab_find_word(const dn_vocab *vocab, dn_str word) {
  if (!vocab->byte_level || word.size > DN_MAX_SPELLING) return dn_vocab_find_normal(vocab, word);
  char spelling[2 * DN_MAX_SPELLING];
  size_t size = 0;
  for (size_t i = 0; i < word.size; i++) {
    unsigned letter = vocab->letters[(uint8_t)word.data[i]];
    if (letter >= 0x80) spelling[size++] = (char)(0xc0 | letter >> 6);
    spelling[size++] = (char)(letter >= 0x80 ? 0x80 | (letter & 0x3f) : letter);
  }
  return dn_vocab_find_normal(vocab, (dn_str){spelling, size});
}

static int hex_digit(char c) { return c >= '0' && c <= '9' ? c - '0' : c >= 'A' && c <= 'F' ? c - 'A' + 10 : -1; }

int dn_spelled_byte(dn_str spelling) {
  if (spelling.size != 6 || memcmp(spelling.data, "<0x", 3) != 0 || spelling.data[5] != '>') return -1;
  int high = hex_digit(spelling.data[3]), low = hex_digit(spelling.data[4]);
  return high < 0 || low < 0 ? -1 : 16 * high + low;
}

// Each unspell function writes a token's bytes, which are never more than its spelling, and returns their count.

// A spelling with a character outside the alphabet stands for itself.
static size_t unspell_letters(const dn_vocab *vocab, dn_str spelling, char *bytes) {
  size_t size = 0;
  for (size_t i = 0; i < spelling.size; i++) {
    unsigned letter = (uint8_t)spelling.data[i];
    if (letter >= 0x80)
      letter = letter >= 0xc2 && ++i < spelling.size ? (letter - 0xc0) << 6 | (spelling.data[i] & 0x3f) : UINT16_MAX;
    if (letter >= DN_COUNT(vocab->unspelled) || vocab->unspelled[letter] < 0) {
      memcpy(bytes, spelling.data, spelling.size);
      return spelling.size;
    }
    bytes[size++] = (char)vocab->unspelled[letter];
  }
  return size;
}

static size_t unspell_spaces(dn_str spelling, char *bytes) {
  size_t size = 0;
  for (size_t i = 0; i < spelling.size; size++) {
    bool mark =
        spelling.size - i >= DN_SPACE_MARK_SIZE && memcmp(spelling.data + i, DN_SPACE_MARK, DN_SPACE_MARK_SIZE) == 0;
    bytes[size] = (char)(mark ? ' ' : spelling.data[i]);
    i += mark ? DN_SPACE_MARK_SIZE : 1;
  }
  return size;
}

static size_t unspell(const dn_vocab *vocab, dn_str spelling, dn_token_kind kind, char *bytes) {
  if (kind == DN_TOKEN_NORMAL)
    return vocab->byte_level ? unspell_letters(vocab, spelling, bytes) : unspell_spaces(spelling, bytes);
  if (kind == DN_TOKEN_BYTE) *bytes = (char)dn_spelled_byte(spelling);
  return kind == DN_TOKEN_BYTE;
}

bool dn_vocab_define(dn_vocab *vocab, uint32_t id, dn_str spelling, dn_token_kind kind, dunlin_error *err) {
  if (!spelling.size) return true;
  size_t offset = vocab->text.size;
  if (spelling.size > DN_MAX_SPELLING || offset > UINT32_MAX / 2)
    return dn_fail(err, DUNLIN_ERROR_UNSUPPORTED, "token %u is longer than %u bytes, or the vocabulary passes 2 GiB",
                   id, DN_MAX_SPELLING);
  if (kind == DN_TOKEN_BYTE && dn_spelled_byte(spelling) < 0)
    return dn_fail(err, DUNLIN_ERROR_FORMAT, "token %u, \"%.*s\", is marked as a byte but names none", id,
                   DN_QUOTE(spelling));
  uint32_t hash = hash_of(spelling), *slot = slot_of(vocab, spelling, hash);
  if (!slot) return dn_fail(err, DUNLIN_ERROR_FORMAT, "the hashes of more than %u tokens collide", DN_MAX_PROBES);
  if (slot_id(*slot) == id) return true;
  if (*slot)
    return dn_fail(err, DUNLIN_ERROR_FORMAT, "token \"%.*s\" has two ids, %u and %u", DN_QUOTE(spelling),
                   slot_id(*slot), id);
  if (vocab->tokens[id].spelling_size)
    return dn_fail(err, DUNLIN_ERROR_FORMAT, "token id %u is both \"%.*s\" and \"%.*s\"", id,
                   DN_QUOTE(dn_vocab_spelling(vocab, id)), DN_QUOTE(spelling));

  char *text = dn_buf_extend(&vocab->text, 2 * spelling.size);
  if (!text) return dn_out_of_memory(err);
  memcpy(text, spelling.data, spelling.size);
  size_t size = unspell(vocab, spelling, kind, text + spelling.size);
  if (size == 1 && (vocab->byte_level || kind == DN_TOKEN_BYTE)) vocab->byte_ids[(uint8_t)text[spelling.size]] = id;
  dn_buf_truncate(&vocab->text, offset + spelling.size + size);
  vocab->tokens[id] = (dn_token){(uint32_t)offset, (uint16_t)spelling.size, (uint16_t)size, (uint8_t)kind};
  *slot = (hash & ~DN_MAX_TOKENS) | (id + 1);
  return true;
}
