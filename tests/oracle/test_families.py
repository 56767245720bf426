"""Small random models with windows, recurrent layers, experts and the like give the logits of `transformers`.

A seeded sample of the combinations runs by default, and all of them with DUNLIN_TEST_FULL=1.
"""

import copy
import itertools
import json
import random

import conversion
import models
import numpy as np
import pytest
import torch
import transformers
from file_kit import make
from huggingface_hub import snapshot_download
from measures import F16_BOUND, INT8_BOUND, relative_rms, worst_error
from models import LENGTH
from runners import CHUNKS, FULL, HERE, TIERS, dunlin_logits, run

NAMES = [*models.FAMILIES, *models.FOLDER_FAMILIES]
pytestmark = pytest.mark.usefixtures("quick_compiles")


def ways(cases, chosen=()):
    """Each case with every tier, chunk and --checks; or with one way from a shuffled deck, or as `chosen` for it."""
    every = list(itertools.product(TIERS, CHUNKS, (False, True)))
    deck = [way for way in every if way[0] != "matrix"]  # which lavapipe is slow to compile
    random.Random(len(cases)).shuffle(deck)
    for case, dealt in zip(cases, itertools.cycle(deck)):
        for tier, chunk, checks in every if FULL else [dict(chosen).get(case[0], dealt)]:
            yield pytest.param(
                *case, tier, chunk, checks, id="-".join(map(str, [*case, tier, chunk, *["checks"] * checks]))
            )


def errors(build, path, reference, tier, chunk, checks, length=LENGTH):
    options = ["--tier", tier, *(["--chunk", chunk] if chunk else []), *["--checks"] * checks]
    ids = models.token_ids(reference, length)
    found = relative_rms(models.logits(reference, ids), dunlin_logits(build, path, ids, *options))
    print(f"error {np.median(found):.5f}, at worst {found.max():.5f}")
    return found


# ---- Logits ----

CHOSEN = {
    "qwen3.5-moe": ("matrix", 13, False),
    "gemma4-31b": ("subgroup", None, True),
    "gemma4": ("subgroup", 13, False),
    "gemma3": ("baseline", 1, False),
}


@pytest.mark.parametrize("name, tier, chunk, checks", list(ways([(name,) for name in NAMES], CHOSEN)))
def test_float_weights(build, tmp_path, name, tier, chunk, checks):
    # Forms of one type share their shaders.
    for form in ["f16", *["f16-fused"] * ("moe" in name), *["gguf-split"] * (name in models.FAMILIES)]:
        assert errors(build, *models.write(make(name), form, tmp_path / form), tier, chunk, checks).max() < F16_BOUND


@pytest.mark.parametrize("name", ["gemma4-31b", "qwen3.5-uneven"])
def test_long_after_the_window_and_many_chunks_of_a_delta_net(build, tmp_path, name):
    # In steps of 100, which start anywhere in a page. The window's pages are used again several times.
    found = errors(build, *models.write(make(name), "f16", tmp_path), "subgroup", 100, True, length=510)
    assert found.max() < F16_BOUND


@pytest.mark.skipif(not FULL, reason="a large model")
@pytest.mark.parametrize("chunk", [None, 1])
def test_per_layer_embeddings_past_one_binding(build, tmp_path, chunk):
    sizes = {"vocab_size": 70001, "vocab_size_per_layer_input": 70001, "hidden_size_per_layer_input": 256}
    path, reference = models.write(models.make("gemma4-31b", **sizes), "f32", tmp_path)
    assert reference.model.embed_tokens_per_layer.weight.nbytes > 128 << 20
    assert errors(build, path, reference, "baseline", chunk, True, length=20).max() < F16_BOUND


QUANTIZED = [("gpt-oss", "mxfp4"), ("qwen3.5-moe", "gguf-32s")]
if FULL:
    QUANTIZED = [("gpt-oss", "mxfp4"), ("gpt-oss", "gguf-mxfp4"), *((name, "gguf-32s") for name in models.FAMILIES)]


@pytest.mark.parametrize("name, form, tier, chunk, checks", list(ways(QUANTIZED)))
def test_quantized_weights(build, tmp_path, name, form, tier, chunk, checks):
    assert errors(build, *models.write(make(name), form, tmp_path), tier, chunk, checks).max() < INT8_BOUND


def past_f16(model, gain):
    """As in real Gemma models, large gains take the residual and the gated values past 65,504. Returns the peaks."""
    model, peaks = copy.deepcopy(model), {}
    for key, weight in model.named_parameters():
        weight *= gain if ".post_" in key else 400 if "pre_feedforward" in key else 1
    for name, module in (("residual", model.model.norm), ("gated", model.model.layers[0].mlp.down_proj)):
        module.register_forward_pre_hook(lambda _, given, name=name: peaks.update({name: given[0].abs().max()}))
    return model, peaks


