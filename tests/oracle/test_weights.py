"""What the uploader puts on the GPU, against the `gguf` package's dequantization and numpy's views."""

import json
import subprocess
from types import SimpleNamespace

import gguf
import models
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from measures import F16_BOUND, relative_rms
from runners import dunlin_logits

# Where a block has f16 factors.
FACTORS = {"Q4_0": [0], "Q4_1": [0, 2], "Q5_0": [0], "Q5_1": [0, 2], "Q8_0": [0], "Q2_K": [80, 82], "Q3_K": [108]}
FACTORS |= {"Q4_K": [0, 2], "Q5_K": [0, 2], "Q6_K": [208], "IQ4_NL": [0], "IQ4_XS": [0], "MXFP4": []}


@pytest.fixture
def random():
    return np.random.default_rng(7)


@pytest.fixture
def upload(build, tmp_path, quick_compiles):
    """Tensors start at byte 1 of their file, so that nothing is aligned."""

    def run(data, rows, uploads, **job):
        (tmp_path / "file").write_bytes(b"?" + data)
        job = {"rows": rows, "uploads": [{"offset": 1} | each for each in uploads], "batch_bytes": 1 << 20} | job
        done = subprocess.run(
            [build / "tests/weights_probe", tmp_path / "file"],
            input=json.dumps(job).encode(),
            capture_output=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr.decode()
        out = np.frombuffer(done.stdout, np.float32)
        if job.get("reference"):
            return out.reshape(rows, -1)
        counts = dict(zip(("reads", "bytes", "dispatches", "size"), out[-4:], strict=True))
        return SimpleNamespace(values=out[:-8].reshape(-(-rows // 32) * 32, -1), lengths=out[-8:-6], **counts)

    return run


def random_blocks(random, name, rows, cols):
    block, size = gguf.GGML_QUANT_SIZES[Type[name]]
    blocks = random.integers(0, 256, (rows * cols // block, size), np.uint8)
    for at in FACTORS[name]:
        blocks[:, at : at + 2] = random.normal(0, 0.1, (len(blocks), 1)).astype(np.float16).view(np.uint8)
    if name == "MXFP4":
        blocks[:, 0] = random.integers(70, 170, len(blocks))  # far past the range of f16
    return blocks.reshape(rows, -1)


def assert_holds(got, expected):
    """In the corner of its padding, which is zeros."""
    rows, cols = expected.shape
    np.testing.assert_array_equal(got.values[:rows, :cols], expected)
    assert not got.values[rows:].any()


def panels(gate, up):
    padded = [np.pad(each, ((0, -len(each) % 16), (0, 0))) for each in (gate, up)]
    return np.stack([each.reshape(-1, 16, each.shape[1]) for each in padded], 1).reshape(-1, gate.shape[1])


def gate_and_up(tensor):
    view = {"group": 1, "period": 2, "alternate": 1}
    return [tensor | view | {"phase": i, "first_row": 16 * i, "length_slot": i} for i in (0, 1)]


@pytest.mark.parametrize("name", FACTORS)
def test_a_type_has_the_values_that_gguf_reads(upload, random, name):
    blocks = random_blocks(random, name, 61, 768)
    expected = gguf.dequantize(blocks, Type[name])
    uploads = [{"type": name, "rows": 61, "cols": 768}]
    got = upload(blocks.tobytes(), 61, uploads)
    rounding = 2e-7 * np.abs(expected).max() * (len(FACTORS[name]) == 2)  # where an offset is added
    for values in got.values[:61], upload(blocks.tobytes(), 61, uploads, reference=1):
        np.testing.assert_allclose(values, expected, rtol=0, atol=rounding, equal_nan=False)
    assert not got.values[61:].any()
    assert got.size <= 1.04 * 64 * blocks.shape[1]


@pytest.mark.parametrize("vector", [0, 1])
def test_alternating_heads_are_parted_and_get_their_rotary_pairs_joined(upload, random, vector):
    heads = random.normal(size=(6, 2, 32, 1 if vector else 41)).astype(np.float16)
    shape = {"rows": 1, "cols": 384} if vector else {"rows": 384, "cols": 41}
    tensor = {"type": "F16", "group": 32, "period": 64, "head_size": 32} | shape
    uploads = [tensor | {"half_rotary": 4}, tensor | {"phase": 32, "first_row": 192}]
    got = upload(heads.tobytes(), 384, uploads, vector=vector, batch_bytes=300 if vector else 9000, shard_rows=128)
    queries = heads[:, 0, [0, 4, 1, 5, 2, 6, 3, 7, *range(8, 32)]]
    assert_holds(got, np.concatenate([queries, heads[:, 1]]).reshape(384, -1))


def test_a_piece_can_start_within_a_group(upload, random):
    rows = random.normal(size=(3, 70, 33)).astype(np.float32)
    tensor = {"type": "F32", "rows": 210, "cols": 33, "phase": 10, "group": 50, "period": 70}
    assert_holds(upload(rows.tobytes(), 150, [tensor], batch_bytes=5000), rows[:, 10:60].reshape(150, 33))


def test_vectors_alternate_and_gain_one(upload, random):
    values = random.normal(size=(3, 40, 2)).astype(np.float32)
    tensor = {"type": "F32", "rows": 3, "cols": 80, "first": 80, "count": 80, "plus_one": 1}
    got = upload(values.tobytes(), 96, gate_and_up(tensor), vector=1)
    assert_holds(got, panels(values[1, :, :1] + 1, values[1, :, 1:] + 1))


@pytest.mark.parametrize("quant, batch_bytes", [("F32", 1 << 20), ("F32", 12000), ("Q8_0", 12000)])
def test_a_transposed_matrix_is_turned(upload, random, quant, batch_bytes):
    stored = random.integers(-127, 128, (96, 140)).astype(np.float16)
    stored[::32] = 127  # Q8_0 then has a scale of one
    tensor = {"type": "F16", "rows": 140, "cols": 96, "column_step": 140}
    got = upload(stored.tobytes(), 160, gate_and_up(tensor), quant=quant, batch_bytes=batch_bytes, shard_rows=64)
    parts = stored.T[0::2].astype(np.float32), stored.T[1::2].astype(np.float32)
    assert_holds(got, panels(*parts))
    longest = np.array([(part**2).sum(1).max() for part in parts])
    assert (longest <= got.lengths).all() and (got.lengths <= 1.5 * longest).all()
    assert got.bytes <= stored.nbytes * (1 if stored.nbytes < batch_bytes else 2)  # views share what fits a batch


def test_mxfp4_with_its_scales_apart(upload, random):
    blocks = random_blocks(random, "MXFP4", 2 * 80, 96)
    expected = gguf.dequantize(blocks, Type.MXFP4)[80:]
    blocks = blocks.reshape(-1, 17)
    codes = np.concatenate([blocks[:, 1:] & 15, blocks[:, 1:] >> 4], 1)
    codes = codes[:, 0::2] | codes[:, 1::2] << 4
    tensor = {"type": "MXFP4", "rows": 160, "cols": 96, "first": 80, "count": 80, "scales": 1 + codes.size}
    tensor |= {"bits": 4, "block": 32, "scale_bytes": 1}
    got = upload(codes.tobytes() + blocks[:, 0].tobytes(), 96, gate_and_up(tensor))
    assert_holds(got, panels(expected[0::2], expected[1::2]))
    assert (got.reads, got.bytes) == (2, 80 * 3 * 17)


def test_small_uploads_share_reads_and_a_dispatch(upload, random):
    blocks = random_blocks(random, "Q4_0", 3 * 600, 32)
    tensor = {"type": "Q4_0", "rows": 3 * 600, "cols": 32, "count": 3}
    got = upload(blocks.tobytes(), 16 * 600, [tensor | {"first": 3 * i, "first_row": 16 * i} for i in range(600)])
    expected = np.pad(gguf.dequantize(blocks, Type.Q4_0).reshape(600, 3, 32), ((0, 0), (0, 13), (0, 0)))
    assert_holds(got, expected.reshape(-1, 32))
    assert (got.reads, got.bytes, got.dispatches) == (3, blocks.size, 1)


def test_llama_cpp_mixes_iq4_xs_with_other_types(build, llama_cpp, tmp_path):
    sizes = {"hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 4, "num_hidden_layers": 1}
    model, path = models.make("llama-wide", **sizes), tmp_path / "mixed.gguf"
    llama_cpp.quantize(*models.write_gguf(model, tmp_path / "floats.gguf"), path, "IQ4_XS")
    assert {tensor.tensor_type for tensor in gguf.GGUFReader(path).tensors} > {Type.F32, Type.IQ4_XS}
    ids = models.token_ids(model, 3)
    actual = dunlin_logits(build, path, ids, "--tier", "baseline", "--chunk", 1)
    assert relative_rms(models.logits(models.read_gguf(model, [path]), ids), actual).max() < F16_BOUND
