"""Small random models give the logits of `transformers`: every architecture, form, tier and size of chunk.

A seeded sample of the combinations runs by default, and all of them with DUNLIN_TEST_FULL=1.
"""

import copy
import functools
import itertools
import os
import random

import gguf
import models
import numpy as np
import pytest
import torch
from runners import TIERS, dunlin_logits

# Bounds on the error of the worst position, as a share of the spread of its logits. Rounding to f16 costs 0.02% and
# rounding to int8 in blocks of 32 costs 0.5%, at each of some twenty operands; softmax amplifies a few of them.
F16_BOUND, INT8_BOUND = 0.005, 0.06

LENGTH = 75
NARROW = [name for name in models.CONFIGS if not name.endswith("wide")]
WIDE = [name for name in models.CONFIGS if name.endswith("wide")]
FLOAT_FORMS = {"safetensors": ("f32", "bf16-sharded"), "gguf": ("gguf-floats", "gguf-split")}
MIXED_FORMS = ("gguf-mixed", "gguf-mixed-split")
CHUNKS = (None, 13, 1)


def error(actual, expected):
    assert actual.shape == expected.shape and np.isfinite(actual).all()
    return np.max(np.sqrt(np.mean((actual - expected) ** 2, axis=1)) / expected.std(axis=1))


def cases(*groups, each):
    """Each (model, form) of each group with each way to run; or a sample that gives each group `each` of them.

    The sample deals from shuffled decks, so that every tier meets every size of chunk before any pair repeats.
    """
    ways = list(itertools.product(TIERS, CHUNKS))
    if os.environ.get("DUNLIN_TEST_FULL") == "1":
        chosen = itertools.product(itertools.chain(*groups), ways, (False, True))
    else:
        deck = itertools.cycle(random.Random(len(groups)).sample(ways, len(ways)))
        stored = [group[(i // 2 + turn) % len(group)] for i, group in enumerate(groups) for turn in range(each)]
        chosen = [(case, next(deck), i % 4 == 1) for i, case in enumerate(stored)]
    for case, (tier, chunk), checks in chosen:
        options = ["--tier", tier, *(["--chunk", chunk] if chunk else []), *["--checks"] * checks]
        yield pytest.param(*case, options, id="-".join(str(word).lstrip("-") for word in [*case, *options[1:]]))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    @functools.cache
    def write(name, form, **changes):
        return models.write(models.make(name, **changes), form, tmp_path_factory.mktemp(name))

    return write


def check(build, path, reference, length, options, bound):
    ids = models.token_ids(reference, length)
    worst = error(dunlin_logits(build, path, ids, *options), models.logits(reference, ids))
    print(f"error {worst:.5f}")
    assert worst < bound


FLOAT_GROUPS = [[(name, form) for form in forms] for name in NARROW for forms in FLOAT_FORMS.values()]


@pytest.mark.parametrize("name, form, options", list(cases(*FLOAT_GROUPS, each=1)))
def test_float_weights(build, stored, name, form, options):
    check(build, *stored(name, form), LENGTH, options, F16_BOUND)


SWITCH_GROUPS = [
    [(name, form, length) for form in ("f32", "gguf-floats")]
    for length in (models.SWITCH, models.SWITCH + 1)
    for name in ("phi3.5", "phi4-mini")
]


@pytest.mark.parametrize("name, form, length, options", list(cases(*SWITCH_GROUPS, each=2)))
def test_longrope_on_each_side_of_its_switch(build, stored, name, form, length, options):
    check(build, *stored(name, form), length, options, F16_BOUND)


QUANTIZED_GROUPS = [[(name, form)] for name in WIDE for form in MIXED_FORMS]
QUANTIZED_GROUPS += [[(name, f"gguf-{kind}") for name in WIDE] for kind in models.BLOCKS]


@pytest.mark.parametrize("name, form, options", list(cases(*QUANTIZED_GROUPS, each=1)))
def test_quantized_weights(build, stored, name, form, options):
    check(build, *stored(name, form), LENGTH, options, INT8_BOUND)


def rounded(model, kind, chosen):
    model, kind = copy.deepcopy(model), gguf.GGMLQuantizationType[kind.upper()]
    for key, weight in model.named_parameters():
        if weight.ndim == 2 and chosen(key):
            weight.data = torch.tensor(gguf.dequantize(gguf.quantize(weight.numpy(), kind), kind))
    return model


AT_LOAD_GROUPS = [[(name, kind) for name in ("qwen2", "phi4-mini")] for kind in ("q4_0", "q8_0")]


@pytest.mark.parametrize("name, kind, options", list(cases(*AT_LOAD_GROUPS, each=2)))
def test_quantizing_at_load(build, tmp_path, name, kind, options):
    # The embedding and the head are stored already rounded, so the engine is free to keep them at more bits.
    model = rounded(models.make(name), kind, lambda key: ".layers." not in key)
    models.write_safetensors(model, tmp_path)
    check(build, tmp_path, rounded(model, kind, lambda key: True), LENGTH, [*options, "--quant", kind], INT8_BOUND)


def test_one_token(build, stored):
    check(build, *stored("qwen3", "f32"), 1, [], F16_BOUND)


# ---- The references themselves ----


@pytest.mark.parametrize(
    "name, form, changes",
    [(name, "gguf-split", {}) for name in NARROW]
    + [(name, "gguf-split", {"original_max_position_embeddings": 256}) for name in ("phi3.5", "phi4-mini")]
    + [(name, form, {}) for name in WIDE for form in MIXED_FORMS],
)
def test_llama_cpp_reads_the_gguf_files_as_transformers_does(llama_cpp, stored, name, form, changes):
    path, reference = stored(name, form, **changes)
    ids = models.token_ids(reference, LENGTH)
    worst = error(llama_cpp.logits(path, ids), models.logits(reference, ids))
    print(f"error {worst:.5f}")
    assert worst < (INT8_BOUND if form in MIXED_FORMS else F16_BOUND)


@pytest.mark.parametrize("name", NARROW)
def test_a_mistake_would_show(name):
    model = models.make(name)
    ids = models.token_ids(model, LENGTH)
    expected = models.logits(model, ids)
    plain = {"rope_type": "default", "rope_theta": 10000.0}
    for change in ({"rope_parameters": plain}, {"rms_norm_eps": 1e-6}):
        assert error(models.logits(models.make(name, **change), ids), expected) > 10 * F16_BOUND
    for key, weight in model.named_parameters():
        if weight.ndim == 1:
            weight.data = weight.flip(0)
            assert error(models.logits(model, ids), expected) > 2 * F16_BOUND, key
            weight.data = weight.flip(0)
