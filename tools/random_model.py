#!/usr/bin/env python3
"""Writes a GGUF file with random weights in the shapes and types of a published model, for timing.

    tools/random_model.py NAME FILE [--layers N] [--vocabulary N]

dunlin and llama.cpp both load it. It has no tokenizer. Activations stay near 1, and a mixture uses all experts alike.
"""

import argparse
import functools
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

Shape = tuple[int, ...]  # outermost first
Setting = int | float | str | list[int] | list[bool]


@dataclass(frozen=True)
class Model:
    architecture: str
    layers: int
    width: int
    ffn: int  # in a mixture, of each expert
    heads: int
    kv_heads: int
    head_size: int
    rotary: int
    vocabulary: int
    tied: bool
    experts: int = 0
    base: Type = Type.Q4_0  # or Q4_K for the mix that is called Q4_K_M; or MXFP4, for experts among Q8_0


@dataclass
class Contents:
    """Settings less their architecture's prefix; the shapes of random tensors; and the values of the others."""

    settings: dict[str, Setting] = field(default_factory=dict)
    random: dict[str, Shape] = field(default_factory=dict)
    fixed: dict[str, NDArray[np.float32]] = field(default_factory=dict)

    def matrices(self, layer: int, **shapes: Shape) -> None:
        self.random |= {f"blk.{layer}.{name}.weight": shape for name, shape in shapes.items()}

    def vector(self, layer: int, name: str, shape: int | Shape, value: float) -> None:
        self.fixed[f"blk.{layer}.{name}"] = np.full(shape, value, np.float32)

    def norms(self, layer: int, size: int, *names: str) -> None:
        for name in names:
            self.vector(layer, f"{name}_norm.weight", size, 1)


# ---- Architectures ----


def add_attention(c: Contents, m: Model, i: int, gated: bool = False) -> None:
    q, kv = m.heads * m.head_size, (m.kv_heads * m.head_size, m.width)
    c.matrices(i, attn_q=(q * (1 + gated), m.width), attn_k=kv, attn_v=kv, attn_output=(m.width, q))


def add_feed_forward(c: Contents, m: Model, i: int) -> None:
    up, down = (m.ffn, m.width), (m.width, m.ffn)
    if not m.experts:
        c.matrices(i, ffn_gate=up, ffn_up=up, ffn_down=down)
        return
    ups, downs = (m.experts, *up), (m.experts, *down)
    c.matrices(i, ffn_gate_inp=(m.experts, m.width), ffn_gate_exps=ups, ffn_up_exps=ups, ffn_down_exps=downs)
    c.settings |= {"expert_count": m.experts, "expert_feed_forward_length": m.ffn}


def llama(c: Contents, m: Model) -> None:
    for i in range(m.layers):
        c.norms(i, m.width, "attn", "ffn")
        add_attention(c, m, i)
        add_feed_forward(c, m, i)


def phi3(c: Contents, m: Model) -> None:
    for i in range(m.layers):
        c.norms(i, m.width, "attn", "ffn")
        c.matrices(i, attn_qkv=(m.width + 2 * m.kv_heads * m.head_size, m.width), attn_output=(m.width, m.width))
        c.matrices(i, ffn_up=(2 * m.ffn, m.width), ffn_down=(m.width, m.ffn))


def qwen3moe(c: Contents, m: Model) -> None:
    llama(c, m)
    c.settings["expert_used_count"] = 8
    for i in range(m.layers):
        c.norms(i, m.head_size, "attn_q", "attn_k")


def gpt_oss(c: Contents, m: Model) -> None:
    c.settings |= {"expert_used_count": 4, "attention.sliding_window": 128, "rope.freq_base": 150000.0}
    c.settings |= {"rope.scaling.type": "yarn", "rope.scaling.factor": 32.0}
    c.settings["rope.scaling.original_context_length"] = 4096
    for i in range(m.layers):
        c.norms(i, m.width, "attn", "post_attention")
        c.vector(i, "attn_sinks.weight", m.heads, 1)
        add_attention(c, m, i)
        add_feed_forward(c, m, i)
    for name, shape in c.random.items():
        if name.startswith("blk."):
            c.fixed[name.replace(".weight", ".bias")] = np.zeros(shape[:-1], np.float32)


