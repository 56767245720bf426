"""Programs of the Operator API: replay with new lengths, scratch, lengths that lie, and what is refused."""

import numpy as np
import pytest
from caps import caps
from operator_cases import Cases
from operators_kit import Case, Device, Refusal, assert_close, described, unbound
from runners import ARGUMENT, GPU, MEMORY, UNSUPPORTED, run

F32, F16 = np.float32, np.float16
FIRST, SECOND, THIRD = -1, -2, -3  # DUNLIN_LENGTH


def refusal(device, do, **fields):
    with pytest.raises(Refusal) as caught:
        device.number(do, **fields)
    return caught.value.status, str(caught.value)


def varying(node, **axes):
    """Makes lengths of some axes: inputs={index: {axis: length}}, and outputs likewise."""
    for side, tensors in axes.items():
        for index, lengths in tensors.items():
            for axis, length in lengths.items():
                node[side][index]["dims"][axis] = length
    return node


def test_a_layer_replays_with_new_lengths(devices):
    """An embedding that shares the head's weights, a norm, QKV, attention on a cache in place, and the head."""
    device, c = devices("auto", "borrowed"), Cases(1, F32)
    width, words, room, longest = 64, 72, 96, 20
    head, qkv = c.matmul((1,), width, words, 4, 32, True), c.matmul((1,), width, 2 * width, 4, 32, bias=True)
    table = [head.inputs[1].reshape(words, -1), None, *head.inputs[2:4]]
    gains, rotary = c.normal(width), c.tables(room, 8)
    gather = {"block_size": 32}
    attention = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}

    def rows(columns):
        return device.tensor(np.zeros((1, longest, columns), F32), [1, FIRST, columns], blank=True)

    def node(op, attributes, inputs, outputs, weights=0):
        return {"op": op, "attributes": attributes, "inputs": inputs, "outputs": outputs, "weights": weights}

    def matmul(case, weights, source, result):
        bias = {} if case.inputs[5] is None else device.tensor(case.inputs[5])
        return node(case.op, case.attributes, [source, *map(described, case.inputs[1:5]), bias], [result], weights)

    device.number("force", shard_rows=32)
    shared = device.prepare(head)
    device.number("force")
    ids = device.tensor(np.zeros((1, longest), np.int64), [1, FIRST])
    embedded, normed, packed, attended, logits = map(rows, (width, width, 2 * width, width, words))
    caches = [device.tensor(np.zeros((1, 2, room, 16), F32), blank=True) for _ in range(2)]
    last, total = (device.tensor(np.zeros(1, np.int32)) for _ in range(2))
    nodes = [
        node(
            "GatherBlockQuantized", gather, [described(table[0]), ids, *map(described, table[2:])], [embedded], shared
        ),
        node("SimplifiedLayerNormalization", {}, [embedded, device.tensor(gains)], [normed]),
        matmul(qkv, device.prepare(qkv), normed, packed),
        node(
            "GroupQueryAttention",
            attention,
            [packed, {}, {}, *caches, last, total, *map(device.tensor, rotary)],
            [attended, *caches],
        ),
        matmul(head, shared, attended, logits),
    ]
    program = device.number("record", nodes=nodes, lengths=[longest])

    past = [np.zeros((1, 2, 0, 16), F32)] * 2
    for length in (20, 1, 3, 17, 20, 5, 1):
        table[1] = c.random.integers(-words, words + 3, (1, length))
        end = np.array([past[0].shape[2] + length], np.int32)
        x = Case("GatherBlockQuantized", gather, table).solved().outputs
        x = Case("SimplifiedLayerNormalization", {}, [*x, gains]).solved().outputs
        x = Case(qkv.op, qkv.attributes, [*x, *qkv.inputs[1:]]).solved().outputs
        step = Case("GroupQueryAttention", attention, [*x, None, None, *past, end - 1, end, *rotary])
        x, *past = step.solved((True,) * 3).outputs
        (expected,) = Case(head.op, head.attributes, [x, *head.inputs[1:]]).solved().outputs

        for tensor, array in ((ids, table[1]), (last, end - 1), (total, end)):
            device.write(tensor, array.tobytes())
        device.number("run", program=program, lengths=[length])
        first = device.read(logits, expected)
        assert_close(first, expected)
        device.number("run", program=program, lengths=[length])
        assert device.read(logits, expected).tobytes() == first.tobytes()

    assert refusal(device, "run", program=program, lengths=[21]) == (
        ARGUMENT,
        "length 0 is 21, above its longest of 20",
    )
    device.number("clear")


