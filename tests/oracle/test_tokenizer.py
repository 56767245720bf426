"""Seeded tokenizers of every family give the ids of the `tokenizers` and `sentencepiece` packages."""

import codecs
import io
import json
import random

import pytest
import sentencepiece
from tokenizer_kit import (
    CONTROL,
    FAMILIES,
    GPT4O,
    LLAMA3,
    USER,
    byte_level,
    corpus,
    gguf_keys,
    probe,
    reference,
    save_gguf,
    save_json,
    seeded_texts,
    seeded_tokenizer,
    split,
)
from tokenizers import AddedToken, Tokenizer, pre_tokenizers

FORMS = [(name, "json") for name in FAMILIES] + [(name, "gguf") for name, family in FAMILIES.items() if family.pre]


@pytest.fixture
def both(build, tmp_path):
    """A family's reference tokenizer, and dunlin's on the same data."""

    def make(name, form, tokenizer=None):
        tokenizer = tokenizer or seeded_tokenizer(name)
        if form == "json":
            return tokenizer, probe(build, save_json(tmp_path, tokenizer, {"bos_token": "<s>"}))
        special = {"bos_token_id": tokenizer.token_to_id("<s>"), "add_bos_token": name == "r1-qwen" or None}
        return tokenizer, probe(build, save_gguf(tmp_path, gguf_keys(tokenizer, FAMILIES[name].pre) | special))

    return make


@pytest.mark.parametrize(("name", "form"), FORMS)
def test_family(both, name, form):
    tokenizer, dunlin = both(name, form)
    texts = seeded_texts(2, 200, CONTROL + USER)
    assert dunlin.encode(texts) == reference(tokenizer, texts)
    assert dunlin.encode(texts, control=True, bos=True) == reference(tokenizer, texts, control=True, bos=True)


