// Source text to tokens, with Jinja's trim_blocks and lstrip_blocks on.
#include <string.h>
#include <utf8proc.h>

#include "base/strings.h"
#include "chat/jinja/syntax.h"
#include "text/unicode.h"

typedef struct {
  jj *j;
  dn_str source; // with a NUL after it, which stops every look ahead
  size_t at;
  dn_buf *tokens;
} lexer;

static bool is_digit(char c) { return c >= '0' && c <= '9'; }
static bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
static bool text_at(const lexer *l, size_t at, const char *text) {
  return strncmp(l->source.data + at, text, strlen(text)) == 0;
}
static jj_value span(const lexer *l, size_t start, size_t end) {
  return jj_borrow((dn_str){l->source.data + start, end - start});
}

static void emit(lexer *l, int kind, jj_value value) {
  dn_buf_add(l->tokens, &(jj_token){kind, l->j->line, value}, sizeof(jj_token));
}

static void advance_to(lexer *l, size_t at) {
  while (l->at < at) l->j->line += l->source.data[l->at++] == '\n';
}

static size_t after_spaces(const lexer *l, size_t at) {
  for (dn_char c; at < l->source.size && jj_is_space((c = dn_char_at(l->source, at)).code);) at += c.size;
  return at;
}

// The offset after a tag's two opening characters and its sign, if it has one.
static size_t after_opening(const lexer *l, size_t at) {
  return at + 2 + (text_at(l, at + 2, "-") || text_at(l, at + 2, "+"));
}

// If a tag closes here with `closing`, moves past that and the white space that it swallows.
static bool close_tag(lexer *l, const char *closing, bool trim_newline) {
  bool strip = text_at(l, l->at, "-"), keep = *closing != '}' && text_at(l, l->at, "+");
  size_t at = l->at + (strip || keep);
  if (!text_at(l, at, closing)) return false;
  at += 2;
  advance_to(l, strip ? after_spaces(l, at) : at + (trim_newline && !keep && text_at(l, at, "\n")));
  return true;
}

// Emits the text up to the tag at `tag`, less the white space that the tag swallows, and moves into the tag.
static void text_before(lexer *l, size_t tag) {
  bool strip = text_at(l, tag + 2, "-");
  size_t end = tag;
  for (dn_char c; end > l->at && jj_is_space((c = dn_char_before(l->source, end)).code) && (strip || c.code != '\n');)
    end -= c.size;
  bool starts_line = !end || l->source.data[end - 1] == '\n';
  if (!strip && (!starts_line || text_at(l, tag, "{{") || text_at(l, tag + 2, "+"))) end = tag;
  if (end > l->at) emit(l, JJ_TOKEN_TEXT, span(l, l->at, end));
  advance_to(l, after_opening(l, tag));
}

// ---- Inside a tag ----

// Reads `least` to `most` digits in base 8 or 16. Returns -1 if there are too few.
static int64_t read_digits(const lexer *l, size_t *at, int base, int least, int most) {
  int64_t code = 0;
  for (int i = 0; i < most; i++, ++*at) {
    char c = l->source.data[*at];
    int digit = is_digit(c) ? c - '0' : c >= 'a' ? c - 'a' + 10 : c >= 'A' ? c - 'A' + 10 : base;
    if (digit >= base) return i < least ? -1 : code;
    code = code * base + digit;
  }
  return code;
}

// Appends what the escape after a backslash means in Python, and moves past it.
static void read_escape(lexer *l, size_t *at, jj_value *string) {
  static const char names[] = "abfnrtv\\'\"", meanings[] = "\a\b\f\n\r\t\v\\'\"";
  char c = l->source.data[*at];
  const char *name = c ? strchr(names, c) : NULL;
  int hex_digits = c == 'x' ? 2 : c == 'u' ? 4 : c == 'U' ? 8 : 0;
  *at += name || hex_digits || c == '\n';
  if (c == '\n') return;
  int64_t code = name ? meanings[name - names] : '\\'; // an unknown escape keeps its backslash
  if (hex_digits) code = read_digits(l, at, 16, hex_digits, hex_digits);
  if (c >= '0' && c <= '7') code = read_digits(l, at, 8, 1, 3);
  uint8_t bytes[4];
  if (code < 0 || code > 0x10ffff || !utf8proc_codepoint_valid((int32_t)code))
    jj_syntax_error(l->j, "a string has a bad \\%c escape", c);
  else
    jj_append_bytes(l->j, string, (dn_str){(char *)bytes, (size_t)utf8proc_encode_char((int32_t)code, bytes)}, false);
}

static size_t lex_string(lexer *l) {
  const char *text = l->source.data;
  jj_value string = JJ_EMPTY(JJ_STRING);
  size_t at = l->at + 1, copied = at;
  while (at < l->source.size && text[at] != text[l->at]) {
    if (text[at++] != '\\') continue;
    jj_append(l->j, &string, span(l, copied, at - 1));
    read_escape(l, &at, &string);
    copied = at;
  }
  if (at == l->source.size) jj_syntax_error(l->j, "a string is not closed");
  jj_append(l->j, &string, span(l, copied, at));
  emit(l, JJ_TOKEN_LITERAL, string);
  return DN_MIN(at + 1, l->source.size);
}

static size_t after_digits(const char *text, size_t at) {
  while (is_digit(text[at]) || (text[at] == '_' && is_digit(text[at + 1]))) at++;
  return at;
}

