"""What the tokenizers cannot do is refused by name, and damaged data gets an error that says what is wrong."""

import copy
import json
import random

import pytest
from runners import ARGUMENT, FORMAT, UNSUPPORTED
from tokenizer_kit import SMALLEST, assert_fails, probe, save_gguf, save_json, with_model, with_splits

GGUF = {"model": "gpt2", "pre": "gpt-2", "tokens": ["a", "b", "ab"], "token_type": [1, 1, 1], "merges": ["a b"]}


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [
        (with_model(type="Unigram"), UNSUPPORTED, "Unigram"),
        (with_model(end_of_word_suffix="</w>"), UNSUPPORTED, "end_of_word_suffix"),
        (with_model(dropout=0.1), UNSUPPORTED, "dropout"),
        ({"normalizer": {"type": "Lowercase"}}, UNSUPPORTED, "Lowercase"),
        ({"normalizer": {"type": "Replace", "pattern": {"String": "a"}, "content": "b"}}, UNSUPPORTED, "Replace"),
        ({"pre_tokenizer": {"type": "Whitespace"}}, UNSUPPORTED, "Whitespace"),
        ({"pre_tokenizer": None}, UNSUPPORTED, "byte-level or SentencePiece"),
        ({"post_processor": {"type": "RobertaProcessing"}}, UNSUPPORTED, "RobertaProcessing"),
        (with_splits("a", "Contiguous"), UNSUPPORTED, "Contiguous"),
        (with_splits("(a"), UNSUPPORTED, "missing closing parenthesis"),
        (with_splits(r"[\p{L}&&[^a]]"), UNSUPPORTED, "&&"),
        (with_splits(r"\p{N}{1,3}+"), UNSUPPORTED, "{n}+"),
        (with_splits("a", count=8), UNSUPPORTED, "more than 8 patterns"),
        (with_model(vocab={"a" * 5000: 0}), UNSUPPORTED, "longer than 4096"),
        ({"model": None}, FORMAT, "no model"),
        (with_model(vocab={"a": 0, "b": 0}), FORMAT, 'id 0 is both "a" and "b"'),
        (with_model(vocab={"a": -1}), FORMAT, '"a" has no id'),
        (with_model(vocab={"a": 10**7}), FORMAT, '"a" has no id'),
        (with_model(merges=[["a", "c"]]), FORMAT, '"a" + "c"'),
        (with_model(merges=["a b", "b a"]), FORMAT, "merge 2"),
        (with_model(merges=["ab"]), FORMAT, "not a pair"),
        (with_model(unk_token="<unk>"), FORMAT, '"<unk>", is not in its vocabulary'),
        ({"added_tokens": [{"id": 3, "content": "ab"}]}, FORMAT, "two ids, 2 and 3"),
    ],
)
def test_tokenizer_json(build, tmp_path, change, status, cause):
    assert_fails(probe(build, save_json(tmp_path, SMALLEST | change)).describe(), status, cause)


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
    files = save_json(tmp_path, SMALLEST, {"bos_token": "<s>"})
    files[which].write_bytes(files[which].read_bytes()[:-5])
    assert_fails(probe(build, files).describe(), FORMAT, files[which].name)


@pytest.mark.parametrize("data", [b"\xff", b"\xe2\x82", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80"])
def test_text_that_is_not_utf8(build, tmp_path, data):
    [result] = probe(build, save_json(tmp_path, SMALLEST)).encode(["ab" + data.decode(errors="surrogateescape")])
    assert_fails(result, ARGUMENT, f"byte 0x{data[0]:02X} at offset 2")


def test_a_token_that_is_listed_twice_is_special_if_either_says_so(build, tmp_path):
    added = [{"id": 3, "content": "ba", "special": special} for special in (False, True)]
    dunlin = probe(build, save_json(tmp_path, SMALLEST | {"added_tokens": added, "post_processor": None}))
    assert dunlin.encode(["ba"]) + dunlin.encode(["ba"], control=True) == [[1, 0], [3]]


def test_pattern_that_backtracks_without_end(build, tmp_path):
    [result] = probe(build, save_json(tmp_path, SMALLEST | with_splits("(a+)+$"))).encode(["a" * 64 + "b"])
    assert_fails(result, UNSUPPORTED, "match limit")


def test_values_of_the_wrong_type(build, tmp_path):
    """Whichever value is replaced, the file still encodes or is refused."""

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from places(node[key])

    rng = random.Random(9)
    for _ in range(100):
        data = copy.deepcopy(SMALLEST | with_splits("b"))
        node, key = rng.choice(list(places(data)))
        node[key] = rng.choice([None, True, -1, 2**40, 0.5, "", "a", [], [[]], {}])
        [result] = probe(build, save_json(tmp_path, data)).encode(["ab<s> é"], control=True, bos=True)
        assert isinstance(result, list) or result["status"] in (FORMAT, UNSUPPORTED), json.dumps(data)