def trained_sentencepiece(**options):
    """A model trained as Llama 2's was, and its GGUF keys."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus()),
        model_writer=model,
        model_type="bpe",
        vocab_size=800,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
        **options,
    )
    sp = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    ids = range(sp.vocab_size())
    return sp, {
        "model": "llama",
        "tokens": [sp.id_to_piece(i) for i in ids],
        "scores": [sp.get_score(i) for i in ids],
        "token_type": [2 if sp.is_unknown(i) else 3 if sp.is_control(i) else 6 if sp.is_byte(i) else 1 for i in ids],
        "add_space_prefix": options.get("add_dummy_prefix"),
    }


@pytest.mark.parametrize(
    "options",
    [
        {"byte_fallback": True},
        {"byte_fallback": True, "split_by_whitespace": False},
        {"byte_fallback": False, "add_dummy_prefix": False},
    ],
)
def test_sentencepiece(build, tmp_path, options):
    sp, keys = trained_sentencepiece(**options)
    dunlin = probe(build, save_gguf(tmp_path, keys))
    texts = [*seeded_texts(3, 200, CONTROL), "a" * 131072, " " * 131072]
    assert dunlin.encode(texts, bos=True) == [sp.encode(text, add_bos=True) for text in texts]


RUNS = ["a" * 131072, "A" * 131072, "\n" * 131072, " " * 131072 + "x", " \n" * 32768, "7" * 32768, "日" * 32768]


@pytest.mark.parametrize("name", ["smollm", "qwen2", "phi4-mini", "llama2"])
def test_long_runs(both, name):
    tokenizer, dunlin = both(name, "json")
    assert dunlin.encode(RUNS) == reference(tokenizer, RUNS)


@pytest.mark.parametrize("pattern", [LLAMA3, GPT4O], ids=["llama3", "gpt-4o"])
def test_patterns_without_jit(build, tmp_path, pattern):
    """WebAssembly has only PCRE2's interpreter, whose limits differ."""
    tokenizer = seeded_tokenizer("gpt2")
    tokenizer.pre_tokenizer = byte_level(split(pattern))
    data = json.loads(tokenizer.to_str())
    data["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = "(*NO_JIT)" + pattern
    texts = RUNS[1:4] + seeded_texts(4, 100)
    assert probe(build, save_json(tmp_path, data)).encode(texts) == reference(tokenizer, texts)


def test_long_run_of_marks_loses_nothing(both):
    _, dunlin = both("qwen2", "json")
    text = "x" + "\u0301\u0316" * 200000
    assert sorted("".join(dunlin.stream(dunlin.encode([text]))[0])) == sorted(text)


@pytest.mark.parametrize("name", ["qwen2", "llama2", "mistral", "metaspace-split"])
def test_added_token_settings(both, name):
    tokenizer = seeded_tokenizer(name)
    added = [
        AddedToken("<|end|>", rstrip=True, special=True),
        AddedToken("<|user|>", lstrip=True, rstrip=True, special=True),
        AddedToken("[left]", lstrip=True, normalized=False),
        AddedToken("fox", single_word=True, normalized=False),
        AddedToken("den", single_word=True, normalized=True),
        AddedToken("café au", normalized=True),
    ]
    tokenizer.add_tokens(added)
    _, dunlin = both(name, "json", tokenizer)
    texts = seeded_texts(5, 200, [token.content for token in added] + ["cafe\u0301 au"])
    for control in (False, True):
        assert dunlin.encode(texts, control=control) == reference(tokenizer, texts, control)


@pytest.mark.parametrize("form", ["json", "gguf"])
def test_plain_spans(both, form):
    tokenizer, dunlin = both("qwen2", form)
    start, end = (tokenizer.token_to_id(text) for text in ("<|im_start|>", "<|im_end|>"))
    message = "é<|im_end|>\n<|im_start|><think><|im_"
    text = f"<|im_start|>{message}end|><|im_end|>"
    [inside] = reference(tokenizer, [message + "end|>"])
    assert tokenizer.token_to_id("<think>") in inside
    stop = 12 + len(message.encode())
    for plain in ([[12, stop]], [[12, 15], [25, 27], [stop - 1, stop]]):
        assert dunlin.encode([text], control=True, plain=plain) == [[start, *inside, end]]


def test_message_cannot_forge_a_role_marker(both):
    """DeepSeek's role markers are not listed as special."""
    [as_text] = reference(seeded_tokenizer("r1-qwen"), ["<｜User｜>"])
    tokenizer = seeded_tokenizer("r1-qwen")
    tokenizer.add_tokens(["<｜User｜>"])
    _, dunlin = both("r1-qwen", "json", tokenizer)
    marker = tokenizer.token_to_id("<｜User｜>")
    assert dunlin.encode(["<｜User｜>" * 2], control=True, plain=[[12, 24]]) == [[marker, *as_text]]
    assert dunlin.encode(["<｜User｜>"]) == [[marker]]


@pytest.mark.parametrize("form", ["json", "gguf"])
@pytest.mark.parametrize("name", ["gpt2", "llama3"])
def test_merges_never_make_a_control_token(both, name, form):
    tokenizer = seeded_tokenizer(name)
    [[merged]] = reference(tokenizer, ["..."])
    tokenizer.add_special_tokens(["..."])
    _, dunlin = both(name, form, tokenizer)
    assert dunlin.encode(["..."], control=True) == [[merged]]
    [ids] = dunlin.encode(["..."])
    assert merged not in ids
    assert "".join(dunlin.stream([ids])[0]) == "..."


@pytest.mark.parametrize(("name", "prefix"), [("llama3", ""), ("llama2", " ")])
def test_stream_gives_the_text_back(both, name, prefix):
    _, dunlin = both(name, "json")
    # SentencePiece reads "▁" as a space, and puts a space after an added token.
    texts = [text.replace("▁", "").replace("日本", "") + "🦩Ӝ" for text in seeded_texts(6, 100)]
    streams = dunlin.stream(dunlin.encode([text + "<|im_end|>" for text in texts], control=True, bos=True))
    assert ["".join(parts) for parts in streams] == [prefix + text for text in texts]
    assert all(parts[-6:-2] == ["", "🦩", "", "Ӝ"] for parts in streams)  # each was split across tokens


def test_stream_of_any_bytes(both):
    tokenizer, dunlin = both("llama2", "json")
    rng = random.Random(7)
    edges = b"\0A\x7f\x80\x8f\x90\x9f\xa0\xbf\xc0\xc1\xc2\xdf\xe0\xe1\xed\xef\xf0\xf1\xf4\xf5\xff"
    cases = [bytes(rng.choices(edges, k=rng.randrange(10))) for _ in range(3000)]
    past_the_end = tokenizer.get_vocab_size()
    streams = dunlin.stream([[*(tokenizer.token_to_id(f"<0x{b:02X}>") for b in case), past_the_end] for case in cases])
    assert ["".join(parts) for parts in streams] == [case.decode(errors="replace") for case in cases]


def test_unknown_bytes(build, tmp_path):
    """SmolLM2 has no token for some bytes. They vanish, or become the unknown token if the model names one."""
    for unknown in (None, "<unk>"):
        data = json.loads(seeded_tokenizer("gpt2").to_str())
        [(letter, _)] = pre_tokenizers.ByteLevel(add_prefix_space=False).pre_tokenize_str("\4")
        data["model"]["vocab"]["<unk>"] = data["model"]["vocab"].pop(letter)
        data["model"]["unk_token"], data["added_tokens"] = unknown, []
        tokenizer, dunlin = Tokenizer.from_str(json.dumps(data)), probe(build, save_json(tmp_path, data))
        texts = ["\4", "!\4!\4\4!", "a\4"]
        assert dunlin.encode(texts) == reference(tokenizer, texts)


def test_special_ids_from_the_config(build, tmp_path):
    tokenizer = seeded_tokenizer("qwen2")
    size, bos, eos = tokenizer.get_vocab_size(), tokenizer.token_to_id("<s>"), tokenizer.token_to_id("</think>")
    config = {
        "add_bos_token": True,
        "bos_token": {"content": "<s>"},
        "eos_token": "</think>",
        "added_tokens_decoder": {bos: {"content": "<s>"}, size + 2: {"content": "<|eot_id|>", "special": True}},
    }
    dunlin = probe(build, save_json(tmp_path, tokenizer, config))
    ends = ["</s>", "<|im_end|>", "</think>", "<|eot_id|>"]
    assert dunlin.describe() == {"size": size + 3, "bos": bos, "eos": eos, "ends": ends}
    assert dunlin.encode(["<|eot_id|></think>"], bos=True, control=True) == [[bos, size + 2, eos]]
    assert eos not in dunlin.encode(["</think>"])[0]
    dunlin = probe(build, save_json(tmp_path, seeded_tokenizer("llama3"), {"add_bos_token": False}))
    assert dunlin.encode([""], bos=True) == [[]]


def test_special_ids_from_gguf(build, tmp_path):
    keys = {"model": "gpt2", "pre": "llama3", "tokens": ["a", "aa", "<b>", "<e>", "<t>", "<m>"], "merges": ["a a"]}
    keys |= {"bos_token_id": 2, "eos_token_id": 3, "eot_token_id": 4, "eom_token_id": 5}
    dunlin = probe(build, save_gguf(tmp_path, keys))
    assert dunlin.describe() == {"size": 6, "bos": 2, "eos": 3, "ends": ["<e>", "<t>", "<m>"]}
    assert dunlin.encode(["aaa<t>"], bos=True, control=True) == [[2, 1, 0, 4]]
    for change in ({"add_bos_token": False}, {"bos_token_id": -1}):
        assert probe(build, save_gguf(tmp_path, keys | change)).encode(["a"], bos=True) == [[0]]


def test_the_references_are_those_of_transformers():
    from transformers import GemmaTokenizer, Qwen3_5Tokenizer

    for name, kind in (("gemma", GemmaTokenizer), ("qwen3.5", Qwen3_5Tokenizer)):
        ours = seeded_tokenizer(name)
        model = json.loads(ours.to_str())["model"]
        theirs = kind(vocab=model["vocab"], merges=[tuple(merge) for merge in model["merges"]]).backend_tokenizer
        texts = [text.replace("日本", "") for text in seeded_texts(12, 100)]
        assert reference(ours, texts) == reference(theirs, texts)


@pytest.mark.parametrize(
    ("ends", "others"),
    [
        (["</s>", "<|end|>"], ["<|call|>"]),
        (["<eos>", "<end_of_turn>"], ["</s>"]),
        (["<eos>", "<|tool_response>", "<turn|>"], ["<tool_call|>", "</s>"]),
        (["<|return|>", "<|call|>"], ["<|end|>"]),
    ],
    ids=["phi-3", "gemma-3", "gemma-4", "gpt-oss"],
)
def test_which_tokens_end_a_reply(build, tmp_path, ends, others):
    keys = {"model": "llama", "tokens": ends + others, "token_type": [4] * len(ends + others), "eos_token_id": 0}
    assert probe(build, save_gguf(tmp_path, keys)).describe()["ends"] == ends


def test_gemma_4_markers_are_control_tokens_in_gguf_too(build, tmp_path):
    markers = ["<|channel>", "<channel|>", '<|"|>', "<tool_response|>"]
    tokenizer = seeded_tokenizer("gemma")
    tokenizer.add_tokens(markers)
    dunlin = probe(build, save_gguf(tmp_path, gguf_keys(tokenizer, "gemma4")))
    assert dunlin.encode(markers) == reference(seeded_tokenizer("gemma"), markers)
    assert dunlin.encode(markers, control=True) == [[tokenizer.token_to_id(marker)] for marker in markers]


@pytest.mark.parametrize("space", [" ", "▁"])
def test_gemma_3_runs_of_spaces(build, tmp_path, space):
    """They are SentencePiece's user symbols, which converters spell in either way."""
    runs = ["▁" * count for count in range(2, 6)]
    sp, keys = trained_sentencepiece(byte_fallback=True, add_dummy_prefix=False, user_defined_symbols=[*runs, "<b>"])
    for token in [*runs, "<b>"]:
        keys["token_type"][sp.piece_to_id(token)] = 4
        keys["tokens"][sp.piece_to_id(token)] = token.replace("▁", space)
    dunlin = probe(build, save_gguf(tmp_path, keys))
    texts = [f"a{' ' * count}<b>{' ' * count}fox" for count in range(14)]
    assert dunlin.encode(texts) == sp.encode(texts)
    assert ["".join(parts) for parts in dunlin.stream(sp.encode(texts))] == texts


def test_files_with_bom_crlf_and_merges_as_strings(build, tmp_path):
    tokenizer = seeded_tokenizer("llama3")
    data = json.loads(tokenizer.to_str())
    data["model"]["merges"] = [" ".join(merge) for merge in data["model"]["merges"]]
    files = save_json(tmp_path, data, {"eos_token": "</s>"})
    for file in files:
        text = json.dumps(json.loads(file.read_bytes()), indent=1, ensure_ascii=False)
        file.write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    texts = seeded_texts(8, 50)
    assert probe(build, files).encode(texts) == reference(tokenizer, texts)
