"""On the real model, dunlin's distributions stay close to those of `transformers` in f32. Run with -s for figures.

By default a sample of the combinations runs on the start of the text, and with DUNLIN_TEST_FULL=1 all on the whole.
The caches always get the whole text, since on its start alone chance outweighs their differences.
"""

import functools
import itertools
import re

import models
import pytest
import torch
import transformers
from measures import mean_kl, perplexity
from runners import FULL, HERE, KV_TYPES, ROOT, TIERS, dunlin_logits, run

CACHE = ROOT / ".deps/models"
LENGTH, SLOW_LENGTH = (None, None) if FULL else (64, 16)  # tokens; lavapipe is slow on matrices and in decode
WAYS = {tier: ("--tier", tier) for tier in TIERS} | {"decode": ("--chunk", 1)}
SAMPLE = [("Q4_0", "subgroup"), ("Q4_0", "matrix"), ("Q4_K_M", "baseline"), ("Q4_K_M", "decode")]
MARGIN = 1.25  # over llama.cpp's KL


@pytest.fixture(scope="module")
def model(real_model):
    return transformers.AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32).requires_grad_(False)


@pytest.fixture(scope="module")
def all_ids(real_model):
    text = (HERE / "accuracy.txt").read_text()
    return transformers.AutoTokenizer.from_pretrained(real_model)(text)["input_ids"]


@pytest.fixture(scope="module")
def ids(all_ids):
    return all_ids[:LENGTH]


@pytest.fixture(scope="module")
def gguf_file(real_model, model, llama_cpp):
    """The model in F16, or in one of llama-quantize's forms."""

    def made(kind):
        path = CACHE / real_model.name / f"{kind}.gguf"  # the folder is named for the commit
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            part = path.with_suffix(".part")
            if kind == "F16":
                models.write_gguf(model, part, (kind,))
            else:
                llama_cpp.quantize(made("F16"), part, kind)
            part.rename(path)
        return path

    return made


@pytest.fixture(scope="module")
def reference(model, ids, gguf_file):
    """The logits in f32 of the model's own weights, or of those of a quantized file."""
    return functools.cache(
        lambda kind=None: models.logits(models.read_gguf(model, [gguf_file(kind)]) if kind else model, ids)
    )


def length(way):
    return SLOW_LENGTH if way in ("matrix", "decode") else LENGTH


# ---- Weights ----


@pytest.mark.parametrize("tier", TIERS)
def test_float_weights(build, real_model, ids, reference, tier):
    ids = ids[: length(tier)]
    kl = mean_kl(reference()[: len(ids)], dunlin_logits(build, real_model, ids, *WAYS[tier]))
    print(f"BF16, {tier}, {len(ids)} tokens: KL {kl:.2e}")
    assert kl < 0.001


@pytest.mark.parametrize("kind, way", list(itertools.product(("Q4_0", "Q4_K_M"), WAYS)) if FULL else SAMPLE)
def test_quantized_weights(build, ids, gguf_file, reference, llama_cpp, kind, way):
    path, ids = gguf_file(kind), ids[: length(way)]
    exact = reference(kind)[: len(ids)]
    ours = mean_kl(exact, dunlin_logits(build, path, ids, *WAYS[way]))
    theirs = mean_kl(exact, llama_cpp.logits(path, ids, 1 if way == "decode" else None))
    print(f"{kind}, {way}, {len(ids)} tokens: KL {ours:.2e}, llama.cpp {theirs:.2e}")
    assert theirs < 0.02, "llama.cpp reads the file differently, so it is no measure"
    assert ours <= MARGIN * theirs


# ---- KV caches ----


def scored(name, exact, logits, ids):
    kl = mean_kl(exact, logits)
    print(f"{name}, {len(ids)} tokens: KL {kl:.2e}, perplexity {perplexity(logits, ids):.2f}", end=" ")
    print(f"against {perplexity(exact, ids):.2f} in f32")
    return kl


@pytest.fixture(scope="module")
def exact(model, all_ids):
    return models.logits(model, all_ids)


@pytest.fixture(scope="module")
def cache_kl(build, real_model, all_ids, exact):
    @functools.cache
    def measure(kind):
        options = [*WAYS["subgroup"], "--kv", kind]
        info = run(build / "dunlin", "info", real_model, *options, "--context", 8192).stdout
        size = float(re.search(r"cache ([\d.]+)", info)[1]) * 1e3 / 8192
        logits = dunlin_logits(build, real_model, all_ids, *options)
        return scored(f"{kind} cache of {size:.1f} kB a token", exact, logits, all_ids)

    return measure


@pytest.mark.parametrize("kind", ["q8_0", "q4_0"])
def test_cache_types(all_ids, gguf_file, exact, llama_cpp, cache_kl, kind):
    logits = llama_cpp.logits(gguf_file("F16"), all_ids, kv=kind)
    theirs = scored(f"llama.cpp's {kind} cache", exact, logits, all_ids)
    assert theirs < 0.1, "llama.cpp reads the file differently, so it is no measure"
    assert cache_kl(kind) <= theirs


@pytest.mark.skipif(not FULL, reason="DUNLIN_TEST_FULL is not 1")
def test_more_bits_in_the_cache_are_closer(cache_kl):
    closest, *others = sorted(KV_TYPES, key=cache_kl)
    assert closest == "f16" and set(others[:2]) == {"q8_0", "int8"}