def replay(device, node, program, case, lengths):
    for tensor, array in zip(node["inputs"], case.inputs, strict=True):
        if array is not None:
            device.write(tensor, array.tobytes())
    device.number("run", program=program, lengths=lengths)
    for tensor, expected in zip(node["outputs"], case.outputs, strict=True):
        assert_close(device.read(tensor, expected), expected)


def test_attention_replays_with_a_growing_past(devices):
    device, c = devices(), Cases(2, F32)

    def case(length, past):
        return c.multi_head(16, length, past=past, present=(True, True), unidirectional=1, mask=2, scores=(1, 2))

    inputs = {i: {1: FIRST} for i in range(3)} | {
        4: {1: THIRD},
        5: {2: FIRST, 3: THIRD},
        6: {2: SECOND},
        7: {2: SECOND},
    }
    node = varying(device.bind(case(40, 200)), inputs=inputs, outputs={0: {1: FIRST}, 1: {2: THIRD}, 2: {2: THIRD}})
    program = device.number("record", nodes=[node], lengths=[40, 200, 240])
    for length, past in ((40, 200), (1, 0), (33, 0), (1, 199), (2, 63)):
        replay(device, node, program, case(length, past), [length, past, length + past])
    status, message = refusal(device, "run", program=program, lengths=[2, 3, 4])
    assert status == ARGUMENT and "present_key must have the shape [2, 2, 5, 16], not [2, 2, 4, 16]" in message
    device.number("clear")


def test_paged_attention_replays_and_survives_lengths_that_lie(devices):
    device = devices("auto", "fast")  # with no bounds checks
    cases = [
        Cases(i, F32).paged(16, 8, runs, spare)
        for i, (runs, spare) in enumerate([([(9, 30), (3, 20), (0, 9)], 0), ([(39, 1), (0, 0), (7, 1)], 1)])
    ]
    node = varying(device.bind(cases[0]), inputs={i: {0: FIRST} for i in range(3)}, outputs={0: {0: FIRST}})
    program = device.number("record", nodes=[node], lengths=[59])
    random = np.random.default_rng(0)
    for case in cases:
        replay(device, node, program, case, [len(case.inputs[0])])
        for _ in range(10):
            for i in (5, 6, 7):
                lies = random.choice([-(2**31), -1, 0, 3, 14, 15, 40, 70, 2**31 - 1], case.inputs[i].shape)
                device.write(node["inputs"][i], lies.astype(np.int32).tobytes())
            device.number("run", program=program)
            for tensor, like in zip(node["outputs"], cases[0].outputs, strict=True):
                assert np.isfinite(device.read(tensor, like, guarded=True)).all()
    device.number("clear")


@pytest.mark.parametrize("lie", [-(2**31), 33, 2**31 - 1])
def test_grouped_attention_survives_lengths_that_lie(devices, lie):
    case = Cases(3, F32).grouped(16, 1, [4, 9], 32, pairs=8, ids=True, scores=(1, 1))
    case.inputs[3:5] = [np.nan_to_num(cache) for cache in case.inputs[3:5]]
    for i in (5, 6, 9):
        case.inputs[i][...] = lie
    assert all(np.isfinite(output).all() for output in devices("auto", "fast").run(case))


def test_a_device_has_the_tier_that_was_asked_for_or_that_its_host_allows(devices):
    assert devices("baseline").text("tier") == devices("auto", "borrowed").text("tier") == "baseline"
    assert devices("subgroup", "fast").text("tier") == "subgroup"


