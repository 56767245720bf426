// Reads a tokenizer from the tokenizer.ggml.* keys of a GGUF file.
#include <math.h>

#include "base/strings.h"
#include "text/pipeline.h"

#define KEY(name) "tokenizer.ggml." name

// GGUF holds only a name for the pre-tokenizer. These are the patterns in the models' tokenizer.json.
#define CONTRACTIONS "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SYMBOLS(letters) " ?[^\\s" letters "\\p{N}]+"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define WORDS(letters, digits) CONTRACTIONS "|" LEAD "[" letters "]+|" digits "|" SYMBOLS(letters) "[\\r\\n]*|" SPACES
#define CASED_WORDS(ending, digits)                                                                                    \
  LEAD UPPER "*" LOWER "+" ending "|" LEAD UPPER "+" LOWER "*" ending "|" digits                                       \
             "|" SYMBOLS("\\p{L}") "[\\r\\n/]*|" SPACES

static const struct pre_tokenizer {
  const char *names[4], *patterns[2];
  bool nfc, whole_words;
  bool add_bos; // where the file does not say
} pre_tokenizers[] = {
    {{"gpt-2", "phi-2"}, {DN_GPT2_PATTERN}},
    {{"smollm", "refact", "starcoder"}, {"\\p{N}", DN_GPT2_PATTERN}},
    {{"llama-bpe", "llama3", "llama-v3", "lfm2"},
     {WORDS("\\p{L}", "\\p{N}{1,3}")},
     .whole_words = true,
     .add_bos = true},
    {{"smaug-bpe"}, {WORDS("\\p{L}", "\\p{N}{1,3}")}, .whole_words = true},
    {{"dbrx"}, {WORDS("\\p{L}", "\\p{N}{1,3}")}},
    {{"qwen2", "deepseek-r1-qwen"}, {WORDS("\\p{L}", "\\p{N}")}, .nfc = true},
    {{"qwen35"}, {WORDS("\\p{L}\\p{M}", "\\p{N}")}, .nfc = true},
    {{"gpt-4o"}, {CASED_WORDS(CONTRACTIONS "?", "\\p{N}{1,3}")}},
    {{"tekken", "pixtral"}, {CASED_WORDS("", "\\p{N}")}, .whole_words = true, .add_bos = true},
};

// By the values of tokenizer.ggml.token_type. 2 is the unknown token, which text must not be able to name.
static const dn_token_kind token_kinds[] = {
    [1] = DN_TOKEN_NORMAL, [2] = DN_TOKEN_CONTROL, [3] = DN_TOKEN_CONTROL,
    [4] = DN_TOKEN_USER,   [5] = DN_TOKEN_UNUSED,  [6] = DN_TOKEN_BYTE,
};

static bool flag(const dn_gguf *gguf, const char *key, bool otherwise) {
  int64_t value;
  return dn_gguf_integer(gguf, key, &value) ? value != 0 : otherwise;
}

static bool malformed(dunlin_error *err, const char *key, const char *expected) {
  return dn_fail(err, DUNLIN_ERROR_FORMAT, "%s must be %s", key, expected);
}

// An optional array with an element for each token. If it is absent, `array->left` is 0.
static bool per_token(const dn_gguf *gguf, const char *key, const dn_vocab *vocab, dn_gguf_array *array,
                      dunlin_error *err) {
  if (!dn_gguf_array_of(gguf, key, array))
    array->left = 0;
  else if (array->left != vocab->count)
    return dn_fail(err, DUNLIN_ERROR_FORMAT, "%s has %zu entries for %u tokens", key, array->left, vocab->count);
  return true;
}

