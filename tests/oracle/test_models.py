"""Small random models give the logits of `transformers`: every architecture, form, tier, chunk and cache.

A seeded sample of the combinations runs by default, and all of them with DUNLIN_TEST_FULL=1.
"""

import copy
import functools
import itertools
import random

import models
import pytest
from measures import F16_BOUND, INT8_BOUND, relative_rms, worst_error
from models import LENGTH
from runners import CHUNKS, FULL, KV_TYPES, TIERS, dunlin_logits

NARROW = [name for name in models.CONFIGS if not name.endswith("wide")]
WIDE = [name for name in models.CONFIGS if name.endswith("wide")]
FLOAT_FORMS = (("f32", "bf16-sharded"), ("gguf-floats", "gguf-split"))
MIXED_FORMS = ("gguf-mixed", "gguf-mixed-split", "gguf-mixed-small")


def cases(*groups, chunks=CHUNKS):
    """Each case of each group with each way to run; or a sample of one case from each group, in one way.

    Lavapipe is slow to compile the matrix tier, so a sample has it once in prefill and once in decode, and a sample of
    two not at all. The other ways are dealt from a shuffled deck.
    """
    ways = list(itertools.product(TIERS, chunks))
    if FULL:
        chosen = itertools.product(itertools.chain(*groups), ways, (False, True))
    else:
        quick = [(tier, chunk) for tier, chunk in ways if tier != "matrix"]
        random.Random(len(groups)).shuffle(quick)
        deck = itertools.chain([("matrix", None), ("matrix", 1)] * (len(groups) > 2), itertools.cycle(quick))
        chosen = [(group[i // 2 % len(group)], next(deck), i % 4 == 2) for i, group in enumerate(groups)]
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
    worst = worst_error(dunlin_logits(build, path, ids, *options), models.logits(reference, ids))
    print(f"error {worst:.5f}")
    assert worst < bound


# Each architecture has a group for folders and one for GGUF, and its models take turns to be the first in those.
ARCHITECTURES = [("llama3", "llama-biased"), ("mistral",), ("phi3.5", "phi4-mini"), ("qwen2",), ("qwen3",)]
FLOAT_GROUPS = [
    [(name, form) for name in names[::order] for form in forms]
    for names in ARCHITECTURES
    for order, forms in zip((1, -1), FLOAT_FORMS, strict=True)
]


@pytest.mark.parametrize("name, form, options", list(cases(*FLOAT_GROUPS)))
def test_float_weights(build, stored, name, form, options):
    check(build, *stored(name, form), LENGTH, options, F16_BOUND)


SWITCH_GROUPS = [
    [(name, form, length) for form in ("f32", "gguf-floats")[::order] for name in ("phi3.5", "phi4-mini")[::order]]
    for order, length in ((1, models.SWITCH), (-1, models.SWITCH + 1))
]


@pytest.mark.parametrize("name, form, length, options", list(cases(*SWITCH_GROUPS)))
def test_longrope_on_each_side_of_its_switch(build, stored, name, form, length, options):
    check(build, *stored(name, form), length, options, F16_BOUND)


QUANTIZED_FORMS = (*MIXED_FORMS, *(f"gguf-{kind}" for kind in models.BLOCKS))
QUANTIZED_GROUPS = [[(name, form) for name in WIDE] for form in QUANTIZED_FORMS]


@pytest.mark.parametrize("name, form, options", list(cases(*QUANTIZED_GROUPS)))
def test_quantized_weights(build, stored, name, form, options):
    check(build, *stored(name, form), LENGTH, options, INT8_BOUND)


def rounded(model, kind, chosen):
    model = copy.deepcopy(model)
    for key, weight in model.named_parameters():
        if weight.ndim == 2 and chosen(key):
            weight.data = models.rounded(weight, kind)
    return model


AT_LOAD_GROUPS = [[("phi4-mini", "q4_0"), ("qwen2", "q4_0")], [("qwen2", "q8_0"), ("phi4-mini", "q8_0")]]


@pytest.mark.parametrize("name, kind, options", list(cases(*AT_LOAD_GROUPS)))
def test_quantizing_at_load(build, tmp_path, name, kind, options):
    # The embedding and the head are stored already rounded, so the engine is free to keep them at more bits.
    model = rounded(models.make(name), kind, lambda key: ".layers." not in key)
    models.write_safetensors(model, tmp_path)
    check(build, tmp_path, rounded(model, kind, lambda key: True), LENGTH, [*options, "--quant", kind], INT8_BOUND)


# The GGUF type of as many bits, whose error a cache type must come near. Scales for a whole head cost about a fifth more.
LIKE = {"f16": "F16", "q8_0": "Q8_0", "int8": "Q8_0", "q4_0": "Q4_0", "turbo4": "Q4_0"}
HEADS = ("llama3", "llama-biased", "mistral", "qwen3")  # of 64, 80, 96 and 128 channels


def cache_groups():
    """Every pairing of types; or a sample with each type for keys and for values, and one group for each way to run."""
    pairings = list(itertools.product(KV_TYPES, repeat=2))
    if not FULL:
        order = random.Random(1).sample(KV_TYPES, len(KV_TYPES))
        pairings = [*zip(order, order[1:] + order[:1], strict=True), ("q8_0", "q8_0")]
    return [[(name, *pairing)] for name, pairing in zip(itertools.cycle(HEADS), pairings)]


@pytest.mark.parametrize("name, keys, values, options", list(cases(*cache_groups(), chunks=(None, 1))))
def test_cache_types(build, stored, name, keys, values, options):
    path, reference = stored(name, "f32")
    ids = models.token_ids(reference, LENGTH)
    exact = models.logits(reference, ids)
    like = relative_rms(exact, models.logits(reference, ids, cache=models.RoundingCache(LIKE[keys], LIKE[values])))
    ours = relative_rms(exact, dunlin_logits(build, path, ids, *options, "--kv", f"{keys},{values}"))
    print(f"mean error {ours.mean():.5f} and {like.mean():.5f}, worst {ours.max():.5f} and {like.max():.5f}")
    assert 0.5 * like.mean() < ours.mean() < 1.5 * like.mean() + F16_BOUND / 2
    assert ours.max() < 2 * like.max() + F16_BOUND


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
    worst = worst_error(llama_cpp.logits(path, ids), models.logits(reference, ids))
    print(f"error {worst:.5f}")
    assert worst < (INT8_BOUND if form in MIXED_FORMS else F16_BOUND)


@pytest.mark.parametrize("name", NARROW)
def test_a_mistake_would_show(name):
    model = models.make(name)
    ids = models.token_ids(model, LENGTH)
    expected = models.logits(model, ids)
    plain = {"rope_type": "default", "rope_theta": 10000.0}
    for change in ({"rope_parameters": plain}, {"rms_norm_eps": 1e-6}):
        assert worst_error(models.logits(models.make(name, **change), ids), expected) > 10 * F16_BOUND
    for key, weight in model.named_parameters():
        if weight.ndim == 1:
            weight.data = weight.flip(0)
            assert worst_error(models.logits(model, ids), expected) > 2 * F16_BOUND, key
            weight.data = weight.flip(0)