def test_a_row_that_sees_no_key_is_zero(devices):
    case = Cases(4, F32).multi_head(16, 3, 5, scores=(2, 2))
    case.inputs[5][1, :, 2], case.outputs[0][1, 2] = -np.inf, 0
    devices().check(case)


def test_nodes_share_scratch_and_a_yes_holds(devices):
    device = devices("baseline")
    node = unbound(Cases(5, F16).grouped(64, 2, [3], 8))
    varying(node, inputs={0: {1: FIRST}, 1: {1: FIRST}, 2: {1: FIRST}, 3: {2: SECOND}, 4: {2: SECOND}})
    varying(node, outputs={0: {1: FIRST}, 1: {2: SECOND}, 2: {2: SECOND}})
    one = device.number("query", nodes=[node], lengths=[512, 32768])
    assert 2 * 2 * 32768 * 64 * 2 < one < 20e6  # a copy of the cache, and a little more
    assert device.number("query", nodes=[node] * 32, lengths=[512, 32768]) == one + 31 * 256

    # What would fail at some length is refused beforehand.
    status, message = refusal(device, "query", nodes=[node], lengths=[512, 1 << 20])
    assert status == MEMORY and "past_key needs a binding of 268435456 bytes" in message


def test_nodes_at_each_limit_and_past_it(build):
    def attention(head_size, tokens):
        node = unbound(Cases(5, F16).multi_head(head_size, 2, 3))
        return {"nodes": [varying(node, inputs={0: {1: FIRST}}, outputs={0: {1: FIRST}})], "lengths": [tokens]}

    def product(columns):
        return {"nodes": [unbound(Cases(5, F16).matmul((1,), columns, 1, 4, 16))]}

    device = Device(build, "baseline", "checked", caps(10, 512))
    for at, past, words in [
        (attention(512, 1), attention(513, 1), "above 512"),
        (attention(16, 65535 // 2), attention(16, 65536 // 2), "65535 tokens"),  # in each of two sequences
        (product(1 << 19), product((1 << 19) + 16), "above 524288"),
    ]:
        assert device.number("query", **at) > 0
        status, message = refusal(device, "query", **past)
        assert status == UNSUPPORTED and words in message
    device.close()


SOUND = {
    "norm": lambda c: c.skip_norm((1, 2, 8)),
    "rotary": lambda c: c.rotary((1, 2, 8), 4),
    "gather": lambda c: c.gather("uint8", (4, 32), 16, np.array([1])),
    "matmul": lambda c: c.matmul((2,), 32, 8, 4, 16),
    "multi_head": lambda c: c.multi_head(8, 2, past=3, present=(True, True)),
    "grouped": lambda c: c.grouped(8, 2, [3]),
    "paged": lambda c: c.paged(8, 4, [(3, 2)]),
}


def tensor(dtype, *dims):
    return described(np.zeros(0, dtype), dims)


REFUSED = [  # a sound node, where it is changed and to what, and the answer
    ("norm", "op", "LayerNormalization", UNSUPPORTED, "the operator LayerNormalization is not supported"),
    ("norm", ("attributes", "axis"), 1, UNSUPPORTED, "the attribute axis is not supported"),
    ("norm", ("attributes", "epsilon"), float("nan"), ARGUMENT, "epsilon must be a finite f32"),
    ("norm", ("outputs", 1), tensor(F32, 1, 2, 1), UNSUPPORTED, "the output mean is not supported"),
    ("norm", ("inputs", 4), tensor(F32, 8), UNSUPPORTED, "input 4 is not supported"),
    ("norm", ("inputs", 2), {}, ARGUMENT, "the input gamma is missing"),
    ("norm", ("inputs", 2), tensor(F16, 8), UNSUPPORTED, "gamma must be f32, not f16"),
    ("norm", ("inputs", 2), tensor(np.float64, 8), UNSUPPORTED, "gamma: ONNX's type 11 is not supported"),
    ("norm", ("inputs", 1), tensor(F32, 1, 3, 8), ARGUMENT, "skip must have the shape [1, 2, 8], not [1, 3, 8]"),
    ("norm", ("inputs", 0), tensor(F32, 1, 2, FIRST), UNSUPPORTED, "axis 2 of input cannot be a length that varies"),
    ("norm", ("inputs", 0), tensor(F32, 1, SECOND, 8), ARGUMENT, "input uses length 1, but there are 1"),
    ("norm", ("inputs", 0), tensor(F32, 65536, 65536, 8), UNSUPPORTED, "input has 2^31 elements or more"),
    ("rotary", ("attributes", "scale"), 2.0, UNSUPPORTED, "scale = 2 is not supported"),
    ("rotary", ("attributes", "is_packed_batching"), 1, UNSUPPORTED, "is_packed_batching = 1"),
    ("rotary", ("attributes", "num_heads"), 2, ARGUMENT, "cos_cache has 4 pairs, too many for a head of 4"),
    ("gather", ("attributes", "gather_axis"), 1, UNSUPPORTED, "gather_axis"),
    ("gather", ("attributes", "quantize_axis"), 2, ARGUMENT, "quantize_axis = 2 is no axis of data"),
    ("matmul", ("attributes", "bits"), 3, UNSUPPORTED, "bits must be 2, 4 or 8, not 3"),
    ("matmul", ("attributes", "block_size"), 24, UNSUPPORTED, "block_size must be a power of two"),
    ("matmul", ("attributes", "N"), 9, ARGUMENT, "B must have 144 elements, not 128"),
    ("matmul", ("attributes", "K"), 0.5, ARGUMENT, "K must be a 32-bit integer"),
    ("matmul", ("inputs", 3), tensor(F32, 8, 2), UNSUPPORTED, "zero_points must be uint8, not f32"),
    ("matmul", ("inputs", 4), tensor(np.int32, 32), UNSUPPORTED, "the input g_idx is not supported"),
    ("multi_head", ("inputs", 8), tensor(np.int32, 1), UNSUPPORTED, "the input past_sequence_length is not supported"),
    ("multi_head", ("inputs", 5), tensor(F32, 1, 1, 2, 4), ARGUMENT, "attention_bias covers 4 keys, not 5"),
    ("multi_head", ("inputs", 4), tensor(np.int32, 8), ARGUMENT, "key_padding_mask must have the shape [2], not [8]"),
    ("multi_head", ("attributes", "num_heads"), 3, ARGUMENT, "query's 16 channels are not 3 whole heads"),
    ("grouped", ("attributes", "kv_num_heads"), 3, ARGUMENT, "no positive multiple of kv_num_heads = 3"),
    ("grouped", ("attributes", "kv_cache_bit_width"), 4, UNSUPPORTED, "kv_cache_bit_width is not supported"),
    ("grouped", ("attributes", "local_window_size"), 0, UNSUPPORTED, "local_window_size"),
    ("grouped", ("attributes", "do_rotary"), 1, ARGUMENT, "do_rotary needs cos_cache and sin_cache"),
    ("grouped", ("inputs", 7), tensor(F32, 8, 4), ARGUMENT, "cos_cache and sin_cache need do_rotary"),
    ("grouped", ("outputs", 3), tensor(F32, 1), UNSUPPORTED, "the output output_qk is not supported"),
    ("paged", ("inputs", 10), tensor(np.int32, 2), UNSUPPORTED, "the input slot_mapping is not supported"),
    ("paged", ("inputs", 5), tensor(np.int32, 1), ARGUMENT, "cumulative_sequence_length must have the shape [2]"),
]


@pytest.mark.parametrize(("sound", "where", "value", "status", "message"), REFUSED, ids=[row[-1] for row in REFUSED])
def test_refusals_name_their_cause(devices, sound, where, value, status, message):
    good, bad = (unbound(SOUND[sound](Cases(0, F32))) for _ in range(2))
    if isinstance(where, str):
        bad[where] = value
    else:
        side, key = where
        if side != "attributes":
            bad[side] += [{}] * (key + 1 - len(bad[side]))
        bad[side][key] = value
    answer = refusal(devices(), "query", nodes=[good, bad], lengths=[8])
    assert answer[0] == status and answer[1].startswith("node 1") and message in answer[1]


def test_changed_nodes_are_refused_or_run(devices):
    """Whatever the query accepts must compose, and nothing may crash on the way."""
    device, random, answers = devices(), np.random.default_rng(6), set()
    for make in SOUND.values():
        case = make(Cases(0, F32))
        for _ in range(150):
            node = unbound(case)
            for _ in range(random.integers(1, 3)):
                value = int(random.choice([FIRST, 0, 1, 2, 3, 16, 2**16, 2**31 - 1]))
                changed = random.choice([t for t in node["inputs"] + node["outputs"] if t])
                change = random.integers(4)
                if change == 0 and node["attributes"]:
                    node["attributes"][random.choice(list(node["attributes"]))] = value
                elif change == 1:
                    changed["dims"] = (changed["dims"] + [1, 1])[: random.integers(6)]
                elif change == 2:
                    changed["type"] = int(random.choice([0, 1, 2, 6, 10, 22]))
                elif changed["dims"]:
                    changed["dims"][random.integers(len(changed["dims"]))] = value
            try:
                device.text("compose", nodes=[node], lengths=[2])
                answers.add(0)
            except Refusal as refused:
                answers.add(refused.status)
    assert answers - {MEMORY} == {0, ARGUMENT, UNSUPPORTED}


def test_buffers_and_weights_are_checked(devices):
    device = devices("auto", "borrowed")
    case = Cases(7, F32).matmul((3,), 32, 8, 4, 16)
    node = device.bind(case)
    source, result = node["inputs"][0], node["outputs"][0]
    other = device.prepare(Cases(7, F32).matmul((3,), 32, 8, 4, 32))
    copy_only = device.number("create", bytes=1024, usage=4)
    for change, message in [
        ({"weights": 0}, "it needs weights that were prepared on this device"),
        ({"weights": other}, "its weights were prepared for another shape"),
        ({"outputs": [result | {"buffer": 0}]}, "Y has no buffer"),
        ({"outputs": [result | {"offset": 128}]}, "Y: its offset is no multiple of 256"),
        ({"outputs": [result | {"offset": 512}]}, "Y: 96 bytes from offset 512 do not fit its buffer of 360"),
        ({"outputs": [result | {"buffer": copy_only}]}, "Y: its buffer lacks the usage Storage"),
        ({"outputs": [result | {"buffer": source["buffer"], "offset": 0}]}, "Y and A cannot share a buffer"),
    ]:
        answer = refusal(device, "record", nodes=[node | change])
        assert answer[0] == ARGUMENT and message in answer[1]
    assert refusal(device, "prepare", nodes=[unbound(case)]) == (ARGUMENT, "B has no data")
    assert_close(device.results(node, case)[0], case.outputs[0])  # the device is as good as before
    device.number("clear")


def test_a_lost_device_is_an_error(build):
    device, case = Device(build, "baseline", "fast"), Cases(8, F32).matmul((1,), 32, 8, 4, 16)
    node = device.bind(case)
    program = device.number("record", nodes=[node])
    device.number("lose")
    for action in (
        lambda: device.read(node["outputs"][0], case.outputs[0]),
        lambda: device.number("run", program=program),
        lambda: device.number("record", nodes=[node]),
        lambda: device.prepare(case),
    ):
        with pytest.raises(Refusal, match="lost") as caught:
            action()
        assert caught.value.status == GPU
    device.close()


def test_the_example(build):
    if not (build / "operators").exists():
        pytest.skip("only the probe is built")
    assert run(build / "operators").stdout == "0 0\n64 32\n128 64\n"