static bool read_tokens(dn_vocab *vocab, const dn_gguf *gguf, bool byte_level, dunlin_error *err) {
  dn_gguf_array tokens, types;
  if (!dn_gguf_array_of(gguf, KEY("tokens"), &tokens)) return malformed(err, KEY("tokens"), "a list of strings");
  if (!dn_vocab_init(vocab, byte_level, tokens.left, err) || !per_token(gguf, KEY("token_type"), vocab, &types, err))
    return false;
  for (uint32_t id = 0; id < vocab->count; id++) {
    dn_str spelling;
    if (!dn_gguf_next_string(&tokens, &spelling)) return malformed(err, KEY("tokens"), "a list of strings");
    double type = !byte_level && dn_spelled_byte(spelling) >= 0 ? 6 : 1;
    if (types.left && !(dn_gguf_next_number(&types, &type) && type >= 1 && type <= 6))
      return malformed(err, KEY("token_type"), "a list of numbers from 1 to 6");
    if (type == 4 && !byte_level && dn_has_prefix(spelling, DN_SPACE_MARK)) type = 1; // Gemma 3's runs of spaces
    if (!dn_vocab_define(vocab, id, spelling, token_kinds[(int)type], err)) return false;
  }
  return true;
}

static bool read_merges(dn_tokenizer *t, const dn_gguf *gguf, dunlin_error *err) {
  dn_gguf_array merges;
  if (!dn_gguf_array_of(gguf, KEY("merges"), &merges)) return malformed(err, KEY("merges"), "a list of strings");
  if (!dn_bpe_init_merges(&t->bpe, merges.left, err)) return false;
  for (dn_str line; dn_gguf_next_string(&merges, &line);)
    if (!dn_bpe_add_merge_line(&t->bpe, &t->vocab, line, err)) return false;
  return !merges.left || malformed(err, KEY("merges"), "a list of strings");
}

static bool read_scores(dn_tokenizer *t, const dn_gguf *gguf, dunlin_error *err) {
  dn_gguf_array scores;
  if (!dn_bpe_init_scores(&t->bpe, &t->vocab, err) || !per_token(gguf, KEY("scores"), &t->vocab, &scores, err))
    return false;
  for (uint32_t id = 0; scores.left; id++) {
    double score;
    if (!dn_gguf_next_number(&scores, &score) || isnan(score))
      return malformed(err, KEY("scores"), "a list of numbers");
    dn_bpe_set_score(&t->bpe, id, (float)score);
  }
  return true;
}

static const struct pre_tokenizer *pre_tokenizer_named(dn_str name) {
  for (const struct pre_tokenizer *pre = pre_tokenizers; pre < pre_tokenizers + DN_COUNT(pre_tokenizers); pre++)
    for (size_t i = 0; i < DN_COUNT(pre->names) && pre->names[i]; i++)
      if (dn_str_is(name, pre->names[i])) return pre;
  return NULL;
}

static bool read_byte_level(dn_tokenizer *t, const dn_gguf *gguf, dunlin_error *err) {
  dn_str name;
  if (!dn_gguf_string(gguf, KEY("pre"), &name))
    return dn_fail(err, DUNLIN_ERROR_UNSUPPORTED,
                   "the file names no pre-tokenizer in " KEY("pre") ": convert it again");
  const struct pre_tokenizer *pre = pre_tokenizer_named(name);
  if (!pre) return dn_fail(err, DUNLIN_ERROR_UNSUPPORTED, "pre-tokenizer \"%.*s\" is not supported", DN_QUOTE(name));
  for (size_t i = 0; i < DN_COUNT(pre->patterns) && pre->patterns[i]; i++)
    if (!dn_splitter_add(&t->splitter, pre->patterns[i], err)) return false;
  t->nfc = pre->nfc;
  t->bpe.whole_words = pre->whole_words;
  t->add_bos = pre->add_bos;
  return read_tokens(&t->vocab, gguf, true, err) && read_merges(t, gguf, err);
}

// Leaves `*id` alone if the key is absent. Converters write -1, signed or not, for a token that the model lacks.
static bool read_id(const dn_vocab *vocab, const dn_gguf *gguf, const char *key, uint32_t *id, dunlin_error *err) {
  int64_t value;
  if (!dn_gguf_integer(gguf, key, &value)) return true;
  if (value != -1 && value != DN_NO_TOKEN && (value < 0 || value >= vocab->count))
    return dn_fail(err, DUNLIN_ERROR_FORMAT, "%s is %lld, but there are %u tokens", key, (long long)value,
                   vocab->count);
  *id = (uint32_t)value;
  return true;
}

