// What the tokenizers ask of utf8proc.
#pragma once

#include "base/base.h"

// How many bytes at the start of the text are valid UTF-8.
size_t dn_utf8_valid_size(dn_str text);

// The size of the character that starts with this byte, which must be able to start one.
size_t dn_utf8_size(uint8_t lead);

typedef struct {
  int32_t code; // -1 past either end of the text
  size_t size;
} dn_char;

// The character that starts, or ends, at an offset of valid UTF-8.
dn_char dn_char_at(dn_str text, size_t offset);
dn_char dn_char_before(dn_str text, size_t offset);

bool dn_is_space(int32_t code); // Unicode's White_Space
bool dn_is_word(int32_t code);  // a letter, mark, digit or connector

// Appends the Normalization Form C of valid UTF-8, in linear time.
void dn_nfc(dn_str text, dn_buf *out);
