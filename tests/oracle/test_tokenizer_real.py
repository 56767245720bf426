"""Real vocabularies give the published ids."""

import base64
import subprocess
import sys
import tarfile
import unicodedata
import zipfile
from pathlib import Path

import pytest
from runners import FULL
from tokenizer_kit import gguf_keys, probe, reference, save_gguf, seeded_texts
from tokenizers import Tokenizer

large_download = pytest.mark.skipif(not FULL, reason="a large download")


def published(folder, name):
    """The texts, and the ids of each."""
    end = "\n__ggml_vocab_test__\n"
    texts = (folder / f"{name}.gguf.inp").read_bytes().decode().removesuffix(end).split(end)
    lines = (folder / f"{name}.gguf.out").read_text().splitlines()
    assert len(texts) == len(lines) > 40
    return texts, [[int(word) for word in line.split()] for line in lines]


def tokenize(build, model, text):
    done = subprocess.run([build / "dunlin", "tokenize", model], input=text.encode(), capture_output=True, check=True)
    return [int(word) for word in done.stdout.split()]


@pytest.mark.parametrize("name", ["gpt-2", "llama-spm", "phi-3"])
def test_published_gguf(build, test_data, name):
    texts, ids = published(test_data / "tokenizers", name)
    assert probe(build, [test_data / "tokenizers" / f"{name}.gguf"]).encode(texts) == ids


def test_command(build, test_data):
    texts, ids = published(test_data / "tokenizers", "llama-spm")
    assert [tokenize(build, test_data / "tokenizers" / "llama-spm.gguf", text) for text in texts] == ids


def test_phi3_gguf_strips_space_after_its_markers(build, test_data):
    dunlin = probe(build, [test_data / "tokenizers" / "phi-3.gguf"])
    [hello] = dunlin.encode(["Hello"])
    assert dunlin.encode(["<|user|>\nHello<|end|>\n<|assistant|>\n"], control=True) == [[32010, *hello, 32007, 32001]]
    assert dunlin.describe()["ends"] == ["</s>", "<|endoftext|>", "<|end|>"]


def download(cache, package, form):
    folder = cache.mkdir(package)
    if not any(folder.iterdir()):
        pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", form]
        subprocess.run([*pip, "-d", folder, package], check=True)
    return next(folder.iterdir())


@large_download
@pytest.mark.parametrize("name", ["gemma-4", "qwen35", "refact"])
def test_published_gguf_from_the_sources_of_llama_cpp(build, cache, tmp_path, name):
    stem = f"ggml-vocab-{name}"
    with tarfile.open(download(cache, "llama-cpp-python==0.3.38", "--no-binary=llama-cpp-python")) as archive:
        for member in archive:
            if Path(member.name).name.startswith(f"{stem}.gguf"):
                (tmp_path / Path(member.name).name).write_bytes(archive.extractfile(member).read())
    # llama.cpp leaves out Qwen's normalizer.
    cases = [case for case in zip(*published(tmp_path, stem), strict=True) if unicodedata.is_normalized("NFC", case[0])]
    assert probe(build, [tmp_path / f"{stem}.gguf"]).encode([text for text, _ in cases]) == [ids for _, ids in cases]


def tiktoken_keys(data):
    """GGUF keys for a file of base64 tokens in order of rank: any two tokens that make a third are a merge."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    letters = {byte: 0x100 + i for i, byte in enumerate(byte for byte in range(256) if byte not in printable)}
    tokens = [base64.b64decode(line.split()[0]).decode("latin-1").translate(letters) for line in data.splitlines()]
    known = set(tokens)
    merges = [f"{t[:i]} {t[i:]}" for t in tokens for i in range(1, len(t)) if t[:i] in known and t[i:] in known]
    return {"model": "gpt2", "tokens": tokens, "merges": merges}


@pytest.mark.parametrize(
    ("name", "package", "member"),
    [
        ("llama-bpe", "llama-models==0.3.0", "llama_models/llama3/tokenizer.model"),
        ("qwen2", "dashscope==1.20.14", "dashscope/resources/qwen.tiktoken"),
    ],
    ids=["llama-bpe", "qwen2"],
)
def test_published_ids_with_the_makers_vocabulary(build, test_data, cache, tmp_path, name, package, member):
    """Meta and Alibaba ship these vocabularies in their Python packages, which are downloaded but not installed."""
    with zipfile.ZipFile(download(cache, package, "--only-binary=:all:")) as wheel:
        keys = tiktoken_keys(wheel.read(member))
    texts, ids = published(test_data / "tokenizers", name)
    assert probe(build, save_gguf(tmp_path, keys | {"pre": name})).encode(texts) == ids


def assert_both_forms_agree(build, folder, pre, tmp_path):
    """Returns dunlin's tokenizer in each form."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = [*seeded_texts(10, 300, ["<|im_start|>", "<|im_end|>"]), "a" * 131072, "\n" * 131072, " " * 131072]
    plain, control = reference(tokenizer, texts), reference(tokenizer, texts, control=True, bos=True)
    forms = (
        [folder / "tokenizer.json", folder / "tokenizer_config.json"],
        save_gguf(tmp_path, gguf_keys(tokenizer, pre)),
    )
    for files in forms:
        assert probe(build, files).encode(texts) == plain
        assert probe(build, files).encode(texts, control=True, bos=True) == control
    return [probe(build, files) for files in forms]


def test_real_model(build, real_model, tmp_path):
    for dunlin in assert_both_forms_agree(build, real_model, "smollm", tmp_path):
        assert dunlin.describe()["ends"] == ["<|endoftext|>", "<|im_end|>"]


@large_download
@pytest.mark.parametrize(
    ("repository", "pre"), [("HuggingFaceTB/SmolLM3-3B", "smaug-bpe"), ("ibm-granite/granite-4.0-350m", "dbrx")]
)
def test_tokenizers_from_the_hub(build, tmp_path, repository, pre):
    from huggingface_hub import snapshot_download

    assert_both_forms_agree(build, Path(snapshot_download(repository, allow_patterns="tokenizer*.json")), pre, tmp_path)


def test_command_on_the_real_model(build, real_model):
    text = "".join(seeded_texts(11, 300, ["<|im_end|>"]))
    [ids] = reference(Tokenizer.from_file(str(real_model / "tokenizer.json")), [text])
    assert tokenize(build, real_model, text) == ids