def qwen35(c: Contents, m: Model) -> None:
    key_heads, value_heads, size, taps = 16, 32, 128, 4
    values, channels = value_heads * size, (2 * key_heads + value_heads) * size
    c.settings |= {"ssm.group_count": key_heads, "ssm.time_step_rank": value_heads, "ssm.state_size": size}
    c.settings |= {"ssm.inner_size": values, "ssm.conv_kernel": taps, "rope.dimension_sections": [11, 11, 10, 0]}
    for i in range(m.layers):
        c.norms(i, m.width, "attn", "post_attention")
        add_feed_forward(c, m, i)
        if i % 4 == 3:
            c.norms(i, m.head_size, "attn_q", "attn_k")
            add_attention(c, m, i, gated=True)
            continue
        c.matrices(i, attn_qkv=(channels, m.width), attn_gate=(values, m.width), ssm_out=(m.width, values))
        c.matrices(i, ssm_alpha=(value_heads, m.width), ssm_beta=(value_heads, m.width), ssm_conv1d=(channels, taps))
        c.vector(i, "ssm_a", value_heads, -0.05)
        c.vector(i, "ssm_dt.bias", value_heads, 0)
        c.norms(i, size, "ssm")


def lfm2(c: Contents, m: Model) -> None:
    kv_heads, taps = [m.kv_heads * (i in (2, 5, 8, 10, 12, 14)) for i in range(m.layers)], 3
    c.settings |= {"attention.head_count_kv": kv_heads, "shortconv.l_cache": taps}
    c.fixed["token_embd_norm.weight"] = c.fixed.pop("output_norm.weight")
    conv = {"in_proj": (3 * m.width, m.width), "conv": (m.width, taps), "out_proj": (m.width, m.width)}
    for i in range(m.layers):
        c.norms(i, m.width, "attn", "ffn")
        add_feed_forward(c, m, i)
        if kv_heads[i]:
            c.norms(i, m.head_size, "attn_q", "attn_k")
            add_attention(c, m, i)
        else:
            c.matrices(i, **{f"shortconv.{name}": shape for name, shape in conv.items()})


