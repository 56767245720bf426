"""The Operator API gives the results of ONNX Runtime: on its public cases, and on seeded ones.

By default each case takes one path and one type, dealt so that all of them occur. DUNLIN_TEST_FULL=1 takes every one.
"""

import itertools
import zlib

import numpy as np
import pytest
from operator_cases import SEEDED, Cases
from operators_kit import BOUNDS, INT8_BOUND, public_cases
from runners import FULL

F32, F16 = np.float32, np.float16
PATHS = [("auto", "checked"), ("subgroup", "fast"), ("baseline", "checked"), ("auto", "borrowed"), ("auto", "fast")]
OPERATORS = {  # and how many public cases each has
    "GatherBlockQuantized": 4,
    "GroupQueryAttention": 17,
    "MatMulNBits": 23,
    "MultiHeadAttention": 18,
    "RotaryEmbedding": 12,
    "SimplifiedLayerNormalization": 1,
    "SkipSimplifiedLayerNormalization": 1,
}


@pytest.mark.parametrize("path", PATHS if FULL else PATHS[:1], ids="-".join)
@pytest.mark.parametrize("op", OPERATORS)
def test_public_cases(devices, test_data, op, path):
    cases = [(name, case) for name, case in public_cases(test_data / "onnx-operators") if case.op == op]
    assert len(cases) == OPERATORS[op]
    device = devices(*path)
    forced = device.variants(32, F32).values() if FULL and "Attention" in op and path == PATHS[0] else []
    for variant, (name, case) in itertools.product([0, *forced], cases):
        for actual, expected in zip(device.run(case, variant), case.outputs, strict=True):
            assert np.all(np.abs(actual - expected) <= np.maximum(1e-3, 1e-5 * np.abs(expected))), (name, variant)


WAYS = list(itertools.product(PATHS, (F16, F32)))


def seeded_ways():
    # Steps of 3 visit all ten ways, and alternate the types.
    for i, name in enumerate(SEEDED):
        for path, dtype in WAYS if FULL else [WAYS[3 * i % len(WAYS)]]:
            yield pytest.param(name, path, dtype, id="-".join([name, *path, dtype.__name__]))


@pytest.mark.parametrize(("name", "path", "dtype"), list(seeded_ways()))
def test_seeded_cases(devices, name, path, dtype):
    case = SEEDED[name](Cases(zlib.crc32(name.encode()), dtype))
    devices(*path).check(case, INT8_BOUND if case.attributes.get("accuracy_level") == 4 else None)


# The public cases' rules about past and present. One case's sizes pass a page, a tile and a split.
RULES = {
    "past and present": lambda c, size: c.multi_head(size, 35, past=170, present=(True, True), unidirectional=1),
    "past with no present": lambda c, size: c.multi_head(size, 3, past=4, unidirectional=1),
    "past with one present": lambda c, size: c.multi_head(size, 1, past=65, present=(False, True), unidirectional=1),
    "empty past": lambda c, size: c.multi_head(size, 2, past=0, present=(True, True), unidirectional=1),
    "grouped past with no present": lambda c, size: c.grouped(size, 9, [64], present=(False, False)),
    "grouped past and present": lambda c, size: c.grouped(size, 1, [130, 3]),
    "grouped in place": lambda c, size: c.grouped(size, 18, [50], 80),
}


@pytest.mark.parametrize(
    ("size", "dtype"), list(itertools.product((64, 128), (F16, F32))) if FULL else [(64, F16), (128, F32)]
)
def test_rules_in_each_variant(devices, size, dtype):
    device = devices()
    variants = list(device.variants(size, dtype).values())
    assert variants
    first, *others = (rule(Cases(size, dtype), size) for rule in RULES.values())
    pairs = itertools.product(variants, [first, *others])
    if not FULL:  # f16 takes the variants that f32 cannot, and each type half of the other rules
        own = [v for v in variants if dtype == F32 or v not in device.variants(size, F32).values()] or variants[-1:]
        pairs = [(v, first) for v in own] + [(own[-1], case) for case in others[int(dtype == F32) :: 2]]
    for variant, case in pairs:
        device.check(case, variant=variant)


@pytest.mark.parametrize(
    ("name", "dtype"), [("cross attention", F16), ("grouped prompt", F32), ("grouped window", F16), ("paged", F32)]
)
def test_features_with_a_row_for_each_thread(devices, name, dtype):
    variant = devices().variants(32, dtype)["attention/rows 64x16 over 64 shuffling"]
    devices().check(SEEDED[name](Cases(9, dtype)), variant=variant)


def test_a_bias_may_be_wider_than_the_keys(devices):
    case = Cases(1, F32).multi_head(16, 3, 5, past=4, scores=(2, 2))
    case.inputs[5] = np.pad(case.inputs[5], [(0, 0)] * 3 + [(0, 4)], constant_values=np.nan)
    devices().check(case)


def test_a_prompt_may_be_padded_on_the_right(devices):
    case = Cases(2, F32).grouped(16, 6, [0, 0])
    case.inputs[5][1] = 2
    case = case.solved((True, True, True))
    output, *present = devices().run(case)
    assert np.isfinite(output).all()
    for actual, expected in zip(
        [output[0], output[1, :3], *present],
        [case.outputs[0][0], case.outputs[0][1, :3], *case.outputs[1:]],
        strict=True,
    ):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=BOUNDS[output.dtype], equal_nan=False)


def test_shards(devices):
    devices().check(Cases(3, F32).matmul((2,), 64, 75, 4, 32, True), shard_rows=32)
    devices().check(Cases(4, F32).grouped(16, 6, [3]), shard_rows=1)


def test_more_rows_than_a_dispatch_has_workgroups(devices):
    devices().check(Cases(5, F32).norm((65600, 2)))
    if FULL:
        devices().check(Cases(6, F32).matmul((65600,), 16, 3, 4, 16))


@pytest.mark.skipif(not FULL, reason="slow without a GPU")
def test_large_weights_and_a_long_cache(devices):
    devices().check(Cases(7, F16).matmul((1,), 4096, 4500, 8, 128, True))  # more than one piece of an upload
    devices().check(Cases(8, F16).grouped(64, 1, [32767], 32768, heads=(2, 1)))