static size_t lex_number(lexer *l) {
  const char *text = l->source.data;
  size_t end = after_digits(text, l->at);
  if (text[l->at - 1] != '.') { // rows.0.1 is two subscripts
    if (text[end] == '.' && is_digit(text[end + 1])) end = after_digits(text, end + 1);
    if (text[end] == 'e' || text[end] == 'E') {
      size_t exponent = end + 1 + (text[end + 1] == '+' || text[end + 1] == '-');
      if (is_digit(text[exponent])) end = after_digits(text, exponent);
    }
  }
  jj_value number = jj_read_number(jj_bytes(span(l, l->at, end)));
  if (number.kind == JJ_UNDEFINED) jj_syntax_error(l->j, "a number is out of range");
  emit(l, JJ_TOKEN_LITERAL, number);
  return end;
}

static size_t lex_name(lexer *l) {
  size_t end = l->at;
  while (is_letter(l->source.data[end]) || is_digit(l->source.data[end])) end++;
  if (end - l->at > JJ_MAX_NAME_BYTES)
    jj_fail(l->j, DUNLIN_ERROR_UNSUPPORTED, "a name passes the limit of %d bytes", JJ_MAX_NAME_BYTES);
  emit(l, JJ_TOKEN_NAME, span(l, l->at, end));
  return end;
}

static size_t lex_symbol(lexer *l) {
  const char *c = l->source.data + l->at;
  size_t size = dn_char_at(l->source, l->at).size; // the parser refuses what is no operator
  if (((*c == '*' || *c == '/') && c[1] == *c) || (*c && strchr("=!<>", *c) && c[1] == '=')) size = 2;
  emit(l, JJ_TOKEN_SYMBOL, span(l, l->at, l->at + size));
  return l->at + size;
}

static void lex_tag(lexer *l, bool block) {
  emit(l, JJ_TOKEN_SYMBOL, jj_text(block ? "{%" : "{{"));
  for (int braces = 0; !l->j->failed;) { // }} inside a dict closes no tag
    advance_to(l, after_spaces(l, l->at));
    if (l->at == l->source.size) return;
    if (braces <= 0 && close_tag(l, block ? "%}" : "}}", block)) break;
    char c = l->source.data[l->at];
    braces += (c == '{') - (c == '}');
    advance_to(l, (c == '"' || c == '\'' ? lex_string
                   : is_digit(c)         ? lex_number
                   : is_letter(c)        ? lex_name
                                         : lex_symbol)(l));
  }
  emit(l, JJ_TOKEN_SYMBOL, jj_text(block ? "%}" : "}}"));
}

// ---- Outside tags ----

// If the block tag at `tag` holds `word` alone, returns the offset of its closing, and otherwise 0.
static size_t lone_word(const lexer *l, size_t tag, const char *word) {
  if (!text_at(l, tag, "{%")) return 0;
  size_t at = after_spaces(l, after_opening(l, tag));
  if (!text_at(l, at, word)) return 0;
  at = after_spaces(l, at + strlen(word));
  return text_at(l, at, "%}") || text_at(l, at, "-%}") || text_at(l, at, "+%}") ? at : 0;
}

static void lex_raw(lexer *l, size_t closing) {
  advance_to(l, closing);
  close_tag(l, "%}", false);
  size_t tag = l->at;
  while (tag < l->source.size && !(closing = lone_word(l, tag, "endraw"))) tag++;
  if (tag == l->source.size) {
    jj_syntax_error(l->j, "raw has no endraw");
    return;
  }
  text_before(l, tag);
  advance_to(l, closing);
  close_tag(l, "%}", true);
}

static void lex_comment(lexer *l) {
  size_t end = l->at;
  while (end < l->source.size && !text_at(l, end, "#}")) end++;
  if (end == l->source.size) jj_syntax_error(l->j, "a comment is not closed");
  advance_to(l, end - (end > l->at && (text_at(l, end - 1, "-") || text_at(l, end - 1, "+"))));
  close_tag(l, "#}", true);
}

// A copy with no byte order mark, with every line ending as LF, and without the last line's ending.
static dn_str normalize(jj *j, dn_str source) {
  if (source.size > JJ_MAX_TEMPLATE_BYTES)
    jj_fail(j, DUNLIN_ERROR_UNSUPPORTED, "the chat template has %zu bytes, over the limit of %d", source.size,
            JJ_MAX_TEMPLATE_BYTES);
  else if (dn_utf8_valid_size(source) < source.size)
    jj_syntax_error(j, "the chat template is not UTF-8 text");
  char *copy = jj_alloc(j, source.size + 1, 1);
  if (!copy) return dn_str_of("");
  size_t size = 0;
  source = dn_unmarked(source);
  for (size_t i = 0; i < source.size; i++) {
    if (source.data[i] == '\n' && i && source.data[i - 1] == '\r') continue;
    copy[size++] = (char)(source.data[i] == '\r' ? '\n' : source.data[i]);
  }
  if (size && copy[size - 1] == '\n') copy[--size] = 0;
  return (dn_str){copy, size};
}

void jj_lex(jj *j, dn_str source, dn_buf *tokens) {
  lexer l = {j, normalize(j, source), .tokens = tokens};
  j->line = 1;
  for (size_t tag = 0; tag < l.source.size && !j->failed;) {
    const char *c = l.source.data + tag;
    if (*c != '{' || (c[1] != '{' && c[1] != '%' && c[1] != '#')) {
      tag++;
      continue;
    }
    text_before(&l, tag);
    size_t raw_closing = lone_word(&l, tag, "raw");
    if (raw_closing)
      lex_raw(&l, raw_closing);
    else if (c[1] == '#')
      lex_comment(&l);
    else
      lex_tag(&l, c[1] == '%');
    tag = l.at;
  }
  if (l.at < l.source.size) emit(&l, JJ_TOKEN_TEXT, span(&l, l.at, l.source.size));
  advance_to(&l, l.source.size);
  emit(&l, JJ_TOKEN_END, jj_text(""));
  if (tokens->failed) jj_fail(j, DUNLIN_ERROR_MEMORY, "out of host memory");
}