def gemma4(c: Contents, m: Model) -> None:
    local, extra, slides = m.head_size // 2, 256, [i % 6 != 5 for i in range(m.layers)]
    cached = 6 * max(m.layers * 4 // 42, 1)  # 24 of the 42
    c.settings |= {"attention.sliding_window": 512, "attention.sliding_window_pattern": slides}
    c.settings |= {"attention.shared_kv_layers": m.layers - cached, "embedding_length_per_layer_input": extra}
    c.settings |= dict.fromkeys(("attention.key_length_swa", "attention.value_length_swa"), local)
    c.settings |= {"rope.dimension_count_swa": local, "rope.freq_base": 1e6, "final_logit_softcapping": 30.0}
    c.random["per_layer_token_embd.weight"] = (m.vocabulary, m.layers * extra)
    c.random["per_layer_model_proj.weight"] = (m.layers * extra, m.width)
    c.fixed["per_layer_proj_norm.weight"] = np.ones(extra, np.float32)
    c.fixed["rope_freqs.weight"] = np.where(np.arange(local) < local // 4, 1, 1e30).astype(np.float32)
    for i in range(m.layers):
        size = local if slides[i] else m.head_size
        c.norms(i, m.width, "attn", "post_attention", "ffn", "post_ffw", "post")
        c.norms(i, size, "attn_q")
        c.vector(i, "attn_k_norm.weight", size, size**-0.5)  # scores have no other scale
        c.vector(i, "layer_output_scale.weight", 1, 0.8)
        c.matrices(i, inp_gate=(extra, m.width), proj=(m.width, extra))
        add_attention(c, replace(m, head_size=size), i)
        add_feed_forward(c, m, i)


ARCHITECTURES: dict[str, Callable[[Contents, Model], None]] = {
    add.__name__.replace("_", "-"): add for add in (llama, phi3, qwen3moe, gpt_oss, qwen35, lfm2, gemma4)
}

SHAPES = {
    "phi4-mini": Model("phi3", 32, 3072, 8192, 24, 8, 128, 96, 200064, True),
    "phi3.5-mini": Model("phi3", 32, 3072, 8192, 32, 32, 96, 96, 32064, False),
    "llama3.2-1b": Model("llama", 16, 2048, 8192, 32, 8, 64, 64, 128256, True),
    "llama3.1-8b": Model("llama", 32, 4096, 14336, 32, 8, 128, 128, 128256, False),
    "qwen3.5-4b": Model("qwen35", 32, 2560, 9216, 16, 4, 256, 64, 248320, True),
    "gemma4-e4b": Model("gemma4", 42, 2560, 10240, 8, 2, 512, 512, 262144, True),
    "lfm2-1.2b": Model("lfm2", 16, 2048, 8192, 32, 8, 64, 64, 65536, True),
    "qwen3-30b-a3b": Model("qwen3moe", 48, 2048, 768, 32, 4, 128, 128, 151936, False, 128),
}
MODELS = {
    f"{name}.{mix}": replace(shape, base=base)
    for name, shape in SHAPES.items()
    for mix, base in (("q4_0", Type.Q4_0), ("q4_k_m", Type.Q4_K))
} | {"gpt-oss-20b.mxfp4": Model("gpt-oss", 24, 2880, 2880, 64, 8, 64, 64, 201088, False, 32, Type.MXFP4)}


def describe(m: Model) -> Contents:
    c = Contents()
    c.settings = {
        "vocab_size": m.vocabulary,
        "context_length": 32768,
        "block_count": m.layers,
        "embedding_length": m.width,
        "feed_forward_length": m.ffn,
        "attention.head_count": m.heads,
        "attention.head_count_kv": m.kv_heads,
        "attention.key_length": m.head_size,
        "attention.value_length": m.head_size,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.dimension_count": m.rotary,
    }
    c.random = dict.fromkeys(["token_embd.weight", *["output.weight"] * (not m.tied)], (m.vocabulary, m.width))
    c.fixed["output_norm.weight"] = np.ones(m.width, np.float32)
    ARCHITECTURES[m.architecture](c, m)
    return c


# ---- Types and values ----


def choose_types(m: Model, names: list[str]) -> dict[str, Type]:
    """The type that llama-quantize gives each random tensor."""
    types: dict[str, Type] = dict.fromkeys(names, Type.Q8_0 if m.base == Type.MXFP4 else m.base)

    def assign(kind: Type, *roles: str) -> None:
        types.update({name: kind for name in names if name.split(".")[-2] in roles})

    assign(Type.F32, "ffn_gate_inp", "ssm_conv1d", "conv")
    assign(Type.BF16, "per_layer_model_proj")
    if m.base == Type.MXFP4:
        assign(Type.MXFP4, "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps")
        return types
    assign(Type.Q6_K, *(("token_embd", "per_layer_token_embd") if m.tied else ("output",)))
    if m.base != Type.Q4_K:
        return types
    # Q4_K_M favours the first and last eighth of these, and every third one between.
    for roles in (("attn_v", "attn_qkv"), ("ffn_down", "ffn_down_exps")):
        group = [name for name in names if name.split(".")[-2] in roles]
        for i, name in enumerate(group):
            if (past := i - len(group) // 8) < 0 or i >= 7 * len(group) // 8 or past % 3 == 2:
                types[name] = Type.Q6_K
    if m.architecture == "phi3":  # its published files are from before that rule took in attn_qkv
        assign(Type.Q5_K, "attn_qkv")
    return types


# Where a block's f16 factors are, and the values that give random codes a mean of 0 and a variance of about 1.
FACTORS = {
    Type.Q4_0: (0, [0.217]),
    Type.Q8_0: (0, [0.0135]),
    Type.Q4_K: (0, [0.0038, 0.0285]),
    Type.Q5_K: (0, [0.0019, 0.0295]),
    Type.Q6_K: (208, [0.00073]),
}
POOL_VALUES = 16381 * 256  # a prime number of the largest blocks, so that no two rows of a matrix are soon alike


@functools.cache
def pool(kind: Type, spread: float) -> memoryview:
    """Random blocks, twice over. Tensors repeat them, each from a place of its own."""
    random, (values, size) = np.random.default_rng(0), gguf.GGML_QUANT_SIZES[kind]
    if values == 1:
        return memoryview(2 * gguf.quantize(random.normal(0, spread, POOL_VALUES).astype(np.float32), kind).tobytes())
    blocks = random.integers(256, size=(POOL_VALUES // values, size), dtype=np.uint8)
    if kind == Type.MXFP4:
        blocks[:, 0] = 127 + round(math.log2(spread / 2.93))
    else:
        at, factors = FACTORS[kind]
        signs = random.choice([-1, 1], (len(blocks), 1)) if len(factors) == 1 else 1
        blocks[:, at : at + 2 * len(factors)] = (signs * spread * np.array(factors)).astype(np.float16).view(np.uint8)
    return memoryview(2 * blocks.tobytes())


def spread_of(m: Model, name: str, shape: Shape) -> float:
    # What attention adds is much the same for all tokens, and would draw them all to the same experts.
    return 16 if m.experts and name == "token_embd.weight" else math.pow(shape[-1], -0.5)


def write(m: Model, path: Path) -> None:
    contents, partial = describe(m), path.with_suffix(".partial")
    types, random = choose_types(m, list(contents.random)), np.random.default_rng(0)
    header = gguf.GGUFWriter(partial, m.architecture)
    header.add_tokenizer_model("none")
    adders: dict[type, Callable[..., None]] = {int: header.add_uint32, float: header.add_float32}
    adders |= {str: header.add_string, list: header.add_array}
    for key, value in contents.settings.items():
        adders[type(value)](f"{m.architecture}.{key}", value)

    sources = []  # bytes to repeat, and up to how many
    for name, values in contents.fixed.items():
        header.add_tensor_info(name, values.shape, values.dtype, values.nbytes)
        sources.append((memoryview(values.tobytes()), values.nbytes))
    for name, shape in contents.random.items():
        kind, size = types[name], math.prod(gguf.quant_shape_to_byte_shape(shape, types[name]))
        header.add_tensor_info(name, shape, np.dtype(np.float32), size, kind)
        twice = pool(kind, spread_of(m, name, shape))
        start = len(twice) // 2 // (POOL_VALUES // 256) * int(random.integers(POOL_VALUES // 256))
        sources.append((twice[start : start + len(twice) // 2], size))
    header.write_header_to_file()
    header.write_kv_data_to_file()
    header.write_ti_data_to_file()
    header.close()

    def fill(at: int, source: memoryview, size: int) -> None:
        with partial.open("r+b") as file:
            file.seek(at)
            file.writelines(source[: size - done] for done in range(0, size, len(source)))

    padded = [
        header.ggml_pad(size, header.data_alignment) for size in (partial.stat().st_size, *(n for _, n in sources))
    ]
    starts = np.cumsum(padded).tolist()
    os.truncate(partial, starts.pop())
    with ThreadPoolExecutor() as threads:
        list(threads.map(fill, starts, *zip(*sources, strict=True)))
    partial.rename(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=MODELS, metavar="NAME", help=f"of {', '.join(MODELS)}")
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--layers", type=int, help="fewer, for a quick check; 6 suit every model")
    parser.add_argument("--vocabulary", type=int)
    args = parser.parse_args()
    m = MODELS[args.name]
    write(replace(m, layers=args.layers or m.layers, vocabulary=args.vocabulary or m.vocabulary), args.file)


if __name__ == "__main__":
    main()
