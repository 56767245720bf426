"""The Operator API gives the results of ONNX Runtime: on its public cases, and on seeded ones.

By default each case takes one path and one type, dealt so that all of them occur. DUNLIN_TEST_FULL=1 takes every one.
"""

import itertools
import zlib

import numpy as np
import pytest
from operator_cases import Cases
from operators_kit import BOUNDS, FULL, INT8_BOUND, devices, public_cases  # noqa: F401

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
def test_public_cases(devices, test_data, op, path):  # noqa: F811
    cases = [(name, case) for name, case in public_cases(test_data / "onnx-operators") if case.op == op]
    assert len(cases) == OPERATORS[op]
    device = devices(*path)
    forced = device.variants(32, F32).values() if FULL and "Attention" in op and path == PATHS[0] else []
    for variant, (name, case) in itertools.product([0, *forced], cases):
        for actual, expected in zip(device.run(case, variant), case.outputs, strict=True):
            assert np.all(np.abs(actual - expected) <= np.maximum(1e-3, 1e-5 * np.abs(expected))), (name, variant)


def ids(*values, dtype=np.int64):
    return np.array(values, dtype)


SEEDED = {
    "norm with an outlier": lambda c: c.norm((3, 1000), outlier=800),
    "norm of odd rows, over two axes": lambda c: c.norm((5, 3, 7), axis=1),
    "skip norm with a bias": lambda c: c.skip_norm((2, 3, 257), bias=True),
    "skip norm with one skip for all": lambda c: c.skip_norm((3, 2, 64), skip=(2, 64)),
    "rotary on part of a head": lambda c: c.rotary((2, 5, 3 * 128), 48, num_heads=3, rotary_embedding_dim=96),
    "rotary interleaved from a start": lambda c: c.rotary((2, 3, 5, 16), 8, start=7, interleaved=1),
    "gather int4 across blocks": lambda c: c.gather("int4", (3, 37, 5), 16, ids(2, -1, 4), True, 4, 2, 1),
    "gather uint4 inside": lambda c: c.gather("uint4", (3, 5, 33), 32, ids([4], [0], dtype=np.int32), gather_axis=1),
    "gather 2 bits": lambda c: c.gather("uint8", (9, 80), 16, ids(8, -9, 3), True, bits=2),
    "gather 4 bits": lambda c: c.gather("uint8", (9, 96), 32, ids([1, 2], [7, 7]), True),
    "gather 8 bits, and outside": lambda c: c.gather("uint8", (9, 2, 21), 16, ids(5, 9, -10, 1 << 32), bits=8),
    "matmul 2 bits": lambda c: c.matmul((2, 9), 100, 37, 2, 16, True, True),
    "matmul 2 bits, one row": lambda c: c.matmul((1,), 256, 33, 2, 64),
    "matmul 4 bits": lambda c: c.matmul((35,), 96, 70, 4, 32),
    "matmul 4 bits, large blocks": lambda c: c.matmul((3,), 700, 20, 4, 256, True),
    "matmul 4 bits, split columns": lambda c: c.matmul((7,), 2048, 9, 4, 128, bias=True),
    "matmul 8 bits": lambda c: c.matmul((17,), 75, 65, 8, 16, True),
    "matmul 8 bits, one row": lambda c: c.matmul((1,), 64, 16, 8, 32, bias=True),
    "matmul of large values": lambda c: c.matmul((6,), 32, 8, 4, 16, size=3000),
    "matmul on int8, one row": lambda c: c.matmul((1,), 160, 40, 4, 32, True, accuracy=4),
    "matmul on int8": lambda c: c.matmul((20,), 144, 40, 2, 16, accuracy=4),
    "cross attention": lambda c: c.multi_head(20, 5, 70, value_size=7, bias=True, mask=2, scale=0.3),
    "causal attention, packed": lambda c: c.multi_head(8, 40, form="qkv", unidirectional=1, bias=True, mask=1),
    "packed keys and values": lambda c: c.multi_head(
        16, 3, 9, form="kv", mask=3, scores=(1, 2), mask_filter_value=-3.0
    ),
    "ready-made keys and values": lambda c: c.multi_head(16, 2, 11, form="heads", bias=True, scores=(2, 1)),
    "grouped prompt": lambda c: c.grouped(
        32, 21, [0, 0], pairs=8, ids=True, packed=True, softcap=2.0, smooth_softmax=1
    ),
    "grouped window": lambda c: c.grouped(16, 40, [100], 160, local_window_size=33, sinks=True, heads=(6, 2)),
    "grouped decoding": lambda c: c.grouped(32, 1, [300, 5], 320, pairs=16, rotary_interleaved=1, ids=True, norms=True),
    "grouped with a bias": lambda c: c.grouped(24, 1, [7, 20], 32, scores=(2, 4), scale=0.5),
    "grouped both ways": lambda c: c.grouped(16, 19, [0], causal=0, heads=(2, 1)),
    "paged": lambda c: c.paged(32, 16, [(70, 1), (5, 0), (0, 37), (15, 2)], 3, pairs=16, local_window_size=50),
    "paged and packed": lambda c: c.paged(16, 3, [(4, 1), (200, 1)], packed=True, sinks=True, softcap=3.0),
}
WAYS = list(itertools.product(PATHS, (F16, F32)))


def seeded_ways():
    # Steps of 3 visit all ten ways, and alternate the types.
    for i, name in enumerate(SEEDED):
        for path, dtype in WAYS if FULL else [WAYS[3 * i % len(WAYS)]]:
            yield pytest.param(name, path, dtype, id="-".join([name, *path, dtype.__name__]))


@pytest.mark.parametrize(("name", "path", "dtype"), list(seeded_ways()))
def test_seeded_cases(devices, name, path, dtype):  # noqa: F811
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
def test_rules_in_each_variant(devices, size, dtype):  # noqa: F811
    device = devices()
    variants = list(device.variants(size, dtype).values())
    assert variants
    rules = [rule(Cases(size, dtype), size) for rule in RULES.values()]
    dealt = [*zip(variants, itertools.repeat(rules[0])), *zip(itertools.repeat(variants[-1]), rules[1:])]
    for variant, case in itertools.product(variants, rules) if FULL else dealt:
        device.check(case, variant=variant)


def test_a_bias_may_be_wider_than_the_keys(devices):  # noqa: F811
    case = Cases(1, F32).multi_head(16, 3, 5, past=4, scores=(2, 2))
    case.inputs[5] = np.pad(case.inputs[5], [(0, 0)] * 3 + [(0, 4)], constant_values=np.nan)
    devices().check(case)


def test_a_prompt_may_be_padded_on_the_right(devices):  # noqa: F811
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


def test_shards(devices):  # noqa: F811
    devices().check(Cases(3, F32).matmul((2,), 64, 75, 4, 32, True), shard_rows=32)
    devices().check(Cases(4, F32).grouped(16, 6, [3]), shard_rows=1)
