"""Builds tokenizers of each family for the tests, saves them in both formats, and runs dunlin's on them."""

import json
import random
import unicodedata
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import gguf
from caps import capped
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

# ---- Text ----

SAMPLE = (
    "The quick brown fox's den isn't HERE; we'll see. I'M sure THEY'VE gone, 'tis so. camelCase HTTPServer don'ſ "
    "naïve café Ångström cafe\u0301 A\u030a\u0323 Việt Vie\u0323\u0302t ǅ straße İstanbul "
    "Привет мир ещё Ελληνικά שלום مَرْحَبًا "
    "你好，世界。 日本語のテキスト か\u3099 한국어 \u1112\u1161\u11ab नमस्ते ক\u09c7\u09be ภาษาไทย "
    "0 42 1234567 3.14159 ٣٤٥ ½ Ⅷ x² $5 a/b//c {x:[1,2]} ==> ... !!! ---- ▁ ▁▁a <0x41> <| |> "
    "🦙 😀😀 👩\u200d👩\u200d👧 🇳🇴 ❤\ufe0f"
)
WORDS = SAMPLE.split(" ")
GAPS = [" "] * 12 + ["", "", "  ", "     ", "\n", "\n\n", "\r\n", "\t", " \n ", *"\0\4\v\x1c\x85\xa0\u180e\u2028\u3000"]


def _character(rng):
    """A character of Unicode 3.2, on which every library's tables agree."""
    while True:
        c = chr(rng.randrange(rng.choice([0x100, 0x3400, 0x21000])))
        if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Cs"):
            return c


def seeded_texts(seed, count, extra=()):
    rng = random.Random(seed)

    def word():
        draw = rng.random()
        return _character(rng) if draw < 0.15 else rng.choice(extra if extra and draw < 0.35 else WORDS)

    def text():
        return "".join(rng.choice(GAPS) + word() for _ in range(rng.randrange(24))) + rng.choice(["", *GAPS])

    return ["", " ", "\n", *(text() for _ in range(count))]


def corpus():
    rng = random.Random(1)
    gaps = [" "] * 6 + ["", "  ", " " * 9, "\n", "\n" * 5]
    return ["".join(rng.choice(WORDS) + rng.choice(gaps) for _ in range(20)) + " aaaaaaaaa" for _ in range(200)]


# ---- Families ----

LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN2 = LLAMA3.replace("{1,3}", "")
QWEN35 = QWEN2.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"\s\p{L}", r"\s\p{L}\p{M}")
GPT4O = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEKKEN = GPT4O.replace("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", "").replace("{1,3}", "")


def byte_level(*steps, regex=False, prefix=False):
    return pre_tokenizers.Sequence([*steps, pre_tokenizers.ByteLevel(add_prefix_space=prefix, use_regex=regex)])


def split(pattern, behavior="isolated", invert=False):
    return pre_tokenizers.Split(Regex(pattern), behavior, invert)


@dataclass
class Family:
    pre_tokenizer: object = None
    normalizer: object = None
    pre: str | None = None  # its name in GGUF, if it has one
    pieces: bool = False  # SentencePiece's alphabet
    byte_fallback: bool = True
    ignore_merges: bool = False
    bos: bool = False


MARK_SPACES = normalizers.Replace(" ", "▁")
FAMILIES = {
    "gpt2": Family(byte_level(regex=True), pre="gpt-2"),
    "smollm": Family(byte_level(pre_tokenizers.Digits(individual_digits=True), regex=True), pre="smollm"),
    "llama3": Family(byte_level(split(LLAMA3)), pre="llama-bpe", ignore_merges=True, bos=True),
    "phi4": Family(byte_level(split(LLAMA3, "removed", invert=True)), pre="dbrx"),
    "phi4-mini": Family(byte_level(split(GPT4O, "removed", invert=True)), pre="gpt-4o"),
    "qwen2": Family(byte_level(split(QWEN2)), normalizers.NFC(), pre="qwen2"),
    "qwen3.5": Family(byte_level(split(QWEN35)), normalizers.NFC(), pre="qwen35"),
    "smollm3": Family(byte_level(split(LLAMA3)), pre="smaug-bpe", ignore_merges=True),
    "lfm2": Family(byte_level(split(LLAMA3)), pre="lfm2", ignore_merges=True, bos=True),
    "granite3": Family(byte_level(pre_tokenizers.Digits(individual_digits=True), regex=True), pre="refact"),
    "r1-qwen": Family(byte_level(split(QWEN2)), normalizers.NFC(), pre="deepseek-r1-qwen", bos=True),
    "tekken": Family(byte_level(split(TEKKEN)), pre="tekken", ignore_merges=True, bos=True),
    "llama2": Family(None, normalizers.Sequence([normalizers.Prepend("▁"), MARK_SPACES]), pieces=True, bos=True),
    "mistral": Family(pre_tokenizers.Metaspace(prepend_scheme="first", split=False), pieces=True, bos=True),
    "gemma": Family(pre_tokenizers.Split(" ", "merged_with_previous"), MARK_SPACES, "gemma4", pieces=True, bos=True),
    "metaspace-split": Family(pre_tokenizers.Metaspace(prepend_scheme="always", split=True), pieces=True),
    "no-prefix-no-bytes": Family(None, MARK_SPACES, pieces=True, byte_fallback=False),
    "prefix-space": Family(byte_level(regex=True, prefix=True)),
    "odd-splits": Family(byte_level(pre_tokenizers.Digits(), split(r"(?=\p{Lu})"), split(r"[^!]+", "removed", True))),
}
CONTROL = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
USER = ["<think>", "<think>ing", "</think>", "日本"]