LARGE = [(name, form) for name in ("gemma4-31b", "gemma3") for form in ("bf16-sharded", "gguf-32s")]


@pytest.mark.parametrize(
    "name, form, tier, chunk, checks", list(ways(LARGE if FULL else [("gemma4-31b", "f16")], CHOSEN))
)
def test_activations_past_the_range_of_f16(build, tmp_path, name, form, tier, chunk, checks):
    model, peaks = past_f16(make(name), 4e4 if form == "f16" else 8e4)  # which that form could not store
    found = errors(build, *models.write(model, form, tmp_path), tier, chunk, checks)
    assert min(peaks.values()) > 2 * 65504
    assert found.max() < (INT8_BOUND if form == "gguf-32s" else F16_BOUND)


# ---- Batches and second turns ----


@pytest.mark.parametrize(
    "name, tier, chunk, checks",
    list(ways([(name,) for name in ([*NAMES, "llama3", "qwen3"] if FULL else ("qwen3.5-moe", "gemma4-31b", "lfm2"))])),
)
def test_requests_together_get_what_each_gets_alone(build, tmp_path, name, tier, chunk, checks):
    path, model = models.write(make(name), "f16", tmp_path)
    first = [models.exchange(model, [], count) for count in (165, 3, 100)]
    prompt, reply = first[0]
    # The next turn of the first, that conversation with other last words, and a prompt again.
    second = [
        models.exchange(model, prompt + [id for id, _ in reply], 9),
        models.exchange(model, prompt[:158], 4),
        first[2],
    ]
    rounds = [[prompt for prompt, _ in each] for each in (first, second)]
    job = {"tier": tier, "chunk": chunk, "checks": checks, "tokens": len(reply), "rounds": rounds}
    lines = run(build / "tests" / "rounds_probe", path, input=json.dumps(job)).stdout.splitlines()
    for found, (_, reply), cached in zip(map(json.loads, lines), first + second, (0, 0, 0, 128, 128, 64), strict=True):
        np.testing.assert_allclose(found["reply"], reply, rtol=0, atol=2 * F16_BOUND, equal_nan=False)
        assert found["cached"] >= cached


# ---- Real checkpoints ----


def in_f32(folder):
    """Widens each layer only while it runs, to spare memory."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16, attn_implementation="eager")
    for part in (model.model.embed_tokens, model.model.norm, model.lm_head):
        part.float()
    for layer in model.model.layers:
        layer.register_forward_pre_hook(lambda layer, _: layer.float() and None)
        layer.register_forward_hook(lambda layer, *_: layer.bfloat16() and None)
    return model


@pytest.mark.skipif(not FULL, reason="a large download")
@pytest.mark.parametrize("name", ["ibm-granite/granite-4.0-350m", "HuggingFaceTB/SmolLM3-3B"])
def test_real_checkpoints(build, name):
    folder = snapshot_download(name, allow_patterns=["*.json", "*.safetensors"], ignore_patterns=["*/*"])
    ids = transformers.AutoTokenizer.from_pretrained(folder)((HERE / "accuracy.txt").read_text())["input_ids"][:32]
    worst = worst_error(dunlin_logits(build, folder, ids, "--tier", "subgroup"), models.logits(in_f32(folder), ids))
    print(f"error {worst:.5f}")
    assert worst < F16_BOUND


# ---- The references themselves ----


def as_llama_cpp_runs(name, model):
    """It rounds the ends of gpt-oss's YaRN blend, and ignores Phi-3's window."""
    changes = {"phi3-window": {"sliding_window": None}}.get(name, {})
    if name == "gpt-oss":
        changes = {"rope_parameters": model.config.rope_parameters | {"truncate": True}}
    changed = models.make(name, **changes)
    changed.load_state_dict(model.state_dict())
    return changed


@pytest.mark.parametrize("name", models.FAMILIES)
def test_llama_cpp_reads_the_gguf_files_as_transformers_does(llama_cpp, tmp_path, name):
    path, reference = models.write(make(name), "gguf-split", tmp_path)
    reference = as_llama_cpp_runs(name, reference)
    ids = models.token_ids(reference, LENGTH)
    assert worst_error(llama_cpp.logits(path, ids), models.logits(reference, ids)) < F16_BOUND


@pytest.mark.parametrize("name", NAMES if FULL else ["qwen3.5-moe", "gpt-oss", "gemma4-31b"])
def test_a_mistake_would_show(name):
    model = models.make(name)
    ids = models.token_ids(model, LENGTH)
    expected = models.logits(model, ids)
    for key, weight in conversion.weights(model):
        kept = weight.data
        weight.data = kept.flip(0) if len(kept) > 1 else -kept
        assert worst_error(models.logits(model, ids), expected) > 2 * F16_BOUND, key
        weight.data = kept