// Gemma 4 has SentencePiece's alphabet with a list of merges. Its scores mean nothing.
static bool read_sentencepiece(dn_tokenizer *t, const dn_gguf *gguf, bool listed, dunlin_error *err) {
  if (!read_tokens(&t->vocab, gguf, false, err) || !(listed ? read_merges : read_scores)(t, gguf, err)) return false;
  t->prepend_space = flag(gguf, KEY("add_space_prefix"), !listed);
  t->mark_spaces = t->bpe.fuse_unknown = t->add_bos = true;
  t->bos = dn_vocab_find(&t->vocab, dn_str_of("<s>"));
  t->eos = dn_vocab_find(&t->vocab, dn_str_of("</s>"));
  t->bpe.unknown = dn_vocab_find(&t->vocab, dn_str_of("<unk>"));
  return read_id(&t->vocab, gguf, KEY("unknown_token_id"), &t->bpe.unknown, err);
}

static bool read_special_ids(dn_tokenizer *t, const dn_gguf *gguf, dunlin_error *err) {
  uint32_t eot = DN_NO_TOKEN, eom = DN_NO_TOKEN;
  if (!read_id(&t->vocab, gguf, KEY("bos_token_id"), &t->bos, err) ||
      !read_id(&t->vocab, gguf, KEY("eos_token_id"), &t->eos, err) ||
      !read_id(&t->vocab, gguf, KEY("eot_token_id"), &eot, err) ||
      !read_id(&t->vocab, gguf, KEY("eom_token_id"), &eom, err))
    return false;
  dn_tokenizer_end_replies_at(t, t->eos);
  dn_tokenizer_end_replies_at(t, eot);
  dn_tokenizer_end_replies_at(t, eom);
  t->add_bos = flag(gguf, KEY("add_bos_token"), t->add_bos) && t->bos != DN_NO_TOKEN;
  if (flag(gguf, KEY("add_eos_token"), false)) t->closing = t->eos;
  return true;
}

static bool read_added_tokens(dn_tokenizer *t, const dn_gguf *gguf, dunlin_error *err) {
  // GGUF has no place for "rstrip". Phi-3 and Phi-3.5 set it on all their added tokens but three.
  dn_str architecture;
  bool phi3 = !t->vocab.byte_level && dn_gguf_string(gguf, "general.architecture", &architecture) &&
              dn_str_is(architecture, "phi3");
  // The converter lists Gemma 4's special "<|channel>", "<channel|>" and the like as user tokens.
  bool gemma4 = !t->vocab.byte_level && t->bpe.merges;
  for (uint32_t id = 0; id < t->vocab.count; id++) {
    if (!dn_vocab_is_added(&t->vocab, id)) continue;
    dn_str text = dn_vocab_spelling(&t->vocab, id);
    bool rstrip = phi3 && !dn_str_is(text, "<unk>") && !dn_str_is(text, "<s>") && !dn_str_is(text, "<|endoftext|>");
    bool control = gemma4 && (dn_has_prefix(text, "<|") || dn_has_suffix(text, "|>"));
    if (!dn_tokenizer_add_token(t, (dn_added){.id = id, .control = control, .rstrip = rstrip}, false, err))
      return false;
  }
  return true;
}

static bool read_model(dn_tokenizer *t, const dn_gguf *gguf, dunlin_error *err) {
  dn_str model;
  if (!dn_gguf_string(gguf, KEY("model"), &model)) return malformed(err, KEY("model"), "a string");
  if (dn_str_is(model, "gpt2")) return read_byte_level(t, gguf, err);
  if (dn_str_is(model, "llama")) return read_sentencepiece(t, gguf, false, err);
  if (dn_str_is(model, "gemma4")) return read_sentencepiece(t, gguf, true, err);
  return dn_fail(err, DUNLIN_ERROR_UNSUPPORTED, "tokenizer model \"%.*s\" is not supported", DN_QUOTE(model));
}

dn_tokenizer *dn_tokenizer_from_gguf(const dn_gguf *gguf, dunlin_error *err) {
  dn_tokenizer *t = dn_tokenizer_new(err);
  if (t && read_model(t, gguf, err) && read_special_ids(t, gguf, err) && read_added_tokens(t, gguf, err) &&
      dn_tokenizer_finish(t, err))
    return t;
  dn_tokenizer_free(t);
  return NULL;
}
