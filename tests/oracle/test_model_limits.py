"""Models and engines at each limit of docs/limits.md work, and those past it are refused, under caps on time and memory."""

import json
import os
import re
import struct

import pytest
from caps import caps
from file_kit import outline, shapes_of, write_holes
from runners import attempt
from server_kit import Server, assert_error, byte_tokenizer

import onnx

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
def dunlin(build, quick_compiles):
    """What the program prints if it `works`, and otherwise its complaint."""

    def run(*words, works):
        done = attempt(*caps(10, 512), build / "dunlin", *words)
        assert done.returncode == (0 if works else 1), done.stderr
        return done.stdout if works else done.stderr

    return run


@pytest.fixture
def info(dunlin):
    """`dunlin info` takes a model through the loader and the pass that counts GPU memory."""
    return lambda path, works, *options: dunlin("info", path, *options, works=works)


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
    ends = {"embed_tokens": [config["vocab_size"], width], "norm": [width]}
    return {f"{name}.weight": shape for name, shape in (layers | ends).items()}


def write_folder(folder, config, tensors=None, **options):
    (folder / "config.json").write_text(json.dumps(config))
    write_holes(folder / "model.safetensors", shapes(config) if tensors is None else tensors, **options)
    return folder


# ---- Sizes ----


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


@pytest.mark.parametrize(
    "name, key, most, past",
    [
        ("qwen3.5", "linear_key_head_dim", 256, 272),
        ("qwen3.5", "linear_value_head_dim", 256, 272),
        ("qwen3.5", "linear_conv_kernel_dim", 8, 9),
        ("lfm2", "conv_L_cache", 8, 9),
    ],
)
def test_recurrent_sizes(info, tmp_path, name, key, most, past):
    def folder(size):
        model = outline(name, **{key: size})
        return write_folder(tmp_path, model.config.to_dict(), shapes_of(model))

    assert "weights" in info(folder(most), True)
    assert f"to {most}" in info(folder(past), False)


@pytest.mark.parametrize("name, key", [("llama3", "head_dim"), ("qwen3.5", "linear_value_head_dim")])
def test_heads_are_multiples_of_16(info, tmp_path, name, key):
    model = outline(name, **{key: 40})
    assert "multiple of 16" in info(write_folder(tmp_path, model.config.to_dict(), shapes_of(model)), False)


# ---- Files ----


def test_settings(info, tmp_path):
    config = DENSE | dict.fromkeys(range(4096 - len(DENSE)))
    assert "weights" in info(write_folder(tmp_path, config), True)
    assert "more than 4096 settings" in info(write_folder(tmp_path, config | {"one more": 0}), False)


def test_the_largest_json_file(info, tmp_path):
    (write_folder(tmp_path, DENSE) / "config.json").write_text(json.dumps(DENSE).ljust(100 * MIB))
    assert "weights" in info(tmp_path, True)
    (tmp_path / "config.json").unlink()


def test_too_many_tensors(info, tmp_path):
    assert "more than 262144 tensors" in info(write_folder(tmp_path, DENSE, dict.fromkeys(range(262145), ())), False)


def test_tensors_that_overlap(info, tmp_path):
    assert "overlap" in info(write_folder(tmp_path, DENSE, gap=-2), False)


@pytest.mark.parametrize("count", [512, 513])
def test_files(info, tmp_path, count):
    config = DENSE | {"num_hidden_layers": 60}
    tensors = list(shapes(config).items())
    for i in range(count):
        write_holes(tmp_path / f"{i}.safetensors", dict(tensors[i::count]))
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


def graph(**fields):
    """Protobuf joins the graphs of files that are joined."""
    return onnx.ModelProto(graph=fields).SerializeToString()


def values(count):
    return graph(node=[{"output": map(str, range(count))}])


@pytest.mark.parametrize(
    "make, most, says",
    [
        (values, 1 << 20, "more than 1048576 values"),
        (lambda count: graph(node=[{"output": ["a"], "input": [""] * count}]), 16, "more than 16 inputs"),
        (lambda count: graph(node=[{"output": ["a"], "attribute": [{}] * count}]), 32, "more than 32 attributes"),
        (lambda size: graph(node=[{"output": ["a" * size]}]), 1024, "a name is"),
    ],
)
def test_onnx_graphs(info, tmp_path, make, most, says):
    """One within the limits is read to its end, and only then found to be no decoder."""
    (tmp_path / "config.json").write_text(json.dumps(DENSE))
    for size, words in (most, "no output named logits"), (most + 1, says):
        (tmp_path / "a.onnx").write_bytes(make(size))
        assert words in info(tmp_path / "a.onnx", False)


def test_an_onnx_graph_that_is_large_only_in_memory(info, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(DENSE))
    (tmp_path / "a.onnx").write_bytes(graph(node=[{}] * 1000) * 5000)
    assert "larger than 100 MiB" in info(tmp_path / "a.onnx", False)


# ---- Engines ----

ENDLESS = DENSE | {"max_position_embeddings": 1 << 30}


def test_context(info, tmp_path):
    for config, most in (DENSE, 64), (ENDLESS, 1 << 24):
        assert f"for {most} tokens" in info(write_folder(tmp_path, config), True, "--context", most)
        assert f"more than the model's {most}" in info(tmp_path, False, "--context", most + 1)


@pytest.mark.parametrize("rotary, most", [(0.25, 1 << 21), (1, 1 << 20)], ids=["keys", "rotary table"])
def test_what_must_fit_one_buffer(info, tmp_path, rotary, most):
    sizes = {
        "hidden_size": 1024,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "max_position_embeddings": 1 << 24,
    }
    model = outline("phi3-window", **sizes, sliding_window=None, rope_parameters={"partial_rotary_factor": rotary})
    write_folder(tmp_path, model.config.to_dict(), shapes_of(model))
    assert f"for {most} tokens" in info(tmp_path, True, "--context", most)
    assert "limit of 2147" in info(tmp_path, False, "--context", most + 1)


def test_a_step_past_the_limit_is_lowered(dunlin, info, tmp_path):
    def scratch(chunk):
        return float(re.search(r"scratch (\S+)", info(tmp_path, True, "--context", 20000, "--chunk", chunk))[1])

    write_folder(tmp_path, ENDLESS)
    assert scratch(8000) < scratch(8192) == scratch(20000)
    prompt = "--ids", ",".join("1" * 8193)
    assert dunlin("run", tmp_path, *prompt, "-n", 1, "--chunk", 20000, "--tier", "subgroup", works=True) == "0\n"


def test_the_most_that_a_server_takes_at_once(build, dunlin, tmp_path):
    byte_tokenizer(write_folder(tmp_path, ENDLESS | {"vocab_size": 5000}))
    assert "the 128 that can run together" in dunlin("serve", tmp_path, "--port", 0, "--parallel", 129, works=False)

    def biased(count):
        return {"prompt": "a", "n": 128, "max_tokens": 1, "logit_bias": dict.fromkeys(range(count), 1), "logprobs": 20}

    with Server(build, tmp_path, "--parallel", 128, "--chunk", 128, caps=caps(60, 1024)) as server:
        assert len(json.loads(server.post("/v1/completions", biased(4096)).text)["choices"]) == 128
        assert_error(server.post("/v1/completions", biased(4097)), 400, "more than 4096")
        assert_error(server.post("/v1/completions", biased(1) | {"logprobs": 21}), 400, "to 20")
        assert len(json.loads(server.post("/v1/embeddings", {"input": ["a"] * 2048}).text)["data"]) == 2048
        assert_error(server.post("/v1/embeddings", {"input": ["a"] * 2049}), 400, "limit is 2048")
