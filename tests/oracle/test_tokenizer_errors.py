"""What the tokenizers cannot do is refused by name, and damaged data gets an error that says what is wrong."""

import copy
import json
import random

import pytest
from tokenizer_kit import ARGUMENT, FORMAT, UNSUPPORTED, probe, save_gguf, save_json

BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False}
JSON = {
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
GGUF = {"model": "gpt2", "pre": "gpt-2", "tokens": ["a", "b", "ab"], "token_type": [1, 1, 1], "merges": ["a b"]}


def splits(pattern, behavior="Isolated", count=1):
    step = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": False}
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [step] * count + [BYTE_LEVEL]}}


def model(**fields):
    return {"model": JSON["model"] | fields}


def assert_fails(result, status, cause):
    assert result["status"] == status
    assert cause in result["error"]


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        (model(type="Unigram"), UNSUPPORTED, "Unigram"),
        (model(end_of_word_suffix="</w>"), UNSUPPORTED, "end_of_word_suffix"),
        (model(dropout=0.1), UNSUPPORTED, "dropout"),
        ({"normalizer": {"type": "Lowercase"}}, UNSUPPORTED, "Lowercase"),
        ({"normalizer": {"type": "Replace", "pattern": {"String": "a"}, "content": "b"}}, UNSUPPORTED, "Replace"),
        ({"pre_tokenizer": {"type": "Whitespace"}}, UNSUPPORTED, "Whitespace"),
        ({"pre_tokenizer": None}, UNSUPPORTED, "byte-level or SentencePiece"),
        ({"post_processor": {"type": "RobertaProcessing"}}, UNSUPPORTED, "RobertaProcessing"),
        (splits("a", "Contiguous"), UNSUPPORTED, "Contiguous"),
        (splits("(a"), UNSUPPORTED, "missing closing parenthesis"),
        (splits(r"[\p{L}&&[^a]]"), UNSUPPORTED, "&&"),
        (splits(r"\p{N}{1,3}+"), UNSUPPORTED, "{n}+"),
        (splits("a", count=9), UNSUPPORTED, "more than 8 patterns"),
        (model(vocab={"a" * 5000: 0}), UNSUPPORTED, "longer than 4096"),
        ({"model": None}, FORMAT, "no model"),
        (model(vocab={"a": 0, "b": 0}), FORMAT, 'id 0 is both "a" and "b"'),
        (model(vocab={"a": -1}), FORMAT, '"a" has no id'),
        (model(vocab={"a": 10**7}), FORMAT, '"a" has no id'),
        (model(merges=[["a", "c"]]), FORMAT, '"a" + "c"'),
        (model(merges=["a b", "b a"]), FORMAT, "merge 2"),
        (model(merges=["ab"]), FORMAT, "not a pair"),
        (model(unk_token="<unk>"), FORMAT, '"<unk>", is not in its vocabulary'),
        ({"added_tokens": [{"id": 3, "content": "ab"}]}, FORMAT, "two ids, 2 and 3"),
    ],
)
def test_tokenizer_json(build, tmp_path, change, status, cause):
    assert_fails(probe(build, save_json(tmp_path, JSON | change)).describe(), status, cause)


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        ({"model": "bert"}, UNSUPPORTED, '"bert"'),
        ({"pre": "falcon"}, UNSUPPORTED, '"falcon"'),
        ({"pre": None}, UNSUPPORTED, "names no pre-tokenizer"),
        ({"tokens": None}, FORMAT, "tokenizer.ggml.tokens"),
        ({"tokens": [1, 2, 3]}, FORMAT, "tokenizer.ggml.tokens"),
        ({"tokens": ["a", "b", "a"]}, FORMAT, "two ids, 0 and 2"),
        ({"token_type": [1, 1]}, FORMAT, "2 entries for 3 tokens"),
        ({"token_type": [1, 1, 9]}, FORMAT, "tokenizer.ggml.token_type"),
        ({"token_type": [1, 1, 6]}, FORMAT, "marked as a byte"),
        ({"merges": [1]}, FORMAT, "tokenizer.ggml.merges"),
        ({"eos_token_id": 3}, FORMAT, "eos_token_id is 3"),
        ({"model": "llama", "scores": [0.0, 0.0, float("nan")]}, FORMAT, "tokenizer.ggml.scores"),
    ],
)
def test_gguf(build, tmp_path, change, status, cause):
    assert_fails(probe(build, save_gguf(tmp_path, GGUF | change)).describe(), status, cause)


@pytest.mark.parametrize("which", [0, 1])
def test_file_cut_short(build, tmp_path, which):
    files = save_json(tmp_path, JSON, {"bos_token": "<s>"})
    files[which].write_bytes(files[which].read_bytes()[:-5])
    assert_fails(probe(build, files).describe(), FORMAT, files[which].name)


@pytest.mark.parametrize("data", [b"\xff", b"\xe2\x82", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"])
def test_text_that_is_not_utf8(build, tmp_path, data):
    [result] = probe(build, save_json(tmp_path, JSON)).encode(["ab" + data.decode(errors="surrogateescape")])
    assert_fails(result, ARGUMENT, f"byte 0x{data[0]:02X} at offset 2")


def test_a_token_that_is_listed_twice_is_special_if_either_says_so(build, tmp_path):
    added = [{"id": 3, "content": "ba", "special": special} for special in (False, True)]
    dunlin = probe(build, save_json(tmp_path, JSON | {"added_tokens": added, "post_processor": None}))
    assert dunlin.encode(["ba"]) + dunlin.encode(["ba"], control=True) == [[1, 0], [3]]


def test_pattern_that_backtracks_without_end(build, tmp_path):
    [result] = probe(build, save_json(tmp_path, JSON | splits("(a+)+$"))).encode(["a" * 64 + "b"])
    assert_fails(result, UNSUPPORTED, "match limit")


def test_values_of_the_wrong_type(build, tmp_path):
    """Whichever value is replaced, the file still encodes or is refused."""

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from places(node[key])

    rng = random.Random(9)
    for _ in range(100):
        data = copy.deepcopy(JSON | splits("b"))
        node, key = rng.choice(list(places(data)))
        node[key] = rng.choice([None, True, -1, 2**40, 0.5, "", "a", [], [[]], {}])
        [result] = probe(build, save_json(tmp_path, data)).encode(["ab<s> é"], control=True, bos=True)
        assert isinstance(result, list) or result["status"] in (FORMAT, UNSUPPORTED), json.dumps(data)