@cache
def _trained(pieces):
    """Learns merges that cross every family's cuts, so that a wrong cut changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    if pieces:
        tokenizer.normalizer = MARK_SPACES
    else:
        tokenizer.pre_tokenizer = byte_level()
    alphabet = [] if pieces else pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=1500, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(corpus(), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return sorted(model["vocab"], key=model["vocab"].get), [tuple(merge) for merge in model["merges"]]


def assemble(family, tokens, merges):
    options = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": family.byte_fallback} if family.pieces else {}
    vocab = {token: i for i, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocab, merges, ignore_merges=family.ignore_merges, **options))
    tokenizer.normalizer = family.normalizer
    tokenizer.pre_tokenizer = family.pre_tokenizer
    return tokenizer


def seeded_tokenizer(name):
    family = FAMILIES[name]
    tokens, merges = _trained(family.pieces)
    if family.pieces:
        tokens = list(dict.fromkeys([*CONTROL[:3], *(f"<0x{byte:02X}>" for byte in range(256)), *tokens]))
        merges = [merge for merge in merges if "".join(merge) != "<0x41>"]
    # With some merges missing, "ignore_merges" changes the ids.
    tokenizer = assemble(family, tokens, [merge for i, merge in enumerate(merges) if i % 16 != 15])
    tokenizer.add_special_tokens(CONTROL)
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in USER])
    if family.bos:
        template = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", tokenizer.token_to_id("<s>"))])
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def reference(tokenizer, texts, control=False, bos=False):
    tokenizer.encode_special_tokens = not control
    return [tokenizer.encode(text, add_special_tokens=bos).ids for text in texts]


# ---- The smallest tokenizer.json, and changes to it ----

BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False}
SMALLEST = {
    "added_tokens": [{"id": 3, "content": "<s>", "special": True}],
    "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}]},
    "pre_tokenizer": BYTE_LEVEL,
    "post_processor": {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
        "special_tokens": {"<s>": {"tokens": ["<s>"]}},
    },
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]},
}


def with_splits(pattern, behavior="Isolated", count=1):
    step = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": False}
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [step] * count + [BYTE_LEVEL]}}


def with_model(**fields):
    return {"model": SMALLEST["model"] | fields}


# ---- Files ----


def save_json(folder, tokenizer, config=None):
    """Takes a Tokenizer or its JSON, and returns the probe's arguments."""
    files = [folder / "tokenizer.json", folder / "tokenizer_config.json"]
    files[0].write_text(json.dumps(tokenizer) if isinstance(tokenizer, dict) else tokenizer.to_str(), "utf-8")
    files[1].write_text(json.dumps(config or {}))
    return files


def gguf_keys(tokenizer, pre):
    """The tokenizer.ggml.* keys of a tokenizer with merges."""
    model, added = json.loads(tokenizer.to_str())["model"], tokenizer.get_added_tokens_decoder()
    tokens = [tokenizer.id_to_token(i) for i in range(tokenizer.get_vocab_size())]
    first_byte = tokenizer.token_to_id("<0x00>") if pre == "gemma4" else len(tokens)
    types = {i: 6 for i in range(first_byte, first_byte + 256)} | {i: 3 if t.special else 4 for i, t in added.items()}
    return ({"model": pre} if pre == "gemma4" else {"model": "gpt2", "pre": pre}) | {
        "tokens": tokens,
        "token_type": [types.get(i, 1) for i in range(len(tokens))],
        "merges": [" ".join(merge) for merge in model["merges"]],
    }


def save_gguf(folder, keys, architecture="llama"):
    """Leaves out keys whose value is None, and returns the probe's arguments."""
    path = folder / "vocabulary.gguf"
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in keys.items():
        if value is not None:
            writer.add_key_value(f"tokenizer.ggml.{key}", value, gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return [path]


# ---- dunlin ----


@dataclass
class Probe:
    program: Path
    files: list[Path]

    def ask(self, requests):
        """Lone surrogates in a text stand for bytes that are not UTF-8."""
        data = json.dumps(requests, ensure_ascii=False).encode(errors="surrogateescape")
        return capped([self.program, *self.files], data)

    def encode(self, texts, **options):
        return self.ask([{"text": text, **options} for text in texts])

    def stream(self, sequences):
        return self.ask([{"stream": ids} for ids in sequences])

    def describe(self):
        """The size and special ids, or the error from loading."""
        return self.ask([{}])[0]


def probe(build, files):
    return Probe(build / "tests" / "tokenizer_probe", files)


def assert_fails(result, status, cause):
    assert result["status"] == status
    assert cause in result["error"]
