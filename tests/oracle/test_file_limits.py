"""Model files at each limit of docs/limits.md load, and those past it are refused, under caps on time and memory."""

import json
import math
import os
import struct
import subprocess

import pytest

MIB = 1 << 20
DENSE = {
    "model_type": "llama",
    "num_hidden_layers": 1,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_attention_heads": 1,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "vocab_size": 32,
    "max_position_embeddings": 64,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
}
ROUTED = DENSE | {"model_type": "qwen3_moe", "num_experts": 1, "num_experts_per_tok": 1, "moe_intermediate_size": 32}


@pytest.fixture
def info(build):
    """What `dunlin info` says of a model: that takes it through the loader and the pass that counts GPU memory."""

    def run(path, loads):
        command = ["prlimit", "--cpu=10", f"--data={512 * MIB}", "--core=0", build / "dunlin", "info", path]
        env = os.environ | {"LP_NUM_THREADS": "0"}  # their stacks would count
        done = subprocess.run(command, capture_output=True, text=True, check=False, env=env)
        assert done.returncode == (0 if loads else 1), done.stderr
        return done.stdout if loads else done.stderr

    return run


def shapes(config):
    width, size = config["hidden_size"], config["head_dim"]
    q, kv = config["num_attention_heads"] * size, config["num_key_value_heads"] * size
    layer = {f"self_attn.{name}_proj": [rows, width] for name, rows in {"q": q, "k": kv, "v": kv}.items()}
    layer |= {"self_attn.o_proj": [width, q], "input_layernorm": [width], "post_attention_layernorm": [width]}
    blocks, ffn = ["mlp"], config["intermediate_size"]
    if "num_experts" in config:
        blocks = [f"mlp.experts.{i}" for i in range(config["num_experts"])]
        layer |= {"mlp.gate": [len(blocks), width], "self_attn.q_norm": [size], "self_attn.k_norm": [size]}
    for block in blocks:
        layer |= {f"{block}.gate_proj": [ffn, width], f"{block}.up_proj": [ffn, width]}
        layer[f"{block}.down_proj"] = [width, ffn]
    layers = {f"layers.{i}.{name}": layer[name] for i in range(config["num_hidden_layers"]) for name in layer}
    return layers | {"embed_tokens": [config["vocab_size"], width], "norm": [width]}


def write_safetensors(path, tensors, gap=0):
    """The data is a hole in the file."""
    header, end = {}, 0
    for name, shape in tensors.items():
        start = max(end + gap, 0)
        end = start + 2 * math.prod(shape)
        header[f"{name}.weight"] = {"dtype": "F16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text)
    os.truncate(path, 8 + len(text) + end)


def write_folder(folder, config, tensors=None, **options):
    (folder / "config.json").write_text(json.dumps(config))
    write_safetensors(folder / "model.safetensors", shapes(config) if tensors is None else tensors, **options)
    return folder


@pytest.mark.parametrize(
    "config, key, most",
    [
        (DENSE, "num_hidden_layers", 1024),
        (DENSE, "hidden_size", 65536),
        (DENSE, "intermediate_size", 262144),
        (DENSE, "num_attention_heads", 1024),
        (DENSE, "head_dim", 512),
        (DENSE, "vocab_size", 4194304),
        (ROUTED, "num_experts", 1024),
        (ROUTED | {"num_experts": 64}, "num_experts_per_tok", 32),
        (ROUTED | {"num_hidden_layers": 512}, "num_experts", 128),  # 200,000 tensors: the largest models have 37,000
    ],
)
def test_sizes(info, tmp_path, config, key, most):
    assert "weights" in info(write_folder(tmp_path, config | {key: most}), True)
    assert str(most) in info(write_folder(tmp_path, config | {key: most + 1}, shapes(config)), False)


def test_too_many_tensors(info, tmp_path):
    assert "more than 262144 tensors" in info(write_folder(tmp_path, DENSE, dict.fromkeys(range(262145), ())), False)


def test_tensors_that_overlap(info, tmp_path):
    assert "overlap" in info(write_folder(tmp_path, DENSE, gap=-2), False)


@pytest.mark.parametrize("count", [512, 513])
def test_files(info, tmp_path, count):
    config = DENSE | {"num_hidden_layers": 60}
    tensors = list(shapes(config).items())
    for i in range(count):
        write_safetensors(tmp_path / f"{i}.safetensors", dict(tensors[i::count]))
    index = {"weight_map": {name: f"{i % count}.safetensors" for i, (name, _) in enumerate(tensors)}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert ("weights" if count == 512 else "more than 512 files") in info(tmp_path, count == 512)


def gguf_start(tensors, keys):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys)


def gguf_key(name, kind):
    return struct.pack("<Q", len(name)) + name + struct.pack("<I", kind)


TEXTS = gguf_start(0, 1) + gguf_key(b"k", 9) + struct.pack("<I", 8)  # an array of strings, short of its count
KEYS = gguf_start(0, 65536) + b"".join(gguf_key(b"%d" % i, 0) + b"\0" for i in range(65536))
HEADERS = {
    "the header claims 65537 keys": ("a.gguf", gguf_start(0, 65537)),
    "and 262145 tensors": ("a.gguf", gguf_start(262145, 0)),
    "neither tensors nor a vocabulary": ("a.gguf", KEYS),
    "key k is given twice": ("a.gguf", gguf_start(0, 2) + (gguf_key(b"k", 0) + b"\0") * 2),
    "the header is larger than 100 MiB": ("a.gguf", TEXTS + struct.pack("<Q", 1 << 60)),
    "the file is larger than 100 MiB": ("config.json", b"{"),
    "not a safetensors file": ("model.safetensors", struct.pack("<Q", 100 * MIB + 1)),
}


@pytest.mark.parametrize("says", HEADERS)
def test_headers(info, tmp_path, says):
    name, start = HEADERS[says]
    (write_folder(tmp_path, DENSE) / name).write_bytes(start)
    os.truncate(tmp_path / name, 1 << 32)
    assert says in info(tmp_path / name if name.endswith(".gguf") else tmp_path, False)
